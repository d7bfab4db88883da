"""Gives each shot its own noise, so that outliers do not bend the whole model."""

from dataclasses import dataclass

import numpy as np

from controlbo.space.coordinates import squared_distances
from controlbo.surrogates.gp.inference import Posterior
from controlbo.surrogates.gp.terms import Points
from controlbo.surrogates.gp.warp import BESIDE
from experiments_db.vocabulary.records import Array

OUTLYING = 3.5  # standard deviations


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
        error = posterior.left_out_error[0]
        expected = np.maximum(posterior.left_out_variance[0] - self.extra, 1e-12)
        z = np.abs(error) / np.sqrt(expected) * exact
        # Outliers inflate the fitted noise, and so hide themselves. The median is not fooled.
        calm = np.clip(1.48 * np.median(z[exact]), 0.7, 1.0)
        outlier = z > OUTLYING * calm
        for row in np.flatnonzero(outlier).tolist():
            outlier[row] = _contradicted(row, points.features, posterior.site_mean[0], error[row], sign)
        extra = outlier * np.maximum(error**2 / 4 - expected * calm**2, 0)
        return Noise(extra, self.known)


def _contradicted(row: int, features: Array, values: Array, error: float, sign: float) -> bool:
    """Whether other shots speak against one that the model misses by `error`. The model's word alone is not enough."""
    squares = squared_distances(features[[row]], features)[0]
    squares[row] = np.inf
    disagree = np.sign(error) * (values[row] - values) > abs(error) / 2
    if sign * error > 0:  # it may be a discovery, and stands until two shots beside it say otherwise
        return bool((disagree & (squares < BESIDE**2)).sum() >= 2)
    return bool(disagree[np.argpartition(squares, 1)[:2]].all())  # at a cliff, a shot on its own side bears it out
