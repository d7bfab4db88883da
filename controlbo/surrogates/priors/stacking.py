"""Mends a learned prior with the table of the shots that it was trained on, without counting those twice.

    f(shot) = level + gain * hindcast(shot) + g(setting)        g ~ GP

A hindcast is what the model predicted of a shot before it had seen it. The gain is fitted first and alone, so it is
what the model has earned: beside g, it would be judged only by the hindcasts' own noise. Then g is what the model
misses, such as a parameter that no signal shows. Where the model is useless, g is the table's own GP.
The same sum, with today's forecast in the hindcast's place, is the prior that the campaign's shots then judge.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from controlbo.surrogates.forecasts import DOUBTED, Forecast, Hindcasts, Prior, TrackRecord
from controlbo.surrogates.gp import hyperpriors
from controlbo.surrogates.gp.fitting import fit_gp
from controlbo.surrogates.gp.likelihoods import Normal
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.prior_mean import hazard_of, hazard_shares, latent_of
from controlbo.surrogates.gp.specification import Covariate, Specification, of_outcome
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.priors.corrected import Corrected
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.records import Array

FIT_FROM = 10  # shots
GAIN_DEVIATION = 0.5  # around 1
EVIDENCE = 2.0  # the log of the Bayes factor that g needs
NONE = hyperpriors.LogNormal(1e-4, 0.01, -10, -9)  # as the variance of g


@dataclass(frozen=True, eq=False)
class Stacked:
    prior: Prior
    table: GP
    gain: float
    adds: bool  # whether there is a g
    shown: float  # the chance that g is more than noise
    corrected: Prior | None = None  # the same dynamics, with what today's traces have shown
    overlap: float = 0.0  # the share of the table's change to the dynamics that those traces have found too

    @property
    def horizon(self) -> float | None:
        return self.prior.horizon

    @property
    def source(self) -> str | None:
        return self.prior.source

    @property
    def share(self) -> float:
        """Gives the dynamics' share of the variance over all settings, beside that of g."""
        unit = self.table.specification.space.spread_over(256)
        own = np.var(self.gain * latent_of(self.prior.forecast(unit), self.table.likelihood))
        return float(own / (own + np.var(self.table.predict(unit).mean[0]) + 1e-12)) if self.adds else 1.0

    @property
    def record(self) -> TrackRecord:
        """The table shows what every parameter does, and if that is nothing, the prior's doubts stay."""
        own, likelihood = replace(self.prior.record, hindcasts=Hindcasts()), self.table.likelihood
        if self.adds and isinstance(likelihood, Normal) and self.table.posterior:
            # Its fitted noise would be too small, since a GP can explain luck away.
            left_out = np.sqrt(np.mean(self.table.posterior.left_out_error**2))
            own = replace(own, error=float(left_out) * likelihood.warp.scale)
        return (
            replace(own, earned=max(own.earned, self.shown), blind=own.blind * (1 - self.shown)) if self.adds else own
        )

    def forecast(self, unit: Array) -> Forecast:
        alone, likelihood, covariate = (
            self.prior.forecast(unit),
            self.table.likelihood,
            self.table.specification.covariate,
        )
        assert covariate
        rows, shape = unit.reshape(-1, unit.shape[-1]), unit.shape[:-1]
        table = self.table.predict(rows if self.adds else np.zeros((1, unit.shape[-1])))
        rest, variance = (part[0].reshape(shape if self.adds else ()) for part in (table.mean, table.variance))
        before, gain = latent_of(alone, likelihood), self.gain
        latent = rest + gain * before - covariate.centre
        scale = likelihood.warp.scale if isinstance(likelihood, Normal) else 1.0
        if self.corrected:
            today = self.corrected.forecast(unit)
            latent = latent_of(today, likelihood) + (1 - self.overlap) * (latent - before)
            alone, gain = today, 1.0
        spread = np.sqrt((gain * (0 if alone.spread is None else alone.spread)) ** 2 + scale**2 * variance)
        if isinstance(likelihood, Normal):
            return Forecast(lambda: likelihood.warp.outcome(latent), None, spread)
        shares = likelihood.shape + _say(self.prior) * (hazard_shares(alone) - likelihood.shape)
        return Forecast.of(shares * hazard_of(latent)[..., None], self.horizon, spread=spread)


def _say(prior: Prior) -> float:
    """Dynamics that showed no skill on the latest shots leave the size of a hazard, and its timing, to the table."""
    return min(prior.record.earned / DOUBTED, 1)


def trained_sources(data: TrainingData, prior: Prior) -> list[int]:
    return [i for i, source in enumerate(data.sources) if source.dataset in prior.record.hindcasts.rows]


def stacked(data: TrainingData, name: str, prior: Prior, options: FitOptions) -> Prior:
    """The `prior`, mended with the datasets that it learned from. Shots that came later have no hindcast."""
    if isinstance(prior, Corrected):  # which is about today's machine, and so has no say in the archive
        alone = stacked(data, name, prior.prior, options)
        return options.cache.call(_around, alone, prior) if isinstance(alone, Stacked) else prior
    hindcasts, table = prior.record.hindcasts, data.shots
    shots = data.outcomes[name].take(np.isin(data.outcomes[name].source, trained_sources(data, prior)))
    if len(shots) < FIT_FROM or hindcasts.predicted is None or "transfer" not in options:
        return prior
    names = zip(table["dataset"].to_numpy()[shots.row], table["shot"].to_numpy()[shots.row].tolist(), strict=True)
    rows = np.array([hindcasts.rows[dataset].get(number, -1) for dataset, number in names])
    rules = options.only("censoring", "robustness", "drift")
    specification = of_outcome(data.space, replace(shots, now=0), name, prior, rules)
    return options.cache.call(_stacked, specification, rows.tobytes())


def _around(mended: Stacked, prior: Prior) -> Stacked:
    """Both the table and the traces mend the dynamics. What they have in common, by least squares, counts once."""
    unit, likelihood = mended.table.specification.space.spread_over(256), mended.table.likelihood
    before = latent_of(mended.prior.forecast(unit), likelihood)
    by_table, by_traces = (latent_of(one.forecast(unit), likelihood) - before for one in (mended, prior))
    overlap = np.clip(by_table @ by_traces / (by_table @ by_table + 1e-12), 0, 1)
    return replace(mended, corrected=prior, overlap=float(overlap))


def _stacked(specification: Specification, hindcast_rows: bytes) -> Prior:
    assert specification.mean
    prior, shots, rows = specification.mean.prior, specification.shots, np.frombuffer(hindcast_rows, int)
    predicted = prior.record.hindcasts.predicted
    assert predicted is not None
    own = Forecast.of(predicted[rows], prior.horizon, prior.record.log)
    today, known = prior.forecast(shots.unit), (rows >= 0) & np.isfinite(predicted[rows, 0])
    latent = np.where(known, latent_of(own, specification.likelihood), latent_of(today, specification.likelihood))
    shares = np.where(known[:, None], hazard_shares(own), hazard_shares(today)) if prior.horizon else None
    # A shot that was trained on without a hindcast has been counted already.
    kept = np.flatnonzero(known | (rows < 0))
    if len(kept) < FIT_FROM:
        return prior
    say = _say(prior)
    if shares is not None:
        shares = say * shares[kept] + (1 - say) * shares[kept].mean(axis=0)
    covariate = Covariate(latent[kept], shares, GAIN_DEVIATION)
    beliefs = hyperpriors.for_residuals(hazard=bool(prior.horizon))
    table = replace(
        specification,
        shots=shots.take(kept),
        likelihood=specification.likelihood.take(kept),
        hyperpriors=beliefs._replace(variance=NONE),
        mean=None,
        covariate=covariate,
        junk=False,
        edges=(),
    )
    alone = fit_gp(table, None)
    assert alone.posterior
    assert alone.tuning
    gain = max(1 + GAIN_DEVIATION * float(alone.posterior.weights[0] @ alone.posterior.basis.loadings[0, :, -1]), 0.0)
    gain *= say
    table = replace(table, covariate=replace(covariate, latent=gain * covariate.latent, deviation=0.0))
    plain = fit_gp(table, alone.tuning.to_json(table.space))
    mended = fit_gp(replace(table, hyperpriors=beliefs), None)
    assert mended.posterior
    assert plain.posterior
    # Beside dynamics that have shown no skill, it is leaving g out that needs the evidence.
    needed = EVIDENCE * (2 * prior.record.earned - 1)
    evidence = float(mended.posterior.log_evidence[0] - plain.posterior.log_evidence[0])
    adds = evidence > needed
    return Stacked(prior, mended if adds else plain, gain, adds, float(expit(evidence - EVIDENCE)))
