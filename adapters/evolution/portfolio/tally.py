"""One episode's function, with its budget and its best point."""

from collections.abc import Callable
from typing import Any

import numpy as np

from experiments_db.vocabulary.records import Array

HUGE = 1e250  # to the moves, larger values are junk, as their slopes and curvatures could overflow
ROUNDING = 1e-15  # values that differ by less than this share of themselves count as equal
HOPELESS = 30  # a run that is behind the best point by so many times its recent gain is given up


class Ended(Exception):
    """The budget is spent, or the goal reached."""


class Tally:
    def __init__(self, objective: Callable[[Array], Any], start: Array, budget: int, goal: float) -> None:
        self._objective, self.budget, self._goal = objective, budget, goal
        self.evaluations, self.best, self.best_x = 0, np.inf, start
        self.scale = 0.0  # the range of the first values that differ

    @property
    def ended(self) -> bool:
        return self.evaluations >= self.budget or self.best <= self._goal

    def __call__(self, points: Array) -> Array:
        """The values of points in the unit cube, with infinity for junk."""
        points = points[: self.budget - self.evaluations]
        values = np.array(self._objective(points), dtype=float)
        values[~np.isfinite(values)] = np.inf
        self.evaluations += len(values)
        if values[row := values.argmin()] < self.best:
            self.best, self.best_x = float(values[row]), points[row].copy()
        if not self.scale and (sound := values[values < np.inf]).size:
            self.scale = float(sound.max()) - self.best
        if self.ended:
            raise Ended
        values[np.abs(values) > HUGE] = np.inf
        return values
