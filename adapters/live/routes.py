"""Finds a way between two settings that changes one parameter at a time, and keeps the limits after each change."""

import ast
import heapq
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from experiments_db.vocabulary.expressions import names_in
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.rules import Inequality
from experiments_db.vocabulary.rules import Rule as Declared

DIVISIONS = (1, 2, 4, 8, 16, 32, 64, 128, 256)  # of each parameter's move. The first only orders whole moves
FINEST_GRID = 16  # divisions. Finer steps are tried only along the straight line
MOST_VISITS = 300  # settings that one search may try to go on from
MOST_MISSES = 3  # points of the line in a row, which rounding to steps may have put past a limit
RAMP_SAMPLES = 33  # at which an output that ramps is checked on its way
ROUNDING = 1e-12  # relative

Values = Mapping[str, Any]  # numbers, or arrays of them
Route = list[tuple[str, float]]  # parameters and their values, in the order of writing


@dataclass(frozen=True)
class Rule:
    """An inequality that is known before a shot."""

    text: str
    names: frozenset[str]  # the parameters and contexts in it
    sides: Callable[[Values], tuple[Any, Any]]  # the first must not be above the second
    whole: "Rule | None" = None  # where this is one side of a nonlinear equality, which some routes can keep

    def excess(self, values: Values) -> Any:
        """By how much it is broken: 0 where it holds, and infinite where it has no value."""
        low, high = self.sides(values)
        return np.nan_to_num(np.maximum(low - high, 0), nan=np.inf, posinf=np.inf)

    def within(self, values: Values, allowance: float) -> Any:
        """Whether it is broken by no more than `allowance`, but for rounding."""
        size = np.nan_to_num(sum(np.abs(side) for side in self.sides(values)), posinf=0)
        return self.excess(values) <= allowance + ROUNDING * size


def known_rules(problem: Problem) -> list[Rule]:
    """Gives the limits, and the constraints on formulas of inputs alone.

    No single change keeps a linear equality, so only one side of it counts: that which bounds a sum from above.
    """
    rules = []
    for rule in problem.known_rules:
        for inequality in rule.linear:
            weights = [inequality.weights[name] for name in sorted(inequality.weights)]
            if not inequality.equality or (sum(weights) or weights[0]) > 0:
                rules.append(Rule(rule.text, frozenset(inequality.weights), partial(_sides_of_sum, inequality)))
        if not rule.linear:
            rules.append(_nonlinear(rule))
    return rules


def _sides_of_sum(inequality: Inequality, values: Values) -> tuple[Any, Any]:
    terms = [weight * values[name] for name, weight in inequality.weights.items()] + [-inequality.bound]
    return sum(np.maximum(term, 0) for term in terms), sum(np.maximum(-term, 0) for term in terms)


def _nonlinear(rule: Declared) -> Rule:
    whole = Rule(rule.text, rule.names, lambda values: (rule.excess(values), 0.0))
    match rule.tree:
        case ast.Compare(left, [ast.Eq()], [right]) as node if rule.is_numeric(node):
            lower, higher = (left, right) if names_in(left) else (right, left)

            def sides(values: Values) -> tuple[Any, Any]:
                evaluator = rule.evaluator(values)
                return evaluator.number(lower), evaluator.number(higher)

            return Rule(rule.text, rule.names, sides, whole)
    return whole


def find_route(
    rules: Sequence[Rule],
    origin: Mapping[str, float],
    target: Mapping[str, float],
    stops: Callable[[str, list[float]], list[float]],
    ramping: Collection[str] = (),
    categories: Collection[str] = (),
) -> Route | None:
    """Gives a short way on which no rule is broken further than at one of the two ends, or None.

    `stops` gives, for a parameter and some values, those near them that it can take. Each parameter stays between its
    two ends. It jumps from value to value, unless it is `ramping`. Each of the `categories` changes once.
    """
    allowances = [float(max(rule.excess(origin), rule.excess(target))) for rule in rules]

    def allowed(here: Values, name: str, values: list[float]) -> Any:
        ends = np.array(values, object if name in categories else float)
        passed = (
            np.linspace(here[name], ends, RAMP_SAMPLES) if name in ramping and name not in categories else ends[None]
        )
        kept = np.ones(passed.shape, bool)
        for rule, allowance in zip(rules, allowances, strict=True):
            if name in rule.names:
                kept &= rule.within({**here, name: passed}, allowance)
        return kept.all(axis=0)

    def along_line(grid: Mapping[str, list[float]], divisions: int) -> Route | None:
        """Orders whole moves from one point of the line to the next. A point that it cannot get to is passed over."""
        route: Route = []
        here = dict(origin)
        misses = 0
        for index in range(1, divisions + 1):
            point = dict(target)
            for name in moving if index < divisions else ():
                if name in categories:
                    point[name] = origin[name]
                    continue
                wanted = origin[name] + (target[name] - origin[name]) * index / divisions
                point[name] = grid[name][np.abs(np.array(grid[name]) - wanted).argmin()]
            ends = {name: [here[name], point[name]] for name in moving if here[name] != point[name]}
            if (leg := _search(ends, here, point, allowed)) is None:
                misses += 1
                if misses > MOST_MISSES:
                    return None
            else:
                route += leg
                here = point
                misses = 0
        return None if misses else route

    moving = [name for name in target if origin[name] != target[name]]
    for divisions in DIVISIONS:
        grid = {name: [origin[name], target[name]] for name in moving}
        for name in grid.keys() - categories:
            low, high = sorted((origin[name], target[name]))
            between = stops(name, np.linspace(low, high, divisions + 1)[1:-1].tolist())
            grid[name] = [low, *sorted({value for value in between if low < value < high}), high]
        route = along_line(grid, divisions)
        if route is None and 1 < divisions <= FINEST_GRID:
            route = _search(grid, origin, target, allowed)
        if route is not None:
            return route
    return None


def _share_left(origin: float, value: float, target: float) -> float:
    """Of one parameter's move. A category is at one of its ends."""
    return float(value != target) if value in (origin, target) else (value - target) / (origin - target)


def _search(
    grid: Mapping[str, list[float]],
    origin: Mapping[str, float],
    target: Mapping[str, float],
    allowed: Callable[[Values, str, list[float]], Any],
) -> Route | None:
    """Greedy best-first search on a grid, by the squared distance to the target."""

    def distance(point: tuple[float, ...]) -> float:
        pairs = zip(grid, point, strict=True)
        return sum(_share_left(origin[name], value, target[name]) ** 2 for name, value in pairs)

    start = tuple(origin[name] for name in grid)
    routes: dict[tuple[float, ...], Route] = {start: []}
    queue = [(distance(start), 0, start)]
    for _ in range(MOST_VISITS):
        if not queue:
            break
        left, _, point = heapq.heappop(queue)
        if not left:
            return routes[point]
        here = {**origin, **dict(zip(grid, point, strict=True))}
        for index, (name, values) in enumerate(grid.items()):
            for value in itertools.compress(values, allowed(here, name, values)):
                neighbour = (*point[:index], value, *point[index + 1 :])
                if neighbour not in routes:
                    routes[neighbour] = [*routes[point], (name, value)]
                    heapq.heappush(queue, (distance(neighbour), len(routes), neighbour))
    return None
