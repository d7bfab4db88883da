"""A model of the machine as the mean of a GP, under hypotheses about how it is wrong."""

from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.forecasts import Forecast, Prior
from controlbo.surrogates.gp.hypotheses import Hypotheses
from controlbo.surrogates.gp.likelihoods import Likelihood, Normal, Survival
from controlbo.surrogates.gp.wandering import Wandering
from experiments_db.vocabulary.records import Array

LEAST_HAZARD = 0.02  # no model earns more certainty than one event in fifty shots
PLAIN_VARIANCE, PLAIN_HAZARD_VARIANCE = 1.0, 1.5  # at least, so that a flat and useless model fades into a plain GP


@dataclass(frozen=True)
class PriorMean:
    """mean(x) = average + trust * gain * (forecast(x + shift) - average), on the latent scale of `likelihood`."""

    prior: Prior
    likelihood: Likelihood
    average: float  # of the latent forecast over the whole space
    variance: float  # of what there is to know
    wandering: Wandering | None = None  # of its unknowns

    @classmethod
    def of(cls, prior: Prior, likelihood: Likelihood, overview: Forecast) -> "PriorMean":
        latent = latent_of(overview, likelihood)
        plain = PLAIN_VARIANCE if isinstance(likelihood, Normal) else PLAIN_HAZARD_VARIANCE
        return cls(prior, likelihood, latent.mean(), max(latent.var(), plain))

    def forecast(self, unit: Array, unknowns: Array, time: Array) -> Forecast:
        """(h, m): the model alone, at (m, inputs) or (h, m, inputs), each of (h, unknowns), and m times."""
        shape = len(unknowns), unit.shape[-2]
        unknowns = self.wandering.at(unknowns, time) if self.wandering else unknowns[:, None]
        parts = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in (unit, unknowns)]
        return self.prior.forecast(np.concatenate(parts, axis=2))

    def at(self, hypotheses: Hypotheses, unit: Array, time: Array) -> tuple[Array, Array, Array | None]:
        """At (m, inputs): the mean (h, m), the variance of its error (h, m), and any hazard's shares (h, m, bins)."""
        shift = hypotheses.shift[:, None] * (time >= hypotheses.onset[:, None])[..., None]
        # A shift does not lead outside the bounds, where a model may be undefined.
        shifted = np.clip(unit + shift, np.minimum(unit, 0), np.maximum(unit, 1))
        forecast = self.forecast(shifted, hypotheses.unknowns, time)
        trust, likelihood = hypotheses.trust[:, None], self.likelihood
        gain = hypotheses.gain[:, None] if isinstance(likelihood, Survival) else 1.0
        mean = self.average + trust * gain * (latent_of(forecast, likelihood) - self.average)
        variance = np.maximum((1 - trust) ** 2, self.prior.record.blind) * self.variance + np.zeros_like(mean)
        if forecast.spread is None:
            return mean, variance, None
        if isinstance(likelihood, Normal):
            scale = likelihood.warp.scale if (likelihood.warp.floor is not None) == self.prior.record.log else np.inf
            return mean, variance + (trust * forecast.spread / scale) ** 2, None
        shares = likelihood.shape + 0.8 * trust[..., None] * (hazard_shares(forecast) - likelihood.shape)
        return mean, variance + (trust * forecast.spread) ** 2, shares


def hazard_shares(forecast: Forecast) -> Array:
    """(..., bins): how the hazard is spread over the horizon."""
    hazard = np.asarray(forecast.hazard) + 1e-9
    return hazard / hazard.sum(axis=-1, keepdims=True)


def hazard_of(latent: Array) -> Array:
    """The total hazard that `latent_of` would turn into this."""
    return np.maximum(np.exp(-np.maximum(latent, -8)) - LEAST_HAZARD, 1e-6)


def latent_of(forecast: Forecast, likelihood: Likelihood) -> Array:
    if isinstance(likelihood, Survival) and forecast.hazard is not None:
        return -np.log(forecast.hazard.sum(axis=-1) + LEAST_HAZARD)
    return likelihood.latent(forecast.value())
