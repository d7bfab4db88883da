"""What every surrogate predicts: a mixture of normal distributions on its latent scale."""

from dataclasses import dataclass

import numpy as np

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
