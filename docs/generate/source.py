"""Reads definitions and their docstrings from the source, since Python keeps none of an attribute's."""

import ast
import inspect
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

Definition = ast.ClassDef | ast.FunctionDef


@cache
def _module(name: str) -> ast.Module:
    return ast.parse(Path(find_spec(name).origin).read_text())


def definitions(owner: ast.Module | ast.ClassDef) -> dict[str, Definition]:
    """Gives the classes and functions by name. The last of a name counts, which passes over overloads."""
    return {node.name: node for node in owner.body if isinstance(node, Definition)}


def definition(module: str, name: str) -> Definition:
    return definitions(_module(module))[name]


def class_definition(cls: type) -> ast.ClassDef:
    return definition(cls.__module__, cls.__name__)


def attributes(owner: ast.ClassDef) -> dict[str, tuple[ast.expr, str]]:
    """Gives each annotated attribute's type, and the string that stands under it."""
    found = {}
    for node, below in pairwise([*owner.body, None]):
        if isinstance(node, ast.AnnAssign):
            described = isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
            found[node.target.id] = node.annotation, inspect.cleandoc(below.value.value) if described else ""
    return found


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Gives a Markdown table. Each cell is put on one line."""
    lines = ["| " + " | ".join(" ".join(cell.split()) for cell in row) + " |" for row in (headers, *rows)]
    return "\n".join([lines[0], "|---" * len(headers) + "|", *lines[1:]])
