"""Hyperparameters as discrete actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array

BINS = 16


class Actions:
    """A range has 16 even levels from end to end, and a list of choices one bin for each."""

    def __init__(self, declared: Mapping[str, Variable]) -> None:
        self.declared = dict(declared)
        self.levels: dict[str, list[Any]] = {
            name: own.choices or (np.geomspace if own.log else np.linspace)(*own.bounds, BINS).tolist()
            for name, own in declared.items()
        }
        self.names = list(declared)
        self.sizes = np.array([len(levels) for levels in self.levels.values()])
        self.ordered = np.array([own.numeric for own in declared.values()])

    def values(self, bins: Array) -> dict[str, Array]:
        """(...,) by name, from (..., hyperparameters)."""
        return {name: np.array(levels)[bins[..., i]] for i, (name, levels) in enumerate(self.levels.items())}

    def bins(self, name: str, values: Array) -> Array:
        """The nearest level of each value, or -1 for a value that is missing or no choice."""
        own, levels = self.declared[name], self.levels[name]
        if not own.numeric or values.dtype.kind not in "fiu":
            found = {value: own.choice(value) for value in set(values.tolist())}
            return np.array(
                [-1 if found.get(value) is None else levels.index(found[value]) for value in values.tolist()]
            )
        return np.where(np.isfinite(values), np.abs(values[:, None] - np.array(levels)).argmin(axis=1), -1)

    def nearest(self, shares: Array) -> Array:
        """Bins from (..., hyperparameters), in which 0 is the first level and 1 the last."""
        return np.minimum(np.clip(shares, 0, 1) * self.sizes, self.sizes - 1).astype(int)
