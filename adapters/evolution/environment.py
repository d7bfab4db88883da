"""One episode as a Gymnasium environment. `__all__` is public."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from adapters.evolution import problems
from adapters.evolution.episodes import log_errors
from adapters.evolution.machine import ALGORITHMS
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.records import Array

__all__ = ["EvolutionEnv"]


class EvolutionEnv(gymnasium.Env[Array, Array]):
    """Runs one episode of an evolutionary algorithm as a Gymnasium environment.

    A step is a generation, and an action holds one bin for each hyperparameter. `features` names the state, and
    `levels` gives the value of each bin. `function` is the number of a BBOB function, or a callable on `bounds`.
    `budget` is the total of evaluations, for an algorithm that takes one. The reward is the drop in log10 error. Where
    the optimum is unknown, it is the drop in the best value.
    """

    def __init__(
        self,
        algorithm: str = "de",
        function: int | Callable[[Array], float] = 1,
        *,
        instance: int = 1,
        dimension: int = 5,
        bounds: Sequence[tuple[float, float]] | None = None,
        optimum: float | None = None,
        generations: int | None = None,
        budget: int | None = None,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise InputError(f"There is no algorithm {algorithm!r}. {nearest(algorithm, ALGORITHMS)}")
        if budget is not None and not ALGORITHMS[algorithm].takes_budget:
            raise InputError(f"{algorithm} has populations of fixed sizes, so it takes generations and no budget.")
        if callable(function):
            self._target = problems.Box(bounds).target(function, optimum)
        elif function in problems.FUNCTIONS and dimension >= 2:
            self._target = problems.bbob(function, instance, dimension)
        else:
            raise InputError("function must be a callable, or one of BBOB's 1 to 24 in 2 or more dimensions.")
        self._kind, dimension = ALGORITHMS[algorithm], self._target.label["dimension"]
        self._size = (dimension, generations or self._kind.usual_generations, budget or 400 * dimension)
        self.features, self.levels = self._kind.features, self._kind.actions.levels
        self.action_space = gymnasium.spaces.MultiDiscrete(self._kind.actions.sizes)
        self.observation_space = gymnasium.spaces.Box(-20, 20, (len(self.features),), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._search = self._kind([self._target], *self._size, self.np_random)
        return self._search.state[0], self._info()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not hasattr(self, "_search"):
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        search, optimum = self._search, self._target.optimum
        if not self.action_space.contains(np.asarray(action)) or search.generation == search.generations:
            raise InputError(f"An action must lie in {self.action_space}, and come before the episode's end.")
        before = search.best[0]
        search.step(np.asarray(action)[None])
        both = np.array([before, search.best[0]])
        drop = -np.diff(both if optimum is None else log_errors(both, optimum))[0] if np.isfinite(before) else 0.0
        return search.state[0], float(drop), search.generation == search.generations, False, self._info()

    def _info(self) -> dict[str, Any]:
        return {"best": float(self._search.best[0]), "evaluations": self._search.spent(0)[1]}
