"""Learns from other datasets, each as far as the campaign's own shots bear it out.

Each dataset is fitted once, alone, which gives its shape m(x). The latest shots then weigh two accounts of it:

    the same machine    f = m                                                 Its shots join the campaign's own.
    another machine     f = level + size * (r m + sqrt(1 - r^2) GP)           m is a regressor, with the gain size * r.

The relatedness r runs from alike, through unrelated, to upside down. Measured datasets are judged first, by the
campaign's shots, and simulated ones then by all of those. Without such shots, a dataset counts as this machine.
A dataset that the prior has learned from is fitted in the same way, but beside that prior, as `stacking.py` says.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from controlbo.results import DatasetTrust
from controlbo.space.tolerances import NEAR
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.gp.fitting import WEIGH_ON, fit_gp
from controlbo.surrogates.gp.inference import Inference, Process
from controlbo.surrogates.gp.likelihoods import Normal
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.specification import Specification, of_outcome
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.priors.stacking import stacked, trained_sources
from controlbo.surrogates.training_data import OWN, Observations, Source, TrainingData
from experiments_db.vocabulary.records import Array

FIT_FROM = 5  # shots: fewer have no shape, so they count as this machine if measured, and not at all if simulated
ODDS_OF_SAME = {False: 3.0, True: 1 / 3}  # before any shot, by whether the dataset is simulated
RELATEDNESS = {0.995: 0.2, 0.97: 0.25, 0.85: 0.15, 0.5: 0.1, 0.0: 0.22, -0.7: 0.04, -0.97: 0.04}  # with its prior
LOG_SIZES = np.array([-7, -4.5, -2.5, -1.4, -0.7, 0, 0.7, 1.4, 2.5, 4.5, 7])  # as the log of a ratio to the dataset's
LEAST_SAY = 0.15  # of a witness against a dataset that knows nothing of its setting
FLAT = 1e4  # the variance that leaves a level free, as a multiple of the signal's


@dataclass(frozen=True)
class DatasetShape:
    """Another dataset's fit as a regressor."""

    gp: GP
    gain: float
    gain_deviation: float

    @property
    def key(self) -> object:
        return self.gp.specification, self.gain, self.gain_deviation

    def at(self, unit: Array) -> tuple[Array, Array, Array]:
        mean, deviation = self.gp.predict(unit).moments()
        return self.gain * mean, self.gain_deviation * mean, (self.gain * deviation) ** 2


@dataclass(frozen=True)
class _Verdict:
    """The posterior of a dataset's accounts. All but the first are under that of another machine."""

    log_odds_of_same: float
    log_evidence: float
    relatedness: float
    gain: float
    gain_variance: float
    residual_variance: float


def compose(
    data: TrainingData, name: str, prior: Prior | None, options: FitOptions, settled: Collection[Source]
) -> tuple[Specification, dict[Source, DatasetTrust]]:
    """The model of an outcome, and how far each dataset that has it is believed. The `settled` are this machine."""
    space, shots = data.space, data.outcomes[name]
    pooled, others, trust = shots.source == OWN, [], dict[Source, DatasetTrust]()
    trained = trained_sources(data, prior) if prior else []
    prior = prior and stacked(data, name, prior, options)
    for simulated in (False, True):
        witnesses = _witnesses(shots.take(pooled))
        for index, source in enumerate(data.sources):
            if source.simulated != simulated or index in trained or not (rows := shots.source == index).any():
                continue
            if source in settled or not len(witnesses) or "transfer" not in options or rows.sum() < FIT_FROM:
                same = not (len(witnesses) and simulated and "transfer" in options)
                trust[source] = {"trust": float(same), "account": "same" if same else "unrelated"}
            else:
                gp = fit_gp(of_outcome(space, replace(shots.take(rows), now=0), name, None, options), None)
                verdict = options.cache.call(
                    _judged, gp.specification, of_outcome(space, witnesses, name, None, options)
                )
                trust[source], same = _worded(verdict, ODDS_OF_SAME[simulated])
                others += [gp] * (trust[source]["account"] in ("related", "opposite"))
            pooled |= rows & same
    specification = of_outcome(space, shots.take(pooled), name, prior, options)
    return _with_regressors(specification, others, name) if others else specification, trust


def _witnesses(shots: Observations) -> Observations:
    """The latest shot at each of the latest settings. Repeats show no shape, and would pass for a flat machine."""
    latest = shots.take(slice(-10 * WEIGH_ON, None))
    first_from_end = np.unique((latest.unit[::-1] / NEAR).round(), axis=0, return_index=True)[1]
    return latest.take(np.sort(len(latest) - 1 - first_from_end)[-WEIGH_ON:])


def _worded(verdict: _Verdict, prior_odds: float) -> tuple[DatasetTrust, bool]:
    same, r = float(expit(verdict.log_odds_of_same + np.log(prior_odds))), verdict.relatedness
    trust = same + (1 - same) * max(r, 0)
    if same > 0.5:
        return {"trust": trust, "account": "same"}, True
    return {"trust": trust, "account": "related" if r > 0.4 else "opposite" if r < -0.4 else "unrelated"}, False


def _with_regressors(specification: Specification, others: Sequence[GP], name: str) -> Specification:
    """The gains start from what the shots said of each dataset, shared out by how well it explained them."""
    space, shots = specification.space, specification.shots
    witnesses = of_outcome(space, _witnesses(shots), name, None, specification.options)
    verdicts = [specification.options.cache.call(_judged, gp.specification, witnesses) for gp in others]
    shares = softmax([verdict.log_evidence for verdict in verdicts])
    unit = _scale(witnesses) / _scale(specification)
    regressors = [
        DatasetShape(gp, unit * share * one.gain, unit * np.sqrt(one.gain_variance + share * (1 - share) * one.gain**2))
        for gp, one, share in zip(others, verdicts, shares, strict=True)
    ]
    left = unit**2 * float(np.exp(shares @ np.log([verdict.residual_variance for verdict in verdicts])))
    beliefs = specification.hyperpriors
    if not specification.mean:
        beliefs = beliefs._replace(variance=beliefs.variance._replace(median=left))
    return replace(specification, regressors=regressors, level=0.0, hyperpriors=beliefs)


def _scale(specification: Specification) -> float:
    """The size of one latent unit. Log hazards are on one scale everywhere."""
    return specification.likelihood.warp.scale if isinstance(specification.likelihood, Normal) else 1.0


def _judged(dataset: Specification, witnesses: Specification) -> _Verdict:
    gp, shots, count = fit_gp(dataset, None), witnesses.shots, len(witnesses.shots)
    shape, covariance = gp.joint(shots.unit)
    eigenvalues, vectors = np.linalg.eigh(covariance)
    error, points = vectors * np.sqrt(np.maximum(eigenvalues, 0)), gp.prior_now(shots.unit).points  # error error^T
    noise = float(gp.noise[0]) + 1e-6

    # The same machine, on the dataset's own latent scale. Its fit may be a little too sure, and its noise off.
    stretch, noise_ratio = (grid.reshape(-1, 1) for grid in np.meshgrid([1, 1.6], [0.002, 0.05, 0.3, 1, 3]))
    process = Process(points, shape + 0 * stretch, np.zeros((len(stretch), count)), stretch[..., None] * error, 0.0)
    likelihood, log_slope = gp.likelihood.for_shots(shots.values, witnesses.likelihood.censored)
    same = Inference(gp.kernel, process).condition(likelihood, noise * noise_ratio + np.zeros(count), sweeps=5)

    # Another machine, on the witnesses' latent scale. Their sizes and levels have heavy-tailed priors.
    r, log_size, noise_share = (
        grid.reshape(-1, 1) for grid in np.meshgrid([*RELATEDNESS], LOG_SIZES, [0.05 * noise, noise, 0.1])
    )
    size = np.exp(log_size) * _scale(dataset) / _scale(witnesses)
    log_prior = np.log([RELATEDNESS[one] for one in r.flat]) - 1.5 * np.log1p((log_size[:, 0] / 0.9) ** 2)
    amplitude, flat = size * np.sqrt(1 - r**2) + np.zeros(count), FLAT * size[..., None] ** 2
    process = Process(points, size * r * (shape - shape.mean()), amplitude, (size * r)[..., None] * error, flat)
    kernel = gp.kernel.at_medians()
    other = Inference(kernel, process).condition(
        witnesses.likelihood, size**2 * noise_share + np.zeros(count), sweeps=5
    )
    width, offset = 2 * np.maximum(size[:, 0], _scale(dataset) / _scale(witnesses)), _offset(dataset, witnesses)
    log_level = np.log(np.sqrt(2 * np.pi * flat[:, 0, 0]) / (np.pi * width)) - np.log1p((offset / width) ** 2)
    log_joint = np.nan_to_num(other.log_evidence + log_level, nan=-np.inf) + log_prior - logsumexp(log_prior)
    log_other = logsumexp(log_joint) - np.log(_scale(witnesses)) * witnesses.likelihood.exact.sum()

    weight, gain = softmax(log_joint), (size * r)[:, 0]
    log_gain = np.log(size[:, 0])
    typical = float(np.exp(weight @ log_gain))
    # Gains and variances span decades, so they are averaged at the typical size.
    relatedness = float(weight @ r[:, 0])
    near = np.clip(gain / typical, -3, 3)
    log_odds = np.nan_to_num(logsumexp(same.log_evidence) - np.log(len(stretch)) + log_slope - log_other, nan=-np.inf)
    # Where a dataset has no shots, as at a new choice, a witness tests only the fit's guess, and cannot disown it.
    known = np.clip(1 - covariance.diagonal() / gp.kernel.scalar("variance"), LEAST_SAY, 1).mean()
    return _Verdict(
        log_odds_of_same=float(max(log_odds, known * log_odds)),
        log_evidence=float(log_other),
        relatedness=relatedness,
        gain=typical * float(weight @ near),
        gain_variance=typical**2 * float(weight @ (near - weight @ near) ** 2 + 0.01),
        residual_variance=typical**2 * float(weight @ (1 - r[:, 0] ** 2)),
    )


def _offset(dataset: Specification, witnesses: Specification) -> float:
    """Between the two levels, on the witnesses' latent scale."""
    if isinstance(dataset.likelihood, Normal) and isinstance(witnesses.likelihood, Normal):
        return (dataset.likelihood.warp.centre - witnesses.likelihood.warp.centre) / _scale(witnesses)
    return 0.0
