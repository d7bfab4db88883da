"""Which settings to keep away from: those under way, and those that are likely to give no result."""

import numpy as np

from controlbo.models.training_data import TrainingData
from controlbo.space.coordinates import squared_distances
from experiments_db.vocabulary.records import Array

APART = 0.03  # in ranges: how far a proposal keeps from pending and failed shots
RISK = 0.75  # the lowest chance of a result that is accepted, as a share of the best known chance
BOLD_RISK = 0.4
PROBE_AFTER = 6  # results in a row at least, before `find_best` goes nearer to what failed


def crowding(data: TrainingData, unit: Array, failed: Array) -> tuple[Array, Array]:
    """How many pending or `failed` shots each of (m, inputs) would repeat, and how many it would lie beside."""
    taken = data.space.features(np.concatenate([data.pending, failed]))
    squares = squared_distances(data.space.features(unit), taken)
    return (squares < 1e-12).sum(axis=1), (squares < APART**2).sum(axis=1)


def excess_risk(data: TrainingData, unit: Array, chance: Array, best_chance: float, may_probe: bool) -> Array:
    """How far each `chance` of a result falls short of what is accepted."""
    calm = len(data.failed) and data.results_in_a_row >= max(PROBE_AFTER, 3 * len(data.failed))
    accepted = np.where(_beside_a_result(data, unit, margin=1), BOLD_RISK, RISK) if may_probe and calm else RISK
    return np.maximum(accepted * best_chance - chance, 0)


def dependable(data: TrainingData, unit: Array, chance: Array, best_chance: float) -> Array:
    """Which settings are about as sure to give a result as the safest known, or have given one."""
    share = chance / best_chance
    return (share >= 0.98) | ((share >= 0.5) & _beside_a_result(data, unit, margin=100))


def _beside_a_result(data: TrainingData, unit: Array, margin: float) -> Array:
    """Which settings are `margin` times nearer to a shot that gave a result than to any that failed."""
    space = data.space
    worked, failed = (
        squared_distances(space.features(unit), space.features(shots[-500:])).min(axis=1, initial=np.inf)
        for shots in (data.outcomes[space.problem.goals[0]].unit, data.failed)
    )
    return margin**2 * worked <= failed + 1e-12
