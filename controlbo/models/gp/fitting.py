"""Fits the model of one outcome: weighs the hypotheses, tunes the kernel, and conditions on the shots."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from controlbo.models.gp.hypotheses import Hypotheses
from controlbo.models.gp.inference import Inference
from controlbo.models.gp.kernel import Kernel
from controlbo.models.gp.likelihoods import Normal
from controlbo.models.gp.model import GP
from controlbo.models.gp.noise import Noise
from controlbo.models.gp.specification import Specification
from controlbo.models.gp.violations import Violations
from experiments_db.vocabulary.records import Array

EXACT_UP_TO = 1200  # shots; past this the model is sparse
INDUCING = 600
TUNE_ON = 300  # shots that the hyperparameters are fitted on
WEIGH_ON = 48  # the latest shots, which weigh the hypotheses
HYPOTHESES_DRAWN = 256
HYPOTHESES_KEPT = 20


def fit_gp(
    specification: Specification,
    stored: Mapping[str, Any] | None,
    rng: np.random.Generator,
    tune: bool = True,
    patience: float = 0.0,
) -> GP:
    """The `stored` hyperparameters start the fit, and stay as they are until the shots have grown by `patience`."""
    space, parts, count = specification.space, specification.parts, len(specification.shots)
    kernel = Kernel.default(space, "drift" in parts, specification.hyperpriors)
    gp = GP(specification, kernel, Hypotheses.at_face_value(space))
    if specification.mean and "trust" in parts:
        gp = replace(gp, hypotheses=_weighed_hypotheses(gp, rng))
    if not count:
        return gp
    noise, tune_on = Noise.even(count), _subset(specification, TUNE_ON, rng, best=0)
    last, warm = (stored or {}).get("tuned_at", 0), kernel.from_json(stored)
    if tune and warm and last <= count < last * (1 + patience):
        gp = replace(gp, kernel=warm, tuned_at=last)
    elif tune and count >= (3 if len(gp.hypotheses.weight) == 1 else WEIGH_ON // 2):
        gp, noise = _tuned(gp, tune_on, warm)
    gp = _conditioned(gp, noise if len(noise.factor) == count else None, rng)
    return replace(gp, violations=_violations(gp))


def _weighed_hypotheses(gp: GP, rng: np.random.Generator) -> Hypotheses:
    """Finds out how far, and with what shift, the prior model can be trusted."""
    shots = gp.specification.shots
    count = len(shots)
    # A machine may have been off all along, or since the campaign began, or since some recent shot.
    onsets = np.full(20, -np.inf)
    if gp.kernel.drifts and count:
        onsets[8:17] = 0
        onsets[17:] = rng.choice(shots.time[-WEIGH_ON:], 3)
    drawn = replace(gp, hypotheses=Hypotheses.drawn(gp.specification.space, HYPOTHESES_DRAWN, onsets, rng))
    log_evidence = np.zeros(HYPOTHESES_DRAWN)
    if count:
        process, likelihood = drawn.prior_at_shots(np.arange(count)[-WEIGH_ON:])
        noise = Noise.even(min(count, WEIGH_ON)).variance(drawn.noise)
        log_evidence = Inference(gp.kernel, process).condition(likelihood, noise, sweeps=5).log_evidence
    affordable = np.clip(HYPOTHESES_KEPT * (100 / max(count, 1)) ** 1.5, 1, HYPOTHESES_KEPT)
    return drawn.hypotheses.thinned(log_evidence, int(affordable) if count <= EXACT_UP_TO else 1)


def _tuned(gp: GP, rows: Array, warm: Kernel | None) -> tuple[GP, Noise]:
    """Fits the kernel under the likeliest hypothesis, in turns with the sites and the shots' own noise."""
    specification, ones = gp.specification, np.ones_like(gp.hypotheses.weight)
    hypotheses = replace(gp.hypotheses, variance=ones, noise=ones)
    cold, kernel = gp.kernel, warm or gp.kernel
    noise, posterior, cheap = Noise.even(len(rows)), None, len(rows) <= 100
    for turn in range(3):
        process, likelihood = GP(specification, kernel, hypotheses.first()).prior_at_shots(rows)
        posterior = Inference(kernel, process).condition(likelihood, noise.variance(kernel.scalar("noise")), posterior)
        before = noise
        if "robustness" in specification.parts and (turn or warm):
            noise = noise.revised(posterior, process.points, likelihood.exact, specification.better)
        settled = np.allclose(noise.variance(1e-2), before.variance(1e-2), rtol=0.5)
        if turn and ((settled and likelihood.exact.all()) or (warm and not cheap)):
            break
        residuals = (posterior.site_mean - process.mean)[0]
        data = (process.points, residuals, noise.factor, noise.extra + posterior.site_variance[0])
        starts = [kernel, cold] if cheap and warm and not turn else [kernel]
        fits = [start.fitted(*data, steps=30 if cheap or start is cold else 4) for start in starts]
        kernel = min(fits, key=lambda fit: fit[1])[0]
    return GP(specification, kernel, hypotheses, tuned_at=len(specification.shots)), noise


def _conditioned(gp: GP, noise: Noise | None, rng: np.random.Generator) -> GP:
    """`noise` is that of each shot, where tuning has found it."""
    specification, count = gp.specification, len(gp.specification.shots)
    process, likelihood = gp.prior_at_shots(np.arange(count))
    inducing = _subset(specification, INDUCING, rng, best=INDUCING // 6) if count > EXACT_UP_TO else None
    inference, first = Inference(gp.kernel, process, inducing), None
    if noise is None:
        noise = Noise.even(count)
        if "robustness" in specification.parts and likelihood.exact.any():
            first = inference.condition(likelihood, noise.variance(gp.noise), sweeps=6)
            noise = noise.revised(first, process.points, likelihood.exact, specification.better)
    return replace(gp, posterior=inference.condition(likelihood, noise.variance(gp.noise), first))


def _violations(gp: GP) -> list[Violations]:
    specification, likelihood = gp.specification, gp.likelihood
    if not isinstance(likelihood, Normal):  # the time of one event is too random to stand against the model
        return []
    unit = specification.shots.unit

    def mean_at(rows: Array) -> Array:
        return gp.predict(unit[rows]).moments()[0]

    found = (
        Violations.overruled(
            specification.space.features(unit), likelihood, side, float(likelihood.latent(bound)), mean_at
        )
        for side, bound in specification.edges
    )
    return list(filter(None, found))


def _subset(specification: Specification, size: int, rng: np.random.Generator, best: int) -> Array:
    """The latest shots, the `best` best ones, and a sample of the rest."""
    rank = rng.random(len(specification.shots))
    rank[np.argsort(-specification.better * specification.shots.values)[:best]] = -1
    rank[-(size // 3) :] = -1
    return np.sort(np.argsort(rank)[:size])
