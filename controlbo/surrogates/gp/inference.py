"""Conditions Gaussian processes on shots, by expectation propagation, for a batch of hypotheses at once.

Shapes: h hypotheses, n shots, k inducing shots, m new points. Every shot becomes a site: a pseudo-value
with a variance of its own, which is 0 for a shot that gave a plain value.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, lapack

from controlbo.surrogates.gp.kernel import LEVEL, Kernel
from controlbo.surrogates.gp.likelihoods import Likelihood
from controlbo.surrogates.gp.terms import Points
from experiments_db.vocabulary.records import Array

SILENT = 1e6  # the variance of a site that says nothing


@dataclass(frozen=True)
class Process:
    """The prior at some points, under each hypothesis: mean + amplitude * GP + loadings @ normal gains + a level."""

    points: Points
    mean: Array  # (h, n)
    amplitude: Array  # (h, n)
    loadings: Array  # (h or 1, n, regressors)
    level: Array | float = LEVEL  # its variance; (h, 1, 1) where it differs

    def take(self, rows: Array | slice) -> "Process":
        parts = (array[:, rows] for array in (self.mean, self.amplitude, self.loadings))
        return Process(self.points.take(rows), *parts, level=self.level)  # type: ignore[misc]

    def plus(self, other: "Process") -> "Process":
        points = Points(*(np.concatenate(pair) for pair in zip(self.points, other.points, strict=True)))
        mean, amplitude = np.hstack([self.mean, other.mean]), np.hstack([self.amplitude, other.amplitude])
        return Process(points, mean, amplitude, np.hstack([self.loadings, other.loadings]), self.level)

    def linear_covariance(self, other: "Process") -> Array:
        """(h or 1, len(self), len(other)): that of the level and the regressors."""
        return self.loadings @ other.loadings.transpose(0, 2, 1) + self.level

    def covariance(self, kernel: Kernel, other: "Process") -> Array:
        """(h, len(self), len(other))"""
        covariance = kernel.correlation(self.points, other.points) * self.amplitude[:, :, None]
        covariance *= other.amplitude[:, None, :]
        covariance += self.linear_covariance(other) if self.loadings.size else self.level
        return covariance

    def variance(self, kernel: Kernel) -> Array:
        return self.amplitude**2 * kernel.diagonal + (self.loadings**2).sum(axis=2) + np.reshape(self.level, (-1, 1))


@dataclass(frozen=True)
class Posterior:
    kernel: Kernel
    basis: Process  # the shots, or the inducing ones among them
    weights: Array  # (h, k)
    root: Array  # (h, k, k); the shots explain |root @ covariance|^2 of a point's variance
    site_mean: Array  # (h, n)
    site_variance: Array
    left_out_error: Array  # (h, n) each site less its prediction from all others
    left_out_variance: Array
    log_evidence: Array  # (h,)

    def predict(self, at: Process) -> tuple[Array, Array]:
        """The latent mean and variance, each (h, m)."""
        cross = at.covariance(self.kernel, self.basis)
        projected = cross @ self.root.transpose(0, 2, 1)
        prior = at.variance(self.kernel)
        variance = np.maximum(prior - np.einsum("hmk,hmk->hm", projected, projected), 1e-12 * prior)
        return at.mean + (cross @ self.weights[:, :, None])[:, :, 0], variance


def _inverse_factors(matrices: Array) -> tuple[Array, Array]:
    """The inverse of each lower Cholesky factor, and each log determinant. Overwrites `matrices`."""
    for matrix in matrices:
        factor, failed = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True, clean=True)
        if failed:
            raise np.linalg.LinAlgError("a covariance matrix is not positive definite")
        matrix.T[:] = lapack.dtrtri(factor, lower=False, overwrite_c=True)[0]
    return matrices, -2 * np.log(np.einsum("hii->hi", matrices)).sum(axis=1)


def _times_transposed(matrix: Array, lower: Array) -> Array:
    """matrix @ lower.T, in half the time that a full product takes."""
    return blas.dtrmm(1.0, lower.T, matrix.T, trans_a=True).T


class _Exact:
    def __init__(self, kernel: Kernel, shots: Process) -> None:
        self.basis = shots
        self._covariance = shots.covariance(kernel, shots)

    def solve(self, residuals: Array, noise: Array) -> tuple[Array, Array, Array]:
        """With A the covariance plus noise: A^-1 residuals, the diagonal of A^-1, and log det A."""
        matrices = self._covariance.copy()
        np.einsum("hii->hi", matrices)[:] += noise
        self._root, log_determinant = _inverse_factors(matrices)
        self._alpha = ((self._root @ residuals[:, :, None]).transpose(0, 2, 1) @ self._root)[:, 0]
        return self._alpha, np.einsum("hij,hij->hj", self._root, self._root), log_determinant

    def predictor(self) -> tuple[Array, Array]:
        return self._alpha, self._root


class _Sparse:
    """The FITC approximation, for one hypothesis: linear in the number of shots."""

    def __init__(self, kernel: Kernel, shots: Process, inducing: Array) -> None:
        self.basis = shots.take(inducing)
        among = self.basis.covariance(kernel, self.basis)[0]
        among.flat[:: len(inducing) + 1] *= 1 + 1e-8
        self._whiten = _inverse_factors(among[None])[0][0]
        count = shots.mean.shape[1]
        self._blocks = [slice(first, first + 500) for first in range(0, count, 500)]  # these fit a cache
        self._loadings = np.empty((count, len(inducing)))
        for rows in self._blocks:
            self._loadings[rows] = _times_transposed(shots.take(rows).covariance(kernel, self.basis)[0], self._whiten)
        explained = np.einsum("nk,nk->n", self._loadings, self._loadings)
        self._unexplained = np.maximum(shots.variance(kernel)[0] - explained, 0)

    def solve(self, residuals: Array, noise: Array) -> tuple[Array, Array, Array]:
        diagonal = noise[0] + self._unexplained
        precision, leverage = np.eye(self._loadings.shape[1]), np.empty(len(diagonal))
        for rows in self._blocks:
            precision += blas.dsyrk(1.0, (self._loadings[rows] / np.sqrt(diagonal[rows, None])).T, lower=True)
        self._factor = cholesky(precision, lower=True, check_finite=False)
        self._mean = cho_solve((self._factor, True), (residuals[0] / diagonal) @ self._loadings)
        inverse = lapack.dtrtri(self._factor, lower=True)[0]
        for rows in self._blocks:
            leverage[rows] = np.square(_times_transposed(self._loadings[rows], inverse)).sum(axis=1)
        log_determinant = np.log(diagonal).sum() + 2 * np.log(self._factor.diagonal()).sum()
        alpha = (residuals[0] - self._loadings @ self._mean) / diagonal
        return alpha[None], (np.maximum(1 - leverage / diagonal, 1e-12) / diagonal)[None], np.array([log_determinant])

    def predictor(self) -> tuple[Array, Array]:
        identity = np.eye(len(self._mean))
        explained = identity * (1 + 1e-12) - cho_solve((self._factor, True), identity)
        values, vectors = np.linalg.eigh(explained)
        root = np.sqrt(np.clip(values, 0, 1))[:, None] * vectors.T @ self._whiten
        return (self._mean @ self._whiten)[None], root[None]


class Inference:
    """Holds the covariance of some shots, so that they can be conditioned on under several noise levels."""

    def __init__(self, kernel: Kernel, shots: Process, inducing: Array | None = None) -> None:
        self._kernel, self._shots = kernel, shots
        self._solver = _Exact(kernel, shots) if inducing is None else _Sparse(kernel, shots, inducing)

    def condition(
        self, likelihood: Likelihood, noise: Array, start: Posterior | None = None, sweeps: int = 12
    ) -> Posterior:
        """`noise` is (h, n). The sites of `start`, a posterior of the same shots, save some sweeps."""
        prior, vague = self._shots.mean, ~likelihood.exact
        mean = np.where(vague, prior, likelihood.values)
        variance = np.where(vague, SILENT, np.zeros_like(prior))
        if start is not None:
            mean, variance = (np.broadcast_to(a, prior.shape) for a in (start.site_mean, start.site_variance))
        correction, before = np.zeros(len(prior)), np.full_like(prior, SILENT)
        for sweep in range(sweeps):
            alpha, inverse_diagonal, log_determinant = self._solver.solve(mean - prior, noise + variance)
            error, spread = alpha / inverse_diagonal, 1 / inverse_diagonal
            if not vague.any():
                break
            cavity_mean, cavity = mean - error, np.maximum(spread - variance, noise)
            log_normaliser, tilted_mean, tilted = likelihood.tilted(cavity_mean, cavity)
            correction = (vague * (log_normaliser + (np.log(2 * np.pi * spread) + error * alpha) / 2)).sum(axis=1)
            change, before = np.abs(cavity_mean - before) / np.sqrt(cavity), cavity_mean
            if sweep == sweeps - 1 or np.quantile(change.max(axis=1), 0.9) < 0.03:
                break
            precision = np.maximum(1 / tilted - 1 / cavity, 1 / SILENT)
            weighted_mean = tilted_mean * (precision + 1 / cavity) - cavity_mean / cavity
            # All sites move at once, which overshoots unless each goes only part of the way.
            old = 0.3 / np.where(vague, variance, 1.0)
            precision, weighted_mean = 0.7 * precision + old, 0.7 * weighted_mean + old * mean
            mean, variance = np.where(vague, weighted_mean / precision, mean), np.where(vague, 1 / precision, 0.0)
        fit = (alpha * (mean - prior)).sum(axis=1) + log_determinant + len(vague) * np.log(2 * np.pi)
        weights, root = self._solver.predictor()
        return Posterior(
            self._kernel, self._solver.basis, weights, root, mean, variance, error, spread, correction - fit / 2
        )


def with_fantasies(posterior: Posterior, at: Process, noise: Array) -> Posterior:
    """The posterior after shots at `at` came out as predicted: the same mean, and less variance near them."""
    kernel, basis, root = posterior.kernel, posterior.basis, posterior.root
    projected = at.covariance(kernel, basis) @ root.transpose(0, 2, 1)  # (h, m, k)
    remaining = at.covariance(kernel, at) - projected @ projected.transpose(0, 2, 1)
    np.einsum("hii->hi", remaining)[:] += noise[:, None] + 1e-8 * at.variance(kernel)
    inverse, _ = _inverse_factors(remaining)
    blank = np.zeros_like(projected).transpose(0, 2, 1)
    return replace(
        posterior,
        basis=basis.plus(at),
        weights=np.hstack([posterior.weights, np.zeros_like(at.mean)]),
        root=np.block([[root, blank], [-inverse @ projected @ root, inverse]]),
    )
