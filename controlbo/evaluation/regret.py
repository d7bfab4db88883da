"""Scores recommendations on a bilevel problem whose functions are known, from a table or a simulator.

    regret        = the leader's gap + the follower's gap + the violations, at the recommended x and z
    leader's loss = the leader's gap + the violations, at the recommended x and the follower's true reply to it

Each term is at least 0, and in its outcome's unit. Beside a jump, a z on the wrong side has almost no regret.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adapters.bilevel.follower import TIE, Columns, Follower, merit, violation
from adapters.bilevel.machine import Truth
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

LARGEST_GRID = 200_000
Settings = Sequence[Mapping[str, Any]]


class Score(NamedTuple):
    """Of each of some settings."""

    regret: list[float]
    leader_loss: list[float]
    leader_gets: list[float]  # of its goal, after the true reply


class Regret(ABC):
    optimum: dict[str, Any]  # its setting and its outcomes

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._leader, self._follower = problem.goal_of("upper"), problem.goal_of("lower")

    def scores(self, settings: Settings) -> Score:
        (named, true), problem = self._outcomes(settings), self._problem
        follower_gap = np.maximum(
            merit(problem, true) - problem.outcomes[self._follower].sign * named[self._follower], 0
        )
        return Score(
            (self._loss(named) + follower_gap).tolist(), self._loss(true).tolist(), true[self._leader].tolist()
        )

    @abstractmethod
    def _outcomes(self, settings: Settings) -> tuple[Columns, Columns]:
        """At the settings, and at their x with the follower's true reply."""

    def _loss(self, values: Columns) -> Array:
        gap = self._problem.outcomes[self._leader].sign * (self.optimum[self._leader] - values[self._leader])
        return np.maximum(gap, 0) + violation(self._problem, self._problem.wanted, values)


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
        values = self._at(table.index.to_numpy())
        merits, broken = merit(problem, values), violation(problem, problem.wanted, values)
        rational = np.isclose(merits, pd.Series(merits).groupby(x).transform("max"), rtol=TIE, atol=0)
        gain = problem.outcomes[self._leader].sign * values[self._leader]
        rank = pd.Series(np.argsort(np.lexsort((-gain, broken, ~rational))))
        self._reply = rank.groupby(x).transform("idxmin").to_numpy()  # by row, that of the reply to its x
        allowed = table[rational & (broken == 0)]
        if allowed.empty:
            raise InputError("There is no optimum to score against: no reply of the follower meets the constraints.")
        best = (problem.outcomes[self._leader].sign * allowed[self._leader]).idxmax()
        self.optimum = {str(k): v for k, v in table.loc[[best]].to_dict("records")[0].items()}

    def _outcomes(self, settings: Settings) -> tuple[Columns, Columns]:
        known = self._table[self._names].assign(state=self._table.index)  # a reserved name, so it is free
        rows = pd.DataFrame(settings).astype(known[self._names].dtypes).merge(known, how="left")["state"].to_numpy()
        return self._at(rows), self._at(self._reply[rows])

    def _at(self, rows: Array) -> Columns:
        return {name: self._table[name].to_numpy()[rows] for name in self._problem.wanted}


class FunctionRegret(Regret):
    """Against the known optimum. The follower's best reply to each x is searched for."""

    def __init__(self, problem: Problem, truth: Truth) -> None:
        super().__init__(problem)
        self._space, self._truth = Space(problem), truth
        known = truth.optimum or {}
        spot = self._space.values({name: [known.get(name)] for name in problem.parameters})
        if not known or not np.allclose(Region(self._space, {}).snap(spot), spot) or problem.limits:
            raise InputError(
                f"The optimum of this problem is not known. Give every parameter a step, with at most "
                f"{LARGEST_GRID:,} settings in all, so that brute force can find it."
            )
        values = truth.within_domain(dict(zip(self._space.names, spot.T, strict=True)))
        self.optimum = known | {name: float(value[0]) for name, value in values.items()}

    def _outcomes(self, settings: Settings) -> tuple[Columns, Columns]:
        distinct, back = np.unique(self._space.values(pd.DataFrame(settings)), axis=0, return_inverse=True)
        at, evaluate = dict(zip(self._space.names, distinct.T, strict=True)), self._truth.within_domain
        named, true = evaluate(at), evaluate(Follower(self._problem, evaluate).replied(at))
        return {name: named[name][back] for name in named}, {name: true[name][back] for name in true}


def regret_of(problem: Problem, truth: Truth) -> Regret:
    """A grid is scored against its own optimum."""
    space = Space(problem)
    if (grid := Region(space, {}).grid(LARGEST_GRID)) is None:
        return FunctionRegret(problem, truth)
    at = dict(zip(space.names, grid.T, strict=True))
    return TableRegret(problem, pd.DataFrame(at | truth.within_domain(at)))
