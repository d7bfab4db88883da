"""What an algorithm offers to a policy: a batch of episodes in step, each with a state and its best so far."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from adapters.evolution.actions import Actions
from experiments_db.vocabulary.records import Array

FLOOR = 1e-8  # errors below this count as this


@dataclass(frozen=True)
class Target:
    """One function to minimise."""

    objective: Callable[[Array], Any]  # from (points, dimensions) in the unit cube to (points,); lower is better
    label: dict[str, Any]  # the columns that say which it is
    optimum: float | None = None
    start: Array | None = None  # a guess, which is the first point to be tried


class Search(ABC):
    """e episodes. A value that is not finite counts as infinitely bad."""

    actions: ClassVar[Actions]
    defaults: ClassVar[dict[str, Any]]
    features: ClassVar[tuple[str, ...]]
    optional: ClassVar[tuple[str, ...]] = ()  # the last features, which stored episodes and policies may lack
    usual_generations: ClassVar[int] = 100
    takes_budget: ClassVar[bool] = True  # or else its populations have fixed sizes

    state: Array  # (e, features)
    best: Array  # (e,)

    def __init__(
        self, targets: Sequence[Target], dimension: int, generations: int, budget: int, rng: np.random.Generator
    ) -> None:
        self.targets, self._rng, self._budget = targets, rng, budget
        self.dimension, self.generations, self.generation = dimension, generations, 0
        self._begin()

    @abstractmethod
    def _begin(self) -> None:
        """Tries the first points, and sets `state` and `best`."""

    @abstractmethod
    def step(self, bins: Array) -> None:
        """One generation, under (e, hyperparameters)."""

    @abstractmethod
    def spent(self, episode: int) -> tuple[int, int]:
        """The generations and the evaluations that an episode has taken so far."""
