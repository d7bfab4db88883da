"""An actuator through time: points of [seconds, value], whose numbers may depend on the setting."""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments_db.vocabulary.formulas import Formula
from experiments_db.vocabulary.outcomes import SECONDS
from experiments_db.vocabulary.records import Array

MAX_POINTS = 1000
ROUNDING = 1e-9  # relative: two expressions for one time may differ by this much

Points = list[list[float]]


@dataclass(frozen=True)
class Waveform:
    times: list[Formula]
    values: list[Formula]
    clock: str = "s"  # the unit of those times. All that it gives is in seconds

    @classmethod
    def parsed(cls, points: Sequence[Any], names: Collection[str], clock: str = "s") -> "Waveform":
        """Raises ValueError with the point and the cause."""
        if not 1 <= len(points) <= MAX_POINTS:
            raise ValueError(f"it needs 1 to {MAX_POINTS:,} points, and has {len(points):,}")
        pairs = []
        for number, point in enumerate(points, start=1):
            try:
                if not isinstance(point, list) or len(point) != 2:
                    raise ValueError(f"give [time, value], and not {point!r:.60}")
                pairs.append([Formula.parsed(part, names) for part in point])
            except ValueError as error:
                raise ValueError(f"point {number}: {error}") from None
        return cls([time for time, _ in pairs], [value for _, value in pairs], clock)

    @classmethod
    def held(cls, name: str) -> "Waveform":
        """At the value of one input."""
        return cls([Formula("0", ast.Constant(0))], [Formula(name, ast.Name(name))])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for formula in (*self.times, *self.values) for name in formula.names))

    def numbers(self, settings: Mapping[str, Any]) -> tuple[Array, Array]:
        """The times and the values, each (..., points), for numbers or arrays by name."""
        both = np.stack(np.broadcast_arrays(*(formula(settings) for formula in (*self.times, *self.values))), axis=-1)
        return both[..., : len(self.times)] / SECONDS[self.clock], both[..., len(self.times) :]

    def faulty(self, settings: Mapping[str, Any]) -> Array:
        """For which of some settings `points` would raise."""
        times, values = self.numbers(settings)
        with np.errstate(all="ignore"):
            return np.asarray(~np.isfinite(times + values).all(axis=-1) | _backwards(times).any(axis=-1))

    def keeps_past(self, old: Mapping[str, Any], new: Mapping[str, Any], now: float) -> Array:
        """Marks those of some `new` settings that can be played, and that play what the `old` one does up to `now`.

        Both are linear between their points. So it is enough to compare them at two times in each such stretch.
        """
        times, values = (np.nan_to_num(part, posinf=1e300, neginf=-1e300) for part in self.numbers(new))
        own = self.numbers(old)
        shared = [np.broadcast_to(part, (*times.shape[:-1], len(part))) for part in ([0, now], own[0])]
        ends = np.sort(np.clip(np.concatenate([*shared, times], axis=-1), 0, now))
        grid = np.concatenate([ends, ends[..., :-1] + np.diff(ends) / 2], axis=-1)
        gap = np.abs(sampled(times, values, grid) - sampled(*own, grid)).max(axis=-1)
        return np.asarray((gap <= ROUNDING * np.abs(own[1]).max()) & ~self.faulty(new))

    def points(self, setting: Mapping[str, Any]) -> Points:
        """For one setting. Raises ValueError if a number is undefined, or a time runs backwards."""
        times, values = self.numbers(setting)
        where = ", ".join(f"{name} = {setting[name]:g}" for name in self.names)
        where = f"at {where}, " if where else ""
        for formula, number in zip((*self.times, *self.values), (*times, *values), strict=True):
            if not np.isfinite(number):
                raise ValueError(where + formula.why_undefined(setting))
        for i in np.flatnonzero(_backwards(times)).tolist():
            earlier, later = (f"{time * SECONDS[self.clock]:g} {self.clock}" for time in times[i : i + 2])
            raise ValueError(
                f"{where}its times run backwards: point {i + 2} ({self.times[i + 1].text}) is at {later}, "
                f"before point {i + 1} ({self.times[i].text}) at {earlier}"
            )
        return list(map(list, zip(np.maximum.accumulate(times).tolist(), values.tolist(), strict=True)))


def _backwards(times: Array) -> Array:
    return np.diff(times) < -ROUNDING * np.abs(times[..., 1:])


def sampled(times: Array, values: Array, grid: Array) -> Array:
    """(..., len(grid)) from points (..., points): linear between them, held outside, and a step from its time on."""
    times, result = np.maximum.accumulate(times, axis=-1), values[..., :1] + np.zeros_like(grid, float)
    for i in range(times.shape[-1] - 1):
        start, end, before, after = (array[..., [k]] for array in (times, values) for k in (i, i + 1))
        share = np.clip((grid - start) / np.where(end > start, end - start, 1), 0, 1)
        share = np.where(grid >= end - ROUNDING * np.abs(end), 1, share)
        result = np.where(share > 0, before * (1 - share) + after * share, result)
    return result


def sampled_points(points: Points, grid: Array) -> Array:
    times, values = np.array(points, float).T
    return sampled(times, values, grid)
