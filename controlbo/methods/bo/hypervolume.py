"""BoTorch's expected hypervolume improvement, for means and standard deviations that were computed elsewhere."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
from botorch.models.model import Model
from botorch.utils.multi_objective import is_non_dominated
from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning

from experiments_db.vocabulary.records import Array

FRONT = 120  # points of the Pareto front that are kept, over the square of the number of goals


class _Marginals(Model):  # type: ignore[misc]
    """A model whose input is its own answer: the means and then the variances."""

    def __init__(self, goals: int) -> None:
        super().__init__()
        self._goals = goals

    @property
    def num_outputs(self) -> int:
        return self._goals

    def posterior(self, X: torch.Tensor, *args: Any, **kwargs: Any) -> SimpleNamespace:
        return SimpleNamespace(mean=X[..., : self._goals], variance=X[..., self._goals :])


def log_improvement(known: Array) -> Callable[[Array, Array], Array]:
    """Over the `known` values, as a function of a mean and a standard deviation. All three are (settings, goals)."""
    goals = known.shape[1]
    front = known[is_non_dominated(torch.from_numpy(known)).numpy()]
    reference = front.min(axis=0) - np.maximum(0.2 * np.ptp(front, axis=0), 0.1)
    front = front[np.argsort(front[:, 0])][:: 1 + len(front) * goals**2 // (4 * FRONT)]
    cells = FastNondominatedPartitioning(torch.from_numpy(reference), torch.from_numpy(front))
    with warnings.catch_warnings(action="ignore"):  # it advises the sampled form, which needs a joint posterior
        function = ExpectedHypervolumeImprovement(_Marginals(goals), reference.tolist(), cells)

    @torch.no_grad()
    def log_gain(mean: Array, deviation: Array) -> Array:
        moments = torch.from_numpy(np.hstack([mean, np.maximum(deviation**2, 2e-12)]))[:, None]
        gain = np.concatenate([function(some).numpy() for some in moments.split(512)])
        return np.log(np.maximum(gain, 0) + 1e-12 * deviation.prod(axis=1) + 1e-300)

    return log_gain
