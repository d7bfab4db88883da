"""The sampling distribution of CMA-ES, as in Hansen's tutorial (arXiv 1604.00772), with its negative weights.

The population may change its size from one iteration to the next.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyevd

from experiments_db.vocabulary.records import Array

MAX_CONDITION = 1e15  # of the covariance, beyond which its eigenvalues are rounding


def usual_population(dimension: int) -> int:
    return 4 + int(3 * math.log(dimension))


class _Rates(NamedTuple):
    weights: Array  # by rank: those of the parents sum to 1, and the others are negative
    parents: int
    effective: float  # the number of parents, were they weighted equally
    step: float  # c_sigma
    damping: float  # d_sigma
    path: float  # c_c
    rank_one: float  # c_1
    rank_mu: float  # c_mu
    decay: float  # of the old covariance


@cache
def _rates(d: int, count: int) -> _Rates:
    weights, parents = math.log((count + 1) / 2) - np.log(np.arange(1, count + 1)), count // 2
    good, bad = weights[:parents], weights[parents:]
    mu, mu_bad = (float(part.sum() ** 2 / (part**2).sum()) for part in (good, bad))
    one = 2 / ((d + 1.3) ** 2 + mu)
    many = min(1 - one, 2 * (0.25 + mu - 2 + 1 / mu) / ((d + 2) ** 2 + mu))
    good /= good.sum()
    bad *= min(1 + one / many, 1 + 2 * mu_bad / (mu + 2), (1 - one - many) / (d * many)) / -bad.sum()
    step = (mu + 2) / (d + mu + 3)
    damping = 1 + step + 2 * max(0, math.sqrt((mu - 1) / (d + 1)) - 1)
    path = (4 + mu / d) / (d + 4 + 2 * mu / d)
    return _Rates(weights, parents, mu, step, damping, path, one, many, 1 - one - many * float(weights.sum()))


class Gaussian:
    """N(mean, sigma^2 C). `root` is a square root of C, and `whitening` the inverse of the symmetric one."""

    def __init__(self, mean: Array, sigma: float) -> None:
        self.mean, self.sigma, d = mean, sigma, len(mean)
        self._covariance = self.root = self.whitening = np.eye(d)
        self._lengths = np.ones(d)  # of the principal axes, the shortest first
        self._step_path, self._path = np.zeros((2, d))
        self._unseen = 0.0  # the share of C that is newer than its roots
        self._usual_length = math.sqrt(d) * (1 - 1 / (4 * d) + 1 / (21 * d * d))  # of a standard normal vector

    @property
    def reach(self) -> float:
        """The standard deviation along the longest axis."""
        return self.sigma * float(self._lengths[-1])

    @property
    def condition(self) -> float:
        return float(self._lengths[-1] / self._lengths[0]) ** 2

    @property
    def deviations(self) -> Array:
        return self.sigma * np.sqrt(self._covariance.diagonal())

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + self.sigma * (rng.standard_normal((count, len(self.mean))) @ self.root.T)

    def shortened(self, point: Array) -> Array:
        """A point from elsewhere, drawn in until it could have been sampled (arXiv 1110.4181)."""
        d, step = len(point), point - self.mean
        white = self.whitening @ step
        length, most = math.sqrt(white @ white), self.sigma * (math.sqrt(d) + 2 * d / (d + 2))
        return point if length <= most else self.mean + step * (most / length)

    def adapt(self, ranked: Array) -> None:
        """Learns from a population, the best first."""
        count, d = ranked.shape
        rates, steps = _rates(d, count), (ranked - self.mean) / self.sigma
        parents, white = rates.parents, steps @ self.whitening
        move = rates.weights[:parents] @ steps[:parents]
        self.mean = self.mean + self.sigma * move

        gain = math.sqrt(rates.step * (2 - rates.step) * rates.effective)
        self._step_path = (1 - rates.step) * self._step_path + gain * (self.whitening @ move)
        length = math.sqrt(self._step_path @ self._step_path) / self._usual_length
        self.sigma *= math.exp(min(rates.step / rates.damping * (length - 1), 1))

        self._path *= 1 - rates.path
        if length < 1.4 + 2 / (d + 1):  # or else sigma is still catching up, and the path says nothing of the shape
            self._path += math.sqrt(rates.path * (2 - rates.path) * rates.effective) * move
        weights = rates.rank_mu * rates.weights
        weights[parents:] *= d / (np.einsum("ij,ij->i", white[parents:], white[parents:]) + 1e-9)
        # C <- decay C + c_1 p p' + c_mu sum of w y y'
        self._covariance = (
            rates.decay * self._covariance
            + rates.rank_one * self._path[:, None] * self._path
            + (steps.T * weights) @ steps
        )
        self._unseen += rates.rank_one + rates.rank_mu
        if self._unseen * d > 0.5:  # with less, C is still positive definite, and the roots cost d^3
            self._decompose()

    def _decompose(self) -> None:
        variances, axes, _ = dsyevd(self._covariance)
        self._lengths = np.sqrt(np.maximum(variances, abs(variances[-1]) / MAX_CONDITION + 1e-300))
        self.root, self.whitening = axes * self._lengths, (axes / self._lengths) @ axes.T
        self._covariance, self._unseen = self.root @ self.root.T, 0.0
