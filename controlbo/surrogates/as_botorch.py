"""A fitted model as a BoTorch `Model`, with a joint posterior that has gradients.

The kernel is computed again in torch. The prior mean may be any Python code, so its gradient is a finite difference.
Shapes: ... batches, q settings, c components of the mixture, and h and k as in `gp/model.py`.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor

from controlbo.surrogates.botorch import BoTorchSurrogate
from controlbo.surrogates.composite import Composite
from controlbo.surrogates.explanation import NORMAL_QUANTILES, average_outcome
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.terms import LIKENESS
from controlbo.surrogates.protocol import Surrogate
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.records import Array

STEP = 1e-3  # of a finite difference, in ranges; a learned prior has only single precision
JITTER = 1e-9  # of the prior variance, which keeps the covariance of repeated settings positive definite
LATENT_GRID = np.sinh(np.linspace(-4, 4, 4001))  # out to 27, and finest near 0


class BoTorchModel(Model):  # type: ignore[misc]
    """`Campaign.botorch_model` says what it takes and gives."""

    def __init__(self, model: FittedModel, context: Mapping[str, Any]) -> None:
        super().__init__()
        self._model, self._space = model, model.space
        self._context = torch.tensor(model.space.locate(np.ones((1, model.space.size)), context)[0, model.space.size :])
        self.parameter_names = list(model.space.problem.parameters)
        self.outcome_names = [name for name, gp in model.outcomes.items() if not isinstance(gp, Composite)]

    @property
    def num_outputs(self) -> int:
        return len(self.outcome_names)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Any = None,
        **_: Any,
    ) -> Posterior:
        if X.ndim < 2 or X.shape[-1] != self._space.size:
            raise InputError(
                f"X must be (..., q, {self._space.size}), with the columns {listing(self.parameter_names)}."
            )
        if isinstance(observation_noise, Tensor):
            raise InputError("The noise is the model's own, so observation_noise must be True or False.")
        gps = [self._model.outcomes[self.outcome_names[i]] for i in output_indices or range(self.num_outputs)]
        unit, normals, warps = self._unit(X.to("cpu", torch.float64)), [], []
        for gp in gps:
            mean, covariance = self._latent(gp, unit, observation_noise)
            table = _outcome_table(gp, observation_noise)
            offset, slope = table[len(table) // 2], (table[-1] - table[0]) / np.ptp(LATENT_GRID)
            linear = np.allclose(table - offset, slope * LATENT_GRID, rtol=1e-6, atol=1e-6 * abs(slope))
            if linear:
                mean, covariance = offset + slope * mean, slope**2 * covariance
            normals.append(MultivariateNormal(mean.to(X), to_linear_operator(covariance.to(X))))
            warps.append(None if linear else torch.tensor(table).to(X))
        joint = normals[0] if len(normals) == 1 else MultitaskMultivariateNormal.from_independent_mvns(normals)
        posterior = GPyTorchPosterior(joint)
        if any(warp is not None for warp in warps):
            posterior = _warped(posterior, warps)
            if isinstance(posterior_transform, ScalarizedPosteriorTransform):  # which takes only a normal one
                return _scalarised(posterior, posterior_transform)
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)

    def fantasize(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "This model cannot fantasize, as look-ahead functions such as qKnowledgeGradient need. "
            "Fit one of BoTorch's own to `history()`."
        )

    def _unit(self, values: Tensor) -> Tensor:
        """(..., q, inputs), as `Space.locate` gives."""
        columns = []
        for value, variable in zip(values.unbind(-1), self._space.variables, strict=False):
            if not variable.numeric:
                columns.append(value.round().clamp(0, len(variable.choices or ()) - 1))
            else:
                low, high = map(math.log, variable.bounds) if variable.log else variable.bounds
                columns.append(((value.clamp(min=1e-300).log() if variable.log else value) - low) / (high - low))
        return torch.cat([torch.stack(columns, -1), self._context.expand(*values.shape[:-1], -1)], -1)

    def _latent(self, gp: Surrogate, commanded: Tensor, noisy: bool) -> tuple[Tensor, Tensor]:
        """The mean (..., q) and covariance (..., q, q) of the mixture over hypotheses and the hardware's cases."""
        delivery = self._model.delivery
        cases = zip(torch.tensor(delivery.gain), torch.tensor(delivery.offset), strict=True)
        components = gp.latent if isinstance(gp, BoTorchSurrogate) else partial(_components, gp)
        parts = [components(gain * commanded + offset, noisy) for gain, offset in cases]
        means, covariances = torch.cat([part[0] for part in parts], -2), torch.cat([part[1] for part in parts], -3)
        weight = torch.tensor(np.outer(delivery.weight, _weights(gp)).ravel())
        mean = weight @ means
        gaps = means - mean[..., None, :]
        return mean, (weight[:, None, None] * (covariances + gaps[..., None] * gaps[..., None, :])).sum(-3)


def _weights(gp: Surrogate) -> Array:
    return gp.hypotheses.weight if isinstance(gp, GP) else np.full(len(gp.noise), 1 / len(gp.noise))


def _components(gp: Surrogate, unit: Tensor, noisy: bool) -> tuple[Tensor, Tensor]:
    """Under each hypothesis, the latent mean (..., h, q) and covariance (..., h, q, q), as in `Posterior.predict`."""
    assert isinstance(gp, GP)
    space, count, regressors = gp.specification.space, len(gp.hypotheses.weight), len(gp.specification.regressors)
    level = torch.tensor(gp.level, dtype=torch.float64)

    def pointwise(rows: Array) -> Array:
        prior, (shift, variance) = gp.prior_now(rows), gp.violation_correction(rows)
        return np.vstack([prior.mean + shift, prior.amplitude, variance, prior.loadings[0].T]).T

    movable = np.flatnonzero(space.numeric[: space.size] & bool(gp.specification.mean or regressors or gp.violations))
    differenced: Any = _Differenced
    mean, amplitude, extra, loadings = differenced.apply(unit, pointwise, movable).mT.split(
        [count, count, 1, regressors], -2
    )
    loadings = loadings.mT[..., None, :, :]
    straight = unit if space.shear is None else unit - unit @ torch.tensor(space.shear)
    slopes = torch.tensor(space.slopes(straight.detach().numpy()))  # which give the features their gradient
    features = (
        torch.tensor(space.features(unit.detach().numpy())) + slopes * (straight - straight.detach())[..., space.owner]
    )
    covariance = (
        amplitude[..., None] * _correlation(gp, features, features, np.zeros(1)) * amplitude[..., None, :] + level
    )
    covariance = covariance + loadings @ loadings.mT
    extra = extra + JITTER * covariance.diagonal(dim1=-2, dim2=-1) + noisy * torch.tensor(gp.noise)[:, None]
    if gp.posterior:
        basis = gp.posterior.basis
        age = gp.specification.shots.now - basis.points.time
        correlation = _correlation(gp, features, torch.tensor(basis.points.features), age)
        cross = amplitude[..., None] * correlation * torch.tensor(basis.amplitude)[:, None] + level  # (..., h, q, k)
        cross = cross + loadings @ torch.tensor(basis.loadings).mT
        mean = mean + torch.einsum("...hqk,hk->...hq", cross, torch.tensor(gp.posterior.weights))
        explained = torch.einsum("...hqk,hjk->...hqj", cross, torch.from_numpy(gp.posterior.root))
        covariance = covariance - explained @ explained.mT
    return mean, covariance + torch.diag_embed(extra)


def _correlation(gp: GP, a: Tensor, b: Tensor, age: Array) -> Tensor:
    """(..., 1, len(a), len(b)): the bracket of the formula in `kernel.py`, where each of `b` is `age` shots old."""
    kernel, space = gp.kernel, gp.specification.space
    x, y = (features * torch.tensor(math.sqrt(5) / kernel.feature_lengths) for features in (a, b))
    squares = (x.square().sum(-1, keepdim=True) + y.square().sum(-1)[..., None, :] - 2 * x @ y.mT).clamp(min=1e-30)
    total = (1 + squares.sqrt() + squares / 3) * (-squares.sqrt()).exp()
    if kernel.drifts:
        memory, drift = torch.tensor(np.exp(-np.abs(age) / kernel.scalar("lifetime"))), kernel.scalar("drift")
        total = total * (1 - drift + drift * memory) + kernel.scalar("wander") * memory
    if not space.numeric.all():
        effects = kernel.effects
        flags = torch.tensor(effects.flags)
        alike = 2 * a[..., flags] @ b[..., flags].mT
        for own in map(torch.tensor, effects.described):
            alike = alike + (-LIKENESS * (a[..., :, None, own] - b[..., None, :, own]).square().sum(-1)).exp()
        total = total + effects.variance / effects.categories * alike
    return total[..., None, :, :]


class _Differenced(torch.autograd.Function):
    """A NumPy function from (m, inputs) to (m, outputs), with central differences along the `movable` inputs."""

    @staticmethod
    def forward(ctx: Any, unit: Tensor, function: Callable[[Array], Array], movable: Array) -> Tensor:
        ctx.rows, ctx.function, ctx.movable = unit.detach().reshape(-1, unit.shape[-1]).numpy(), function, movable
        return torch.tensor(function(ctx.rows)).reshape(*unit.shape[:-1], -1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        gradient, weights = np.zeros_like(ctx.rows), upstream.reshape(len(ctx.rows), -1).numpy()
        for i in ctx.movable:
            step = STEP * (np.arange(ctx.rows.shape[1]) == i)
            gradient[:, i] = (weights * (ctx.function(ctx.rows + step) - ctx.function(ctx.rows - step))).sum(axis=1)
        return torch.tensor(gradient / (2 * STEP)).reshape(*upstream.shape[:-1], -1), None, None


def _outcome_table(gp: Surrogate, noisy: bool) -> Array:
    """At each of `LATENT_GRID`: the outcome of one shot, or else its average over the noise."""
    with np.errstate(over="ignore"):
        return average_outcome(gp.likelihood, LATENT_GRID, np.array(0 if noisy else _weights(gp) @ gp.noise))


def _warped(posterior: GPyTorchPosterior, tables: list[Tensor | None]) -> TransformedPosterior:
    """Maps the outputs that have a table through it, by linear interpolation."""

    def outcomes(latent: Tensor) -> Tensor:
        grid, columns = torch.tensor(LATENT_GRID).to(latent), list(latent.unbind(-1))
        for i, table in enumerate(tables):
            if table is not None:
                cell = torch.searchsorted(grid, columns[i].contiguous()).clamp(1, len(grid) - 1)
                share = (columns[i] - grid[cell - 1]) / (grid[cell] - grid[cell - 1])
                columns[i] = torch.lerp(table[cell - 1], table[cell], share)
        return torch.stack(columns, -1)

    def quantiles(mean: Tensor, variance: Tensor) -> Tensor:
        standard = torch.tensor(NORMAL_QUANTILES / NORMAL_QUANTILES.std()).to(mean)
        return outcomes(mean + variance.sqrt() * standard.reshape(-1, *[1] * mean.ndim))

    return TransformedPosterior(
        posterior,
        outcomes,
        lambda *normal: quantiles(*normal).mean(0),
        lambda *normal: quantiles(*normal).var(0, correction=0),
    )


def _scalarised(posterior: TransformedPosterior, transform: ScalarizedPosteriorTransform) -> TransformedPosterior:
    """Gives the posterior of offset + weights @ outcomes. The outcomes are independent, so their variances add."""
    weights = transform.weights.to(posterior.mean)
    return TransformedPosterior(
        posterior,
        lambda samples: (transform.offset + samples @ weights)[..., None],
        lambda mean, variance: (transform.offset + mean @ weights)[..., None],
        lambda mean, variance: (variance @ weights**2)[..., None],
    )
