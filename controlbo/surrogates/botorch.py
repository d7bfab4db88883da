"""A user's BoTorch model as the surrogate of one outcome.

Shapes: c components, which are the samples of a fully Bayesian model or else one; m points; p pending shots.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from botorch.exceptions import BotorchWarning
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from gpytorch.mlls import ExactMarginalLogLikelihood
from linear_operator.utils.warnings import NumericalWarning

from adapters.user_code import UserCode
from controlbo.surrogates.cube import Cube
from controlbo.surrogates.gp.kernel import Kernel
from controlbo.surrogates.gp.likelihoods import Likelihood, Normal
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.gp.violations import Violations, correction, overruled_violations
from controlbo.surrogates.mixture import NormalMixture
from controlbo.threads import one_thread
from experiments_db.vocabulary.records import Array

BLOCK = 256  # points at a time, since a posterior holds their whole covariance
DRAWS = 256  # from a posterior that is not normal
LEAST_VARIANCE = 1e-12
LEAST_KNOWN = 1e-6  # GPyTorch's floor under a known variance


def stock_model(X: torch.Tensor, Y: torch.Tensor, Y_var: torch.Tensor | None) -> Model:
    """Fits `SingleTaskGP` with its defaults."""
    model = SingleTaskGP(X, Y, Y_var)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


@contextmanager
def in_torch(code: UserCode, doing: str, seed: int = 0) -> Iterator[None]:
    """Runs a user's code on one thread and from a seed, so that a proposal can be made again."""
    with code.running(doing), one_thread(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", NumericalWarning)  # of jitter
        warnings.filterwarnings("ignore", "Data .* is not (standardized|contained)", BotorchWarning)
        torch.default_generator.manual_seed(seed)
        yield


def fit_own_model(specification: Specification, name: str, code: UserCode) -> "BoTorchSurrogate":
    """Calls `model(X, Y, Y_var)`. A goal is turned so that higher is better, and a lower bound counts as its value."""
    likelihood = specification.likelihood
    assert isinstance(likelihood, Normal)
    outcome = specification.space.problem.outcomes[name]
    likelihood = replace(likelihood, ceiling=outcome.ceiling)
    specification = replace(specification, likelihood=likelihood, regressors=())
    shots = specification.shots
    sign = outcome.sign
    cube = Cube.around(specification.space, shots.unit)
    known = specification.known_variance(likelihood)
    X = torch.tensor(cube.encode(shots.unit))
    Y = torch.tensor(sign * likelihood.values[:, None])
    Y_var = torch.tensor(np.maximum(known, LEAST_KNOWN)[:, None]) if np.median(known) else None
    function = code.target
    with in_torch(code, f"to fit {name}", seed=len(shots)):
        model = function(X, Y, Y_var)
        if not isinstance(model, Model):
            raise code.fault(f"must give a fitted BoTorch Model, and gave {model!r:.60}")
        if model.num_outputs != 1:
            raise code.fault(f"must give a model of one outcome, and that of {name} has {model.num_outputs}")
    surrogate = BoTorchSurrogate(specification, name, code, model.eval(), cube, sign)
    noise = surrogate.noise_at(shots.unit[-BLOCK:])
    if Y_var is not None:  # BoTorch expects their plain mean of a new shot
        noise = np.maximum(noise - known.mean(), LEAST_VARIANCE) + specification.usual_variance(likelihood)
    surrogate = replace(surrogate, noise=noise)
    return replace(surrogate, violations=overruled_violations(specification, likelihood, surrogate.predict))


@dataclass(frozen=True)
class BoTorchSurrogate:
    specification: Specification
    name: str
    code: UserCode
    model: Model  # of `sign` times the latent value, on the `cube`
    cube: Cube
    sign: float
    noise: Array = field(default_factory=lambda: np.zeros(1))  # (c,)
    violations: Sequence[Violations] = ()
    pending: Array | None = None  # (p, inputs)

    @property
    def likelihood(self) -> Likelihood:
        return self.specification.likelihood

    @property
    def lengthscales(self) -> Array:
        """The usual ones, since a model need not have any."""
        return Kernel.default(self.specification.space, self.specification.hyperpriors).lengths

    def predict(self, unit: Array) -> NormalMixture:
        blocks = [self._marginals(block) for block in np.split(unit, range(BLOCK, len(unit), BLOCK)) if len(block)]
        mean, variance = np.concatenate(blocks or [np.empty((2, len(self.noise), 0))], axis=2)
        shift, spread = correction(self.violations, self.specification.space.features(unit))
        return NormalMixture(mean + shift, variance + spread, self.noise[:, None], np.full(len(mean), 1 / len(mean)))

    def joint(self, unit: Array) -> tuple[Array, Array]:
        means, covariances = self._posterior(unit)
        gaps = means - means.mean(axis=0)
        return means.mean(axis=0), covariances.mean(axis=0) + gaps.T @ gaps / len(means)

    def with_pending(self, unit: Array) -> "BoTorchSurrogate":
        return replace(self, pending=unit) if len(unit) else self

    def latent(self, unit: torch.Tensor, noisy: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives the means (..., c, q) and covariances (..., c, q, q) at (..., q, inputs), with gradients."""
        space = self.cube.space
        scaled = ((unit - torch.tensor(self.cube.low)) / torch.tensor(self.cube.width))[..., self.cube.owner]
        flags = torch.tensor(self.cube.encode(unit.detach().numpy()))
        X = torch.where(torch.tensor(space.numeric[self.cube.owner]), scaled, flags)
        mean, covariance = _moments(self.model.posterior(X, observation_noise=noisy))
        *batch, count, _ = X.shape
        return self.sign * mean.reshape(*batch, -1, count), covariance.reshape(*batch, -1, count, count)

    def noise_at(self, unit: Array) -> Array:
        """Gives (c,): the variance that the model's likelihood adds, on average over some points."""
        added = self._posterior(unit, noisy=True)[1] - self._posterior(unit)[1]
        return np.maximum(np.einsum("cmm->cm", added).mean(axis=1), LEAST_VARIANCE)

    def _marginals(self, unit: Array) -> Array:
        """Gives (2, c, m): the mean, and the variance k(x, x) - k(x, P) (k(P, P) + noise)^-1 k(P, x)."""
        count = len(unit)
        means, covariances = self._posterior(unit if self.pending is None else np.vstack([unit, self.pending]))
        variances = np.einsum("cmm->cm", covariances)[:, :count]
        if self.pending is not None:
            cross = covariances[:, count:, :count]
            among = covariances[:, count:, count:] + (self.noise[:, None, None] + LEAST_KNOWN) * np.eye(
                len(self.pending)
            )
            variances = variances - (cross * np.linalg.solve(among, cross)).sum(axis=1)
        return np.array([means[:, :count], np.maximum(variances, LEAST_VARIANCE)])

    def _posterior(self, unit: Array, noisy: bool = False) -> tuple[Array, Array]:
        """Gives the latent means (c, m) and covariances (c, m, m)."""
        count = len(unit)
        with in_torch(self.code, f"to predict {self.name}"), torch.no_grad():
            posterior = self.model.posterior(torch.tensor(self.cube.encode(unit)), observation_noise=noisy)
            mean, covariance = (moment.detach() for moment in _moments(posterior))
        if tuple(mean.shape[-2:]) != (count, 1):
            raise self.code.fault(
                f"gave a posterior of the shape {tuple(mean.shape)} for {count} points of one outcome"
            )
        if not (mean.isfinite().all() and covariance.isfinite().all()):
            raise self.code.fault(f"predicts NaN or infinity for {self.name}")
        return self.sign * mean.double().reshape(-1, count).numpy(), covariance.double().reshape(
            -1, count, count
        ).numpy()


def _moments(posterior: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives the mean (..., m, 1) and the covariance (..., m, m), from samples unless the posterior is normal."""
    if isinstance(posterior, GPyTorchPosterior):
        return posterior.mean, posterior.distribution.covariance_matrix
    samples = posterior.rsample(torch.Size([DRAWS]))
    gaps = (samples - samples.mean(0))[..., 0].movedim(0, -1)
    return samples.mean(0), gaps @ gaps.mT / (DRAWS - 1)
