"""A number that is worked out from names, as in a waveform or a computed outcome."""

import ast
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments_db.vocabulary.evaluator import FUNCTIONS, Evaluator
from experiments_db.vocabulary.expressions import names_in, parse
from experiments_db.vocabulary.records import Array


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
        if any(getattr(node, "value", 0) is None for node in ast.walk(formula.tree)):
            raise ValueError("null is no number")
        formula(dict.fromkeys(names, 1.0))  # which refuses all that is outside the grammar
        return formula

    @property
    def names(self) -> list[str]:
        return names_in(self.tree)

    def __call__(self, values: Mapping[str, Any]) -> Array:
        """For numbers, or arrays that broadcast. It is NaN or infinite where it is undefined."""
        return Evaluator(values).number(self.tree)

    def why_undefined(self, values: Mapping[str, float]) -> str:
        """For one set of numbers, the innermost part that has no finite value."""
        for node in reversed(list(ast.walk(self.tree))):
            if isinstance(node, ast.BinOp | ast.Call) and not np.isfinite(Formula("", node)(values)):
                divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
                return f"{ast.unparse(node)} {'is a division by zero' if divides else 'has no finite value'}"
        return f"{self.text} has no finite value"
