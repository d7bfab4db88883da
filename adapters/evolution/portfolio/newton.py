"""One run of BFGS with finite differences, which follows a smooth valley far faster than a population does.

The inverse Hessian is kept as a root S S', and slopes are measured along the columns of S (Powell, 1987). There the
function looks like a sphere, so one small step suits every direction, however badly the problem is conditioned.
"""

import math

import numpy as np

from adapters.evolution.portfolio.tally import HOPELESS, ROUNDING, Tally
from experiments_db.vocabulary.records import Array

MARGIN = 0.02  # in ranges: within it, a wall bends the coordinates
FIRST_PROBE = 1e-7  # in ranges: the step of a difference, before any curvature is known
PROBES = (1e-13, 1e-4)  # the shortest and the longest later on
CHECK = 1e-6  # in ranges: a step this long down the first slope shows whether that is more than noise
FIRST_STEP = 0.1  # in ranges
ENOUGH = 1e-4  # Armijo's share of the gain that the slope promises
TRIES = 8  # in a line search
EXACT = 1.2  # it ends within this factor of its minimum, as a slope costs far more than another try
RESIZE = (0.02, 4.0)  # the least and the most of a try, in lengths of the last
MOST_GROWTH = 10.0  # of the root, in one iteration
RECENT = 3  # iterations, whose gains show how much a run can still gain


def _folded(y: Array) -> Array:
    """Maps all of space smoothly onto the unit cube, so that a minimum on a wall is an ordinary one."""
    if y.min() >= MARGIN and y.max() <= 1 - MARGIN:
        return y
    half = 1 + 2 * MARGIN  # of the period
    y = np.where(np.abs(y - 0.5) > half / 2, half - np.abs((y + MARGIN) % (2 * half) - half) - MARGIN, y)
    low, high = (y + MARGIN) ** 2 / (4 * MARGIN), 1 - (1 + MARGIN - y) ** 2 / (4 * MARGIN)
    return np.where(y < MARGIN, low, np.where(y > 1 - MARGIN, high, y))


def _unfolded(x: Array) -> Array:
    """On a wall itself the fold has no slope, so a run starts just inside."""
    x = x.clip(FIRST_PROBE, 1 - FIRST_PROBE)
    low, high = 2 * np.sqrt(MARGIN * x) - MARGIN, 1 + MARGIN - 2 * np.sqrt(MARGIN * (1 - x))
    return np.where(x < MARGIN, low, np.where(x > 1 - MARGIN, high, x))


class Newton:
    def __init__(self, tally: Tally, start: Array) -> None:
        self._tally, self._y = tally, _unfolded(start)
        self._root, self._slope = np.eye(len(start)), np.empty(0)  # the slope is along the root's columns
        self._central = False  # differences, which take over once forward ones have failed
        self._gains: list[float] = []
        self.best, self.iterations, self.ended = np.inf, 0, False
        self.smooth = False  # whether the first slope held its promise
        self.reach = FIRST_STEP  # the length of the last step

    @property
    def gain(self) -> float:
        """Of the recent iterations."""
        return sum(self._gains) if self._gains else np.inf

    def iterate(self) -> None:
        if self._slope.size:
            self._descend()
        else:
            self._begin()
        self.iterations += 1
        hopeless = len(self._gains) == RECENT and HOPELESS * self.gain < self.best - self._tally.best
        self.ended |= hopeless or not 0 < self._slope @ self._slope < np.inf

    def _begin(self) -> None:
        self.best = self._value(self._y)
        self._slope = (self._tally(_folded(self._y + FIRST_PROBE * self._root)) - self.best) / FIRST_PROBE
        if 0 < (steepness := math.hypot(*self._slope)) < np.inf:
            fall = self.best - self._value(self._y - CHECK * self._slope / steepness)
            self.smooth = fall > CHECK * steepness / 3
            self._rescale(math.sqrt(FIRST_STEP / steepness))

    def _descend(self) -> None:
        before, old = self.best, self._slope
        step = -self._line_search() * old
        self._gains = [*self._gains[1 - RECENT :], before - self.best]
        if before - self.best > ROUNDING * abs(self.best):
            self._slope = self._measured()
            self._learn(step, self._slope - old)
        elif self._central:
            self.ended = True
        else:
            self._central = True
            self._slope = self._measured()

    def _value(self, y: Array) -> float:
        return float(self._tally(_folded(y)[None])[0])

    def _measured(self) -> Array:
        """A step h along a column is off by h / 2 through curvature, and by rounding / h. This one balances both."""
        lengths = np.linalg.norm(self._root, axis=0)
        h = math.sqrt(ROUNDING * (abs(self.best) + 10 * self._gains[-1])) * (10 if self._central else 1)
        steps = np.clip(h * lengths, *PROBES) / lengths
        if not np.isfinite(moves := (self._root * steps).T).all():
            return np.zeros(len(steps))
        ahead = self._tally(_folded(self._y + moves))
        if self._central:
            return (ahead - self._tally(_folded(self._y - moves))) / (2 * steps)
        return (ahead - self.best) / steps

    def _line_search(self) -> float:
        """Moves downhill, and gives the share of the Newton step that it took."""
        direction, fall = -self._root @ self._slope, self._slope @ self._slope
        share, taken, start, level = min(1, 1 / np.abs(direction).max()), 0.0, self._y, self.best
        for _ in range(TRIES if np.isfinite(direction).all() else 0):
            value = self._value(y := start + share * direction)
            # The vertex of the parabola with this slope, through both ends, in lengths of this try.
            bend = (value - level) / (share * fall) + 1
            vertex = 1 / (2 * bend) if bend > 0 else np.inf
            if value < self.best and value < level - ENOUGH * share * fall:
                self._y, self.best, taken = y, value, share
                if 1 / EXACT < vertex < EXACT:
                    break
            elif taken:
                break
            share *= min(max(vertex, RESIZE[0]), RESIZE[1] if taken else 0.5)
        self.reach = taken * float(np.linalg.norm(direction))
        return taken

    def _learn(self, step: Array, change: Array) -> None:
        """BFGS as S <- S (I + s v'), with v = s / sqrt(s's s'y) - y / s'y. The step s changed the slope by y.

        BFGS soon mends steps that are too long, but not short ones. So those first scale up the whole root.
        """
        curvature = step @ change
        if not 0 < curvature < np.inf:
            return
        growth = np.clip(np.sqrt(step @ step / curvature), 1, MOST_GROWTH)
        self._rescale(growth)
        step, change = step / growth, change * growth
        v = step / np.linalg.norm(step) / np.sqrt(curvature) - change / curvature
        self._root = self._root + np.outer(self._root @ step, v)
        self._slope = self._slope + v * (step @ self._slope)

    def _rescale(self, factor: float) -> None:
        self._root, self._slope = factor * self._root, factor * self._slope
