"""A prior model as a regressor, for a search that keeps to a small part of the ranges.

    f(x) = gain * (prior(x) - its mean over the shots) + GP(x)        gain ~ N(1, GAIN_DEVIATION^2)

Shifts of a fifth of a range, and errors as large as the prior's whole span, would swamp the steps of such a search.
Here the GP is the one that the shots would get without a prior, and that model is the case gain = 0.
"""

from dataclasses import dataclass, replace

import numpy as np

from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.gp.likelihoods import Likelihood
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.specification import Specification
from experiments_db.vocabulary.records import Array

GAIN_DEVIATION = 0.5
LATEST = 300  # shots


@dataclass(frozen=True)
class PriorShape:
    prior: Prior
    likelihood: Likelihood
    centre: float  # latent

    @property
    def key(self) -> object:
        return self.prior, self.centre

    def at(self, unit: Array) -> tuple[Array, Array, Array]:
        shape = self.likelihood.latent(self.prior.forecast(unit).value()) - self.centre
        return shape, GAIN_DEVIATION * shape, np.zeros(len(unit))


def with_prior_shape(specification: Specification, prior: Prior) -> Specification:
    """Adds the prior as the last regressor. A warp would bend its shape, so there is none."""
    likelihood = specification.likelihood
    at_shots = likelihood.latent(prior.forecast(specification.shots.unit[-LATEST:]).value())
    regressors = [*specification.regressors, PriorShape(prior, likelihood, float(at_shots.mean()))]
    return replace(specification, regressors=regressors, options=specification.options.without("warping"))


def prior_gain(gp: GP) -> float | None:
    """Gives the posterior mean of the gain, where the prior is a regressor."""
    if not (gp.posterior and any(isinstance(one, PriorShape) for one in gp.specification.regressors)):
        return None
    return 1 + GAIN_DEVIATION * float(gp.posterior.basis.loadings[0, :, -1] @ gp.posterior.weights[0])
