"""Checks a setting against what the campaign file declares, apart from the code that proposed it."""

from collections.abc import Mapping
from typing import Any

from controlbo.space.tolerances import SAME
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.problem import Problem

Setting = Mapping[str, Any]

JITTER = 0.01  # in ranges: a context that changes by less has not changed


def broken_rules(problem: Problem, setting: Setting, context: Mapping[str, Any] = {}) -> list[str]:
    """Lists each way in which a whole setting breaks the bounds, choices, steps, limits or known constraints."""
    if not problem.conditions.is_whole(todays := _declared(problem, setting)) or len(todays) < len(setting):
        lacking = problem.conditions.lacking(todays)
        return ["it does not set today's parameters" + f", as it lacks {listing(lacking)}" * bool(lacking)]
    return broken_by_part(problem, setting, context)


def broken_by_part(problem: Problem, setting: Setting, context: Mapping[str, Any] = {}) -> list[str]:
    """Does the same for some of the parameters. A rule counts if they and the context are all that it names."""
    broken = []
    for name, value in setting.items():
        parameter = problem.parameters[name]
        if parameter.choices and value not in parameter.choices:
            return [f"{name} = {value!r} is not one of its choices"]
        if not parameter.numeric:
            continue
        low, high = parameter.bounds
        if isinstance(value, str) or not low <= value <= high:
            return [f"{name} = {value!r} is outside {low:g} to {high:g}"]
        if not parameter.on_step(value):
            broken.append(f"{name} = {value!r} is not on its steps of {parameter.step:g}")
    inputs = {**_declared(problem, context), **setting}
    absent = [name for name, gone in problem.conditions.absent(setting).items() if gone]
    broken += [f"{name} exists only when {problem.parameters[name].when}" for name in absent if name in setting]
    limits = [rule.text for rule in problem.rules if rule.names <= {*inputs, *absent} and not rule.holds(inputs)]
    broken += [f"it breaks the limit {text}" for text in dict.fromkeys(limits)]
    return broken + _broken_formulas(problem, inputs)


def _declared(problem: Problem, values: Setting) -> dict[str, Any]:
    """Leaves out what is no input today, and each word for an input that has since become a number."""
    inputs = problem.inputs
    return {
        name: value
        for name, value in values.items()
        if name in inputs and not (inputs[name].numeric and isinstance(value, str))
    }


def _broken_formulas(problem: Problem, inputs: Setting) -> list[str]:
    broken = []
    for name in problem.known_constraints:
        if not all(needed in inputs or needed in problem.computed for needed in problem.computed.needed([name])):
            continue
        value = float(problem.computed.value(name, inputs))
        for side, bound in problem.outcomes[name].edges:
            if not side * (value - bound) >= 0:  # a formula without a value keeps nothing
                broken.append(
                    f"{name} would be {value:.6g}, and must be at {'least' if side > 0 else 'most'} {bound:g}"
                )
    return broken


def same_setting(problem: Problem, one: Setting, other: Setting) -> bool:
    """Says whether two settings have all of today's parameters, and differ in them by no more than rounding."""
    for name, parameter in problem.parameters.items():
        a, b = one.get(name), other.get(name)
        if (a is None or b is None) and not (parameter.when and a is b):
            return False
        if a == b or a is None or b is None:
            continue
        if parameter.choices or isinstance(a, str) or isinstance(b, str):
            return False
        low, high = parameter.bounds
        if not abs(a - b) <= SAME * (abs(a) if parameter.log else high - low):
            return False
    return True


def same_context(problem: Problem, one: Setting, other: Setting) -> bool:
    """Says whether two contexts differ by no more than jitter, in the names that both have."""
    for name in problem.context.keys() & one.keys() & other.keys():
        variable, a, b = problem.context[name], one[name], other[name]
        if a == b:
            continue
        if variable.choices or isinstance(a, str) or isinstance(b, str):
            return False
        low, high = variable.bounds
        if abs(a - b) > JITTER * (high - low):
            return False
    return True


def todays_setting(problem: Problem, stored: Setting) -> dict[str, Any]:
    """Gives a stored setting today's parameters. One that was declared later has its `missing` value, if any.

    A word says nothing of a parameter that has since become a number.
    """
    known = _declared(problem, {**problem.recorded.missing, **stored})
    return problem.conditions.present({name: known[name] for name in problem.parameters if name in known})
