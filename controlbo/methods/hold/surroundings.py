"""What a hold knows around its centre: the shots that count, its models of them, and how far it may go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from controlbo.methods.hold.state import State, chosen
from controlbo.safety.commanded import PERSON, CommandedShots
from controlbo.space.coordinates import SMALLEST_MOVE
from controlbo.space.tolerances import SAME
from controlbo.surrogates.tracking import Track
from controlbo.surrogates.training_data import OWN, Observations, TrainingData
from controlbo.surrogates.trend import Trend
from experiments_db.vocabulary.columns import CHOOSER
from experiments_db.vocabulary.records import Array

LATEST = 120  # shots, which the peak is followed by
GROWTH = 2.0  # of a step, beside the longest of late
AXIS_GROWTH = 3.0  # and of its part along one axis
HARMLESS = 1.0  # standard deviations of noise: after a shot that fell further, the next goes less far
FEWEST = 6  # shots, from which a trend's noise can be told


@dataclass(frozen=True)
class Surroundings:
    """Settings are (m, parameters), in the `values` coordinates of `Space`. z is as `Track` has it."""

    data: TrainingData
    state: State

    @cached_property
    def centre(self) -> Array:
        return self.data.space.row(self.state.centre)

    @cached_property
    def seen(self) -> Observations:
        """The results that the peak is followed by."""
        problem = self.data.space.problem
        seen = self._counted(problem.lead)
        return seen.take(np.flatnonzero((seen.values > 0) | (not problem.outcomes[problem.lead].log))[-LATEST:])

    def commanded(self, seen: Observations) -> Array:
        """A hold goes by the commands, since a readback's error may be larger than a probe."""
        return self.data.space.commanded(self.data.shots.iloc[seen.row])

    @cached_property
    def merits(self) -> Array:
        """Of those results, on the goal's scale and with higher better."""
        goal = self.data.space.problem.outcomes[self.data.space.problem.lead]
        return np.asarray(goal.sign * (np.log(self.seen.values) if goal.log else self.seen.values))

    @cached_property
    def track(self) -> Track:
        space, seen, shifts = self.data.space, self.seen, np.array(self.state.shifts)
        if not len(seen):  # one shot says nothing, whatever it gave
            return Track.fitted(np.zeros((1, space.size)), np.arange(2.0), np.zeros(1), np.zeros(1), shifts, {})
        errors = np.zeros(len(seen)) if seen.errors is None else np.nan_to_num(seen.errors)
        if space.problem.outcomes[space.problem.lead].log:
            errors = errors / seen.values
        offsets, time = self.offsets(self.commanded(seen)), np.append(seen.time, seen.now)
        return Track.fitted(offsets, time, self.merits, errors, shifts, self.state.fit)

    def trend(self, name: str, side: float, level: float) -> Trend | None:
        """Of side * (outcome - level). It is None while there are too few shots."""
        if len(seen := self._counted(name)) < FEWEST:
            return None
        return Trend.fitted(self.z(self.commanded(seen)), seen.now - seen.time, side * (seen.values - level))

    @cached_property
    def recent(self) -> CommandedShots:
        """The latest shots that the hold itself chose."""
        shots = chosen(self.data, 2 * self.data.space.size + 6)
        first = self.seen.row[0] if len(self.seen) else len(self.data.shots)
        return shots.take((shots.row >= first) & ~self._is_aside(shots.unit))

    @cached_property
    def reach(self) -> float:
        """In z. A step of length s that fell by d allows s * clip(sqrt(HARMLESS / d), 1 / GROWTH, GROWTH)."""
        falls = dict(zip(self.seen.row.tolist(), self.track.falls.tolist(), strict=False))
        fell = np.array([falls.get(row, np.inf) for row in self.recent.row.tolist()])
        steps = np.linalg.norm(self.z(self.data.space.from_unit(self.recent.unit)), axis=1)
        allowed = steps * np.clip(np.sqrt(HARMLESS / np.maximum(fell, 1e-9)), 1 / GROWTH, GROWTH)
        if np.isinf(fell[-1:]).any():  # the last shot gave no result
            allowed = allowed[-1:]
        return float(allowed.max(initial=SMALLEST_MOVE * self.track.scale.max()))

    def within_reach(self, z: Array) -> Array:
        space = self.data.space
        longest = np.abs(self.offsets(space.from_unit(self.recent.unit))).max(axis=0, initial=0)
        box = np.maximum(AXIS_GROWTH * longest, space.smallest_moves(space.to_unit(self.centre[None])))
        z = np.clip(z, -box * self.track.scale, box * self.track.scale) * space.numeric
        return np.asarray(z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True) / self.reach, 1))

    def offsets(self, values: Array) -> Array:
        space = self.data.space
        return np.asarray(space.wrapped(space.to_unit(values) - space.to_unit(self.centre)) * space.numeric)

    def z(self, values: Array) -> Array:
        return np.asarray(self.offsets(values) * self.track.scale)

    def settings(self, z: Array) -> Array:
        space = self.data.space
        unit = space.to_unit(self.centre) + z / self.track.scale
        return space.from_unit(np.where(space.periodic, unit % 1, unit))

    def _counted(self, name: str) -> Observations:
        """Gives an outcome's results since the hold began, but not those of other categories or from far away."""
        space, seen = self.data.space, self.data.outcomes[name]
        seen = seen.take(np.flatnonzero((seen.source == OWN) & (seen.time >= self.state.since))[-2 * LATEST :])
        commanded = self.commanded(seen)
        counts = (commanded == self.centre)[:, ~space.numeric].all(axis=1) & ~self._is_aside(space.to_unit(commanded))
        distances = np.linalg.norm(self.offsets(commanded), axis=1)
        by_person = (self.data.shots[CHOOSER].iloc[seen.row] == PERSON).to_numpy(bool, na_value=False)
        if (counts & ~by_person).any():
            counts &= distances <= AXIS_GROWTH * distances[counts & ~by_person].max() + SMALLEST_MOVE
        return seen.take(counts)

    def _is_aside(self, unit: Array) -> Array:
        aside = np.reshape(self.state.aside, (-1, self.data.space.size))
        return np.asarray((np.abs(unit[:, None] - aside) <= SAME).all(axis=2).any(axis=1))
