"""Questions to a fitted model that a proposal never asks: its slices, what matters to it, and how well it foresees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from controlbo.methods.gp.explanation import expected, explain
from controlbo.methods.gp.knowledge import Knowledge
from controlbo.methods.protocols import Proposal
from controlbo.methods.region import Region
from controlbo.methods.threads import one_thread
from experiments_db.problem import Parameter
from experiments_db.records import Array

POINTS = 41  # along a slice
PREDICTIONS = 8192  # for the importance of all inputs together


@dataclass(frozen=True)
class Slice:
    values: Array  # (m,) of the parameter; a category is its index
    bands: dict[str, Array]  # by outcome, (3, m): the mean, and the ends of its 95% interval
    priors: dict[str, Array]  # by outcome, (m,)
    allowed: Array  # (m,) whether the limits hold


@dataclass(frozen=True)
class Portrait:
    knowledge: Knowledge  # fitted
    best: list[Proposal]

    @property
    def centre(self) -> Array:
        """The best setting, as values."""
        space = self.knowledge.space
        return space.values({name: [value] for name, value in self.best[0].parameters.items()}, k=space.size)[0]

    def slice(self, name: str) -> Slice:
        """What is expected as one parameter moves, and all else stays at the best setting."""
        knowledge, space = self.knowledge, self.knowledge.space
        values = along(space.problem.parameters[name])
        settings = np.tile(self.centre, (len(values), 1))
        settings[:, space.names.index(name)] = values
        with one_thread(), np.errstate(all="ignore"):
            said = [explain(knowledge, setting) for setting in settings]
        bands, priors = {}, {}
        for outcome, model in knowledge.models.items():
            bands[outcome] = np.array([[one["outcomes"][outcome][k] for one in said] for k in ("mean", "low", "high")])
            flat = model.scale.outcome(np.zeros(len(values)))
            priors[outcome] = np.array([one["model"]["expects"] for one in said]) if model.reading.prior else flat
        return Slice(values, bands, priors, Region(space, {}).within_limits(settings))

    def importance(self, outcome: str) -> dict[str, float]:
        """Each input's total Sobol index in the model's latent mean over the whole space, by Jansen's estimator."""
        space, model = self.knowledge.space, self.knowledge.models[outcome]
        count = int(np.clip(PREDICTIONS // len(space.names), 48, 1024))
        base, other = np.split(space.spread_over(2 * count), 2)

        def mean(unit: Array) -> Array:
            belief = model.predict(unit)
            return belief.average(belief.mean)

        with one_thread(), np.errstate(all="ignore"):
            usual = mean(base)
            changes = [mean(np.where(one, other, base)) - usual for one in np.eye(len(space.names), dtype=bool)]
            variance = float(np.var([usual, mean(other)]))
        shares = np.square(changes).mean(axis=1) / 2 / variance if variance > 1e-12 else np.zeros(len(changes))
        return dict(zip(space.names, np.minimum(shares, 1).tolist(), strict=True))


def foreseen(knowledge: Knowledge, unit: Array) -> Mapping[str, Any]:
    """By outcome, the mean that a fitted model expects of shots at (m, inputs)."""
    with one_thread(), np.errstate(all="ignore"):
        return {name: expected(model.predict(unit), model.scale) for name, model in knowledge.models.items()}


def along(parameter: Parameter) -> Array:
    """Some allowed values, from end to end."""
    if not parameter.numeric:
        return np.arange(len(parameter.choices or ()), dtype=float)
    low, high = parameter.bounds
    values = (np.geomspace if parameter.log else np.linspace)(low, high, POINTS)
    if parameter.choices:
        values = np.sort(np.array(parameter.choices, float))
        return values[np.unique(np.linspace(0, len(values) - 1, POINTS).round().astype(int))]
    if parameter.step:
        last = np.floor((high - low) / parameter.step + 1e-9)
        return low + parameter.step * np.unique(np.minimum(((values - low) / parameter.step).round(), last))
    return values
