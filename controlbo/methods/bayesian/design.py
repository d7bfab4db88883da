"""Where to go while the shots say little: first near the middle, and then wherever no shot has been."""

import numpy as np

from controlbo.models.training_data import TrainingData
from controlbo.space.coordinates import Space, squared_distances
from experiments_db.vocabulary.records import Array

LATEST = 500  # shots
DRAWS = 64  # settings that the emptiest is taken from. With many more, it would always be a corner
WALL = 1.8  # a wall counts as a shot this many times as far away, since there is nothing to find beyond it
# Shots before the first model. One that starts from fewer than 4 locks on to their noise.
LONGEST = {"every_shot": 4, "find_best": 10}
WALL_COST = 0.5  # in the log of a score, for each parameter at a bound, before any shot
WALL_HALVED_AT = 10  # shots


def size(space: Space, aim: str) -> int:
    """How many results a model needs. Where every shot counts, few are spent on a design."""
    return min(space.size + 2, LONGEST[aim])


def log_preference(space: Space, unit: Array, shots: int) -> Array:
    """A GP knows least at the bounds, so it spends its first shots there, though people set them wide of what works.

    This is a prior over the optimum that fades with the shots, as in piBO: -c n0 / (n0 + n) sum((2u - 1)^4).
    """
    walls = ((2 * _ordered(space, unit) - 1) ** 4).sum(axis=1)
    return -WALL_COST * WALL_HALVED_AT / (WALL_HALVED_AT + shots) * walls


def emptiness(data: TrainingData, unit: Array) -> Array:
    """How much unexplored room there is around each of (m, inputs): its distance from the nearest shot or wall."""
    space = data.space
    ran = np.isfinite(data.unit).all(axis=1) & (data.shots["state"] != "abandoned").to_numpy()
    squares = squared_distances(space.features(unit), space.features(data.unit[ran][-LATEST:]))
    # Among choices, the ones that were tried least come first. So the distance is a soft minimum over the shots.
    nearest = ((squares + 1e-12) ** -2).sum(axis=1) ** -0.25 if squares.size else np.inf
    ordered = _ordered(space, unit)
    if not ordered.size:
        return np.broadcast_to(nearest, len(unit))
    inside = np.minimum(ordered, 1 - ordered).mean(axis=1) * np.sqrt(ordered.shape[1])
    return np.minimum(nearest, WALL * np.maximum(inside, 0.02))


def _ordered(space: Space, unit: Array) -> Array:
    return unit[:, : space.size][:, space.numeric[: space.size]]
