"""The models of a bilevel campaign: a GP for each outcome, in coordinates that move with the follower's reply.

The leader's goal and the constraints are measured less often than the follower's goal, so they take its coordinates.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from controlbo.space.coordinates import Space
from controlbo.surrogates.fitted import FittedModel, fit_model, numerics
from controlbo.surrogates.gp.shear import likeliest_shear
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.training_data import TrainingData

RULES = frozenset({"censoring", "failures"})  # of the model
PATIENCE = 0.1  # hyperparameters are fitted again once an outcome's shots have grown by this share


def fit_plain(data: TrainingData, stored: Mapping[str, Any]) -> FittedModel:
    return fit_model(data, {}, FitOptions(RULES), stored, PATIENCE)


def fit_sheared(data: TrainingData, stored: Mapping[str, Any]) -> FittedModel:
    """The shear is stored among the follower's hyperparameters, and is fitted again whenever they are."""
    space, follower = data.space, data.space.problem.goal_of("lower")
    lower = np.isin(space.names, [name for name, one in space.problem.parameters.items() if one.level == "lower"])
    free, before = np.outer(space.numeric & ~lower, space.numeric & lower), stored.get(follower, {})

    def fit_in(seen: Space, stored: Mapping[str, Any]) -> FittedModel:
        """Distances between shots, as users are told them, stay those of the plain space."""
        return replace(fit_plain(replace(data, space=seen), stored), data=data)

    shear = free * before["shear"] if "shear" in before and before["inputs"] == space.names else None
    model = fit_in(space.sheared(shear), stored)
    gp = model.gp(follower)
    if not gp.tuning or gp.tuning.digest == before.get("tuned_on"):
        return model
    with numerics():
        kernel = likeliest_shear(gp, free)
    if shear is None and kernel.space.shear is None:
        return model
    start = gp.tuning._replace(logs=tuple(kernel.logs.tolist())).to_json(space)
    return fit_in(kernel.space, model.hyperparameters() | {follower: start})
