"""Weighs what a cheap run teaches about the target fidelity against what it costs.

A run's score is the expected improvement at the target, times the share of the uncertainty there that the run would
remove, over its cost. That is augmented expected improvement for several fidelities (Huang et al., 2006).
"""

from dataclasses import dataclass

import numpy as np

from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.surrogates.composite import measured_parts
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.terms import Points
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.records import Array

# Until shots at the target bear it out, a cheap fidelity may take this share of the spending, or this many runs' cost.
ON_TRIAL, ALLOWANCE = 0.15, 1.2
PROOF = 3  # shots at the target
RELATED = 0.8  # the least correlation with the target that earns more


@dataclass(frozen=True)
class Fidelities:
    """Settings are in the `values` coordinates of `Space`. Without any fidelity, every setting is at the target."""

    space: Space

    def __bool__(self) -> bool:
        return bool(self.space.problem.targets)

    @property
    def _columns(self) -> list[int]:
        return [self.space.names.index(name) for name in self.space.problem.targets]

    def at_target(self, values: Array) -> Array:
        values = values.copy()
        values[:, self._columns] = self.space.row(self.space.problem.targets)[self._columns]
        return values

    def is_target(self, values: Array) -> Array:
        return np.asarray(np.isclose(values, self.at_target(values), rtol=1e-9, atol=0)[:, self._columns].all(axis=1))

    def at_ends(self, region: Region, values: Array) -> Array:
        """Some settings at the target, at each bound of the fidelities, and as they are. A draw would hit neither."""
        if not self:
            return values
        low, high = (
            np.where(np.isin(np.arange(len(end)), self._columns), end, values) for end in (region.low, region.high)
        )
        return region.legal(np.concatenate([self.at_target(values), low, high, values]))

    def cost(self, values: Array) -> Array:
        """In runs at the target."""
        costs = np.ones(len(values) + 1)
        for i in self._columns:
            parameter = self.space.problem.parameters[self.space.names[i]]
            levels, rows = np.unique(
                np.append(values[:, i], self.at_target(np.zeros((1, self.space.size)))[0, i]), return_inverse=True
            )
            spelled = levels if parameter.numeric else [(parameter.choices or [])[int(level)] for level in levels]
            costs *= np.array([parameter.cost_at(level) for level in spelled])[rows]
        return costs[:-1] / costs[-1]

    def affordable(self, data: TrainingData, model: FittedModel | None, values: Array) -> Array:
        """Which runs keep a fidelity that has not proved itself within its share of the spending."""
        own = ((data.shots[ORIGIN] == "campaign") & (data.shots["state"] != "abandoned")).to_numpy()
        fired = self.space.commanded(data.shots[own])
        fired = fired[np.isfinite(fired).all(axis=1)]
        spent, cheap, cost = self.cost(fired), ~self.is_target(fired), self.cost(values)
        allowed = self.is_target(values) | (
            spent[cheap].sum() + cost <= np.maximum(ON_TRIAL * (spent.sum() + cost), ALLOWANCE)
        )
        for gp in _of_goals(model) if model else ():
            if self.is_target(self.space.from_unit(gp.specification.shots.unit[:, : self.space.size])).sum() >= PROOF:
                allowed |= self._correlation(gp, values) >= RELATED
        return np.asarray(allowed)

    def _correlation(self, gp: GP, values: Array) -> Array:
        """The kernel's, between each setting and the same at the target."""
        space, unit = gp.specification.space, np.zeros((len(values) + 1, len(self.space.names)))
        both = np.vstack([values, self.at_target(values[:1])])
        unit[:, self._columns] = space.to_unit(both)[:, self._columns]
        points = Points(space.features(unit), np.zeros(len(unit)))
        return gp.kernel.correlation(points.take(slice(-1)), points.take([-1]))[:, 0] / gp.kernel.diagonal

    def log_share_per_cost(self, model: FittedModel, unit: Array, target: Array, values: Array) -> Array:
        """The log of the share that each run teaches, over its cost. `unit` and `target` are its two locations."""
        shares = np.max([gp.share_learned(unit, target) for gp in _of_goals(model)] or [np.zeros(len(unit))], axis=0)
        return np.log(np.where(self.is_target(values), 1, shares) / self.cost(values) + 1e-300)


def _of_goals(model: FittedModel) -> list[GP]:
    parts = [part for name in model.space.problem.goals for part in measured_parts(model.outcomes[name])]
    return [part for part in parts if isinstance(part, GP)]
