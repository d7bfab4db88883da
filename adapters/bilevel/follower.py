"""The follower's true reply in a problem whose functions are known: by brute force on a grid, and else by search."""

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np

from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

ROUNDING = 1e-9  # a constraint that is exactly met may come out this far short
TIE = 1e-12  # relative
CLEARLY_BETTER = 1e-6  # by which a far reply must beat a near one, so that an indifferent follower stays
LARGEST_GRID = 20_000  # replies
TRIES = 48  # in each round of a search
ANYWHERE = [math.inf] * 16 + np.geomspace(0.3, 1e-5, 60).tolist()  # each round's radius, in ranges
NEARBY, CLOSE = np.geomspace(0.03, 1e-3, 25).tolist(), np.geomspace(1e-3, 1e-5, 25).tolist()
NUDGE = 0.01  # the weight of the leader's goal at first, without which a search would drift along a level valley
Columns = Mapping[str, Array]


def violation(problem: Problem, names: list[str], values: Columns) -> Array:
    """By how much these constraints are broken, in sum."""
    total = np.zeros(np.shape(values[problem.goals[0]]))
    for name in names:
        for side, edge in problem.outcomes[name].edges:
            total += np.maximum(side * (edge - np.asarray(values[name])) - ROUNDING, 0)
    return total


def merit(problem: Problem, values: Columns) -> Array:
    """To the follower, with higher as better. It is minus infinity where its constraints are broken."""
    goal, allowed = problem.goal_of("lower"), violation(problem, problem.constraints_of("lower"), values) == 0
    return np.where(allowed, problem.outcomes[goal].sign * values[goal], -np.inf)


class Follower:
    """Among replies that are equally good for it, it takes the leader's favourite: off a grid, of those nearby."""

    def __init__(self, problem: Problem, evaluate: Callable[[Columns], dict[str, Array]]) -> None:
        self._problem, self._evaluate = problem, evaluate
        self._own = {name: one for name, one in problem.parameters.items() if one.level == "lower"}
        self._levels = {name: _levels(one) for name, one in self._own.items()}
        self._low, self._high = np.array([one.bounds for one in self._own.values()]).T

    def replied(self, settings: Columns) -> dict[str, Array]:
        """The same settings of the leader, each with the reply to it. A search starts from the z that they have."""
        z, axes = np.column_stack([settings[name] for name in self._own]), list(self._levels.values())
        if 0 < math.prod(map(len, axes)) <= LARGEST_GRID:
            grid = np.array(list(itertools.product(*axes)))
            merits, gains = self._judged(settings, np.tile(grid, (len(z), 1, 1)))
            tied = np.isclose(merits, merits.max(axis=1, keepdims=True), rtol=TIE, atol=0)
            z = grid[np.where(tied, gains, -np.inf).argmax(axis=1)]
        else:
            near, near_merit = self._searched(settings, self._searched(settings, z, NEARBY, NUDGE)[0], CLOSE)
            far, far_merit = self._searched(settings, z, ANYWHERE)
            z = np.where((far_merit > near_merit + CLEARLY_BETTER)[:, None], far, near)
        return {**settings, **dict(zip(self._own, z.T, strict=True))}

    def _searched(self, settings: Columns, z: Array, radii: list[float], nudge: float = 0.0) -> tuple[Array, Array]:
        rng, each, span = np.random.default_rng(0), np.arange(len(z)), self._high - self._low
        best = np.full(len(z), -np.inf)
        for radius in radii:
            if math.isinf(radius):
                tried = np.tile(self._low + span * rng.random((TRIES, len(span))), (len(z), 1, 1))
            else:
                moves = rng.normal(size=(TRIES, len(span))) * (rng.random((TRIES, len(span))) < 0.7)
                tried = np.clip(z[:, None] + radius * span * np.vstack([0 * span, moves]), self._low, self._high)
            for column, levels in enumerate(self._levels.values()):
                if len(levels):
                    tried[..., column] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, tried[..., column])]
            merits, gains = self._judged(settings, tried)
            merits += nudge * gains
            z = np.where((merits.max(axis=1) > best)[:, None], tried[each, merits.argmax(axis=1)], z)
            best = np.maximum(best, merits.max(axis=1))
        return z, best

    def _judged(self, settings: Columns, z: Array) -> tuple[Array, Array]:
        """For z (settings, tries, parameters): the follower's merit, and the leader's gain."""
        problem, goal = self._problem, self._problem.goal_of("upper")
        at = {name: np.repeat(column, z.shape[1]) for name, column in settings.items()}
        at |= dict(zip(self._own, z.reshape(-1, z.shape[2]).T, strict=True))
        values, inside = self._evaluate(at), np.all([rule.holds(at) for rule in problem.rules], axis=0)
        merits, gains = np.where(inside, merit(problem, values), -np.inf), problem.outcomes[goal].sign * values[goal]
        return merits.reshape(z.shape[:2]), gains.reshape(z.shape[:2])


def _levels(parameter: Parameter) -> Array:
    """Its values, or none if it is continuous."""
    (low, high), step = parameter.bounds, parameter.step
    if step:
        return np.round(low + step * np.arange(math.floor((high - low) / step + 1e-9) + 1), 12)
    return np.sort(np.array(parameter.choices or (), float))
