"""Which settings to keep away from: those under way, already known, or likely to fail or to break a bound."""

import numpy as np

from controlbo.space.coordinates import squared_distances
from controlbo.space.tolerances import SAME
from controlbo.surrogates.fitted import FittedModel, Predictive
from controlbo.surrogates.protocol import Surrogate
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.records import Array

APART = 0.03  # in ranges: how far a proposal keeps from failed shots, and at least from pending ones
APART_AT_MOST = 0.15
ALIKE = 0.3  # lengthscales: nearer settings are correlated above 0.93, so a batch would learn the same from both
NO_NOISE = 1e-3  # a fitted variance on the latent scale
RISK = 0.75  # the lowest chance of a result that is accepted, as a share of the best known chance
BOLD_RISK = 0.4
LEAST_FEASIBLE = 0.05  # likewise for the chance that the constraints hold: no gain makes up for less
AT_THE_LIMIT = 0.5  # the chance that a setting is within its `risk`, down to which a proposal loses nothing
STEEPNESS = 4  # of the loss beyond that
PROBE_AFTER = 6  # results in a row at least, before `find_best` goes nearer to what failed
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


def repeated(gp: Surrogate, unit: Array, within: float = SAME) -> Array:
    """For each of (m, inputs), the row of the latest shot of this machine that it would repeat, or -1."""
    space, shots = gp.specification.space, gp.specification.shots.take(slice(-LATEST, None))
    same = squared_distances(space.features(unit), space.features(shots.unit)) < within**2
    return np.where(same, shots.row, -1).max(axis=1, initial=-1)


def stuck(gp: Surrogate) -> bool:
    latest = gp.specification.shots.unit[-STUCK_AFTER:, : gp.specification.space.size]
    return len(latest) == STUCK_AFTER and not np.ptp(latest, axis=0).any()


def repeatable(model: FittedModel) -> bool:
    """Whether a setting that is fired again could give another result."""
    for gp in (gp for name, gp in model.outcomes.items() if name not in model.space.problem.computed):
        shots = gp.specification.shots.take(slice(-LATEST, None))
        settings = len(np.unique(shots.unit, axis=0))
        results = len(np.unique(np.column_stack([shots.unit, shots.values]), axis=0))
        # Repeats show it best. Without any, the fitted noise decides.
        if results > settings or (settings == len(shots) and gp.noise.max() > NO_NOISE):
            return True
    return False


def excess_risk(data: TrainingData, unit: Array, chance: Array, best_chance: float, may_probe: bool) -> Array:
    """How far each `chance` of a result falls short of what is accepted."""
    calm = len(data.failed) and data.results_in_a_row >= max(PROBE_AFTER, 3 * len(data.failed))
    accepted = np.where(_beside_a_result(data, unit, margin=1), BOLD_RISK, RISK) if may_probe and calm else RISK
    return np.maximum(accepted * best_chance - chance, 0)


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
    return (share >= 0.98) | ((share >= 0.5) & _beside_a_result(data, unit, margin=100))


def _beside_a_result(data: TrainingData, unit: Array, margin: float) -> Array:
    """Which settings are `margin` times nearer to a shot that gave a result than to any that failed."""
    space = data.space
    worked, failed = (
        squared_distances(space.features(unit), space.features(shots[-500:])).min(axis=1, initial=np.inf)
        for shots in (data.outcomes[space.problem.lead].unit, data.failed)
    )
    return margin**2 * worked <= failed + 1e-12
