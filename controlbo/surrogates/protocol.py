"""What methods, the safe search and the report ask of the model of one outcome."""

from typing import Protocol

from controlbo.surrogates.gp.likelihoods import Likelihood
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.mixture import NormalMixture
from experiments_db.vocabulary.records import Array


class Surrogate(Protocol):
    """The built-in `GP`, a formula's `Composite`, or a user's `BoTorchSurrogate`.

    Each `unit` is (m, inputs), in the unit coordinates of `Space`.
    """

    @property
    def specification(self) -> Specification:
        """The shots that it was fitted on, and what was assumed of them."""

    @property
    def likelihood(self) -> Likelihood:
        """Converts between latent values and the outcome's own unit."""

    @property
    def lengthscales(self) -> Array:
        """(inputs,) which shape the trust region, and keep the shots of a batch apart."""

    @property
    def noise(self) -> Array:
        """(components,) the variance that a single shot adds."""

    def predict(self, unit: Array) -> NormalMixture:
        """Gives the posterior at each point."""

    def joint(self, unit: Array) -> tuple[Array, Array]:
        """Gives the latent mean (m,) and covariance (m, m)."""

    def with_pending(self, unit: Array) -> "Surrogate":
        """Gives the surrogate once shots at `unit` have come out as predicted: the same mean, with less variance."""
