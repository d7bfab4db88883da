"""A GP of what rollouts miss of one state, sample by sample, on today's machine.

    recorded(t) - rollout(t) = h(z(t)) + the shot's own slow error + noise        h ~ GP

z holds the time, and each steered actuator as it is, as it lately was, and summed so far. A shot passes through many z,
so one trace says what several scores would. The last two terms have the size of the network's own deviation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from controlbo.space.coordinates import squared_distances
from controlbo.surrogates.priors.dynamics.smoothing import smoothed
from experiments_db.vocabulary.records import Array

SAMPLES = 16  # of each trace
LATELY = 0.1  # of the horizon
SLOW = 0.5  # of the horizon: the time over which half of a shot's own error fades. The other half stays
# The log-normal priors of the four variances: h's linear and curved parts, the slow error and the noise.
MEDIANS, SPREADS = np.log([0.02, 0.02, 0.5, 0.5]), np.array([2.0, 2.0, 1.0, 1.0])


def sampled_steps(steps: int) -> tuple[Array, Array]:
    """Gives the G steps at which traces are sampled, and the weights (G, T) that interpolate between them."""
    at = np.unique(np.linspace(0, steps - 1, SAMPLES + 1).round().astype(int))[1:]
    return at, np.array([np.interp(np.arange(steps), at, own) for own in np.eye(len(at))])


def regressors(actuators: Array, at: Array) -> Array:
    """Gives z (N, len(at), features) at some steps, from the steered `actuators` (N, T, A)."""
    steps = actuators.shape[1]
    lately = smoothed(actuators, LATELY * steps)
    time = np.broadcast_to(np.linspace(-2, 2, steps)[:, None], (len(actuators), steps, 1))
    z = np.concatenate([actuators, lately, 2 * actuators.cumsum(axis=1) / steps, time], axis=2)[:, at]
    return np.asarray(z / np.sqrt(z.shape[2]))


def _kernels(a: Array, b: Array) -> Array:
    return np.array([1 + a @ b.T, np.exp(-squared_distances(a, b) / 2)])


@dataclass(frozen=True)
class Residuals:
    z: Array  # (n, features)
    variances: Array  # of the two parts of h
    factor: Array  # the lower Cholesky factor of the samples' covariance
    weights: Array

    @classmethod
    def fitted(cls, z: Array, residuals: Array, deviation: Array, phase: Array) -> "Residuals":
        """`residuals` and `deviation` are (N, G), with NaN in gaps. `phase` (G,) is the time in horizons."""
        shot, step = np.nonzero(np.isfinite(residuals))
        z, y, deviation = z[shot, step], residuals[shot, step], deviation[shot, step]
        slow = (shot[:, None] == shot) * (1 + np.exp(-np.abs(phase[step, None] - phase[step]) / SLOW)) / 2
        parts = np.array([*_kernels(z, z), slow * np.outer(deviation, deviation), np.diag(deviation**2 + 1e-6)])

        def cost(logs: Array) -> tuple[float, Array]:
            """Minus the log posterior, and its gradient tr((K^-1 - alpha alpha^T) dK) / 2."""
            factor = cho_factor(np.tensordot(np.exp(logs), parts, 1))
            alpha, z_scores = cho_solve(factor, y), (logs - MEDIANS) / SPREADS
            sensitivity = cho_solve(factor, np.eye(len(y))) - np.outer(alpha, alpha)
            value = np.log(factor[0].diagonal()).sum() + (alpha @ y + z_scores @ z_scores) / 2
            return value, np.exp(logs) * np.tensordot(parts, sensitivity, 2) / 2 + z_scores / SPREADS

        options = {"maxiter": 15, "ftol": 1e-3}
        logs = minimize(cost, MEDIANS, jac=True, method="L-BFGS-B", bounds=[(-10, 4)] * 4, options=options).x
        factor = np.linalg.cholesky(np.tensordot(np.exp(logs), parts, 1))
        return cls(z, np.exp(logs[:2]), factor, cho_solve((factor, True), y))

    def at(self, z: Array) -> tuple[Array, Array]:
        """Gives the mean of h (m, G) along m courses z (m, G, features), and the covariance (m, G, G) within each."""
        cross = np.tensordot(self.variances, _kernels(z.reshape(-1, z.shape[2]), self.z), 1)
        explained = solve_triangular(self.factor, cross.T, lower=True).T.reshape(*z.shape[:2], -1)
        prior = np.array([np.tensordot(self.variances, _kernels(own, own), 1) for own in z])
        return (cross @ self.weights).reshape(z.shape[:2]), prior - explained @ explained.swapaxes(1, 2)
