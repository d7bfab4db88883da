"""A local model of a constraint's margin, for a limit that may come nearer.

    margin(z, t) = a(t) + b z + z C z

The level a is a random walk plus a velocity that persists, so it tells time from a move, and looks ahead.
The variances are those that explain the shots best among a grid. Each is a multiple of the noise's.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from experiments_db.vocabulary.records import Array

LATEST = 50  # shots
LEVEL = 1e4
SLOPES = (0.3, 3.0, 30.0, 300.0)  # of each part of b. C has a hundredth of that
WALKS = (0.01, 0.3, 2.0, 10.0)  # of a, in a shot
VELOCITIES = (0.003, 0.1, 3.0)
PERSISTENCE = 60.0  # shots


@dataclass(frozen=True)
class Trend:
    z: Array  # (n, d)
    ages: Array  # (n,) in shots before now
    offset: float
    variances: tuple[float, float, float]
    weights: Array
    noise: float  # the standard deviation of a shot, with one step of the walk

    @classmethod
    def fitted(cls, z: Array, ages: Array, margins: Array) -> "Trend":
        z, ages, margins = z[-LATEST:], ages[-LATEST:], margins[-LATEST:]
        offset, fits = float(margins[-1]), []
        for variances in product(SLOPES, WALKS, VELOCITIES):
            factor = cho_factor(_covariance(variances, z, ages, z, ages) + np.eye(len(z)), check_finite=False)
            weights = cho_solve(factor, margins - offset, check_finite=False)
            noise = max(weights @ (margins - offset) / max(len(z) - 1, 1), 1e-300)  # at its likeliest
            cost = np.log(factor[0].diagonal()).sum() + (len(z) - 1) * np.log(noise) / 2
            fits.append((cost, cls(z, ages, offset, variances, weights, float(np.sqrt(noise * (1 + variances[1]))))))
        return min(fits, key=lambda fit: fit[0])[1]

    def expected(self, z: Array, ahead: float) -> Array:
        """Gives the margin at each of (m, d), so many shots from now."""
        return np.asarray(
            self.offset + _covariance(self.variances, z, np.array([-ahead]), self.z, self.ages) @ self.weights
        )


def _covariance(variances: tuple[float, float, float], z: Array, ages: Array, other: Array, other_ages: Array) -> Array:
    """The level is counted from now. A walk and an integrated velocity have k = (g(s) + g(t) - g(s - t)) / 2."""
    slope, walk, velocity = variances

    def spread(lag: Array) -> Array:
        spans = np.abs(lag) / PERSISTENCE
        return np.asarray(walk * np.abs(lag) + 2 * velocity * PERSISTENCE**2 * (spans + np.expm1(-spans)))

    products = z @ other.T
    level = (spread(ages)[:, None] + spread(other_ages) - spread(ages[:, None] - other_ages)) / 2
    return np.asarray(LEVEL + slope * products * (1 + products / 100) + level)
