"""Finds a better plan for a shot under way, and puts it before the gate."""

from dataclasses import replace
from typing import TYPE_CHECKING

from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.methods.protocols import Situation
from controlbo.safety.gate import Firer, Gate
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Intervention, Trial

if TYPE_CHECKING:
    from controlbo.surrogates.inside.forecaster import Forecaster
    from controlbo.surrogates.inside.under_way import UnderWay


def gate_within(keeper: Gatekeeper, trial: Trial) -> Gate:
    """Gives the gate while a trial runs, so `max_change` counts from its plan and from where the machine was before."""
    gate = keeper.gate()
    return gate if trial.state == "running" else gate.at(gate.machine.after_shot(replace(trial, state="running")))


def new_plan(
    keeper: Gatekeeper, forecaster: "Forecaster", trial: Trial, shot: "UnderWay", frozen: float, firer: Firer
) -> Intervention | None:
    """Gives the change, or None if no plan is better. It raises if the gate refuses every better plan."""
    from controlbo.methods.bo.replanning import better_plans

    gate = gate_within(keeper, trial)
    verdict = gate.replan(trial, trial.parameters, frozen, firer)
    if any(reason.rule == "outdated" for reason in verdict.reasons):
        raise InputError(f"Trial {trial.id} keeps its plan: {verdict}.")
    situation = Situation(trial.context, gate.machine.previous(), keeper.candidates())
    plans = better_plans(
        forecaster, shot, trial.parameters | trial.context, trial.proposed or trial.parameters, situation, frozen
    )
    for plan in plans:
        if (verdict := gate.replan(trial, plan, frozen, firer)).passed:
            changes = {name: value for name, value in plan.items() if value != trial.parameters[name]}
            waveforms = keeper.problem.waveform_points(plan | trial.context)
            return Intervention(time=shot.now, parameters=changes, waveforms=waveforms, taken=None)
    if plans:
        raise InputError(f"Trial {trial.id} keeps its plan, since the gate refuses a better one: {verdict}.")
    return None
