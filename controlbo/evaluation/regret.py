"""Scores recommendations on a bilevel problem whose functions are known, from a table or a simulator.

Regret is the leader's gap, plus the follower's gap, plus the violations, each at least 0 and in its outcome's unit.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from adapters.bilevel.machine import Truth
from controlbo.methods.bilbo.levels import Levels
from controlbo.space.coordinates import Space
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

LARGEST_GRID = 200_000
ROUNDING = 1e-9  # a constraint that is exactly met may come out this far short
Values = Mapping[str, Array] | pd.DataFrame
Settings = Sequence[Mapping[str, Any]]


def _violation(problem: Problem, names: list[str], values: Values) -> Array:
    total = np.zeros(len(values[problem.goals[0]]))
    for name in names:
        for side, edge in problem.outcomes[name].edges:
            total += np.maximum(side * (edge - np.asarray(values[name])) - ROUNDING, 0)
    return total


class Regret(ABC):
    optimum: dict[str, Any]  # its setting and its outcomes

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._leader, self._follower = problem.goal_of("upper"), problem.goal_of("lower")

    @abstractmethod
    def regrets(self, settings: Settings) -> list[float]: ...

    def _worth(self, values: Values) -> Array:
        """To the follower."""
        allowed = _violation(self._problem, self._problem.constraints_of("lower"), values) == 0
        return np.where(allowed, self._problem.outcomes[self._follower].sign * values[self._follower], -np.inf)

    def _regret(self, values: Values, best_worth: Array) -> list[float]:
        outcomes = self._problem.outcomes
        leader = outcomes[self._leader].sign * (self.optimum[self._leader] - np.asarray(values[self._leader]))
        follower = best_worth - outcomes[self._follower].sign * np.asarray(values[self._follower])
        broken = _violation(self._problem, self._problem.wanted, values)
        return (np.maximum(leader, 0) + np.maximum(follower, 0) + broken).tolist()


class TableRegret(Regret):
    """Against the table's own optimum, by brute force. Where the follower is indifferent, the leader chooses."""

    def __init__(self, problem: Problem, table: pd.DataFrame) -> None:
        super().__init__(problem)
        self._names = list(problem.parameters)
        self._table = table = table.groupby(self._names, as_index=False)[problem.wanted].mean()
        if gaps := [name for name in problem.wanted if table[name].isna().any()]:
            raise InputError(
                f"A bilevel replay needs every goal and constraint at every recorded setting, and "
                f"{table[gaps[0]].isna().sum():,} of the {len(table):,} settings lack {gaps[0]}."
            )
        x = [table[name] for name, parameter in problem.parameters.items() if parameter.level == "upper"]
        worth = pd.Series(self._worth(table))
        table["state"] = worth.groupby(x).transform("max")  # a reserved name, so it is free
        rational = np.isfinite(worth) & np.isclose(worth, table["state"], rtol=1e-12, atol=0)
        allowed = table[rational & (_violation(problem, problem.wanted, table) == 0)]
        if allowed.empty:
            raise InputError("There is no optimum to score against: no reply of the follower meets the constraints.")
        best = (problem.outcomes[self._leader].sign * allowed[self._leader]).idxmax()
        self.optimum = {str(k): v for k, v in table.loc[[best]].drop(columns="state").to_dict("records")[0].items()}

    def regrets(self, settings: Settings) -> list[float]:
        rows = pd.DataFrame(settings).astype(self._table[self._names].dtypes).merge(self._table, how="left")
        return self._regret(rows, rows["state"].to_numpy())


class FunctionRegret(Regret):
    """Against the known optimum. The follower's best reply to each x is searched for."""

    def __init__(self, problem: Problem, truth: Truth) -> None:
        super().__init__(problem)
        self._space, self._truth = Space(problem), truth
        self._levels = Levels(self._space)
        known = truth.optimum or {}
        spot = self._space.values({name: [known.get(name)] for name in problem.parameters})
        if not known or not np.allclose(self._levels.whole.snap(spot), spot) or problem.limits:
            raise InputError(
                f"The optimum of this problem is not known. Give every parameter a step, with at most "
                f"{LARGEST_GRID:,} settings in all, so that brute force can find it."
            )
        self.optimum = known | {name: float(value[0]) for name, value in self._evaluate(spot).items()}

    def _evaluate(self, values: Array) -> dict[str, Array]:
        return _evaluated(self._space, self._truth, values)

    def regrets(self, settings: Settings) -> list[float]:
        levels, rng = self._levels, np.random.default_rng(0)
        values, back = np.unique(self._space.values(pd.DataFrame(settings)), axis=0, return_inverse=True)
        rows, z = np.arange(len(values)), values[:, ~levels.upper]
        worth = self._worth(self._evaluate(values))
        for radius in [None] * 16 + list(np.geomspace(0.3, 1e-5, 80)):
            if radius is None:
                tried = np.tile(levels.follower.sample(48, rng), (len(z), 1))
            else:
                tried = levels.follower.wander(np.repeat(z, 48, axis=0), np.full(48 * len(z), radius), rng)
            tried = levels.follower.snap(tried)
            found = self._worth(self._evaluate(levels.join(np.repeat(values[:, levels.upper], 48, axis=0), tried)))
            pick = 48 * rows + found.reshape(-1, 48).argmax(axis=1)
            z, worth = np.where((found[pick] > worth)[:, None], tried[pick], z), np.maximum(found[pick], worth)
        return self._regret(self._evaluate(values[back]), worth[back])


def _evaluated(space: Space, truth: Truth, values: Array) -> dict[str, Array]:
    return truth.evaluate({name: np.clip(values[:, i], *truth.domain[name]) for i, name in enumerate(space.names)})


def regret_of(problem: Problem, truth: Truth) -> Regret:
    """A grid is scored against its own optimum."""
    space = Space(problem)
    whole = Levels(space).whole
    if (grid := whole.grid(LARGEST_GRID)) is None:
        return FunctionRegret(problem, truth)
    return TableRegret(
        problem, pd.DataFrame(dict(zip(space.names, grid.T, strict=True)) | _evaluated(space, truth, grid))
    )
