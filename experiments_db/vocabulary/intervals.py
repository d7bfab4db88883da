"""Interval arithmetic on a formula: the range of its value, where some of its names are known only by a bound.

The result always holds the true value. It may be wider than it needs to be, as where a name is used twice.
"""

import ast
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from experiments_db.vocabulary.evaluator import is_condition
from experiments_db.vocabulary.expressions import names_in
from experiments_db.vocabulary.formulas import Formula
from experiments_db.vocabulary.records import Array


class Interval(NamedTuple):
    low: Array
    high: Array


def enclosure(formula: Formula, intervals: Mapping[str, Interval]) -> Interval:
    """Gives the least and the greatest value that the formula can have while each name is within its interval."""
    with np.errstate(all="ignore"):
        return _enclosure(formula.tree, intervals)


def _enclosure(node: ast.expr, intervals: Mapping[str, Interval]) -> Interval:
    match node:
        case ast.Name(name):
            found = intervals[name]
        case _ if is_condition(node):  # it is in doubt if any of its names is
            own = {name: intervals[name] for name in names_in(node)}
            value = Formula("", node)({name: one.low for name, one in own.items()})
            exact = reduce(np.logical_and, (one.low == one.high for one in own.values()), np.True_)
            found = Interval(np.where(exact, value, 0), np.where(exact, value, 1))
        case ast.UnaryOp(op, operand):
            inner = _enclosure(operand, intervals)
            found = Interval(-inner.high, -inner.low) if isinstance(op, ast.USub) else inner
        case ast.BinOp(left, op, right):
            found = _of_operator(op, _enclosure(left, intervals), _enclosure(right, intervals))
        case ast.Call(ast.Name(name), arguments):
            found = _of_function(name, [_enclosure(argument, intervals) for argument in arguments])
        case _:
            number = Formula("", node)({})
            found = Interval(number, number)
    # An end without a value is open.
    low = np.where(np.isnan(found.low), -np.inf, found.low)
    high = np.where(np.isnan(found.high), np.inf, found.high)
    return Interval(low, high)


def _of_operator(op: ast.operator, a: Interval, b: Interval) -> Interval:
    match op:
        case ast.Add():
            return Interval(a.low + b.low, a.high + b.high)
        case ast.Sub():
            return Interval(a.low - b.high, a.high - b.low)
        case ast.Mult():
            return _product(a, b)
        case ast.Div():
            pole = np.where(_holds_zero(b), np.nan, 1.0)
            return _hull([np.where(np.isinf(x) & np.isinf(y), 0, x / y) * pole for x in a for y in b])
    return _power(a, b)


def _of_function(name: str, arguments: list[Interval]) -> Interval:
    if name == "abs":
        return _magnitude(arguments[0])
    if name == "count":
        ends = zip(*map(_magnitude, arguments), strict=True)
        return Interval(*(reduce(np.add, map(np.sign, own)) for own in ends))
    # All others are increasing in each argument.
    lows, highs = zip(*arguments, strict=True)
    function = getattr(np, {"min": "minimum", "max": "maximum"}.get(name, name))
    if len(arguments) == 1:
        return Interval(function(lows[0]), function(highs[0]))
    return Interval(reduce(function, lows), reduce(function, highs))


def _product(a: Interval, b: Interval) -> Interval:
    return _hull([np.where((x == 0) | (y == 0), 0, x * y) for x in a for y in b])


def _power(base: Interval, exponent: Interval) -> Interval:
    whole = (exponent.low == exponent.high) & (exponent.low % 1 == 0)
    even = whole & (exponent.low % 2 == 0)
    magnitude = _magnitude(base)
    base = Interval(np.where(even, magnitude.low, base.low), np.where(even, magnitude.high, base.high))
    monotonic = (base.low >= 0) | (whole & ((exponent.low > 0) | ~_holds_zero(base)))
    return _hull([np.where(monotonic, np.power(x, y), np.nan) for x in base for y in exponent])


def _magnitude(a: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high))


def _holds_zero(a: Interval) -> Array:
    return np.asarray((a.low <= 0) & (a.high >= 0))


def _hull(corners: list[Array]) -> Interval:
    return Interval(reduce(np.minimum, corners), reduce(np.maximum, corners))
