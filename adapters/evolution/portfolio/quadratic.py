"""A quadratic surrogate of the latest points, after lq-CMA-ES (Hansen, GECCO 2019)."""

from functools import cache

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dposv

from adapters.evolution.portfolio.covariance import Gaussian
from experiments_db.vocabulary.records import Array

MAX_TERMS = 500  # a fit costs their cube. So products stop after 30 variables, and squares after 249
SURPLUS = 1.1  # points for each term, before a form is fitted
MEMORY = 2  # points that are kept for each term
KEPT = 0.75  # the best share of them is fitted, as the worst may lie beyond where a quadratic holds
TOP_WEIGHT = 20.0  # of the best point's residual, against 1 for the worst's
WALL_STEPS = 4  # mostly enough to find which variables belong on a wall
CHECKED = 15  # the latest points, at least, on which the ranking is checked


@cache
def _forms(d: int) -> list[tuple[Array, Array]]:
    """Linear, with squares, and with all products. Each term is a product of two of (1, z_1, ..., z_d)."""
    counts, first, each = (d + 1, 2 * d + 1, (d + 1) * (d + 2) // 2), np.arange(d + 1), np.arange(1, d + 1)
    forms = [(0 * first, first), (np.r_[0 * first, each], np.r_[first, each]), np.triu_indices(d + 1)]
    return [form for form, count in zip(forms, counts, strict=True) if count <= MAX_TERMS]


def kendall_tau(a: Array, b: Array) -> float:
    return float(np.vdot(np.sign(a[:, None] - a), np.sign(b[:, None] - b))) / max(len(a) * (len(a) - 1), 1)


class Quadratic:
    """f(x) is about u' A u, where u = (1, z), and z is x as the `Gaussian` of the last fit measured it."""

    def __init__(self, dimension: int) -> None:
        self._forms = _forms(dimension)
        # A poorer form gets no fewer points. With few it would fit its own points well, and be trusted too far.
        self._memory = max(MEMORY * min((dimension + 1) * (dimension + 2) // 2, MAX_TERMS) * bool(self._forms), CHECKED)
        self._x, self._values = np.empty((0, dimension)), np.empty(0)
        self._matrix = np.zeros((dimension + 1, dimension + 1))
        self.complete = len(self._forms) == 3  # whether it can ever have all products
        self.fitted = False
        self.tau = 0.0  # the rank correlation of the fit with the latest values

    def add(self, x: Array, values: Array) -> None:
        sound, most = values < np.inf, max(self._memory, len(x))
        self._x = np.concatenate([self._x, x[sound]])[-most:]
        self._values = np.concatenate([self._values, values[sound]])[-most:]

    def fit(self, gaussian: Gaussian) -> None:
        """Weighted least squares, with the richest form that the points allow."""
        values, self.fitted, self.tau = self._values, False, 0.0
        forms = [form for form in self._forms if SURPLUS * len(form[0]) < len(values)]
        if not forms:
            return
        left, right = forms[-1]
        rows = values.argsort()[: max(int(KEPT * len(values)), int(SURPLUS * len(left)) + 1)]
        if not (spread := values[rows[-1]] - values[rows[0]]):
            return
        self._centre = gaussian.mean
        self._basis = gaussian.whitening / gaussian.sigma if len(forms) == 3 else np.diag(1 / gaussian.deviations)
        seen = self._lifted(self._x)
        weights = TOP_WEIGHT - (TOP_WEIGHT - 1) / len(rows) * np.arange(len(rows))
        chosen = seen[rows].T
        terms = (chosen * weights)[left] * chosen[right]
        gram = dsyrk(1.0, terms.T, trans=1)
        gram.flat[:: len(gram) + 1] *= 1 + 1e-13  # points that lie in a plane leave some terms open
        _, found, failed = dposv(gram, terms @ (weights * (values[rows] - values[rows[0]]) / spread), overwrite_a=True)
        if failed or not np.isfinite(found.sum()):
            return
        self._matrix[:] = 0
        self._matrix[left, right] = found
        self.fitted, self.tau = True, kendall_tau(self._at(seen[-CHECKED:]), values[-CHECKED:])

    def predict(self, x: Array) -> Array:
        """Good for ranking only: it has its own offset and scale."""
        return self._at(self._lifted(x))

    def lowest(self) -> Array:
        """The minimum in the unit cube, or where the fit has none, a point far down its slope."""
        both = self._matrix + self._matrix.T
        slope, curvature = both[0, 1:], both[1:, 1:]
        _, step, failed = dposv(curvature, -slope)
        if failed:
            step = -slope * (2 * len(slope) ** 0.5 / (np.sqrt(slope @ slope) + 1e-300))
        point = self._centre + np.linalg.solve(self._basis, step)
        if point.min() >= 0 and point.max() <= 1:
            return point
        return self._beside_walls(point.clip(0, 1), self._basis @ slope, self._basis @ curvature @ self._basis)

    def _beside_walls(self, point: Array, slope: Array, curvature: Array) -> Array:
        """Newton steps, in which a variable that presses on its wall stays there."""
        for _ in range(WALL_STEPS):
            gradient = slope + curvature @ (point - self._centre)
            free = np.where(gradient > 0, point > 0, point < 1)
            if not free.any():
                break
            _, step, failed = dposv(curvature[free][:, free], -gradient[free])
            if failed or not np.isfinite(step.sum()):
                break
            point[free] = (point[free] + step).clip(0, 1)
        return point

    def _lifted(self, x: Array) -> Array:
        lifted = np.ones((len(x), x.shape[1] + 1))
        lifted[:, 1:] = (x - self._centre) @ self._basis
        return lifted

    def _at(self, lifted: Array) -> Array:
        return np.einsum("ij,ij->i", lifted @ self._matrix, lifted)
