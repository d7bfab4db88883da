"""Chooses the rest of a shot's waveforms: the best goal among the plans that are likely to keep the constraints."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from controlbo.methods.bo.optimiser import LIKELY_FEASIBLE
from controlbo.methods.protocols import Situation
from controlbo.safety.risk import NOTABLE_RISK
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.space.search import Effort, Preferences, best_first, best_of, maximise
from controlbo.surrogates.fitted import numerics
from controlbo.surrogates.inside.forecaster import Forecaster
from controlbo.surrogates.inside.under_way import UnderWay
from controlbo.surrogates.priors.dynamics.steering import Steering
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

EFFORT = Effort(64, 6, 40)
PROBES = 33  # values of a parameter, among which one that keeps the past is sought
# A move over a whole range must gain this much of a goal's deviation, and of the probability to keep the constraints.
# A search otherwise wanders wherever the model is flat, and there it knows least.
COST_OF_CHANGE, RISK_OF_CHANGE = 1.0, 0.1
FIRST_DEMAND = 1 / 3  # the share of the wanted probability that is demanded at the start
FULL_DEMAND = 0.75  # of the horizon, from where on all of it is
SHARES = (1, 0.5, 0.25)  # of the change, for a gate that refuses the whole


def open_parameters(forecaster: Forecaster, setting: Mapping[str, Any], now: float) -> list[str]:
    """Lists those that the model can steer by, and that can change while every waveform keeps its past."""
    problem, stored = forecaster.problem, forecaster.stored
    steered = Steering.of(problem, stored.layout.actuators, but=stored.details["unvaried"]).inputs
    unmodelled = problem.inputs_of(problem.curves.keys() - set(stored.layout.actuators))
    held = set(stored.layout.actuators) - problem.curves.keys()
    found = []
    for name, parameter in problem.parameters.items():
        if name not in steered - unmodelled - held or parameter.per_batch or name in problem.targets:
            continue
        values = np.linspace(*parameter.bounds, PROBES)
        if keep_the_past(problem, setting, {name: values[values != setting[name]]}, now).any():
            found.append(name)
    return found


def keep_the_past(problem: Problem, setting: Mapping[str, Any], changes: Mapping[str, Any], now: float) -> Array:
    """Marks those of m `changes` that leave all waveforms playable, and as they were up to `now`."""
    kept = [one.keeps_past(setting, {**setting, **changes}, now) for one in problem.curves.values()]
    return np.all(np.broadcast_arrays(*kept), axis=0)


@numerics()
def better_plans(
    forecaster: Forecaster, shot: UnderWay, setting: Mapping[str, Any], situation: Situation, frozen: float
) -> list[dict[str, Any]]:
    """Gives the parameters of plans that beat the present `setting`, best first. The waveforms stay until `frozen`."""
    problem = forecaster.problem
    space, rng = Space(problem), np.random.default_rng(0)
    present = space.row(setting)[None, : space.size]
    seen = forecaster.seen(shot, setting)
    staying = forecaster.outlook(seen)
    unknown = [name for name in problem.goals if name not in staying.draws]
    if staying.feasible is None:
        unknown += [name for name, one in problem.outcomes.items() if one.constrained and name not in staying.draws]
    if unknown:
        raise InputError(f"There is no forecast of {listing(unknown)}, so nothing says which plan is better.")
    if not (free := open_parameters(forecaster, setting, frozen)):
        return []
    fixed = {name: setting[name] for name in problem.parameters if name not in free}
    region = Region(space, situation.previous, fixed, situation.barred, situation.context)
    risks = [one.risk for one in problem.outcomes.values() if one.constrained]
    wanted = math.prod(1 - risk for risk in risks if risk) * (1 if all(risks) else LIKELY_FEASIBLE)
    if staying.feasible is not None:
        # Early on, most of the doubt will clear while there is still time to act. Margins that are taken too soon
        # cannot be given back. So the demand rises through the shot, but no plan gives up what the present one has.
        layout = forecaster.model.layout
        demanded = FIRST_DEMAND + (1 - FIRST_DEMAND) * frozen / (FULL_DEMAND * layout.steps * layout.step)
        wanted *= min(max(demanded, staying.feasible[0] / wanted), 1)

    def score(values: Array) -> Preferences:
        changes = {name: values[:, space.names.index(name)] for name in free}
        outlook = forecaster.outlook(seen, changes)
        moved = ((space.to_unit(values) - space.to_unit(present)) ** 2).sum(axis=1)
        gains = []
        for name in problem.goals:
            own, before = (problem.outcomes[name].sign * one.draws[name] for one in (outlook, staying))
            gains.append((own.mean(axis=1) - before.mean()) / (before.std() + 1e-12))
        feasible = np.ones(len(values)) if outlook.feasible is None else outlook.feasible
        unsure = np.maximum(wanted - feasible + RISK_OF_CHANGE * moved * (feasible < wanted), 0)
        unsafe = np.zeros(len(values)) if outlook.safe is None else np.maximum(1 - NOTABLE_RISK - outlook.safe, 0)
        merit = np.nan_to_num(np.min(gains, axis=0), nan=-np.inf) - COST_OF_CHANGE * moved
        return keep_the_past(problem, setting, changes, frozen), -unsafe, -unsure, merit

    if (offered := situation.offered(space)) is None:
        best = region.tidy(maximise(score, region, region.legal(present), EFFORT, rng))
        plans = [region.legal(present + share * (best - present)) for share in SHARES[1:]]
        values = np.concatenate([present, best[None], *(region.tidy(one)[None] for own in plans for one in own)])
    elif len(offered := offered[region.within_bounds(offered)]):
        values = np.concatenate([present, best_of(score, offered)[None]])
    else:
        return []
    order = best_first(score(values)).tolist()
    return [space.setting(values[row]) | fixed for row in order[: order.index(0)]]
