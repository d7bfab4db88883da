"""Foresees the rest of a shot under way, for one plan or for many.

Each outcome is `DRAWS` even quantiles of its distribution. Outcomes are taken as independent, and a formula is
worked out draw by draw.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from controlbo.space.coordinates import Space
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.gp.likelihoods import Survival
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.prior_mean import latent_of
from controlbo.surrogates.inside.offsets import Offsets
from controlbo.surrogates.inside.under_way import UnderWay
from controlbo.surrogates.priors.dynamics import straying
from controlbo.surrogates.priors.dynamics.carry_over import CarryOver, scores_of
from controlbo.surrogates.priors.dynamics.continuation import Continuation
from controlbo.surrogates.priors.dynamics.landmarks import Widths
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.steering import Steering
from controlbo.surrogates.priors.dynamics.stored import StoredModel
from controlbo.surrogates.priors.dynamics.targets import Target
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trace

DRAWS = 2000
SHARES = (np.arange(DRAWS) + 0.5) / DRAWS
LAG_EDGES = np.linspace(0, 1, 41) ** 2  # in horizons

Settings = Mapping[str, Any]  # by input, its values in m plans


@dataclass(frozen=True)
class Seen:
    """A shot under way, with what follows from its past. Arrays are (1, T, S), under its present plan."""

    shot: UnderWay
    setting: Mapping[str, Any]  # the inputs that are known
    rollout: Continuation
    offset: Array  # of today's machine
    doubt: Array  # the variance of that
    scores: Array  # by how many deviations it is expected to depart from its rollout
    width: Array  # and the standard deviation of that


@dataclass(frozen=True)
class Outlook:
    """What m plans would make of the rest of a shot."""

    states: Continuation  # on today's machine, with calibrated deviations
    draws: dict[str, Array]  # (m, DRAWS) by outcome, in its own unit
    lasting: dict[str, tuple[Array, Array]]  # by hazard, seconds from now (K,), and the probability of no event (m, K)
    feasible: Array | None  # (m,), unless a constraint cannot be judged or there is none
    safe: Array | None  # likewise, of the critical ones


@dataclass(frozen=True)
class Forecaster:
    stored: StoredModel
    model: ShotModel
    offsets: Offsets
    belief: FittedModel | None  # the campaign's, if it knows more than the model

    @property
    def problem(self) -> Problem:
        return self.stored.problem

    @property
    def widths(self) -> Widths:
        return Widths(self.stored.forecasts or {})

    def under_way(self, traces: Mapping[str, Trace], inputs: Iterable[str]) -> UnderWay:
        return UnderWay.of(self.problem, self.model.layout, traces, self._steering(inputs).waveforms)

    def seen(self, shot: UnderWay, setting: Mapping[str, Any]) -> Seen:
        """Works out what a shot has shown so far. It holds for any plan that has the past of this `setting`."""
        step = shot.states.shape[1] - 1
        actuators = self._actuators(shot, {name: [value] for name, value in setting.items()})
        rollout = self._rolled_out(shot, actuators)
        offset, doubt = self.offsets.along(rollout.actuators, step, range(shot.states.shape[2]))
        carry_over = CarryOver.fitted(self._scores, step)
        scores = carry_over.of(scores_of(shot.states, rollout.mean + offset, rollout.deviation))
        return Seen(shot, setting, rollout, offset, doubt, scores, carry_over.width)

    def outlook(self, seen: Seen, changes: Settings | None = None) -> Outlook:
        """Gives that of the shot's own plan, or of m `changes` to it. Those have only the states that give outcomes."""
        model, layout, shot, changes = self.model, self.model.layout, seen.shot, changes or {}
        count, step, widths = max(map(len, changes.values()), default=1), shot.states.shape[1] - 1, self.widths
        settings = {name: [value] * count for name, value in seen.setting.items()} | dict(changes)
        rollouts, offset, doubt = seen.rollout, seen.offset, seen.doubt
        if changes:
            rollouts = self._rolled_out(shot, self._actuators(shot, settings))
            signals = {one.outcome.signal for one in model.targets if not one.has_network}
            read = [own.start for name, own in layout.columns(layout.states).items() if name in signals]
            offset, doubt = self.offsets.along(rollouts.actuators, step, read)
        # A value's network knows the archive's machine, and the other outcomes are read off today's.
        ahead = rollouts.after(shot.states - seen.offset[:, : step + 1], seen.scores, seen.width)
        today = replace(rollouts, mean=rollouts.mean + offset).after(shot.states, seen.scores, seen.width)

        draws, lasting, phase = {}, {}, step / layout.steps
        for i, target in enumerate(model.targets):
            if target.name not in self.problem.outcomes:
                continue
            learned = self._learned(target, settings)
            if target.way == "hazard":
                lasting[target.name] = self._lasting(shot, i, rollouts, learned)
                times = [np.interp(SHARES, 1 - own, lasting[target.name][0]) for own in lasting[target.name][1]]
                own = (shot.now + np.array(times)) * target.outcome.per_second
                own[1 - lasting[target.name][1][:, -1:] < SHARES] = self._longest(target)
            else:
                centre, deviation = (ahead if target.has_network else today).value(model, i)
                deviation = deviation * widths.of_outcome(target.name, phase)
                if doubt.any() and not target.has_network:
                    deviation = np.hypot(deviation, replace(today, deviation=np.sqrt(doubt)).value(model, i)[1])
                own = _quantiles(target, centre + (1 - phase) * learned, deviation, shot.now)
            draws[target.name] = self._bounded(shot, target, own)[:, np.random.default_rng(i).permutation(DRAWS)]
        draws |= self._formulas(draws, settings, count)

        if strays := self.stored.details.get("straying"):
            doubt = doubt + straying.variance(np.array(strays), step, layout.steps)
        today = replace(today, deviation=np.sqrt(today.deviation**2 + doubt))
        constraints = [name for name, outcome in self.problem.outcomes.items() if outcome.constrained]
        feasible, safe = (self._holding(names, draws, settings) for names in (constraints, self.problem.critical))
        return Outlook(today, draws, lasting, feasible, safe)

    @cached_property
    def _scores(self) -> Array:
        return np.concatenate([self.model.scores, self.offsets.scores])

    def _rolled_out(self, shot: UnderWay, actuators: Array) -> Continuation:
        start = np.repeat(shot.states[:, 0], len(actuators), axis=0)
        return Continuation.of(self.model, start, actuators, 1 - self.offsets.share)

    def _steering(self, inputs: Iterable[str]) -> Steering:
        """Has the actuators whose plan is known."""
        every, known = Steering.of(self.problem, self.model.layout.actuators), set(inputs)
        return Steering({name: one for name, one in every.waveforms.items() if known >= set(one.names)})

    def _actuators(self, shot: UnderWay, settings: Settings) -> Array:
        """Gives (m, T, A): as recorded up to now, and from then on as planned, or else held."""
        layout = self.model.layout
        columns, settings = layout.columns(layout.actuators), {name: np.asarray(own) for name, own in settings.items()}
        courses = self._steering(settings).courses(layout, settings or {"": np.zeros(1)})
        actuators = np.repeat(shot.actuators, max(map(len, settings.values()), default=1), axis=0)
        later = (np.arange(layout.steps) > shot.now / layout.step + 1e-3)[:, None]
        for name, course in courses.items():
            recorded = actuators[..., columns[name]]
            actuators[..., columns[name]] = np.where(later | np.isnan(recorded), course, recorded)
        return np.nan_to_num(actuators)

    def _unit(self, settings: Settings) -> Array | None:
        """Places the plans for the campaign's model, if there is one and they have every input."""
        if not (self.belief and settings.keys() >= self.problem.inputs.keys()):
            return None
        space: Space = self.belief.space
        return space.to_unit(space.values(settings))

    def _learned(self, target: Target, settings: Settings) -> Array:
        """Gives (m,): by how much the campaign's results have moved its prior, on the scale of a prediction."""
        unit, gp = self._unit(settings), self.belief and self.belief.outcomes.get(target.name)
        if unit is None or not isinstance(gp, GP) or not gp.specification.mean or not len(gp.specification.shots):
            return np.zeros(1)
        before = latent_of(gp.specification.mean.prior.forecast(unit), gp.likelihood)
        after = gp.predict(unit).moments()[0]
        if target.way == "hazard":  # whose latent value is minus its log
            return (before - after) * isinstance(gp.likelihood, Survival)
        return np.nan_to_num(np.subtract(*target.as_predicted(gp.likelihood.outcome(np.array([after, before])))))

    def _lasting(self, shot: UnderWay, index: int, rollouts: Continuation, learned: Array) -> tuple[Array, Array]:
        model, actuators, count = self.model, rollouts.actuators, len(rollouts.actuators)
        head, planned = model.precursors[str(index)], rollouts.hazards(model, index)
        planned = self.stored.recalibration(model.targets[index]).of(planned) * np.exp(learned)[:, None]
        features = head.features(shot.states, actuators[:1, : shot.states.shape[1]])[:, -1].expand(count, -1)
        horizon = head.steps * model.layout.step
        left = max(1 - shot.now / horizon, 0)
        spread = self.widths.of_outcome(model.targets[index].name, 1 - left)
        lasting = head.lasting(features, 1 - left, left * LAG_EDGES, planned, spread).mean(axis=0)
        return left * LAG_EDGES * horizon, lasting

    def _longest(self, target: Target) -> float:
        layout = self.model.layout
        return target.outcome.ceiling or target.steps(layout) * layout.step * target.outcome.per_second

    def _bounded(self, shot: UnderWay, target: Target, draws: Array) -> Array:
        """A measurement outranks the model."""
        if known := shot.known.get(target.name):
            low = -np.inf if target.outcome.min and not known.at_least else known.value
            draws = np.clip(draws, low, np.inf if known.at_least else known.value)
        return draws if target.outcome.ceiling is None else np.minimum(draws, target.outcome.ceiling)

    def _formulas(self, draws: dict[str, Array], settings: Settings, count: int) -> dict[str, Array]:
        computed = self.problem.computed
        values = {name: np.asarray(own)[:, None] for name, own in settings.items()} | draws
        return {
            name: np.broadcast_to(computed.value(name, values), (count, DRAWS))
            for name in computed.formulas
            if computed.needed([name]) - computed.formulas.keys() <= values.keys()
        }

    def _holding(self, names: list[str], draws: dict[str, Array], settings: Settings) -> Array | None:
        """Gives the probability that some constraints hold. One without draws counts as the campaign's model has it."""
        constraints = {name: self.problem.outcomes[name] for name in names}
        holds = [outcome.margin(draws[name]) >= 0 for name, outcome in constraints.items() if name in draws]
        share = np.all(holds, axis=0).mean(axis=1) if holds else np.ones(1)
        if others := constraints.keys() - draws.keys():
            if (unit := self._unit(settings)) is None or not self.belief or others - self.belief.outcomes.keys():
                return None
            log_holds = self.belief.predict(unit).log_holds
            share = share * np.exp(sum(log_holds[name] for name in others))
        return share if constraints else None


def _quantiles(target: Target, centre: Array, deviation: Array, now: float) -> Array:
    """Gives (m, DRAWS) of a normal prediction. A crossing that has not come is later than now."""
    centre, deviation, passed = centre[:, None], np.maximum(deviation, 1e-12)[:, None], np.zeros(1)
    if target.way == "crossing" and now > 0:
        passed = ndtr(np.minimum((np.log(now * target.outcome.per_second) - centre) / deviation, 5))
    values = centre + deviation * ndtri(passed + (1 - passed) * SHARES)
    return np.exp(values) if target.log else values
