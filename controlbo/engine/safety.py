"""Checks one setting against the campaign's rules, apart from the code that proposed it."""

import math
from collections.abc import Mapping
from typing import Any

from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.problem import Problem

SLACK = 1e-9  # relative; for rounding only


def _shortest_move(parameter: Parameter, last: float) -> float:
    """From `last` to the nearest allowed value. Where that is more than `max_change`, the bounds win."""
    if parameter.choices:
        return min(abs(choice - last) for choice in parameter.choices)
    low, high = parameter.bounds
    nearest = min(max(last, low), high)
    if step := parameter.step:
        nearest = low + step * min(round((nearest - low) / step), math.floor((high - low) / step + SLACK))
    return abs(nearest - last)


def broken_rules(problem: Problem, setting: Mapping[str, Any], previous: Mapping[str, Any]) -> list[str]:
    """Each way in which `setting` breaks the bounds, choices, steps, limits or `max_change`."""
    if setting.keys() != problem.parameters.keys():
        return ["it does not set today's parameters"]
    return broken_by_part(problem, setting, previous)


def broken_by_part(problem: Problem, setting: Mapping[str, Any], previous: Mapping[str, Any]) -> list[str]:
    """The same for some of the parameters. A limit counts if they are all that it names."""
    broken = []
    for name, value in setting.items():
        parameter, last = problem.parameters[name], previous.get(name)
        if parameter.choices and value not in parameter.choices:
            return [f"{name} = {value!r} is not one of its choices"]
        if not parameter.numeric:
            continue
        low, high = parameter.bounds
        if isinstance(value, str) or not low <= value <= high:
            return [f"{name} = {value!r} is outside {low:g} to {high:g}"]
        if not parameter.on_step(value):
            broken.append(f"{name} = {value!r} is not on its steps of {parameter.step:g}")
        if (
            parameter.max_change
            and isinstance(last, int | float)
            and abs(value - last) > max(parameter.max_change, _shortest_move(parameter, last)) * (1 + SLACK)
        ):
            broken.append(f"{name} would move from {last!r} to {value!r}, which is more than its max_change")
    limits = [rule for rule in problem.rules if rule.weights.keys() <= setting.keys()]
    return broken + [f"it breaks the limit {rule.text}" for rule in limits if not rule.holds(setting)]
