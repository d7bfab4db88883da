"""The settings that the machine can be ordered to, once the gate has passed them."""

from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.safety.gate import Gate
from controlbo.safety.retreat import Destination, way_back
from controlbo.safety.rules import Setting, todays_setting
from experiments_db.vocabulary.entries import by_name, checked_parameters
from experiments_db.vocabulary.errors import InputError


def named(keeper: Gatekeeper, gate: Gate, which: str | int | Setting) -> Destination:
    """Finds "start", "safe", a trial's setting, or the machine's present one with some values changed."""
    problem = keeper.problem
    if which == "start":
        if not problem.start:
            raise InputError("The campaign file has no working point. Give each parameter one, as in `start = 2.4`.")
        return Destination(problem.start, "the start")
    if which == "safe":
        if not problem.critical:
            raise InputError(
                "No constraint is critical, so there is no last safe setting. Give start, best or a trial."
            )
        return way_back(gate)
    if hasattr(which, "items"):
        setting = {**gate.machine.setting, **checked_parameters(problem, by_name(which))}
        return Destination(problem.conditions.present(setting), "the setting given")
    if isinstance(which, str) and not which.isdecimal():
        raise InputError(f"Give start, best or the id of a trial, or safe, and not {which!r:.60}.")
    trial = keeper.log.get(int(which) if isinstance(which, str) else which)
    if any(shot.trial == trial.id for shot in gate.record.violations()):
        raise InputError(f"Trial {trial.id} broke a critical constraint, so the machine is not put there.")
    return Destination(todays_setting(problem, trial.parameters), f"the setting of trial {trial.id}")


def passed(gate: Gate, destination: Destination, context: Setting) -> Destination:
    """Gives the destination back, unless the gate refuses it."""
    verdict = gate.destination(destination.setting, context)
    if not verdict.passed:
        raise InputError(f"The machine cannot be put at {destination.place}: {verdict}.")
    return destination
