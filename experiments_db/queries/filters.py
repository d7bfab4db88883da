"""Selects, sorts and cuts a table of shots. A filter is parsed, and walked here node by node."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import pandas as pd

from experiments_db.vocabulary.columns import EXCLUDED, LABELS, VIOLATION
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.expressions import parse
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
}


def select(
    shots: pd.DataFrame,
    problem: Problem,
    where: str | None = None,
    columns: Sequence[str] | None = None,
    sort: Sequence[str] | None = None,
    limit: int | None = None,
) -> pd.DataFrame:
    """`sort` names columns, each with a leading minus for falling order. Gaps sort last."""
    shown = list(shots.columns)
    # These exist only once some shot has them, and a query should not depend on that.
    if where or columns or sort:
        unmarked = pd.Series(False, shots.index, "boolean")
        implied: dict[str, Any] = {name + MEASURED: float("nan") for name in problem.inputs}
        implied |= dict.fromkeys(LABELS) | {EXCLUDED: unmarked, VIOLATION: unmarked}
        implied |= {name + AT_LEAST: unmarked.mask(shots[name].isna()) for name in problem.outcomes}
        shots = shots.assign(**{name: column for name, column in implied.items() if name not in shots})
    if where:
        shots = shots[matches(shots, where)]
    keys = [(name, True) if name in shots else (name.removeprefix("-"), name[:1] != "-") for name in sort or ()]
    for name in (*(columns or ()), *(name for name, _ in keys)):
        if name not in shots:
            raise InputError(f"There is no column {name!r}. {nearest(name, shots.columns)}")
    for name, rising in reversed(keys):
        shots = shots.sort_values(name, ascending=rising, kind="stable", key=_comparable)
    if limit is not None and limit < 0:
        raise InputError(f"The limit must be 0 or more, not {limit}.")
    return shots[list(dict.fromkeys(columns or shown))].iloc[:limit].reset_index(drop=True)


def matches(table: pd.DataFrame, where: str) -> "pd.Series[bool]":
    """Marks the rows that meet a filter."""
    try:
        return _Filter(table).condition(parse(where, list(table.columns))).fillna(False)
    except UnicodeEncodeError:
        raise InputError(f"The filter {where[:80]!r} is not valid text. Set the terminal to UTF-8.") from None
    except ValueError as error:
        raise InputError(f"The filter {where[:80]!r}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def _comparable(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return column.astype("string") if pd.api.types.infer_dtype(column).startswith("mixed") else column


class _Filter:
    """As in SQL, a comparison with a gap is neither true nor false."""

    def __init__(self, shots: pd.DataFrame) -> None:
        self._shots = shots

    def condition(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, values):
                return reduce(_OPERATORS[type(op)], map(self.condition, values))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.condition(operand)
            case ast.Compare(left, ops, others):
                return reduce(operator.and_, map(self._compare, [left, *others], ops, others))
        value = self._value(node)
        if not value.dropna().isin([0, 1]).all():
            raise ValueError(f"{ast.unparse(node)} is not true or false. Compare it with something")
        return value.astype("boolean")

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            options = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
            nothing = pd.Series(False, self._shots.index, "boolean")
            found = reduce(operator.or_, (self._compare(left, ast.Eq(), one) for one in options), nothing)
            return found if isinstance(op, ast.In) else ~found
        a, b = self._value(left), self._value(right)
        if (
            isinstance(right, ast.Constant)
            and right.value is None
            and not isinstance(op, ast.Lt | ast.Gt | ast.LtE | ast.GtE)
        ):
            return (a.isna() if isinstance(op, ast.Is | ast.Eq) else a.notna()).astype("boolean")
        if _is_text(a) and _is_text(b):
            a, b = a.astype("string"), b.astype("string")
        else:
            a, b = self._number(left, a), self._number(right, b)
        compare = {ast.Is: operator.eq, ast.IsNot: operator.ne}.get(type(op)) or _OPERATORS[type(op)]
        return compare(a, b).astype("boolean").mask(a.isna() | b.isna())

    def _number(self, node: ast.expr, value: Any) -> Any:
        numbers = pd.to_numeric(value, errors="coerce").astype(float)
        if numbers.isna().all() and value.notna().any():
            raise ValueError(f"{ast.unparse(node)} is text, where a number is needed")
        return numbers

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._shots[name]
            case ast.Constant(value):
                return pd.Series(value if isinstance(value, str) else _float(value), self._shots.index)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                return self._number(operand, self._value(operand)) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op, right):
                return _OPERATORS[type(op)](*(self._number(side, self._value(side)) for side in (left, right)))
        raise ValueError("use names, numbers, quoted text, + - * /, comparisons, in, is null, and, or, not")


def _float(value: object) -> float:
    return float({None: "nan", True: "1", False: "0"}.get(value, str(value)))  # type: ignore[call-overload]


def _is_text(value: Any) -> bool:
    """An empty column can be compared with anything."""
    return bool(value.isna().all()) or pd.api.types.infer_dtype(value) in ("string", "mixed", "mixed-integer")
