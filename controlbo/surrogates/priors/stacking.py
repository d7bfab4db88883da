"""Mends a learned prior with the table of the shots that it was trained on, without counting those twice.

    f(shot) = level + gain * hindcast(shot) + g(setting)        g ~ GP

A hindcast is what the model predicted of a shot before it had seen it. So the gain is what the model has earned, and g
is only what it misses, such as a parameter that no signal shows. Where the model is useless, g is the table's own GP.
The same sum, with today's forecast in the hindcast's place, is the prior that the campaign's shots then judge.
"""

from dataclasses import dataclass, replace

import numpy as np

from controlbo.surrogates.forecasts import Forecast, Hindcasts, Prior, TrackRecord
from controlbo.surrogates.gp import hyperpriors
from controlbo.surrogates.gp.fitting import fit_gp
from controlbo.surrogates.gp.likelihoods import Normal
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.prior_mean import hazard_of, hazard_shares, latent_of
from controlbo.surrogates.gp.specification import Covariate, Specification, of_outcome
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.training_data import Observations, TrainingData
from experiments_db.vocabulary.records import Array

FIT_FROM = 10  # shots
GAIN_DEVIATION = 0.5  # around 1
EVIDENCE = 2.0  # the log of the Bayes factor that g needs
NONE = hyperpriors.LogNormal(1e-4, 0.01, -10, -9)  # as the variance of g


@dataclass(frozen=True, eq=False)
class Stacked:
    prior: Prior
    table: GP
    adds: bool  # whether there is a g

    @property
    def horizon(self) -> float | None:
        return self.prior.horizon

    @property
    def source(self) -> str | None:
        return self.prior.source

    @property
    def gain(self) -> float:
        posterior = self.table.posterior
        assert posterior
        return max(1 + GAIN_DEVIATION * float(posterior.weights[0] @ posterior.basis.loadings[0, :, -1]), 0.0)

    @property
    def record(self) -> TrackRecord:
        """The table shows what every parameter does, and if that is nothing, the prior's doubts stay."""
        own, likelihood = replace(self.prior.record, hindcasts=Hindcasts()), self.table.likelihood
        if self.adds and isinstance(likelihood, Normal):
            own = replace(own, error=float(np.sqrt(self.table.noise[0])) * likelihood.warp.scale)
        return replace(own, earned=1.0, blind=0.0) if self.adds else own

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
        latent = rest + gain * (before - covariate.centre)
        scale = likelihood.warp.scale if isinstance(likelihood, Normal) else 1.0
        spread = np.sqrt((gain * (0 if alone.spread is None else alone.spread)) ** 2 + scale**2 * variance)
        if isinstance(likelihood, Normal):
            return Forecast(lambda: likelihood.warp.outcome(latent), None, spread)
        return Forecast.of(hazard_shares(alone) * hazard_of(latent)[..., None], self.horizon, spread=spread)


def stacked(data: TrainingData, name: str, shots: Observations, prior: Prior, options: FitOptions) -> Prior:
    """The `prior`, mended with `shots` of the datasets that it learned from. Those that came later have no hindcast."""
    hindcasts, table = prior.record.hindcasts, data.shots
    if len(shots) < FIT_FROM or hindcasts.predicted is None:
        return prior
    names = zip(table["dataset"].to_numpy()[shots.row], table["shot"].to_numpy()[shots.row].tolist(), strict=True)
    rows = np.array([hindcasts.rows[dataset].get(number, -1) for dataset, number in names])
    specification = of_outcome(data.space, replace(shots, now=0), name, prior, options.only("censoring", "robustness"))
    return options.cache.call(_stacked, specification, rows.tobytes())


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
    covariate = Covariate(latent[kept], None if shares is None else shares[kept], GAIN_DEVIATION)
    beliefs = hyperpriors.for_residuals(hazard=bool(prior.horizon))
    table = replace(
        specification,
        shots=shots.take(kept),
        likelihood=specification.likelihood.take(kept),
        mean=None,
        covariate=covariate,
        junk=False,
        edges=(),
    )
    mended, plain = (
        fit_gp(replace(table, hyperpriors=one), None) for one in (beliefs, beliefs._replace(variance=NONE))
    )
    assert mended.posterior
    assert plain.posterior
    adds = bool(mended.posterior.log_evidence[0] > plain.posterior.log_evidence[0] + EVIDENCE)
    return Stacked(prior, mended if adds else plain, adds)
