"""Chooses the rest of a shot's waveforms: the best goal among the plans that are likely to keep the constraints.

A margin that has been played cannot be given back, and most of the doubt will clear while there is still time to act.
So there are two searches. The first demands little early in a shot, and settles the parameters that close soon. The
second takes the rest of the margin from those that a later plan can still restore.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from controlbo.methods.bo.optimiser import LIKELY_FEASIBLE
from controlbo.methods.protocols import Situation
from controlbo.safety.risk import NOTABLE_RISK
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.space.rounding import tidy
from controlbo.space.search import Effort, Preferences, best_of, maximise
from controlbo.surrogates.fitted import numerics
from controlbo.surrogates.inside.forecaster import Forecaster, Outlook, Seen
from controlbo.surrogates.inside.under_way import UnderWay
from controlbo.surrogates.priors.dynamics.steering import Steering
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

EFFORT = Effort(48, 5, 32)
PROBES = 33  # values of a parameter, among which one that keeps the past is sought
# A move over a whole range must gain this much of a goal's deviation, and of the probability to keep the constraints.
# A search otherwise wanders wherever the model is flat, and there it knows least.
COST_OF_CHANGE, RISK_OF_CHANGE = 1.0, 0.1
FIRST_DEMAND = 0.15  # the share of the wanted probability that the first search demands at the start
FULL_DEMAND = 0.85  # of the horizon, from where on it demands all
SOON = 0.15  # of the horizon: what closes within it may get no further chance
LEAST_CHANGE = 0.01  # of a range
SHARES = (0.5, 0.25)  # of the change, for a gate that refuses the whole


def open_parameters(forecaster: Forecaster, setting: Mapping[str, Any], now: float) -> list[str]:
    """Lists those that the model can steer by, and that can change while every waveform keeps its past."""
    problem, stored = forecaster.problem, forecaster.stored
    steered = Steering.of(problem, stored.layout.actuators, but=stored.details["unvaried"]).inputs
    unmodelled = problem.inputs_of(problem.curves.keys() - set(stored.layout.actuators))
    held = (set(stored.layout.actuators) - problem.curves.keys()) | problem.conditions.deciding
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
    forecaster: Forecaster,
    shot: UnderWay,
    setting: Mapping[str, Any],
    proposed: Mapping[str, Any],
    situation: Situation,
    frozen: float,
) -> list[dict[str, Any]]:
    """Gives the parameters of plans to follow the present `setting`, best first. The waveforms stay until `frozen`."""
    problem, layout = forecaster.problem, forecaster.model.layout
    seen = forecaster.seen(shot, setting)
    staying = forecaster.outlook(seen)
    unknown = [name for name in problem.goals if name not in staying.draws]
    if staying.feasible is None:
        unknown += [name for name, one in problem.outcomes.items() if one.constrained and name not in staying.draws]
    if unknown:
        raise InputError(f"There is no forecast of {listing(unknown)}, so nothing says which plan is better.")
    if not (free := open_parameters(forecaster, setting, frozen)):
        return []
    space, horizon = Space(problem), layout.steps * layout.step
    search, present = _Search(forecaster, seen, staying, space, situation, frozen), space.row(setting)[: space.size]
    risks = [one.risk for one in problem.outcomes.values() if one.constrained]
    wanted = math.prod(1 - risk for risk in risks if risk) * (1 if all(risks) else LIKELY_FEASIBLE)

    later = [name for name in open_parameters(forecaster, setting, frozen + SOON * horizon) if name in free]
    start = present
    if later and later != free and risks and situation.candidates is None:
        # The first search never takes more risk than the proposal has.
        restored = {name: [proposed[name]] for name in free}
        if keep_the_past(problem, setting, restored, frozen).all():
            start = space.row({**setting, **{name: proposed[name] for name in free}})[: space.size]
        share = FIRST_DEMAND + (1 - FIRST_DEMAND) * frozen / (FULL_DEMAND * horizon)
        own = search.outlook(start[None]).feasible
        start = search.best(start, free, min(max(share * wanted, 0 if own is None else own[0]), wanted))
    best = search.best(start, free if start is present else later, wanted)
    if np.abs(space.to_unit(best) - space.to_unit(present)).max() < LEAST_CHANGE:
        return []
    region, kept = (
        search.region(present, free),
        {name: setting[name] for name in problem.parameters if name in setting and name not in free},
    )
    nearer = [tidy(region, one) for share in SHARES for one in region.legal((present + share * (best - present))[None])]
    return [space.setting(one) | kept for one in (best, *nearer) if (one != present).any()]


@dataclass(frozen=True)
class _Search:
    """Plans are arrays of all parameters, in the `values` coordinates of `Space`."""

    forecaster: Forecaster
    seen: Seen
    staying: Outlook
    space: Space
    situation: Situation
    frozen: float

    def region(self, plan: Array, free: list[str]) -> Region:
        fixed = {name: value for name, value in self.space.setting(plan).items() if name not in free}
        return Region(self.space, self.situation.previous, fixed, self.situation.barred, self.situation.context)

    def outlook(self, plans: Array) -> Outlook:
        return self.forecaster.outlook(self.seen, self._shaping(plans))

    def best(self, start: Array, free: list[str], wanted: float) -> Array:
        """Gives the best plan that differs from `start` in `free`, with the `wanted` probability to be feasible."""
        region, score = self.region(start, free), partial(self._score, start, wanted)
        if (offered := self.situation.offered(self.space)) is not None:
            return best_of(score, np.vstack([start, offered[region.within_bounds(offered)]]))
        found = tidy(region, maximise(score, region, region.legal(start[None]), EFFORT, np.random.default_rng(0)))
        return best_of(score, np.vstack([*start[None][region.within_limits(start[None])], found]))

    def _shaping(self, plans: Array) -> dict[str, Array]:
        problem = self.space.problem
        return {
            name: plans[:, i] for i, name in enumerate(problem.parameters) if name in problem.inputs_of(problem.curves)
        }

    def _score(self, start: Array, wanted: float, plans: Array) -> Preferences:
        problem, outlook = self.space.problem, self.outlook(plans)
        moved = ((self.space.to_unit(plans) - self.space.to_unit(start)) ** 2).sum(axis=1)
        gains = []
        for name in problem.goals:
            own, before = (problem.outcomes[name].sign * one.draws[name] for one in (outlook, self.staying))
            gains.append((own.mean(axis=1) - before.mean()) / (before.std() + 1e-12))
        feasible, safe = (np.ones(len(plans)) if own is None else own for own in (outlook.feasible, outlook.safe))
        unsure = np.maximum(wanted - feasible + RISK_OF_CHANGE * moved * (feasible < wanted), 0)
        unsafe = np.maximum(1 - NOTABLE_RISK - safe, 0)
        merit = np.nan_to_num(np.min(gains, axis=0), nan=-np.inf) - COST_OF_CHANGE * moved
        return keep_the_past(problem, self.seen.setting, self._shaping(plans), self.frozen), -unsafe, -unsure, merit
