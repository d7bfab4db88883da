"""Gives a parsed expression its value, for formulas, waveforms, filters, limits and conditions alike.

A name stands for a number, a text, or an array of either, and arrays broadcast. NaN and None are gaps. As in SQL, a
comparison with a gap is neither true nor false.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeGuard

import numpy as np

from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import as_number

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_OF_ONE: dict[str, Callable[..., Any]] = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log}
_OF_SEVERAL: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}
FUNCTIONS = (*_OF_ONE, *_OF_SEVERAL, "count")
GRAMMAR = (
    "use names, numbers, quoted text, + - * / **, abs, sqrt, exp and log of one value, min, max and count of several, "
    "comparisons, in, is null, and, or, not"
)
# Whether a comparison is true where its left side is the lower, where both are equal, and where it is the higher.
_TRUE_WHERE: dict[type, tuple[bool, bool, bool]] = {
    ast.Lt: (True, False, False),
    ast.LtE: (True, True, False),
    ast.Eq: (False, True, False),
    ast.NotEq: (True, False, True),
    ast.GtE: (False, True, True),
    ast.Gt: (False, False, True),
}
_OPPOSITE: dict[type, type] = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Eq: ast.NotEq}
_OPPOSITE |= {opposite: one for one, opposite in _OPPOSITE.items()}


def normal_form(node: ast.expr, negated: bool = False) -> ast.expr:
    """Gives a condition as `and` and `or` of single comparisons, without `not`, `in`, `is` or chains."""

    def joined(every: bool, parts: list[ast.expr]) -> ast.expr:
        return parts[0] if len(parts) == 1 else ast.BoolOp(ast.And() if every != negated else ast.Or(), parts)

    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return normal_form(operand, not negated)
        case ast.BoolOp(op, parts):
            return joined(isinstance(op, ast.And), [normal_form(part, negated) for part in parts])
        case ast.Compare(left, [_, _, *_] as ops, others):
            links = zip([left, *others], ops, others, strict=False)
            return joined(True, [normal_form(ast.Compare(a, [op], [b]), negated) for a, op, b in links])
        case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
            options = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
            any_of = ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [option]) for option in options])
            return normal_form(any_of, negated != isinstance(op, ast.NotIn))
        case ast.Compare(left, [op], [right]):
            kind: Any = {ast.Is: ast.Eq, ast.IsNot: ast.NotEq}.get(type(op), type(op))
            return ast.Compare(left, [(_OPPOSITE[kind] if negated else kind)()], [right])
    return ast.Compare(node, [ast.Eq()], [_Truth(not negated)])


class _Truth(ast.Constant):
    """What a bare value is compared with, where it stands as a condition."""


def is_bare(node: ast.AST) -> TypeGuard[ast.Compare]:
    """Says whether a part of a normal form was a value that stood as a condition."""
    return isinstance(node, ast.Compare) and isinstance(node.comparators[0], _Truth)


def is_condition(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)


def is_sum(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


@dataclass(frozen=True)
class Evaluator:
    """Each method raises ValueError, with the cause, for what is outside the grammar.

    An `absent` parameter is left out of a sum, a count, a min or a max. Any other expression of it is absent too.
    """

    values: Mapping[str, Any]
    rounding: float | None = None  # of a rule: sides that differ by this share of their terms are equal
    absent: Mapping[str, Array] = field(default_factory=dict)
    true_if_absent: bool = False  # of a comparison with a side that is absent
    _counted: dict[ast.expr, Array] = field(default_factory=dict)  # conditions as numbers, each of which is read twice

    def holds(self, condition: ast.expr) -> Array:
        """Gives where a condition in `normal_form` is true."""
        if isinstance(condition, ast.BoolOp):
            every = isinstance(condition.op, ast.And)
            joined: Callable[..., Any] = np.logical_and if every else np.logical_or
            return np.asarray(reduce(joined, map(self.holds, condition.values), every))
        assert isinstance(condition, ast.Compare)
        left, op, right = condition.left, type(condition.ops[0]), condition.comparators[0]
        if isinstance(right, ast.Constant) and right.value is None and op in (ast.Eq, ast.NotEq):
            return np.asarray(gaps(self._value(left)) == (op is ast.Eq))
        with np.errstate(all="ignore"):
            true = self._compared(left, op, right)
        if self.absent:
            true = np.where(self._is_absent(left) | self._is_absent(right), self.true_if_absent, true)
        return np.asarray(true)

    def number(self, node: ast.expr) -> Array:
        """Gives NaN or an infinity where there is no value. A condition is 1 or 0."""
        with np.errstate(all="ignore"):
            return self._number(node)

    def _compared(self, left: ast.expr, op: type, right: ast.expr) -> Any:
        a, b = self._value(left), self._value(right)
        if_lower, if_equal, if_higher = _TRUE_WHERE[op]
        if isinstance(right, _Truth) and not ((a == 0) | (a == 1) | gaps(a)).all():
            raise ValueError(f"{ast.unparse(left)} is not true or false. Compare it with something")
        known = ~(gaps(a) | gaps(b))
        if not known.any():
            return known
        if a.dtype == b.dtype == object:
            a, b = a.astype(str), b.astype(str)
            return known & np.where(a == b, if_equal, np.where(a < b, if_lower, if_higher))
        a, b = _as_numbers(left, a), _as_numbers(right, b)
        equal = a == b
        if self.rounding is not None:
            size = self._size(left) + self._size(right)
            equal = equal | ((np.abs(a - b) <= self.rounding * size) & (size < np.inf))
            known = known & ~(np.isinf(a) | np.isinf(b))
        return known & np.where(equal, if_equal, ((a < b) & if_lower) | ((a > b) & if_higher))

    def _size(self, node: ast.expr) -> Any:
        """Gives the sum of the magnitudes of its terms, once products are multiplied out."""
        match node:
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return self._size(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._size(left) + self._size(right)
            case ast.BinOp(left, ast.Mult(), right):
                return self._size(left) * self._size(right)
            case ast.BinOp(left, ast.Div(), right):
                return self._size(left) / np.abs(self._term(right, np.inf))
        return np.abs(self._term(node))

    def _term(self, node: ast.expr, if_absent: float = 0.0) -> Array:
        return np.where(self._is_absent(node), if_absent, self._number(node)) if self.absent else self._number(node)

    def _is_absent(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.absent.get(name, np.False_)
            case ast.BinOp(left, _, right):
                return (np.logical_and if is_sum(node) else np.logical_or)(*map(self._is_absent, (left, right)))
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return self._is_absent(operand)
            case ast.Call(ast.Name(name), arguments) if name != "count":
                return reduce(np.logical_and, map(self._is_absent, arguments))
        return np.False_

    def _number(self, node: ast.expr) -> Array:
        return _as_numbers(node, self._value(node))

    def _value(self, node: ast.expr) -> Array:
        """Gives floats, or objects where there is text."""
        match node:
            case ast.Name(name):
                return _as_array(self.values[name])
            case ast.Constant(value):
                return _as_array(float(str(value)) if type(value) is int else value)
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                found = _ARITHMETIC[type(op)](self._number(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                found = _ARITHMETIC[type(op)](*map(self._term if is_sum(node) else self._number, (left, right)))
            case ast.Call(ast.Name(name), [argument], []) if name in _OF_ONE:
                found = _OF_ONE[name](self._number(argument))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _OF_SEVERAL:
                neutral = np.inf if name == "min" else -np.inf
                found = reduce(_OF_SEVERAL[name], (self._term(argument, neutral) for argument in arguments))
            case ast.Call(ast.Name("count"), [_, *_] as arguments, []):
                found = sum(np.abs(np.sign(self._term(argument))) for argument in arguments)
            case _ if node in self._counted:
                found = self._counted[node]
            case _ if is_condition(node):
                inner = replace(self, true_if_absent=False)
                true, false = (inner.holds(normal_form(node, negated)) for negated in (False, True))
                lacking = reduce(np.logical_or, map(self._is_absent, ast.walk(node)))  # type: ignore[arg-type]
                found = self._counted[node] = np.where(true, 1.0, np.where(false | lacking, 0.0, np.nan))
            case _:
                raise ValueError(GRAMMAR)
        return np.asarray(found)


def _as_array(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    array = array.astype(object, copy=False)
    return array if any(isinstance(cell, str) for cell in array.flat) else array.astype(float)


def gaps(cells: Any) -> Array:
    """Flags the cells that are empty: None or NaN."""
    cells = np.asarray(cells)
    if cells.dtype != object:
        return np.asarray(cells != cells)
    return np.asarray((cells != cells) | (cells == None))  # noqa: E711


def _as_numbers(node: ast.expr, value: Array) -> Array:
    """Text that spells a number counts as that. A column that has no number at all is a slip."""
    if value.dtype != object:
        return value
    numbers = np.array([as_number(cell) for cell in value.flat]).reshape(value.shape)
    if np.isnan(numbers).all():
        raise ValueError(f"{ast.unparse(node)} is text, where a number is needed")
    return numbers
