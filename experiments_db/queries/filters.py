"""Selects, sorts and cuts a table of shots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.vocabulary.columns import EXCLUDED, LABELS, VIOLATION
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.evaluator import FUNCTIONS, Evaluator, normal_form
from experiments_db.vocabulary.expressions import names_in, parse
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.records import Array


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
        where.encode()
        tree = normal_form(parse(where, list(table.columns), FUNCTIONS))
        found = Evaluator({name: _cells(table[name]) for name in names_in(tree)}).holds(tree)
        return pd.Series(np.broadcast_to(found, len(table)), table.index, copy=True)
    except UnicodeEncodeError:
        raise InputError(f"The filter {where[:80]!r} is not valid text. Set the terminal to UTF-8.") from None
    except ValueError as error:
        raise InputError(f"The filter {where[:80]!r}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def _comparable(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return column.astype("string") if pd.api.types.infer_dtype(column).startswith("mixed") else column


def _cells(column: "pd.Series[Any]") -> Array:
    """Gives a column as floats, or as objects if it has text."""
    if pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer"):
        return column.astype("string").to_numpy(object, na_value=np.nan)
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
