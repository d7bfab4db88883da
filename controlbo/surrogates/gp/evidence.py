"""Decides whether the shots call for a warp, and for drift. Each stays out of the model until they do."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from controlbo.surrogates.gp.kernel import LEVEL, Kernel
from controlbo.surrogates.gp.terms import Points
from controlbo.surrogates.gp.warp import Warp
from experiments_db.vocabulary.records import Array

WARP_FROM = 6  # shots
WARP_EVIDENCE = 2.0  # the log of the Bayes factor that a warp needs
KNEE_RANK = 0.2  # at least this share of the shots lies within the knee, or the likelihood would grow without bound
TIED = 1e-3  # of the range of values
WARPS_ON = 120  # shots
DRIFT_FROM = 10  # shots
DRIFT_EVIDENCE = 4.0  # standard deviations. The statistic is skewed and is tried often, so 3 would be met by chance

Knee = tuple[float, int]  # as `Warp.with_tail` takes them


def likeliest_tail(kernel: Kernel, points: Points, standard: Array, rows: Array, better: float) -> Knee | None:
    """The way to shorten the tail of bad values under which a GP explains the shots in `rows` best, if any is needed.

    Each is judged by its marginal likelihood in the outcome's own unit, at the best of a few lengthscales and noise
    levels, and with the signal's variance at its maximum: -n/2 log(r^T K^-1 r) - log|K|/2 + sum(log slope).
    """
    gaps = np.unique(np.max(better * standard) - better * standard)
    if len(gaps) < WARP_FROM:
        return None
    least = max(gaps[max(2, int(KNEE_RANK * len(gaps)))] / gaps[-1], 1e-12)
    knees = np.geomspace(0.5, least, int(np.clip(np.log(0.5 / least) + 1, 1, 8))).tolist()
    options = [(knee, power) for knee in knees for power in (0, -1)]
    warps = [Warp(), *(Warp().with_tail(standard, better, *option) for option in options)]
    chosen = np.arange(len(rows))[:: 1 + len(rows) // WARPS_ON]
    points, values = points.take(chosen), standard[rows[chosen]]
    latent, log_evidence = np.array([warp.latent(values) for warp in warps]), np.full(len(warps), -np.inf)
    for one in kernel.variants():
        eigenvalues, vectors = eigh(one.correlation(points, points) + LEVEL, check_finite=False)
        variances = np.maximum(eigenvalues, 0)[:, None] + np.array([1e-4, 3e-3, 0.03, 0.3])
        fits = -len(values) * np.log((latent @ vectors) ** 2 @ (1 / variances)) - np.log(variances).sum(axis=0)
        log_evidence = np.fmax(log_evidence, fits.max(axis=1) / 2)
    # Shots that share the worst value, as under a penalty, are a point mass, with no density to transform.
    tied = better * values - np.min(better * standard) < TIED * gaps[-1]
    log_evidence += [warp.log_slope(values[~tied] if tied.sum() > 1 else values).sum() for warp in warps]
    best = int(np.argmax(log_evidence[1:]))
    return options[best] if log_evidence[1 + best] > log_evidence[0] + WARP_EVIDENCE else None


def shows_drift(kernel: Kernel, points: Points, residuals: Array, rest: Array) -> bool:
    """Rao's score test of a fitted kernel without drift. `rest` is the covariance of the residuals beside its own.

    It asks whether what the settings leave unexplained is alike in shots that are close in time, so time is never
    credited with what place explains. For a further covariance D, with alpha = K^-1 r,
    z = (alpha^T D alpha - tr(K^-1 D)) / sqrt(2 tr(K^-1 D K^-1 D)).
    """
    if len(residuals) < DRIFT_FROM:
        return False
    correlation = kernel.correlation(points, points)
    covariance = kernel.scalar("variance") * correlation + rest
    inverse = cho_solve(cho_factor(covariance, check_finite=False), np.eye(len(residuals)), check_finite=False)
    alpha, apart = inverse @ residuals, np.abs(points.time[:, None] - points.time)
    # Shot-to-shot scatter is the noise's, and what never changes is the kernel's, so D has neither.
    memory = np.exp(-apart / (0.25 * np.ptp(points.time) + 1)) - 1
    for further in (memory, memory * correlation):
        product = inverse @ further
        if alpha @ further @ alpha - np.trace(product) > DRIFT_EVIDENCE * np.sqrt(2 * np.vdot(product, product.T)):
            return True
    return False
