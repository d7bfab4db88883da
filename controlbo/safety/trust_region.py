"""How far a shot may go from those that met the critical constraints.

A model cannot know of a wall that no shot has met, so steps grow only as fast as earlier ones prove harmless.
After a shot that moved by s and used the share u of the margin that was left, the next may move by

    s * sqrt(ROOM / u),   held to between s / GROWTH and s * GROWTH

which would use the share ROOM if the outcome grew with the square of the step. A smooth model also blurs a wall that a
shot has met. So for a while, no shot goes further towards a violation than the safe ones have.
"""

from dataclasses import dataclass, replace

import numpy as np

from controlbo.models.training_data import TrainingData
from controlbo.space.coordinates import Space, squared_distances
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import constraint_verdicts

GROWTH = 2.0
ROOM = 0.3
FADING = 0.9  # a shot: a long step that was harmless counts for a while, though the next ones are shorter
FENCED_FOR = 15  # shots, times the number of violations so far
ROUNDING = 0.01  # of the reach
LATEST = 300  # shots


@dataclass(frozen=True)
class Reach:
    """An ellipsoid around each safe setting, cut by some fences. Arrays hold the parameters, in unit coordinates."""

    space: Space
    safe: Array  # (settings, parameters): the working point, and the campaign's own shots that met the constraints
    axes: Array  # (parameters,) the semi-axes. That of a category is 0, since it has no small step
    violations: Array  # (shots, parameters): those that are still fenced off
    just_failed: bool  # whether the latest shot is not known to have been safe

    @classmethod
    def of(cls, data: TrainingData, working_point: Array, scales: Array) -> "Reach":
        """`working_point` is (0 or 1, parameters), and `scales` says how the parameters' steps compare."""
        space, shots = data.space, data.shots
        own = (shots[ORIGIN] == "campaign") & shots["state"].isin(["completed", "failed"])
        rows = np.flatnonzero(own.to_numpy() & np.isfinite(data.unit).all(axis=1))[-LATEST:]
        met, broke = (verdict[rows] for verdict in constraint_verdicts(space.problem, shots, space.problem.critical))
        unit, ordered = data.unit[rows, : space.size], space.numeric[: space.size]
        start, own_shots = ((values / scales)[:, ordered] for values in (working_point, unit))
        safe, radius = np.concatenate([working_point, unit[met]]), _radius(start, own_shots, met, _margins(data, rows))
        axes = np.maximum(radius * scales, space.smallest_moves(safe)) * ordered
        recent = np.arange(len(rows))[::-1] < FENCED_FOR * broke.sum()
        return cls(space, safe, axes, unit[broke & recent], just_failed=not met[-1:].all())

    def excess(self, unit: Array) -> Array:
        """For each of (m, inputs): 0 within reach of a safe setting, and more the further it is outside."""
        axes = np.where(self.axes > 0, self.axes, 1e-4)
        new, safe, violations = (
            (values[:, : len(axes)] - self.safe[-1]) / axes for values in (unit, self.safe, self.violations)
        )
        outside = np.sqrt(squared_distances(new, safe).min(axis=1)) - 1
        normals = _fence_normals(safe, violations)
        past_fences = (new @ normals.T - (safe @ normals.T).max(axis=0)).max(axis=1, initial=0)
        return np.maximum(np.maximum(outside - ROUNDING, past_fences - 1e-9), 0)

    def shut(self) -> "Reach":
        """Only the safe settings themselves."""
        return replace(self, axes=self.axes * 0)


def _radius(working_point: Array, shots: Array, met: Array, margins: Array) -> float:
    """The module's rule, shot by shot. A shot's step is from the nearest setting that was known to be safe by then."""
    known = np.append(np.ones(len(working_point), bool), met)
    earlier = np.tri(len(shots), len(known), len(working_point) - 1, bool) & known
    squares = np.where(earlier, squared_distances(shots, np.concatenate([working_point, shots])), np.inf)
    radius = 0.0
    for row in np.flatnonzero(earlier.any(axis=1)).tolist():
        origin = len(shots) - 1 - int(np.argmin(squares[row, ::-1]))  # among equals the latest, which was measured
        step = float(np.sqrt(squares[row].min()))
        used = np.max(1 - margins[row] / np.maximum(margins[origin], 1e-300)) if origin >= 0 else 0.0
        growth = np.clip(np.sqrt(ROOM / max(used, 1e-9)), 1 / GROWTH, GROWTH) if met[row] else 1 / GROWTH
        radius = growth * step if growth < 1 else max(growth * step, FADING * radius)
    return radius


def _fence_normals(safe: Array, violations: Array) -> Array:
    """Unit vectors: towards each violation from its nearest safe setting, and along each axis on which one lay out."""
    towards = violations - safe[squared_distances(violations, safe).argmin(axis=1)]
    towards /= np.maximum(np.linalg.norm(towards, axis=1, keepdims=True), 1e-300)
    above, below = (violations > safe.max(axis=0)).any(axis=0), (violations < safe.min(axis=0)).any(axis=0)
    axes = np.eye(safe.shape[1])
    return np.concatenate([towards, axes[above], -axes[below]])


def _margins(data: TrainingData, rows: Array) -> Array:
    """(rows, bounds): how far each shot stayed inside each bound of the critical constraints."""
    problem = data.space.problem
    return np.column_stack(
        [
            side * (data.shots[name].to_numpy(float)[rows] - bound)
            for name in problem.critical
            for side, bound in problem.outcomes[name].edges
        ]
    )
