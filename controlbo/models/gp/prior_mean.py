"""A model of the machine as the mean of a GP, under hypotheses about how it is wrong."""

from dataclasses import dataclass

import numpy as np

from controlbo.models.gp.hypotheses import Hypotheses
from controlbo.models.gp.likelihoods import Likelihood, Survival
from controlbo.models.priors import Forecast, Prior
from experiments_db.vocabulary.records import Array

LEAST_HAZARD = 0.02  # no model earns more certainty than one event in fifty shots


@dataclass(frozen=True)
class PriorMean:
    """mean(x) = average + trust * (forecast(x + shift) - average), on the latent scale of `likelihood`."""

    prior: Prior
    likelihood: Likelihood
    average: float  # of the latent forecast over the whole space
    variance: float

    @classmethod
    def of(cls, prior: Prior, likelihood: Likelihood, overview: Forecast) -> "PriorMean":
        latent = _latent(overview, likelihood)
        return cls(prior, likelihood, latent.mean(), latent.var())

    def at(self, hypotheses: Hypotheses, unit: Array, time: Array) -> tuple[Array, Array, Array | None]:
        """At (m, inputs): the mean (h, m), the variance of its error (h, m), and any hazard's shares (h, m, bins)."""
        shift = hypotheses.shift[:, None] * (time >= hypotheses.onset[:, None])[..., None]
        # A shift does not lead outside the bounds, where a model may be undefined.
        forecast = self.prior.forecast(np.clip(unit + shift, np.minimum(unit, 0), np.maximum(unit, 1)))
        trust, likelihood = hypotheses.trust[:, None], self.likelihood
        mean = self.average + trust * (_latent(forecast, likelihood) - self.average)
        variance = (1 - trust) ** 2 * self.variance + np.zeros_like(mean)
        if not isinstance(likelihood, Survival) or forecast.spread is None:
            return mean, variance, None
        shares = likelihood.shape + 0.8 * trust[..., None] * (hazard_shares(forecast) - likelihood.shape)
        return mean, variance + (trust * forecast.spread) ** 2, shares


def hazard_shares(forecast: Forecast) -> Array:
    """(..., bins): how the hazard is spread over the horizon."""
    hazard = np.asarray(forecast.hazard) + 1e-9
    return hazard / hazard.sum(axis=-1, keepdims=True)


def _latent(forecast: Forecast, likelihood: Likelihood) -> Array:
    if isinstance(likelihood, Survival) and forecast.hazard is not None:
        return -np.log(forecast.hazard.sum(axis=-1) + LEAST_HAZARD)
    return likelihood.latent(forecast.value())
