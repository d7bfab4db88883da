"""Which settings to keep away from: those under way, already known, or likely to fail or to break a bound."""

import numpy as np

from controlbo.space.coordinates import squared_distances
from controlbo.space.tolerances import SAME
from controlbo.surrogates.fitted import Predictive
from controlbo.surrogates.protocol import Surrogate
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.records import Array

APART = 0.03  # in ranges: how far a proposal keeps from failed shots, and at least from pending ones
APART_AT_MOST = 0.15
ALIKE = 0.3  # lengthscales: nearer settings are correlated above 0.93, so a batch would learn the same from both
RISK = 0.75  # the lowest chance of a result that is accepted, as a share of the best known chance
LEAST_FEASIBLE = 0.05  # likewise for the chance that the constraints hold: no gain makes up for less
AT_THE_LIMIT = 0.5  # the chance that a setting is within its `risk`, down to which a proposal loses nothing
STEEPNESS = 4  # of the loss beyond that
STUCK_AFTER = 4  # shots at one setting
LATEST = 2000  # shots


def crowding(data: TrainingData, unit: Array, failed: Array, lengths: Array | None = None) -> tuple[Array, Array]:
    """How many pending or `failed` shots each of (m, inputs) would repeat, and how many it would lie beside."""
    space, taken = data.space, np.concatenate([data.pending, failed])
    if not len(taken):
        return np.zeros(len(unit)), np.zeros(len(unit))
    squares = squared_distances(space.features(unit), space.features(taken))
    beside = (squares < APART**2).sum(axis=1)
    if lengths is not None and len(data.pending):
        radii = np.clip(ALIKE * lengths, APART, APART_AT_MOST)[space.owner]
        to_pending = squared_distances(space.features(unit) / radii, space.features(data.pending) / radii)
        beside += (to_pending < 1).sum(axis=1)
    return (squares < SAME**2).sum(axis=1), beside


def repeated(gp: Surrogate, unit: Array) -> Array:
    """For each of (m, inputs), the row of the latest shot of this machine that it would repeat, or -1."""
    space, shots = gp.specification.space, gp.specification.shots.take(slice(-LATEST, None))
    same = squared_distances(space.features(unit), space.features(shots.unit)) < SAME**2
    return np.where(same, shots.row, -1).max(axis=1, initial=-1)


def stuck(gp: Surrogate) -> bool:
    latest = gp.specification.shots.unit[-STUCK_AFTER:, : gp.specification.space.size]
    return len(latest) == STUCK_AFTER and not np.ptp(latest, axis=0).any()


def excess_risk(chance: Array, best_chance: float) -> Array:
    """How far each `chance` of a result falls short of what is accepted."""
    return np.maximum(RISK * best_chance - chance, 0)


def log_allowed(predictive: Predictive) -> Array:
    """The log chance that the constraints hold, as a proposal weighs it.

    A `risk` has already allowed for some shots to break one. Only shots near that limit can show where it lies.
    """
    beyond = np.minimum(predictive.log_within_risk - np.log(AT_THE_LIMIT), 0)
    return predictive.log_feasible - predictive.log_within_risk + STEEPNESS * beyond


def excess_danger(log_feasible: Array, best_log_feasible: float) -> Array:
    """How far each log chance that the constraints hold falls short of what is accepted."""
    return np.maximum(np.log(LEAST_FEASIBLE) + best_log_feasible - log_feasible, 0)


def dependable(data: TrainingData, unit: Array, chance: Array, best_chance: float) -> Array:
    """Which settings are about as sure to give a result as the safest known, or have given one."""
    share = chance / best_chance
    return (share >= 0.98) | ((share >= 0.5) & _beside_a_result(data, unit))


def _beside_a_result(data: TrainingData, unit: Array) -> Array:
    """Which settings are a hundred times nearer to a shot that gave a result than to any that failed."""
    space = data.space
    worked, failed = (
        squared_distances(space.features(unit), space.features(shots[-500:])).min(axis=1, initial=np.inf)
        for shots in (data.outcomes[space.problem.goals[0]].unit, data.failed)
    )
    return 100**2 * worked <= failed + 1e-12
