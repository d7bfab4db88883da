"""Unknowns that drift. Each is a random walk, which is linear between its values at some ages."""

from dataclasses import dataclass

import numpy as np

from experiments_db.vocabulary.records import Array

AGES = (0, 1, 3, 6, 12, 24, 48)  # in shots. At 0 is the next shot, and older ones than the last are forgotten
SPEEDS = (0.001, 0.004, 0.016)  # the standard deviations of a step, in ranges, between which the shots decide


@dataclass(frozen=True)
class Wandering:
    """The unknowns go on with the step of each that drifts between any two ages, on a unit range like the others."""

    drifts: tuple[bool, ...]  # by unknown
    speed: float
    now: float  # the time of the next shot

    @property
    def size(self) -> int:
        return len(self.drifts) + sum(self.drifts) * (len(AGES) - 1)

    def at(self, unknowns: Array, time: Array) -> Array:
        """Gives (h, m, declared) from (h, size), at m times."""
        count, spans = len(self.drifts), np.diff(AGES)
        # A uniform unknown has the variance 1 / 12.
        steps = (unknowns[:, count:] - 0.5).reshape(len(unknowns), len(spans), -1) * np.sqrt(12 * spans)[:, None]
        passed = np.clip(((self.now - time)[:, None] - AGES[:-1]) / spans, 0, 1)
        values = np.repeat(unknowns[:, None, :count], len(time), axis=1)
        values[..., np.array(self.drifts)] += self.speed * passed @ steps
        return values
