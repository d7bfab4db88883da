"""`aim = "hold"`: stays at a moving peak, and probes it as far as the lesson repays the loss.

A shot at z costs its expected loss below the peak, once. What it teaches of the slope lowers the loss of each shot to
come, until the peak has moved on. So it maximises

    horizon * lesson(z) - loss(z)        with horizon = the doubt / the variance that the peak gains in a shot

On a machine that does not drift, the doubt runs out, and the probes shrink. The state is kept in a proposal's memory.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from controlbo.safety.commanded import IMPORTED, PERSON, CommandedShots
from controlbo.safety.rules import broken_rules
from controlbo.safety.search import SafeSearch, Score
from controlbo.space.coordinates import SMALLEST_MOVE, Commanded
from controlbo.space.region import FINE, Region, SettingSet
from controlbo.space.search import Preferences, best_of
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.tracking import Track
from controlbo.surrogates.training_data import OWN, Observations, TrainingData
from controlbo.surrogates.trend import Trend
from experiments_db.vocabulary.records import Array

STATE = "dataset"  # its key in the memory: a reserved name, so no outcome has it
LATEST = 120  # shots, which the peak is followed by
SEARCH = 8, 4  # without a `start`, the peak is first sought for this many shots, and this many for each parameter
SETTLED = 8, 0.02  # `every_shot` has settled once so many shots lie within so much of each range
CLOUD = 160  # settings that are tried around a centre
GROWTH = 2.0  # of a step, beside the longest of late
AXIS_GROWTH = 3.0  # and of its part along one axis
FORESIGHT, LONGEST_HORIZON = 2.5, 30
VARIETY = 0.5  # the spread of the log of the horizon. Probes of one size could not tell a curvature from a level
LIKELY_RESULT = 0.75  # of the best probability of a result
FEWEST = 6  # shots, from which a margin's noise can be told
AHEAD = 6  # shots, for which a margin is to last
# In standard deviations of noise:
HARMLESS = 1.0  # after a shot that fell further, the next goes less far
LARGEST_PROBE = 2.0  # its expected loss, unless the peak moves faster
STANDOFF, STANDOFF_IF_CRITICAL = 3.0, 9.0  # the centre's margin from a limit
LEEWAY = 2.0  # by which a probe may come nearer


@dataclass(frozen=True)
class Hold:
    """Settings are (m, parameters), in the `values` coordinates of `Space`. z is as `Track` has it."""

    data: TrainingData
    centre: Array  # (parameters,) the setting that is held
    since: float  # the time of the first shot that counts
    stored: Mapping[str, Any]  # of the last fit

    @classmethod
    def resumed(cls, data: TrainingData, memory: Mapping[str, Any]) -> "Hold | None":
        """A new `start` begins anew. Without a memory, as after a shot of one's own, it goes by the latest shots."""
        space, state = data.space, memory.get(STATE, {})
        start, latest = space.problem.start, _chosen(data, 5)
        if state and state["start"] == start and not broken_rules(space.problem, state["centre"]):
            return cls(data, space.row(state["centre"]), state["since"], state)
        if state and start and state["start"] != start:
            return cls(data, space.row(start), data.outcomes[space.problem.lead].now - 1, {})
        if len(latest) and (start or state):
            return cls(data, space.from_unit(np.quantile(latest.unit, 0.5, axis=0, method="lower")), 0, {})
        return cls(data, space.row(start), 0, {}) if start else None

    @classmethod
    def begun(cls, data: TrainingData, centre: Array) -> "Hold":
        return cls(data, centre, data.outcomes[data.space.problem.lead].now, {})

    def state(self, centre: Array) -> dict[str, Any]:
        space = self.data.space
        held = {"centre": space.setting(centre), "since": self.since, "start": space.problem.start}
        return held | (self._track.to_json() if len(self._seen) else {})

    def choose(
        self, model: FittedModel | None, safe: SafeSearch | None, region: Region, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Gives the best setting within reach, which becomes the centre, and the next shot."""
        space = self.data.space
        pending = space.from_unit(self.data.as_commanded(self.data.pending))

        def best(towards: Array, around: Array, radius: float, standoff: Array, merit: Score) -> Array:
            directions = rng.normal(size=(CLOUD, space.size)) * space.numeric
            directions *= rng.uniform(0.1, 1, (CLOUD, 1)) / np.linalg.norm(directions, axis=1, keepdims=True)
            on_the_way = np.linspace(1, 0, 9)[:, None] * towards
            settings = self._settings(self._within_reach(np.vstack([on_the_way, around + radius * directions])))
            if safe:
                settings = space.from_unit(safe.trust_region.pulled_in(Commanded(space.to_unit(settings))))
            settings = region.legal(np.vstack([settings, space.from_unit(self._recent.unit)]))
            settings = settings if len(settings) else region.sample(CLOUD, rng)
            settings = np.vstack([settings, region.neighbours(settings[0])])

            def score(values: Array) -> Preferences:
                too_near = np.minimum(self._margins(values) - standoff, 0)
                return -(too_near**2).sum(axis=1), *_prudence(model, values), *merit(values)

            found = safe.maximise(score, score, region, settings, rng) if safe else best_of(score, settings)
            return region.tidy(found, FINE, lambda rounded: not (safe and safe.risk(space.setting(rounded)).objections))

        track = self._track
        peak = self._within_reach(2 * track.peak[None])[0] / 2
        wanted = np.array([STANDOFF_IF_CRITICAL if critical else STANDOFF for _, critical in self._trends])
        centre = best(peak, 0 * peak, self._reach / 2, wanted, lambda values: [-self._loss_near(peak, values)])
        horizon = min(FORESIGHT * track.doubt() / track.speed, LONGEST_HORIZON) * rng.lognormal(0, VARIETY)
        here, margins = self._z(centre[None])[0], self._margins(centre[None])[0]
        aim = here if (margins < wanted + LEEWAY).any() else track.peak  # or every probe would lean on the limit

        def worth(values: Array) -> Preferences:
            new = ~SettingSet(space, pending).has(values)
            return new, max(horizon, 2) * track.lesson(self._z(values)) - self._loss_near(aim, values)

        radius = min(self._reach, math.sqrt(2 * max(LARGEST_PROBE, 2 * track.speed)))
        return centre, best(here, here, radius, np.minimum(margins, wanted - LEEWAY), worth)

    @cached_property
    def _trends(self) -> list[tuple[Trend, bool]]:
        """Of each bound of a constraint that has shots, with whether it is critical."""
        space, found = self.data.space, []
        for name, outcome in space.problem.outcomes.items():
            if outcome.constrained and space.problem.readings([name]) and len(seen := self._counted(name)) >= FEWEST:
                z = self._z(space.commanded(self.data.shots.iloc[seen.row]))
                for side, bound in outcome.edges:
                    trend = Trend.fitted(z, seen.now - seen.time, side * (seen.values - bound))
                    found.append((trend, bool(outcome.critical)))
        return found

    def _margins(self, values: Array) -> Array:
        """Gives (m, bounds), in standard deviations of noise: now or in a few shots, whichever is less."""
        z = self._z(values)
        margins = [np.minimum(one.expected(z, 0), one.expected(z, AHEAD)) / one.noise for one, _ in self._trends]
        return np.reshape(margins, (len(margins), len(values))).T

    def _counted(self, name: str) -> Observations:
        """Gives an outcome's results since the hold began. Those with other categories are of another peak."""
        seen = self.data.outcomes[name]
        seen = seen.take((seen.source == OWN) & (seen.time >= self.since))
        return seen.take((seen.unit == self.centre)[:, ~self.data.space.numeric].all(axis=1))

    @cached_property
    def _seen(self) -> Observations:
        """The results that the peak is followed by."""
        problem = self.data.space.problem
        seen = self._counted(problem.lead)
        return seen.take(np.flatnonzero((seen.values > 0) | (not problem.outcomes[problem.lead].log))[-LATEST:])

    @cached_property
    def _track(self) -> Track:
        """It goes by the commands, since a readback's error may be larger than a probe."""
        space, seen = self.data.space, self._seen
        goal = space.problem.outcomes[space.problem.lead]
        if not len(seen):  # one shot says nothing, whatever it gave
            return Track.fitted(np.zeros((1, space.size)), np.arange(2.0), np.zeros(1), np.zeros(1), {})
        values, errors = seen.values, np.zeros(len(seen)) if seen.errors is None else np.nan_to_num(seen.errors)
        if goal.log:
            values, errors = np.log(values), errors / values
        offsets = self._offsets(space.commanded(self.data.shots.iloc[seen.row]))
        return Track.fitted(offsets, np.append(seen.time, seen.now), goal.sign * values, errors, self.stored)

    @cached_property
    def _recent(self) -> CommandedShots:
        """The latest shots that the hold itself chose."""
        shots = _chosen(self.data, 2 * self.data.space.size + 6)
        return shots.take(shots.row >= (self._seen.row[0] if len(self._seen) else len(self.data.shots)))

    @cached_property
    def _reach(self) -> float:
        """In z. A step of length s that fell by d allows s * clip(sqrt(HARMLESS / d), 1 / GROWTH, GROWTH)."""
        space = self.data.space
        falls = dict(zip(self._seen.row.tolist(), self._track.falls.tolist(), strict=False))
        fell = np.array([falls.get(row, np.inf) for row in self._recent.row.tolist()])
        steps = np.linalg.norm(self._z(space.from_unit(self._recent.unit)), axis=1)
        allowed = steps * np.clip(np.sqrt(HARMLESS / np.maximum(fell, 1e-9)), 1 / GROWTH, GROWTH)
        if np.isinf(fell[-1:]).any():  # the last shot gave no result
            allowed = allowed[-1:]
        return float(allowed.max(initial=SMALLEST_MOVE * self._track.scale.min()))

    def _within_reach(self, z: Array) -> Array:
        space = self.data.space
        longest = np.abs(self._offsets(space.from_unit(self._recent.unit))).max(axis=0, initial=0)
        box = np.maximum(AXIS_GROWTH * longest, space.smallest_moves(space.to_unit(self.centre[None])))
        z = np.clip(z, -box * self._track.scale, box * self._track.scale) * space.numeric
        return np.asarray(z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True) / self._reach, 1))

    def _loss_near(self, peak: Array, values: Array) -> Array:
        """Gives the loss if the peak were at z = `peak`."""
        return self._track.loss(self._z(values) - peak + self._track.peak)

    def _offsets(self, values: Array) -> Array:
        space = self.data.space
        return np.asarray(space.wrapped(space.to_unit(values) - space.to_unit(self.centre)) * space.numeric)

    def _z(self, values: Array) -> Array:
        return np.asarray(self._offsets(values) * self._track.scale)

    def _settings(self, z: Array) -> Array:
        space = self.data.space
        unit = space.to_unit(self.centre) + z / self._track.scale
        return space.from_unit(np.where(space.periodic, unit % 1, unit))


def searched_enough(data: TrainingData) -> bool:
    seen = data.outcomes[data.space.problem.lead]
    return bool((seen.source == OWN).sum() >= SEARCH[0] + SEARCH[1] * data.space.size)


def stands_under_drift(model: FittedModel) -> bool:
    """Whether `every_shot` has settled on a machine that drifts. It would then see the goal fall, but not why."""
    problem, (count, width) = model.space.problem, SETTLED
    gp = model.outcomes[problem.lead]
    if not (isinstance(gp, GP) and gp.kernel.drifts and gp.likelihood.exact.all()):
        return False
    latest = _chosen(model.data, count)
    return len(latest) == count and bool((np.ptp(latest.unit, axis=0) <= width).all())


def _chosen(data: TrainingData, count: int) -> CommandedShots:
    """Of the last shots, those that the method chose, and that have ended."""
    first = max(len(data.shots) - count - len(data.pending), 0)
    shots = CommandedShots.of(data.space, data.shots.iloc[first:])
    shots = replace(shots, row=shots.row + first)
    return shots.take(shots.ended & ~np.isin(shots.chooser, (PERSON, IMPORTED)))


def _prudence(model: FittedModel | None, values: Array) -> Preferences:
    """Each preference is 0 for the settings that are prudent enough."""
    if not (model and model.failures):
        return []
    chance = model.chance_of_result(model.space.locate(values, {}))
    return [np.minimum(chance - LIKELY_RESULT * chance.max(), 0)]
