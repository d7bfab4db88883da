"""How far a shot may go from those that met the critical constraints. It is all in commanded coordinates.

A model cannot know of a wall that no shot has met, so steps grow only as fast as the search's own prove harmless.
After it has moved by s <= radius, and used the share u of the margin that was left, the radius is

    s * sqrt(ROOM / u),   held to between s / GROWTH and s * GROWTH

which would use the share ROOM if the outcome grew with the square of the step. Any other shot can only shrink it. A
smooth model also blurs a wall that a shot has met. So for a while, no shot goes further towards a violation than the
safe ones have.
"""

from dataclasses import dataclass, replace

import numpy as np

from controlbo.safety.commanded import SEARCH, CommandedShots
from controlbo.space.coordinates import Commanded, Space, squared_distances
from experiments_db.vocabulary.records import Array

GROWTH = 2.0
ROOM = 0.3
DECAY = 0.9  # of the radius, in each shot: a long step that was harmless counts for a while after shorter ones
RESHAPING = 1.5  # how much longer a step may seem, since the region's shape follows the model's lengthscales
FENCED_FOR = 15  # shots, times the number of violations so far
ROUNDING = 0.01  # of the radius
NO_AXIS = 1e-4  # in ranges: how near a setting must be to a centre, along an axis on which it may not move
LATEST = 300  # shots
OWN_SPREAD = 0.3  # how far each parameter's own spread counts, on a log scale
LEAST_EXTENT = 6  # smallest moves. With fewer, the model would take a single step for a leap


@dataclass(frozen=True)
class TrustRegion:
    """An ellipsoid around each centre, cut by some fences. Arrays hold the parameters, in unit coordinates."""

    centres: Commanded  # (settings, parameters), the latest last
    axes: Array  # (parameters,) the semi-axes. That of a category is 0, since it has no small step
    violations: Commanded  # (shots, parameters): those that are still fenced off

    @classmethod
    def of(
        cls, space: Space, shots: CommandedShots, centres: Commanded, scales: Array, fresh: int | None = None
    ) -> "TrustRegion":
        """Sizes the region by the campaign's own ended `shots`. `scales` says how the parameters' steps compare.

        On a machine that drifts, a shot is `fresh` for so many shots.
        """
        shots = shots.take(slice(-LATEST, None))
        ordered = space.numeric[: space.size]
        smallest = space.smallest_moves(centres)
        first_radius = np.max((smallest / scales)[ordered], initial=0)
        radius = _radius(shots, (shots.unit / scales)[:, ordered], first_radius, fresh)
        axes = np.maximum(radius * scales, smallest) * ordered
        recent = np.arange(len(shots))[::-1] < FENCED_FOR * shots.broke.sum()
        return cls(centres, axes, Commanded(shots.unit[shots.broke & recent]))

    def distance(self, unit: Commanded) -> Array:
        """Gives how far each of (m, parameters) is from the nearest centre, in radii."""
        return np.sqrt(squared_distances(self._scaled(unit), self._scaled(self.centres)).min(axis=1))

    def excess(self, unit: Commanded) -> Array:
        """Gives 0 for each of (m, parameters) that is inside, and more the further it is outside."""
        centres = self._scaled(self.centres)
        normals = _fence_normals(centres, self._scaled(self.violations))
        past_fences = (self._scaled(unit) @ normals.T - (centres @ normals.T).max(axis=0)).max(axis=1, initial=0)
        return np.maximum(np.maximum(self.distance(unit) - 1 - ROUNDING, past_fences - 1e-9), 0)

    def pulled_in(self, unit: Commanded) -> Commanded:
        """Moves each of (m, parameters) that is outside towards its nearest centre, as far as that one's ellipsoid."""
        squares = squared_distances(self._scaled(unit), self._scaled(self.centres))
        nearest = self.centres[squares.argmin(axis=1)]
        pulled = nearest + (unit - nearest) / np.sqrt(np.maximum(squares.min(axis=1, keepdims=True), 1))
        return Commanded(np.where(self.axes > 0, pulled, nearest))

    def centres_only(self) -> "TrustRegion":
        return replace(self, axes=self.axes * 0)

    def _scaled(self, unit: Commanded) -> Array:
        return (unit - self.centres[-1]) / np.where(self.axes > 0, self.axes, NO_AXIS)


def extent(space: Space, safe: Commanded) -> Array:
    """Gives how much of each range the `safe` settings (n, parameters) have used. The declared range may be far wider.

    A few shots differ in their spreads by chance, so the spreads are shrunk towards their geometric mean.
    """
    ordered = space.numeric[: space.size]
    least = np.minimum(LEAST_EXTENT * space.smallest_moves(safe), 1)
    spread = np.clip(np.sqrt(12) * safe.std(axis=0) if len(safe) else 0, least, 1)
    typical = np.exp(np.log(spread[ordered]).mean()) if ordered.any() else 1.0
    return np.maximum(typical * (spread / typical) ** OWN_SPREAD, least)


def _radius(shots: CommandedShots, scaled: Array, first_radius: float, fresh: int | None) -> float:
    """Applies the module's rule, shot by shot. A step is from the nearest shot that was known to be safe by then.

    No step counts as longer than the radius then allowed. The shot that it was taken from may since have been amended.
    Under drift, a step is from a `fresh` shot, and a short one is not blamed for the margin that time has taken.
    """
    safe_before = np.tri(len(shots), k=-1, dtype=bool) & shots.met
    if fresh:
        safe_before = np.triu(safe_before, -fresh)
    squares = np.where(safe_before, squared_distances(scaled, scaled), np.inf)
    radius = 0.0
    for row in range(len(shots)):
        origin = len(shots) - 1 - int(np.argmin(squares[row, ::-1]))  # among equals, the latest
        distance = float(np.sqrt(squares[row, origin]))
        allowed = max(radius, first_radius)
        step = min(distance, RESHAPING * allowed) if np.isfinite(distance) else allowed
        if shots.chooser[row] != SEARCH:
            if not shots.met[row]:
                radius = min(radius, distance / GROWTH)
            continue
        if not shots.met[row]:
            radius = step / GROWTH
            continue
        left = shots.margins[row] / np.maximum(shots.margins[origin], 1e-300)
        used = np.max(1 - left) if np.isfinite(distance) else 0.0
        growth = float(np.clip(np.sqrt(ROOM / max(used, 1e-9)), 1 / GROWTH, GROWTH))
        blamed = growth < 1 and not (fresh and step < radius / GROWTH)
        radius = growth * step if blamed else max(growth * step, DECAY * radius)
    return radius


def _fence_normals(safe: Array, violations: Array) -> Array:
    """Gives unit vectors: towards each violation from its nearest centre, and along each axis on which one lay out."""
    towards = violations - safe[squared_distances(violations, safe).argmin(axis=1)]
    towards /= np.maximum(np.linalg.norm(towards, axis=1, keepdims=True), 1e-300)
    above = (violations > safe.max(axis=0)).any(axis=0)
    below = (violations < safe.min(axis=0)).any(axis=0)
    axes = np.eye(safe.shape[1])
    return np.concatenate([towards, axes[above], -axes[below]])
