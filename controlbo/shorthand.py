"""Turns the keywords of `Campaign(...)` into the tables that a campaign file would have."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from adapters.user_code import Given
from controlbo.spec import Aim, Part
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.tables import Settings

if TYPE_CHECKING:
    import pandas as pd

Table = Mapping[str, Any]
Input = tuple[float, float] | Sequence[Any] | Table | Variable  # a range, choices, or the whole table
Goal = Literal["maximize", "minimize"] | Table | Outcome
Code = str | Callable[..., Any]  # "module:name", or the object

_OBJECTS = {
    "method": ("kind", "model", "acquisition", "prior"),
    "adapter": ("target", "function"),
}


class Method(TypedDict, total=False):
    """The keys of [method]."""

    kind: Code
    aim: Aim
    warm_start: Sequence[str]
    candidates: str | os.PathLike[str] | pd.DataFrame
    repeats: bool
    without: Sequence[Part]
    model: Code
    acquisition: Code
    prior: Code
    unknowns: Mapping[str, Input]
    dynamics: Table
    policy: Table
    confidence: float | Literal["theory"]


def tables_of(keywords: Table) -> dict[str, Any]:
    """Gives plain values, but for the objects that stand for names, which are `Given`."""
    tables = {key: value for key, value in keywords.items() if value is not None}
    for key in tables.keys() & _OBJECTS.keys():
        table = dict(tables[key]) if isinstance(tables[key], Mapping) else {"kind": tables[key]}
        tables[key] = {name: _named(value) if name in _OBJECTS[key] else value for name, value in table.items()}
    method = tables.get("method", {})
    if hasattr(method.get("candidates"), "columns"):
        method["candidates"] = Given.of(method["candidates"].copy(), "the DataFrame")
    for owner, key in ((tables, "parameters"), (tables, "context"), (method, "unknowns")):
        if isinstance(owner.get(key), Mapping):
            owner[key] = {name: _input(key, name, value) for name, value in owner[key].items()}
    if isinstance(outcomes := tables.get("outcomes"), Mapping):
        tables["outcomes"] = {
            name: {"goal": own} if isinstance(own, str) else own or {} for name, own in outcomes.items()
        }
    plain = dict(_plain(tables))
    if "options" in tables.get("adapter", {}):  # they belong to the user's class
        plain["adapter"]["options"] = tables["adapter"]["options"]
    return plain


def _named(value: Any) -> Any:
    return Given.of(value) if callable(value) or hasattr(value, "run") else value


def _input(table: str, name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        if not _are_two_numbers(value):
            raise InputError(
                f"[{table}] {name}: a tuple is a range, (low, high). Give choices as a list, not {value!r:.60}."
            )
        return {"low": value[0], "high": value[1]}
    if not isinstance(value, list | range | np.ndarray):
        return value
    if _are_two_numbers(value):
        low, high = _plain(value)
        raise InputError(
            f"[{table}] {name}: [{low}, {high}] may be a range or two choices. Give ({low}, {high}), or "
            f'{{"choices": [{low}, {high}]}}.'
        )
    return {"choices": value}


def _are_two_numbers(values: Any) -> bool:
    return len(values) == 2 and all(type(value) in (int, float) for value in _plain(values))


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
