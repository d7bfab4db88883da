"""What every surrogate predicts: a mixture of normal distributions on its latent scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class NormalMixture:
    """The posterior of the latent value at each of m points."""

    mean: Array  # (components, m)
    variance: Array
    noise: Array  # (components, 1 or m) the variance that a single shot adds
    weight: Array  # (components,)

    def average(self, values: Array) -> Array:
        return self.weight @ values

    def moments(self) -> tuple[Array, Array]:
        """Gives the mean and the standard deviation of the whole mixture."""
        mean = self.average(self.mean)
        return mean, np.sqrt(self.average(self.variance + (self.mean - mean) ** 2))

    def interval(self) -> Array:
        """Gives (m, 2): the ends of each 95% interval, by inverting the distribution function on a grid."""
        deviation = np.sqrt(self.variance)
        grids = np.linspace(
            (self.mean - 3 * deviation).min(axis=0), (self.mean + 3 * deviation).max(axis=0), 400, axis=1
        )
        below = np.tensordot(self.weight, ndtr((grids - self.mean[..., None]) / deviation[..., None]), 1)
        return np.array([np.interp([0.025, 0.975], *pair) for pair in zip(below, grids, strict=True)])
