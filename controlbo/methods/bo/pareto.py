"""Picks the settings that stand for a Pareto front."""

import numpy as np

from controlbo.space.coordinates import squared_distances
from experiments_db.vocabulary.records import Array

FRONT_SIZE = 20
TWINS = 0.02  # in ranges: settings that are nearer than this are one choice to a user


def pareto_set(means: Array, features: Array) -> Array:
    """Gives rows that no other beats in every goal: the most balanced first, and the rest along the first goal.

    `means` is (settings, goals), with higher better. The front is thinned by farthest-point sampling of the settings,
    which starts from the balanced one and the best in each goal.
    """
    beaten = ((means[:, None] >= means).all(axis=2) & (means[:, None] > means).any(axis=2)).any(axis=0)
    rows = np.flatnonzero(~beaten)
    rows = rows[np.argsort(means[rows, 0])]
    shares = (means[rows] - means[rows].min(axis=0)) / np.maximum(np.ptp(means[rows], axis=0), 1e-300)
    distances = np.sqrt(squared_distances(features[rows], features[rows]))
    ends = shares.argmax(axis=0).tolist()
    kept = [int(shares.min(axis=1).argmax())]
    while len(kept) < FRONT_SIZE:
        apart = distances[kept].min(axis=0)
        row = next((end for end in ends if apart[end] >= TWINS), int(apart.argmax()))
        if apart[row] < TWINS:
            break
        kept.append(row)
    return rows[[kept[0], *sorted(kept[1:])]]
