"""Parses users' expressions into syntax trees. Nothing is ever evaluated as Python."""

import ast
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from experiments_db.vocabulary.errors import nearest

MAX_LENGTH = 10_000
MAX_NESTING = 200

_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")
      | `(?P<quoted>[^`]+)`
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<word>[^\W\d][\w.]*)
      | (?P<sign>\*\*|<=|>=|==|!=|<>|[-+*/<>=(),\[\]])
      | (?P<other>\S)""",
    re.VERBOSE,
)
_WORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "is": "is"}
_WORDS |= {"null": "None", "none": "None", "true": "True", "false": "False"}


def parse(text: str, names: Collection[str], functions: Collection[str] = ()) -> ast.expr:
    """The tree of `text`, whose Name nodes are in `names`, or called `functions`. Raises ValueError with the cause."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH:,} characters")
    # Names become placeholders first, so that `yield` and `Qtot(uL/min)` can be names.
    found: list[str] = []
    parts = []
    for token in _TOKEN.finditer(text):
        kind, word = token.lastgroup, token.group(token.lastgroup or 0)
        if kind == "other":
            raise ValueError(
                f"{word!r} at position {token.start() + 1} has no meaning here. Put odd names in backticks"
            )
        if kind == "word" and word not in names and word.lower() in _WORDS:
            parts.append(_WORDS[word.lower()])
        elif kind in ("word", "quoted"):
            called = word in functions and text[token.end() :].lstrip().startswith("(")
            if word not in names and not called:
                raise ValueError(f"{word!r} is not a known name. {nearest(word, names)}")
            parts.append(f"_{len(found)}")
            found.append(word)
        elif kind == "text":
            parts.append(repr(word[1:-1]))
        else:
            parts.append({"=": "==", "<>": "!="}.get(word, word))
    too_deep = f"it is nested deeper than the limit of {MAX_NESTING}"
    try:
        tree = ast.parse(" ".join(parts), mode="eval").body
    except (RecursionError, MemoryError):
        raise ValueError(too_deep) from None
    except SyntaxError as error:
        raise ValueError(too_deep if "nested" in error.msg else "it is not a whole expression") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING + 2):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = found[int(node.id[1:])]
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(too_deep)
    return tree


@dataclass(frozen=True)
class Limit:
    """The rule sum(weight * parameter) <= bound."""

    text: str
    weights: dict[str, float]
    bound: float
    equality: bool = False  # the opposite rule holds too

    def holds(self, values: Mapping[str, Any]) -> Any:
        """For one setting, or for each row of some columns. Rounding may cost 1e-9 of the terms."""
        terms = [weight * values[name] for name, weight in self.weights.items()]
        return sum(terms) - self.bound <= 1e-9 * sum(map(abs, terms))


def parse_limits(text: str, names: Collection[str]) -> list[Limit]:
    """The linear rules in `text`: one for `a + b <= 3`, two for `1 <= a + b <= 3` and for `a + b == 1`."""
    tree = parse(text, names)
    if not isinstance(tree, ast.Compare) or not all(isinstance(op, ast.LtE | ast.GtE | ast.Eq) for op in tree.ops):
        raise ValueError("a limit compares two sides with <=, >= or ==")
    sides = [_linear(side) for side in (tree.left, *tree.comparators)]
    limits = []
    for op, left, right in zip(tree.ops, sides, sides[1:], strict=False):
        terms = _sum(left, right, -1.0) if isinstance(op, ast.LtE) else _sum(right, left, -1.0)
        weights = {name: weight for name, weight in terms.items() if name and weight}
        if not weights:
            raise ValueError("it does not depend on any parameter")
        if not all(map(math.isfinite, terms.values())):
            raise ValueError("its numbers must be finite")
        limits.append(Limit(text, weights, -terms.get("", 0.0), isinstance(op, ast.Eq)))
        if isinstance(op, ast.Eq):
            limits.append(Limit(text, _sum({}, weights, -1.0), terms.get("", 0.0), True))
    return limits


def _sum(left: dict[str, float], right: dict[str, float], factor: float) -> dict[str, float]:
    return {name: left.get(name, 0.0) + factor * right.get(name, 0.0) for name in left | right}


def _linear(node: ast.expr) -> dict[str, float]:
    """Weights by name, with the constant under the empty name."""
    match node:
        case ast.Name(name):
            return {name: 1.0}
        case ast.Constant(int() | float() as value):
            return {"": float(str(value))}
        case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
            return _sum({}, _linear(operand), -1.0 if isinstance(op, ast.USub) else 1.0)
        case ast.BinOp(first, operator, second):
            left, right = _linear(first), _linear(second)
            if isinstance(operator, ast.Add | ast.Sub):
                return _sum(left, right, 1.0 if isinstance(operator, ast.Add) else -1.0)
            if isinstance(operator, ast.Mult) and set(left) == {""}:
                return _sum({}, right, left[""])
            if isinstance(operator, ast.Mult) and set(right) == {""}:
                return _sum({}, left, right[""])
            if isinstance(operator, ast.Div) and set(right) == {""} and right[""]:
                return _sum({}, left, 1 / right[""])
    raise ValueError("it is not linear: use sums of parameters, each times a number")
