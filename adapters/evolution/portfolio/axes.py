"""Global searches along each axis through one point, which solve a sum of functions of one variable each.

Each line takes the minimum of a parabola where that promises a gain, and otherwise halves its most promising gap.
That is Brent-STEP (Baudis and Posik, GECCO 2015), here with all lines in step. Arrays are (axes, points on each line).
"""

import numpy as np

from adapters.evolution.portfolio.tally import ROUNDING, Tally
from experiments_db.vocabulary.records import Array

AMBITION = 1e-4  # a gap is judged by its chance of a gain of this share of the line's typical height
LOPSIDED = 10  # a bracket with one side so many times the other gives a poor parabola
GAP_EVERY = 10  # sweeps, at least, so that parabolas cannot starve the global search
COUPLED_SWEEPS = 12  # after which lines that do not add up are drawn anew, through the best point
MAX_SWEEPS = 300  # the same for lines that do, as a sweep's work grows with their points
ADDITIVE = 1e-6  # the mismatch below which lines add up


class Axes:
    def __init__(self, tally: Tally, rng: np.random.Generator) -> None:
        self._tally, self._rng = tally, rng
        self.sweeps, self.mismatch, self.best = 0, 1.0, np.inf
        self._places = np.empty((0, 0))

    def sweep(self) -> None:
        """Tries one more point on each line, and then the point that joins the best of each."""
        known = self._places.shape[1]
        if fresh := not known or known > (MAX_SWEEPS if self.mismatch < ADDITIVE else COUPLED_SWEEPS):
            self._origin, self._level = self._tally.best_x, self._tally.best
            self._places, self._rises = self._origin[:, None], np.zeros((len(self._origin), 1))
        self.sweeps += 1
        places, rows = self._next(), np.arange(len(self._origin))
        points = np.tile(self._origin, (len(rows), 1))
        points[rows, rows] = places
        rises = self._tried(points)
        self._insert(places, rises)
        if fresh:  # one step along all axes at once shows whether the single steps add up
            mismatch = abs(self._tried(places[None])[0] - rises.sum()) / np.abs(rises).sum()
            self.mismatch, self._joined = mismatch if mismatch < 1 else 1.0, places
        joined = self._places[rows, self._rises.argmin(axis=1)]
        if (joined != self._origin).sum() > 1 and (joined != self._joined).any():
            self._tried(joined[None])
        self._joined = joined

    def _tried(self, points: Array) -> Array:
        """How far each point's value lies above the origin's."""
        values = self._tally(points)
        self.best = min(self.best, values.min())
        return values - self._level

    def _insert(self, places: Array, rises: Array) -> None:
        rises = np.where(np.isfinite(rises), rises, 2 * self._rises.max(axis=1) - self._rises.min(axis=1))
        places, rises = np.column_stack([self._places, places]), np.column_stack([self._rises, rises])
        order = np.arange(len(places))[:, None], places.argsort(axis=1, kind="stable")
        self._places, self._rises = places[order], rises[order]

    def _next(self) -> Array:
        t, rows = self._places, np.arange(len(self._places))
        if t.shape[1] == 1:
            return self._rng.random(len(t))
        if t.shape[1] < 4:  # the ends. A line that starts at one takes a point in between
            end = t.shape[1] - 2.0
            return np.where(self._origin == end, self._rng.random(len(t)), end)
        g = self._rises - self._rises.min(axis=1, keepdims=True)
        widths, typical = t[:, 1:] - t[:, :-1], g.mean(axis=1, keepdims=True)
        # The least curvature with which a parabola through a gap's ends would reach the aim is the square of this.
        depths = np.sqrt(g + AMBITION * typical + 1e-300)
        gap = ((depths[:, 1:] + depths[:, :-1]) / widths).argmin(axis=1)
        halves = t[rows, gap] + widths[rows, gap] * self._rng.uniform(0.4, 0.6, len(t))
        if t.shape[1] % GAP_EVERY == 0:
            return halves
        slopes = (g[:, 1:] - g[:, :-1]) / widths
        curvature = (slopes[:, 1:] - slopes[:, :-1]) / (widths[:, 1:] + widths[:, :-1])
        shift = -(slopes[:, :-1] / curvature + widths[:, :-1]) / 2  # from the middle of three points to their vertex
        gain = np.where((slopes[:, :-1] < 0) & (slopes[:, 1:] > 0), curvature * shift**2 - g[:, 1:-1], -np.inf)
        dip = gain.argmax(axis=1)
        worth = gain[rows, dip] > ROUNDING * (abs(self._level) + typical[:, 0])
        left, right = widths[rows, dip], widths[rows, dip + 1]
        # A far end would stay for ever, and spoil each parabola. So a lopsided bracket is first made even.
        evening = np.sqrt(left * right) * np.sign(right - left)
        step = np.where(np.maximum(left / right, right / left) > LOPSIDED, evening, shift[rows, dip])
        return np.where(worth, t[rows, dip + 1] + step, halves).clip(0, 1)
