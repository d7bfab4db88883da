"""Conditions on a shot's inputs: each of the `limits`, and each parameter's `when`."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from experiments_db.vocabulary.errors import nearest
from experiments_db.vocabulary.evaluator import FUNCTIONS, Evaluator, gaps, is_bare, normal_form
from experiments_db.vocabulary.expressions import names_in, parse
from experiments_db.vocabulary.formulas import Formula
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array

ROUNDING = 1e-9  # of the terms of a comparison


@dataclass(frozen=True)
class Inequality:
    """sum(weight * parameter) <= bound."""

    weights: dict[str, float]
    bound: float
    equality: bool = False  # the opposite holds too

    def holds(self, values: Mapping[str, Any]) -> Array:
        terms = [weight * np.asarray(values.get(name), float) for name, weight in self.weights.items()]
        size = sum(map(np.abs, terms))
        return np.asarray((sum(terms) - self.bound <= ROUNDING * size) & np.isfinite(size))


@dataclass(frozen=True)
class Rule:
    text: str
    tree: ast.expr  # in normal form
    inputs: Mapping[str, Variable]  # those that it needs
    formulas: Mapping[str, Formula] = field(default_factory=dict)  # the outcomes in it, each after those that it uses
    rounding: float = ROUNDING
    true_if_absent: bool = True  # a limit binds only what is there

    @classmethod
    def parsed(cls, text: str, inputs: Mapping[str, Variable], true_if_absent: bool = True) -> "Rule":
        """Raises ValueError with the cause."""
        tree = normal_form(parse(text, inputs, FUNCTIONS))
        _check_choices(tree, inputs)
        rule = cls(text, tree, {name: inputs[name] for name in names_in(tree)}, true_if_absent=true_if_absent)
        rule.holds({name: np.array(one.choices or one.bounds, object)[[0, -1]] for name, one in rule.inputs.items()})
        if any(
            type(node.value) is float and math.isinf(node.value)
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant)
        ):
            raise ValueError("its numbers must be finite")
        return rule

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.inputs)

    def parts(self) -> list["Rule"]:
        """Splits it into rules that must all hold."""
        if not (isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.And)):
            return [self]
        parts = (
            Rule(self.text, part, {name: self.inputs[name] for name in names_in(part)}) for part in self.tree.values
        )
        return [own for part in parts for own in part.parts()]

    def evaluator(self, values: Mapping[str, Any]) -> Evaluator:
        """Of one setting, or of columns. A parameter with a `when` is absent where it has no value."""
        known, absent = {}, {}
        for name, variable in self.inputs.items():
            known[name] = values.get(name)
            if getattr(variable, "when", None):
                absent[name] = gaps(known[name])
            if variable.mixes_words_and_numbers:
                known[name] = np.where(gaps(known[name]), None, np.asarray(known[name], object).astype(str))  # type: ignore[call-overload]
        for name, formula in self.formulas.items():
            known[name] = formula(known)
        return Evaluator(known, self.rounding, absent, self.true_if_absent)

    def holds(self, values: Mapping[str, Any]) -> Array:
        """It does not hold where it has no value, as at a division by zero."""
        if self.linear:
            return np.asarray(np.all([one.holds(values) for one in self.linear], axis=0))
        return self.evaluator(values).holds(self.tree)

    def excess(self, values: Mapping[str, Any]) -> Array:
        """Gives by how much it is broken, which is 0 where it holds."""
        return self.excess_of(self.tree, self.evaluator(values))

    def excess_of(self, node: ast.expr, evaluator: Evaluator) -> Array:
        if isinstance(node, ast.BoolOp):  # of a broken `or`, every branch counts, so that none may get worse unseen
            return np.where(evaluator.holds(node), 0.0, sum(self.excess_of(part, evaluator) for part in node.values))
        assert isinstance(node, ast.Compare)
        amount = np.abs(self.margin(node, evaluator)) if self.is_numeric(node) else 1.0
        return np.where(evaluator.holds(node), 0.0, np.maximum(np.nan_to_num(amount, nan=np.inf), 1e-300))

    def is_numeric(self, node: ast.Compare) -> bool:
        """Says whether a comparison is one of numbers, and not of a category."""
        sides = (node.left, node.comparators[0])
        named = [self.inputs[side.id] for side in sides if isinstance(side, ast.Name) and side.id in self.inputs]
        return all(variable.numeric for variable in named)

    @staticmethod
    def margin(node: ast.Compare, evaluator: Evaluator) -> Array:
        """Gives the side that should be the higher, less the other."""
        with np.errstate(all="ignore"):
            gap = evaluator.number(node.comparators[0]) - evaluator.number(node.left)
        return np.asarray(-gap if isinstance(node.ops[0], ast.Gt | ast.GtE) else gap)

    @cached_property
    def linear(self) -> list[Inequality]:
        """Gives it as one inequality, or two for ==, if it is linear in numeric parameters that are always there."""
        node = self.tree
        plain = all(one.numeric and getattr(one, "when", True) is None for one in self.inputs.values())
        if self.formulas or not (plain and isinstance(node, ast.Compare)):
            return []
        op, left, right = node.ops[0], _linear(node.left), _linear(node.comparators[0])
        if left is None or right is None or not isinstance(op, ast.LtE | ast.GtE | ast.Eq):
            return []
        terms = _sum(left, right, -1.0) if isinstance(op, ast.LtE) else _sum(right, left, -1.0)
        weights, bound = {name: weight for name, weight in terms.items() if name and weight}, -terms.get("", 0.0)
        if not weights or not all(map(math.isfinite, terms.values())):
            return []
        if isinstance(op, ast.Eq):
            return [Inequality(weights, bound, True), Inequality(_sum({}, weights, -1.0), -bound, True)]
        return [Inequality(weights, bound)]


def _check_choices(tree: ast.expr, inputs: Mapping[str, Variable]) -> None:
    """A misspelt choice would make a rule void. Each is put as it was declared, and a category gets no arithmetic."""
    compared: set[ast.AST] = set()
    for node in ast.walk(tree):
        if not isinstance(node, ast.Compare):
            continue
        node = normal_form(node)
        for one in (part for part in ast.walk(node) if isinstance(part, ast.Compare)):
            for side, other in ((one.left, one.comparators[0]), (one.comparators[0], one.left)):
                if isinstance(side, ast.Name) and not (variable := inputs[side.id]).numeric:
                    compared.add(side)
                    _check_choice(side.id, variable, one.ops[0], other)
    for node in filter(is_bare, ast.walk(tree)):
        if not (isinstance(node.left, ast.Name) and set(inputs[node.left.id].choices or [None]) <= {0, 1}):
            raise ValueError(f"{ast.unparse(node.left)} is not true or false. Compare it with something")
    compared |= {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for name in (node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in compared):
        for word in (choice for choice in inputs[name].choices or () if isinstance(choice, str)):
            raise ValueError(f"{name} is a category. Compare it with a choice, as in {name} == {word!r}")


def _check_choice(name: str, variable: Variable, op: ast.cmpop, other: ast.expr) -> None:
    if not isinstance(op, ast.Eq | ast.NotEq):
        raise ValueError(f"the choices of {name} have no order. Use ==, != or in")
    if isinstance(other, ast.Constant) and other.value is not None:
        if (choice := variable.choice(other.value)) is None:
            advice = nearest(str(other.value), map(str, variable.choices or ()))
            raise ValueError(f"{other.value!r} is not a choice of {name}. {advice}")
        other.value = str(choice) if any(isinstance(one, str) for one in variable.choices or ()) else choice


def _sum(left: dict[str, float], right: dict[str, float], factor: float) -> dict[str, float]:
    return {name: left.get(name, 0.0) + factor * right.get(name, 0.0) for name in left | right}


def _linear(node: ast.expr) -> dict[str, float] | None:
    """Gives weights by name, with the constant under the empty name, or None if it is not linear."""
    match node:
        case ast.Name(name):
            return {name: 1.0}
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return {"": float(str(value))}
        case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand) if (inner := _linear(operand)) is not None:
            return _sum({}, inner, -1.0 if isinstance(op, ast.USub) else 1.0)
        case ast.BinOp(first, operator, second) if (left := _linear(first)) and (right := _linear(second)):
            if isinstance(operator, ast.Add | ast.Sub):
                return _sum(left, right, 1.0 if isinstance(operator, ast.Add) else -1.0)
            if isinstance(operator, ast.Mult) and set(left) == {""}:
                return _sum({}, right, left[""])
            if isinstance(operator, ast.Mult) and set(right) == {""}:
                return _sum({}, left, right[""])
            if isinstance(operator, ast.Div) and set(right) == {""} and right[""]:
                return _sum({}, left, 1 / right[""])
    return None
