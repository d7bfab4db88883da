"""Where to go while the shots say little: first near the middle, and then wherever no shot has been."""

import numpy as np

from controlbo.space.coordinates import Space, squared_distances
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.records import Array

LATEST = 500  # shots
DRAWS = 192  # settings that stand for all that are on offer
LOT = 24  # of those, drawn by lot, that may be chosen from a list or a grid
LONGEST = {"every_shot": 3, "hold": 3, "find_best": 10, "map": 10}  # shots before the first model
CROWD = 512  # rows of a list, which stand for all of them
POPULARITY = 0.5  # the power of the density in that prior
BANDWIDTH = 0.1  # in ranges
WALL_COST = 0.5  # in the log of a score, for each parameter at a bound, before any shot
WALL_HALVED_AT = 10  # shots


def size(space: Space, aim: str) -> int:
    """How many results a model needs. Where every shot counts, few are spent on a design."""
    return min(space.size + 2, LONGEST[aim])


def log_preference(space: Space, unit: Array, shots: int) -> Array:
    """A GP knows least at the bounds, so it spends its first shots there, though people set them wide of what works.

    This is a prior over the optimum that fades with the shots, as in piBO: -c n0 / (n0 + n) sum((2u - 1)^4).
    """
    walled = np.flatnonzero((space.numeric & ~space.periodic)[: space.size])
    walls = ((2 * unit[:, walled] - 1) ** 4).sum(axis=1)
    return -WALL_COST * WALL_HALVED_AT / (WALL_HALVED_AT + shots) * walls


def log_popularity(space: Space, unit: Array, crowd: Array) -> Array:
    """A list is dense where its makers expected good results, as a log is where the machine ran well.

    This is a prior over the optimum, as in piBO: c log(the kernel density of `crowd`, a sample of the list's rows).
    """
    squares = squared_distances(space.features(unit), space.features(crowd))
    return POPULARITY * np.log(0.5 + np.exp(-np.minimum(squares / (2 * BANDWIDTH**2), 50)).sum(axis=1))


def coverage(data: TrainingData, unit: Array) -> Array:
    """How well the shots would cover (m, inputs), a sample of what is on offer, after one more at each of those.

    It is minus the mean distance to the nearest shot, as in greedy k-medoids. Unlike the largest gap, that is not
    found in a corner, or at the odd one out in a list of candidates.
    """
    offered = data.space.features(unit)
    return -np.minimum(np.sqrt(squared_distances(offered, offered)), novelty(data, unit)).mean(axis=1)


def novelty(data: TrainingData, unit: Array) -> Array:
    """The distance of each of (m, inputs) from the nearest shot."""
    squares = squared_distances(data.space.features(unit), data.space.features(_taken(data)))
    return np.sqrt(squares.min(axis=1, initial=np.inf))


def shared_categories(data: TrainingData, unit: Array) -> Array:
    """How often each of (m, inputs) has had its categories tried. One that never was cannot be judged by the others."""
    categories = np.flatnonzero(~data.space.numeric[: data.space.size])
    return np.asarray((unit[:, None, categories] == _taken(data)[:, categories]).sum(axis=(1, 2)))


def _taken(data: TrainingData) -> Array:
    ran = np.isfinite(data.unit).all(axis=1) & (data.shots["state"] != "abandoned").to_numpy()
    return data.unit[ran][-LATEST:]
