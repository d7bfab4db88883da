"""Keeps a broken constraint on record where the GP would smooth it away as noise, junk or drift.

Near such a shot the outcome is a mixture: with weight w it is off by the shot's residual r, and else as the GP says.

    w = chance * max(0, 1 - (distance to the shot / distance to the nearest shot that met the bound)^2)
    mean += w r        variance += w (1 - w) r^2
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from controlbo.space.tolerances import NEAR
from controlbo.surrogates.gp.likelihoods import Likelihood, Normal
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.mixture import NormalMixture
from experiments_db.vocabulary.records import Array

ORDINARY_SCATTER = 3.0  # standard deviations of the other shots. A residual within this is noise, which the GP averages
SCATTER_FROM = 200  # the latest shots
MAD_TO_SD = 1.4826  # for normal noise


@dataclass(frozen=True)
class Violations:
    """The shots that broke one bound, or may have, at settings where the GP's mean meets it."""

    broken: Any  # a KD-tree of their features
    met: Any  # and one of the shots that are known to have met the bound
    residual: Array
    chance: Array  # that the shot broke the bound: 1, or a half if it gave only a lower bound

    @classmethod
    def overruled(
        cls, features: Array, shots: Normal, side: int, bound: float, mean_at: Callable[[Array], Array]
    ) -> "Violations | None":
        """The constraint holds where side * (value - bound) >= 0. `mean_at` gives the GP's mean at some rows."""
        holds = side * (shots.values - bound) >= 0
        known = shots.exact | (holds == (side > 0))  # a lower bound settles only that the value is high
        met = holds & known
        suspects = np.flatnonzero(~met & (known | (side < 0)))
        if not len(suspects):
            return None
        mean = mean_at(suspects)
        residual = np.where(known[suspects], shots.values[suspects] - mean, 2 * (bound - mean))
        ordinary = known[suspects] & (np.abs(residual) <= ORDINARY_SCATTER * _scatter(shots, mean_at))
        if not (overruled := (side * (mean - bound) >= 0) & ~ordinary).any():
            return None
        from scipy.spatial import KDTree

        rows, residual = suspects[overruled], residual[overruled]
        repeats = [np.array(near) for near in KDTree(features).query_ball_point(features[rows], NEAR)]
        # Later repeats refute a violation once most of the shots since then have met the bound.
        stands = np.array([met[near[near >= row]].mean() <= 0.5 for row, near in zip(rows, repeats, strict=True)])
        if not stands.any():
            return None
        met[np.concatenate([near for near, kept in zip(repeats, stands, strict=True) if kept])] = False
        rows = rows[stands]
        return cls(KDTree(features[rows]), KDTree(features[met]), residual[stands], np.where(known[rows], 1.0, 0.5))

    def correction(self, features: Array) -> tuple[Array, Array]:
        """What to add to the GP's latent mean and variance at each of (m, features)."""
        distance, nearest = self.broken.query(features)
        ratio = distance / np.maximum(self.met.query(features)[0], 1e-300)
        weight, residual = self.chance[nearest] * (1 - np.minimum(ratio, 1) ** 2), self.residual[nearest]
        return weight * residual, weight * (1 - weight) * residual**2


def overruled_violations(
    specification: Specification, likelihood: Likelihood, predict: Callable[[Array], NormalMixture]
) -> list[Violations]:
    """Finds the measured violations that a surrogate's predictions explain away."""
    if not isinstance(likelihood, Normal):  # the time of one event is too random to stand against the model
        return []
    unit = specification.shots.unit

    def mean_at(rows: Array) -> Array:
        return predict(unit[rows]).moments()[0]

    found = (
        Violations.overruled(
            specification.space.features(unit), likelihood, side, float(likelihood.latent(bound)), mean_at
        )
        for side, bound in specification.edges
    )
    return list(filter(None, found))


def correction(violations: Sequence[Violations], features: Array) -> Array:
    """Gives (2, m): what some violations add to the latent mean and variance."""
    return sum((np.array(one.correction(features)) for one in violations), np.zeros((2, len(features))))


def _scatter(shots: Normal, mean_at: Callable[[Array], Array]) -> float:
    """The standard deviation of shots around the GP, from their median deviation, which no outlier inflates."""
    rows = np.flatnonzero(shots.exact)[-SCATTER_FROM:]
    if len(rows) < 3:
        return 0.0
    residuals = shots.values[rows] - mean_at(rows)
    return MAD_TO_SD * float(np.median(np.abs(residuals - np.median(residuals))))
