"""A user's BoTorch acquisition function as the score of the search."""

from typing import Any

import numpy as np
import torch
from botorch.acquisition import AcquisitionFunction, OneShotAcquisitionFunction
from botorch.models import ModelList, ModelListGP
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator import to_linear_operator

from adapters.user_code import UserCode
from controlbo.methods.bo.acquisition import Acquisition, log_positive
from controlbo.space.coordinates import Commanded
from controlbo.surrogates.botorch import BLOCK, BoTorchSurrogate, in_torch
from controlbo.surrogates.cube import Cube
from controlbo.surrogates.fitted import FittedModel, Predictive
from controlbo.surrogates.protocol import Surrogate
from experiments_db.vocabulary.records import Array

JITTER = 1e-8  # of a variance, which keeps the covariance of repeated settings positive definite


def own_acquisition(
    code: UserCode, model: FittedModel, tried: Array, known: Predictive, rng: np.random.Generator
) -> Acquisition:
    """Calls `acquisition(model, X_baseline, X_pending)`, and gives a log score that is highest where that is.

    Its values at the `known` settings set the scale on which it is traded against the constraints.
    """
    data = model.data
    goals, cube = _model_of_goals(model)
    feasible = model.predict(tried).log_feasible > np.log(0.5)
    baseline = torch.tensor(cube.encode(data.as_measured(Commanded(tried[feasible] if feasible.any() else tried))))
    pending = torch.tensor(cube.encode(data.pending)) if len(data.pending) else None
    build = code.target
    if isinstance(build, type) and build.__module__.startswith("botorch."):
        raise code.fault("is BoTorch's class. Give a function of (model, X_baseline, X_pending) that makes one")
    with in_torch(code, "to be built", seed=int(rng.integers(2**31))):
        function = build(goals, baseline, pending)
    if not isinstance(function, AcquisitionFunction):
        raise code.fault(f"must give a BoTorch AcquisitionFunction, and gave {function!r:.60}")
    if isinstance(function, OneShotAcquisitionFunction):
        raise code.fault(
            f"gave {type(function).__name__}, which needs an optimiser of its own. Use one that scores a point"
        )

    def values(predictive: Predictive) -> Array:
        X = torch.tensor(cube.encode(data.as_measured(Commanded(predictive.commanded))))[:, None]
        with in_torch(code, "to score settings"), torch.no_grad():
            blocks = [torch.as_tensor(function(block)) for block in X.split(BLOCK)]
        if (shape := tuple(blocks[0].shape)) != (len(X[:BLOCK]),):
            raise code.fault(
                f"must give one value for each point, and gave the shape {shape} for X of {tuple(X[:BLOCK].shape)}"
            )
        found = torch.cat(blocks).double().numpy()
        if np.isnan(found).any() or np.isposinf(found).any():
            raise code.fault("gave NaN or infinity")
        return np.maximum(found, -1e300)

    if getattr(function, "_log", False):  # BoTorch's mark of a function that gives logs
        return values
    seen = values(known)
    span = np.ptp(seen) or 1.0
    return lambda predictive: log_positive((values(predictive) - seen.min()) / span)


def _model_of_goals(model: FittedModel) -> tuple[Model, Cube]:
    """Gives the user's own models where each goal has one, and else a stand-in for the surrogates."""
    goals = [model.outcomes[name] for name in model.space.problem.goals]
    own = [goal for goal in goals if isinstance(goal, BoTorchSurrogate)]
    if len(own) == len(goals) and len({(*goal.cube.low, *goal.cube.width) for goal in own}) == 1:
        models = [goal.model for goal in own]
        joined = ModelListGP if all(isinstance(one, GPyTorchModel) for one in models) else ModelList
        return models[0] if len(models) == 1 else joined(*models), own[0].cube
    cube = Cube.around(model.space, goals[0].specification.shots.unit)
    signs = [model.space.problem.outcomes[name].sign for name in model.space.problem.goals]
    return _Goals(goals, signs, cube), cube


class _Goals(Model):  # type: ignore[misc]
    """The goals' surrogates on their latent scales, with higher better. The search needs no gradients."""

    def __init__(self, goals: list[Surrogate], signs: list[float], cube: Cube) -> None:
        super().__init__()
        self._goals = goals
        self._signs = signs
        self._cube = cube

    @property
    def num_outputs(self) -> int:
        return len(self._goals)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def posterior(
        self,
        X: torch.Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool = False,
        posterior_transform: Any = None,
        **_: Any,
    ) -> Any:
        # Each batch repeats the baseline and the pending points, so the distinct rows are few.
        columns, back = np.unique(X.detach().reshape(-1, X.shape[-1]).numpy(), axis=0, return_inverse=True)
        unit = self._cube.decode(columns)
        rows = back.reshape(X.shape[:-1])
        normals = [self._normal(i, unit, rows, observation_noise) for i in output_indices or range(self.num_outputs)]
        joint = normals[0] if len(normals) == 1 else MultitaskMultivariateNormal.from_independent_mvns(normals)
        posterior = GPyTorchPosterior(joint)
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)

    def _normal(self, goal: int, unit: Array, rows: Array, noisy: bool) -> MultivariateNormal:
        """Has the moments of the surrogate's mixture, and the correlations of its joint posterior."""
        mixture = self._goals[goal].predict(unit)
        mean, deviation = mixture.moments()
        correlation = np.eye(len(unit))
        if rows.shape[-1] > 1:
            joint = self._goals[goal].joint(unit)[1]
            scale = np.sqrt(np.maximum(joint.diagonal(), 1e-300))
            correlation = np.clip(joint / np.outer(scale, scale), -1, 1)
        covariance = (correlation * np.outer(deviation, deviation))[rows[..., :, None], rows[..., None, :]]
        extra = JITTER * (1 + deviation**2) + noisy * mixture.average(mixture.noise)
        covariance = torch.tensor(covariance) + torch.diag_embed(torch.tensor(extra[rows]))
        return MultivariateNormal(torch.tensor(self._signs[goal] * mean[rows]), to_linear_operator(covariance))
