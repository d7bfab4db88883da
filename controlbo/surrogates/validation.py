"""Cross-validation: each shot as a model that has not seen it predicts it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from controlbo.surrogates.explanation import average_outcome
from controlbo.surrogates.fitted import FittedModel, numerics
from controlbo.surrogates.mixture import NormalMixture
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import AT_LEAST
from experiments_db.vocabulary.records import Array

FEWEST = 3  # shots
ONE_BY_ONE = 30  # shots: up to this many, each is a fold of its own
FOLDS = 10
BLOCK = 256  # shots at a time, which bounds the memory


@numerics()
def cross_validate(
    model: FittedModel, fit: Callable[[TrainingData], FittedModel], most: int | None = None
) -> pd.DataFrame:
    """Gives a row for each shot of this machine. Each fold is fitted anew, hyperparameters and all.

    With `most`, it stops after the fold that brings the rows to that number.
    """
    data = model.data
    rows = _rows(model)
    if len(rows) < FEWEST:
        raise InputError(f"Cross-validation needs {FEWEST} shots with a result that no prior has learned from.")
    count = len(rows) if len(rows) <= ONE_BY_ONE else FOLDS
    parts = []
    for fold in np.array_split(np.random.default_rng(0).permutation(rows), count):
        parts.append(_predicted(fit(data.without(fold)), data, fold))
        if most and sum(map(len, parts)) >= most:
            break
    predicted = pd.concat(parts).sort_index()
    shots = data.shots.iloc[predicted.index]
    columns = {"shot": shots["shot"].to_numpy(), "dataset": shots["dataset"].to_numpy()}
    for name in model.outcomes:
        columns |= {key: shots[key].to_numpy() for key in (name, name + AT_LEAST) if key in shots}
        ends = predicted.reindex(columns=[f"{name}.{end}" for end in ("predicted", "low", "high")])
        columns |= {str(key): column.to_numpy() for key, column in ends.items()}
    return pd.DataFrame(columns)


def _rows(model: FittedModel) -> Array:
    """Gives the shots that the surrogates take for this machine's."""
    return np.unique(np.concatenate([one.specification.shots.row for one in model.outcomes.values()]))


def _predicted(model: FittedModel, data: TrainingData, rows: Array) -> pd.DataFrame:
    """Predicts each shot where it really was, so the hardware's gaps have no part in this."""
    blocks = []
    for block in np.split(rows, range(BLOCK, len(rows), BLOCK)):
        columns = {}
        for name, mixture in model.at(data.unit[block]).items():
            likelihood = model.outcomes[name].likelihood
            variance = mixture.variance + _noise(model, data, name, block, mixture)
            low, high = likelihood.shot_interval(replace(mixture, variance=variance))
            columns[f"{name}.predicted"] = mixture.average(average_outcome(likelihood, mixture.mean, variance))
            columns[f"{name}.low"] = low
            columns[f"{name}.high"] = high
        blocks.append(pd.DataFrame(columns, index=block))
    return pd.concat(blocks)


def _noise(model: FittedModel, data: TrainingData, name: str, rows: Array, mixture: NormalMixture) -> Array:
    """Gives the latent variance of each of some shots, with its own known error in place of the usual one."""
    surrogate = model.outcomes[name]
    shots = data.outcomes[name]
    if shots.errors is None or not len(surrogate.specification.shots):
        return mixture.noise
    usual = surrogate.specification.usual_variance(surrogate.likelihood)
    known = np.full(len(data.unit), usual)
    known[shots.row] = replace(surrogate.specification, shots=shots).known_variance(surrogate.likelihood)
    return np.maximum(mixture.noise - usual, 0) + known[rows]
