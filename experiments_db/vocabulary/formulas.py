"""Arithmetic on names, as waveforms and computed outcomes use it. The tree is walked here, and never run as Python."""

import ast
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from experiments_db.vocabulary.expressions import parse
from experiments_db.vocabulary.records import Array

_OPERATORS: dict[type, Callable[..., Any]] = {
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
FUNCTIONS = (*_OF_ONE, *_OF_SEVERAL)


@dataclass(frozen=True)
class Formula:
    text: str
    tree: ast.expr

    @classmethod
    def parsed(cls, given: object, names: Collection[str]) -> "Formula":
        """Of a number, or of an expression in `names`. Raises ValueError with the cause."""
        if isinstance(given, bool) or not isinstance(given, str | int | float):
            raise ValueError(f"give a number, or an expression in quotes, and not {given!r:.60}")
        if not isinstance(given, str) and not math.isfinite(float(str(given))):
            raise ValueError(f"{given!r:.60} is no finite number")
        formula = cls(str(given), parse(str(given), names, FUNCTIONS))
        formula(dict.fromkeys(names, 1.0))  # which refuses all that is no arithmetic
        return formula

    @property
    def names(self) -> list[str]:
        called = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        found = (node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name) and node not in called)
        return list(dict.fromkeys(found))

    def __call__(self, values: Mapping[str, Any]) -> Array:
        """For numbers, or arrays that broadcast. It is NaN or infinite where it is undefined."""
        with np.errstate(all="ignore"):
            return np.asarray(_value(self.tree, values), float)

    def why_undefined(self, values: Mapping[str, float]) -> str:
        """For one set of numbers, the innermost part that has no finite value."""
        for node in reversed(list(ast.walk(self.tree))):
            if isinstance(node, ast.BinOp | ast.Call) and not np.isfinite(Formula("", node)(values)):
                divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
                return f"{ast.unparse(node)} {'is a division by zero' if divides else 'has no finite value'}"
        return f"{self.text} has no finite value"


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            return np.asarray(values[name], float)
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return float(str(number))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, values))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, values), _value(right, values))
        case ast.Call(ast.Name(name), [argument], []) if name in _OF_ONE:
            return _OF_ONE[name](_value(argument, values))
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _OF_SEVERAL:
            return reduce(_OF_SEVERAL[name], (_value(argument, values) for argument in arguments))
    raise ValueError("use names, numbers, + - * / **, abs, sqrt, exp and log of one value, and min and max of several")
