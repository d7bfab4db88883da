"""Fits the model of one outcome: weighs the hypotheses, tunes the warp and the kernel, and conditions on the shots.

A fit is a function of the specification and the stored hyperparameters, so that every question meets the same model.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from controlbo.surrogates.gp import evidence
from controlbo.surrogates.gp.hypotheses import Hypotheses
from controlbo.surrogates.gp.inference import Inference
from controlbo.surrogates.gp.kernel import Kernel
from controlbo.surrogates.gp.likelihoods import Normal
from controlbo.surrogates.gp.model import GP, Tuning
from controlbo.surrogates.gp.noise import Noise
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.gp.violations import overruled_violations
from controlbo.surrogates.options import ALWAYS_DRIFTS
from experiments_db.vocabulary.records import Array

EXACT_UP_TO = 1200  # shots; past this the model is sparse
INDUCING = 600
INSIDE_A_PRIOR = 256  # both of those, for a GP that becomes part of a prior, which is asked far more often
MOST_LOADINGS = 20_000_000  # shots times inducing shots, which is what a sparse model holds in memory
TUNE_FROM = 3  # shots
TUNE_ON = 300  # shots that the hyperparameters are fitted on
WEIGH_ON = 48  # the latest shots, which weigh the hypotheses
HYPOTHESES_DRAWN = 256
HYPOTHESES_KEPT = 20
MOST_WIDENING = 0.4  # with very few shots the hyperpriors decide, and nothing is overfitted
OBVIOUS = 10  # times the noise: an outlier with this much more variance has bent the fit around it


def fit_gp(
    specification: Specification, stored: Mapping[str, Any] | None, tune: bool = True, patience: float = 0
) -> GP:
    """The `stored` hyperparameters start the fit. They stay as they are until the shots have grown by `patience`."""
    count = len(specification.shots)
    tuning = Tuning.from_json(stored, specification.space)
    cache = specification.options.cache
    if not tune or specification.hypotheses or count < (WEIGH_ON // 2 if specification.weighs_prior else TUNE_FROM):
        return cache.call(_conditioned, specification, None)
    current = tuning and tuning.shots <= count < max(tuning.shots * (1 + patience), tuning.shots + 1)
    if not (tuning and current and tuning.digest == specification.digest(tuning.shots)):
        tuning = cache.call(_tuned, specification, tuning)
    return cache.call(_conditioned, specification, tuning)


def _prior(specification: Specification, tuning: Tuning | None) -> GP:
    """The model before it is conditioned on the shots."""
    kernel, likelihood = Kernel.default(specification.space, specification.hyperpriors), specification.likelihood
    if specification.hypotheses:
        hypotheses = specification.hypotheses.leading(2 * _affordable(len(specification.shots)) - 1)
    elif specification.weighs_prior:
        hypotheses = specification.options.cache.call(_weighed_hypotheses, specification)
    else:
        hypotheses = Hypotheses.at_face_value(kernel.space)
    if tuning:
        ones = np.ones_like(hypotheses.weight)
        kernel = replace(kernel, logs=np.array(tuning.logs), drifts=tuning.drifts and "drift" in specification.options)
        hypotheses = replace(hypotheses, variance=ones, noise=ones)
        if tuning.tail and specification.may_warp and isinstance(likelihood, Normal):
            likelihood = likelihood.with_tail(specification.better, *tuning.tail)
    return GP(specification, likelihood, kernel, hypotheses, tuning)


def _weighed_hypotheses(specification: Specification) -> Hypotheses:
    """Finds out how far, and with what shift, the prior model can be trusted."""
    space, shots, count = specification.space, specification.shots, len(specification.shots)
    rng = np.random.default_rng(count)
    # A machine may have been off all along, or since the campaign began, or since some recent shot.
    onsets = np.full(20, -np.inf)
    if "drift" in specification.options and count:
        onsets[8:17] = 0
        onsets[17:] = rng.choice(shots.time[-WEIGH_ON:], 3)
    assert specification.mean
    drawn = Hypotheses.drawn(space, HYPOTHESES_DRAWN, onsets, specification.mean.prior.record.earned, rng)
    kernel = Kernel.default(space, specification.hyperpriors)
    log_evidence = np.zeros(HYPOTHESES_DRAWN)
    if count:
        gp = GP(specification, specification.likelihood, kernel, drawn)
        process, likelihood = gp.prior_at_shots(np.arange(count)[-WEIGH_ON:])
        noise = Noise.even(gp.known_variance[-WEIGH_ON:]).variance(gp.fitted_noise)
        log_evidence = Inference(kernel, process).condition(likelihood, noise, sweeps=5).log_evidence
    return drawn.thinned(log_evidence, _affordable(count))


def _affordable(shots: int) -> int:
    """How many hypotheses. Each needs a GP of its own."""
    return (
        int(np.clip(HYPOTHESES_KEPT * (100 / max(shots, 1)) ** 1.5, 1, HYPOTHESES_KEPT)) if shots <= EXACT_UP_TO else 1
    )


def _tuned(specification: Specification, start: Tuning | None) -> Tuning:
    """Under the likeliest hypothesis: the warp, then the kernel without drift, and then with it if drift shows."""
    count, rows = len(specification.shots), _subset(specification, TUNE_ON, best=0)
    gp, tail = _prior(specification, start), None
    gp = replace(gp, hypotheses=gp.hypotheses.first(), likelihood=specification.likelihood)
    if specification.may_warp and isinstance(gp.likelihood, Normal):
        points = gp.prior_at_shots(rows)[0].points
        if tail := evidence.likeliest_tail(gp.kernel, points, gp.likelihood.values, rows, specification.better):
            gp = replace(gp, likelihood=gp.likelihood.with_tail(specification.better, *tail))
    usual = replace(gp.kernel, drifts={"drift", ALWAYS_DRIFTS} <= specification.options.rules)
    kernel, drift_shows = _tuned_kernel(replace(gp, kernel=usual), rows, warm=start is not None)
    if drift_shows:
        first = gp.kernel if gp.kernel.drifts else replace(kernel, drifts=True)
        kernel = _tuned_kernel(replace(gp, kernel=first), rows, warm=False)[0]
    if gp.likelihood.exact.all():
        # Hyperparameters at their best fit make a model too sure, by about Akaike's final prediction error 1 + 2p/n.
        kernel = kernel.widened(1 + min(2 * (len(kernel.lengths) + 2) / len(rows), MOST_WIDENING))
    return Tuning(tuple(kernel.logs.tolist()), kernel.drifts, tail, count, specification.digest(count))


def _tuned_kernel(gp: GP, rows: Array, warm: bool) -> tuple[Kernel, bool]:
    """Fits the kernel in turns with the sites and the shots' own noise. Also gives whether drift shows beside it."""
    specification = gp.specification
    noise = Noise.even(gp.known_variance[rows])
    posterior = None
    drift_shows = False
    for turn in range(3):
        process, likelihood = gp.prior_at_shots(rows)
        residuals, extra = likelihood.values - process.mean[0], np.zeros(len(rows))
        if turn or not likelihood.exact.all():
            posterior = Inference(gp.kernel, process).condition(likelihood, noise.variance(gp.fitted_noise), posterior)
            residuals, extra = (posterior.site_mean - process.mean)[0], posterior.site_variance[0]
            before = noise
            if turn and "robustness" in specification.options:
                noise = noise.revised(posterior, process.points, likelihood.exact, specification.better)
            if turn and likelihood.exact.all() and np.allclose(noise.variance(1e-2), before.variance(1e-2), rtol=0.5):
                break
        rest = process.linear_covariance(process)[0] + np.diag(noise.extra + extra + noise.known)
        # A second start frees a small fit from a poor optimum that earlier shots led it to.
        usual = replace(gp.kernel.at_medians(), drifts=gp.kernel.drifts)
        starts = [gp.kernel, usual] if warm and not turn and len(rows) <= 100 else [gp.kernel]
        fits = [start.fitted(process.points, residuals, rest) for start in starts]
        gp = replace(gp, kernel=min(fits, key=lambda fit: fit[1])[0])
        if "drift" in specification.options and not (gp.kernel.drifts or drift_shows):
            rest = rest + gp.fitted_noise * np.eye(len(rows))
            drift_shows = evidence.shows_drift(gp.kernel, process.points, residuals, rest)
    return gp.kernel, drift_shows


def _conditioned(specification: Specification, tuning: Tuning | None) -> GP:
    gp, count = _prior(specification, tuning), len(specification.shots)
    if not count:
        return gp
    process, likelihood = gp.prior_at_shots(np.arange(count))
    exact_up_to, size = (INSIDE_A_PRIOR,) * 2 if specification.covariate else (EXACT_UP_TO, INDUCING)
    size = min(size, MOST_LOADINGS // count)
    inference = Inference(gp.kernel, process, _subset(specification, size, size // 6) if count > exact_up_to else None)
    noise = Noise.even(gp.known_variance)
    posterior = inference.condition(likelihood, noise.variance(gp.fitted_noise))
    # An outlier makes its neighbours look odd too, until it has been discounted.
    for _ in range(3 if "robustness" in specification.options else 0):
        before, noise = noise, noise.revised(posterior, process.points, likelihood.exact, specification.better)
        if np.allclose(noise.variance(gp.fitted_noise), before.variance(gp.fitted_noise), rtol=0.2, atol=0):
            break
        posterior = inference.condition(likelihood, noise.variance(gp.fitted_noise), posterior)
        if not (noise.extra > OBVIOUS * gp.fitted_noise[0]).any():
            break
    gp = replace(gp, posterior=posterior, outliers=np.flatnonzero((noise.extra > 0) | specification.junk))
    return replace(gp, violations=overruled_violations(specification, gp.likelihood, gp.predict))


def _subset(specification: Specification, size: int, best: int) -> Array:
    """The latest shots, the `best` best ones, and a sample of the rest."""
    rank = np.random.default_rng(0).random(len(specification.shots))
    rank[np.argsort(-specification.better * specification.shots.values)[:best]] = -1
    rank[-(size // 3) :] = -1
    return np.sort(np.argsort(rank)[:size])
