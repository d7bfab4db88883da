"""How a shot's departure from its rollout carries over into the rest of it.

    score(t) = (recorded(t) - rollout(t)) / the rollout's deviation(t)
    score(later) = w(now, later) . [the scores now, lately and so far] + error

w is a ridge regression on the scores of past shots, each rolled out by a member that had not seen it. A network can do
this only for plans like the archive's, whereas a vigorous batch stays vigorous under any plan.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from controlbo.surrogates.priors.dynamics.sequences import CLIP, held
from controlbo.surrogates.priors.dynamics.smoothing import smoothed
from experiments_db.vocabulary.records import Array

LEVEL = 0.9  # of a forecast's intervals
LATER = 12  # steps at which it is fitted, closer together near now
LATELY = 0.06  # of the horizon
RIDGE = 5.0
AT_MOST = 200  # the latest shots
ENOUGH = 10  # shots, to set a width by


def scores_of(recorded: Array, mean: Array, deviation: Array) -> Array:
    """Gives (B, K, S) for the K steps that are `recorded`. The start has no deviation, and so no score."""
    mean, deviation = mean[:, : recorded.shape[1]], deviation[:, : recorded.shape[1]]
    return np.clip((recorded - mean) / np.where(deviation > 0, deviation, np.nan), -CLIP, CLIP)


@dataclass(frozen=True)
class CarryOver:
    """For one `now`. G is the number of later steps that it was fitted at."""

    steps: int
    weights: Array  # (G, S, F)
    between: Array  # (T, G) interpolates, and is 0 up to now
    width: Array  # (T, S) the standard deviation of the error
    left_out: Array  # (N, T, S) the prediction for each past shot, from the others

    @classmethod
    def fitted(cls, scores: Array, step: int) -> "CarryOver":
        """`scores` (N, T, S) are those of past shots, with NaN in gaps and after their end."""
        steps = scores.shape[1]
        at = np.unique(np.minimum(step + 1 + (steps - step - 2) * np.linspace(0, 1, LATER) ** 2, steps - 1).round())
        z, later = _regressors(scores[:, : step + 1], steps), np.moveaxis(scores[:, at.astype(int)], 0, 2)
        known, later = np.isfinite(later), np.nan_to_num(later)  # (G, S, N)
        gram = (known[:, :, None] * z.T) @ z + RIDGE * np.eye(z.shape[1])
        solved = np.linalg.solve(gram, np.broadcast_to(z.T, (*gram.shape[:2], *z.T.shape))) * known[:, :, None]
        weights = (solved @ later[..., None])[..., 0]
        leverage = (solved * z.T).sum(axis=2)
        left_out = (weights @ z.T - leverage * later) / (1 - leverage)

        # A step that few shots have reached is as wide as those before it, and at least as wide as the rollout.
        sizes, counts = np.sort(np.where(known, np.abs(later - left_out), np.inf)), known.sum(axis=2)
        ranks = np.minimum(np.ceil(LEVEL * (counts + 1)).astype(int), np.maximum(counts, 1)) - 1
        width = np.take_along_axis(sizes, ranks[..., None], 2)[..., 0] / ndtri((1 + LEVEL) / 2)
        width = np.where(counts >= ENOUGH, width, np.nan)
        width = np.where(np.isnan(width), np.maximum(held(width[None])[0], 1), width)
        between = np.array([np.interp(np.arange(steps), at, own) for own in np.eye(len(at))]).T
        between[: step + 1] = 0
        return cls(steps, weights, between, between @ width, between @ np.moveaxis(left_out, 2, 0))

    def of(self, scores: Array) -> Array:
        """Gives the expected scores (B, T, S) of shots that have had these `scores` (B, K, S) so far."""
        return self.between @ np.moveaxis(self.weights @ _regressors(scores, self.steps).T, 2, 0)


def _regressors(scores: Array, steps: int) -> Array:
    latest = held(scores).astype(np.float32)
    return np.hstack([latest[:, -1], smoothed(latest, LATELY * steps)[:, -1], latest.mean(axis=1)]).astype(float)
