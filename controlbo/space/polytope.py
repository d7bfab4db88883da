"""The geometry of linear limits: the points x of the unit cube with `weights @ x <= bounds`.

Such a set may be thin, or flat as under an equality. Points are rows.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from experiments_db.vocabulary.records import Array

FLAT = 1e-9  # a width that counts as none
MOST_STEPS = 500  # of a walk, which bounds its time in many dimensions


class Polytope:
    def __init__(self, weights: Array, bounds: Array) -> None:
        scale = np.maximum(np.abs(weights).max(axis=1, initial=0), 1e-300)
        self._weights, self._bounds = weights / scale[:, None], bounds / scale

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """`count` points that are about uniform, or none if the set is empty.

        Each is the end of a hit-and-run walk, which moves to a uniform point of a random chord through the last one.
        Chords run parallel to the line between two other walkers, so they follow the set's shape however thin it is.
        """
        corners, basis = self._frame
        if not len(basis):
            return np.repeat(corners[:1], count, axis=0)
        # In the set's own coordinates y, with x = centre + y @ basis, it is normals @ y <= room and is not flat.
        centre, size = corners.mean(axis=0), basis.shape[1]
        sides = np.vstack([self._weights, np.eye(size), -np.eye(size)])
        normals, room = sides @ basis.T, np.concatenate([self._bounds, np.ones(size), np.zeros(size)]) - sides @ centre
        binding = np.abs(normals).max(axis=1) > FLAT
        normals, room = normals[binding], room[binding]
        walkers = max(count, 4 * len(corners))
        y = (rng.dirichlet(np.ones(len(corners)), walkers) @ corners - centre) @ basis.T
        for _ in range(min(20 + 2 * len(basis) ** 2, MOST_STEPS)):  # a walk mixes in about dimension^2 steps
            one, other = 1 + rng.choice(walkers - 1, 2, replace=False)
            direction = np.roll(y, one, axis=0) - np.roll(y, other, axis=0)
            rate = (normals @ direction.T) / np.maximum(room[:, None] - normals @ y.T, 1e-100)
            y += rng.uniform(1 / rate.min(axis=0), 1 / rate.max(axis=0))[:, None] * direction
        return centre + y[:count] @ basis

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        """Corners that span the set, and an orthonormal basis of the directions in which it has any width.

        Each round finds the two extremes along a direction at right angles to all that are known.
        """
        size = self._weights.shape[1]
        limits, corners, known, wide = LinearConstraint(self._weights, ub=self._bounds), [], np.empty((0, size)), []
        for done in range(size):
            direction = np.linalg.qr(known.T, mode="complete").Q[:, done]
            ends = [milp(side * direction, constraints=limits, bounds=Bounds(0, 1)).x for side in (1, -1)]
            if any(end is None for end in ends):
                return np.empty((0, size)), np.empty((0, size))
            corners += ends
            wide.append(bool(direction @ (ends[1] - ends[0]) > FLAT))
            known = np.vstack([known, ends[1] - ends[0] if wide[-1] else direction])
        return np.array(corners), np.linalg.qr(known[wide].T).Q.T


def shortest_moves(weights: Array, excess: Array) -> Array:
    """For each of n points, the shortest move d with `weights @ d = -excess`. Shapes are (n, k, size) and (n, k).

    d = -W' (W W')^-1 excess. A little ridge lets rows of W be zero or alike.
    """
    scale = np.linalg.norm(weights, axis=2)
    scale[scale == 0] = np.inf
    weights, excess = weights / scale[..., None], excess / scale
    gram = weights @ weights.mT + 1e-14 * np.eye(weights.shape[1])
    return -(weights.mT @ np.linalg.solve(gram, excess[..., None]))[..., 0]
