"""Who steers the episodes of a data set: teachers with different strengths, and chance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adapters.evolution.actions import Actions
from adapters.evolution.portfolio.search import Portfolio
from adapters.protocols import Policy
from experiments_db.vocabulary.records import Array

State = Mapping[str, Array]
SLIPS = 0.15  # the share of a teacher's actions that chance takes instead
LAST = 0.2  # the share of the budget in which a teacher refines its best point


def _ipop(state: State) -> tuple[Any, ...]:
    """The plan of lq-CMA-ES: each descent has twice the population of the last. Good on a single valley."""
    return "descend", 2 ** (2 ** state["log_descents"] - 1).clip(max=4), "careful"


def _multistart(state: State) -> tuple[Any, ...]:
    """Many short descents. Good on a few deep basins without a common trend."""
    early = np.where(state["log_reach"] < -2.5, "restart", "descend")
    return np.where(state["time_left"] < 2 * LAST, "refine", early), 1, "bold"


def _crowd(state: State) -> tuple[Any, ...]:
    """As large a population as can still converge in the evaluations that are left. Good on a rugged funnel."""
    left = state["time_left"] * 10 ** state["log_budget"]  # per dimension
    return np.where(state["time_left"] < LAST, "refine", "descend"), left / 80, "careful"


def _hopping(state: State) -> tuple[Any, ...]:
    """Starts again and again near the best point. Good where better basins lie beside good ones."""
    return "refine", 2, "bold"


def _axes(state: State) -> tuple[Any, ...]:
    """Searches along the axes, and then around what they found. Good where the variables hardly interact."""
    return np.where(state["time_left"] > 2 * LAST, "axes", "refine"), 2, "bold"


def _newton(state: State) -> tuple[Any, ...]:
    """BFGS from each new best point. Good on a smooth function, however its valleys bend."""
    return "newton", 2, "careful"


SPECIALISTS = {
    "ipop": _ipop,
    "multistart": _multistart,
    "crowd": _crowd,
    "hopping": _hopping,
    "axes": _axes,
    "newton": _newton,
}


@dataclass
class Specialist:
    """A rule for `portfolio`, which gives the value of each action."""

    rule: Callable[[State], tuple[Any, ...]]

    def reset(self, episodes: int, rng: np.random.Generator) -> None:
        pass

    def step(self, state: Array) -> Array:
        actions, values = Portfolio.actions, self.rule(dict(zip(Portfolio.features, state.T, strict=True)))
        settings = zip(actions.names, values, strict=True)
        return np.stack([actions.bins(name, np.broadcast_to(own, len(state))) for name, own in settings], axis=1)


@dataclass
class Mixture:
    """The episode i is steered by `teachers[taught[i]]` with some slips, or by chance where that is -1.

    Chance keeps each of its actions for a while: from one generation to `longest` on average, by episode. Actions that
    change in each generation cancel out, and never show where a setting leads.
    """

    actions: Actions
    teachers: Sequence[Policy]
    taught: Array
    longest: float

    def reset(self, episodes: int, rng: np.random.Generator) -> None:
        self._rng, self._renewal = rng, self.longest ** -rng.random((episodes, 1))
        self._chance, self._slipping = self._drawn()
        for teacher in self.teachers:
            teacher.reset(episodes, rng)

    def step(self, state: Array) -> Array:
        renewed = self._rng.random(self._chance.shape) < self._renewal
        self._chance, self._slipping = np.where(renewed, self._drawn(), (self._chance, self._slipping))
        advice = np.stack([*(teacher.step(state) for teacher in self.teachers), self._chance])
        return np.where(self._slipping, self._chance, advice[self.taught, np.arange(len(state))])

    def _drawn(self) -> tuple[Array, Array]:
        shape = len(self.taught), len(self.actions.sizes)
        return self._rng.integers(self.actions.sizes, size=shape), self._rng.random(shape) < SLIPS
