"""Gives each shot its own noise, so that outliers do not bend the whole model."""

from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.gp.inference import Posterior
from controlbo.surrogates.gp.outliers import extra_noise
from controlbo.surrogates.gp.terms import Points
from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Noise:
    """A shot's variance is the kernel's noise, plus `extra` for an outlier, plus its `known` error."""

    extra: Array  # (n,)
    known: Array

    @classmethod
    def even(cls, known: Array) -> "Noise":
        return cls(np.zeros(len(known)), known)

    def variance(self, level: float | Array) -> Array:
        return np.reshape(level, (-1, 1)) + self.extra + self.known

    def revised(self, posterior: Posterior, points: Points, exact: Array, sign: float) -> "Noise":
        """Judges each shot by how well all the others predict it. `sign` says which way is better, or is 0."""
        if exact.sum() < 8:
            return self
        variances = np.maximum(posterior.left_out_variance[0] - self.extra, 1e-12)
        errors = posterior.left_out_error[0]
        return Noise(extra_noise(posterior.site_mean[0], points.features, errors, variances, exact, sign), self.known)
