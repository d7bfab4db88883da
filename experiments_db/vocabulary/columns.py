"""The columns of the history: their types, their meaning under a problem, and their order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments_db.vocabulary.inputs import Context, Variable
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, Problem
from experiments_db.vocabulary.records import Array, means_not_fired
from experiments_db.vocabulary.tables import as_number
from experiments_db.vocabulary.verdicts import constraint_verdicts

if TYPE_CHECKING:
    import pandas as pd


Columns = dict[str, Array]

EXCLUDED = "shot.excluded"
ORIGIN = "shot.origin"  # only in what models are given: campaign, measured or simulated
CHOOSER = "shot.chooser"  # likewise, for the campaign's own shots: search, working point or person
VIOLATION = "shot.violation"  # the shot broke a critical constraint
REASON = "state.reason"
NOTE, KEY, MACHINE = "shot.note", "shot.key", "shot.machine"
LABELS = {MACHINE: "machine", KEY: "key", NOTE: "note"}  # with the field of a trial that each shows
HEADERS = "shot.headers"  # among an amendment's old values: what its names stood for
COUNTED = "shot.counted"  # the one header of a source without shots, which says that its file has no shot numbers
# In the amendments that `import --replace` makes:
REPLACED = "replaced from "  # starts the reason, and the file's name follows
WITHDRAWN = "shot.withdrawn"  # the file no longer has the shot. It is the first key
TRACE = "trace of "  # starts the key of a signal
_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "false": False, "f": False, "no": False, "n": False}


def as_column(cells: Sequence[Any]) -> Array:
    """Integers where all cells are, floats where all are numbers or empty, and otherwise objects."""
    kinds = set(map(type, cells))
    if kinds <= {int, float, np.float64, type(None)}:
        numbers = np.array(cells, dtype=float)
        if int not in kinds or not (np.abs(numbers) >= 2**53).any():
            return numbers.astype(np.int64) if kinds == {int} else numbers
    column = np.empty(len(cells), dtype=object)
    column[:] = cells
    return column


def as_truth(cell: object) -> bool | None:
    """What a cell of a true/false column says, or None."""
    number = as_number(cell)
    return bool(number) if number in (0, 1) else _TRUTHS.get(str(cell).strip().lower())


def key_text(cell: object) -> str | None:
    """A key that looks like a number was stored as one, if it was imported before it was declared."""
    if cell is None or cell != cell:
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def same_value(new: object, old: object) -> bool:
    """A choice such as "1" is stored as text, and was a number if it was imported before it was declared."""
    return new == old or (isinstance(new, str) != isinstance(old, str) and as_number(new) == as_number(old))


def gaps(column: Array) -> Array:
    """Which cells are empty: None or NaN."""
    return (column != column) | (column == None if column.dtype == object else False)  # noqa: E711


def overlay(columns: Columns, size: int, places: Array, part: Columns, replace: bool = False) -> None:
    """Writes `part` into the rows `places`: into their gaps, or with `replace` over what is there."""
    for name, new in part.items():
        if name not in columns and len(places) == size and (places == np.arange(size)).all():
            columns[name] = new.copy()
            continue
        old = columns.get(name, np.full(size, np.nan))
        old = old.astype(np.result_type(old, new))
        write = np.full(len(places), True) if replace else gaps(old[places]) & ~gaps(new)
        old[places[write]] = new[write]
        columns[name] = old


def interpret(columns: Columns, problem: Problem) -> Columns:
    """Gives one dataset's declared columns their types, marks lower bounds and violations, and counts `since`."""
    for name, variable in problem.inputs.items():
        for key in {name, name + MEASURED} & columns.keys():
            columns[key] = _numbers(columns[key]) if variable.numeric else _choices(columns[key], variable)
    for name, outcome in problem.outcomes.items():
        if name not in columns:
            continue
        values = columns[name] = _numbers(columns[name])
        marks = columns.get(name + AT_LEAST)
        if marks is not None or outcome.ceiling is not None:
            bound = values >= (math.inf if outcome.ceiling is None else outcome.ceiling)
            if marks is not None:
                bound |= np.array([mark is True or bool(as_truth(mark)) for mark in marks], dtype=bool)
            columns[name + AT_LEAST] = np.where(np.isnan(values), None, bound)  # type: ignore[call-overload]
    if KEY in columns:
        columns[KEY] = np.array([key_text(cell) for cell in columns[KEY].tolist()], dtype=object)
    for name, context in problem.context.items():
        if context.since in columns and name not in columns:
            ran = _ran(columns)
            columns[name] = shots_since(columns[context.since][ran], context)[np.cumsum(ran) - ran]
    for name in problem.computed.formulas if columns.keys() - {"dataset"} else ():
        columns[name] = _computed(columns, problem, name)
    if problem.critical:
        columns[VIOLATION] = constraint_verdicts(problem, columns, problem.critical).broke
    return columns


def _computed(columns: Columns, problem: Problem, name: str) -> Array:
    """From inputs as they were measured. A recorded value stands only where the formula lacks something."""
    formula, blank = problem.computed.formulas[name], np.full(len(columns["dataset"]), np.nan)
    pairs = {key: (columns.get(key + MEASURED, blank), columns.get(key, blank)) for key in formula.names}
    parts = {key: np.where(np.isnan(measured), own, measured) for key, (measured, own) in pairs.items()}
    values, whole = (
        formula(parts) + np.zeros(len(blank)),
        ~np.isnan([np.zeros(len(blank)), *parts.values()]).any(axis=0),
    )
    if "state" in columns:  # a formula of the setting alone has no value before its shot
        whole &= columns["state"] == "completed"
    return np.where(whole, np.where(np.isfinite(values), values, np.nan), columns.get(name, blank))


def _ran(columns: Columns) -> Array:
    """Which shots were taken. Imported ones have no state."""
    if "state" not in columns:
        return np.full(len(columns["dataset"]), True)
    return np.isin(columns["state"], ("completed", "failed")) & ~not_fired(columns)


def not_fired(shots: pd.DataFrame | Columns) -> Array:
    """Which rows are failed trials that the machine never took."""
    found = np.asarray(shots["state"], dtype=object) == "failed"
    reasons = np.asarray(shots[REASON])[found] if REASON in shots else [None] * found.sum()
    found[found] = [means_not_fired(reason) for reason in reasons]
    return found


def shots_since(marks: Array, context: Context) -> Array:
    """Before each shot, and before the next one: how many shots followed the last mark, up to `high`."""
    order = np.arange(len(marks) + 1)
    marked = np.append(False, np.nan_to_num(marks) != 0)
    return np.clip(order - np.maximum.accumulate(np.where(marked, order, -np.inf)), *context.bounds)


def _numbers(column: Array) -> Array:
    if column.dtype != object:
        return column.astype(float)
    truths = (as_truth(cell) if math.isnan(as_number(cell)) else as_number(cell) for cell in column)
    return np.array(list(truths), dtype=float)


def _choices(column: Array, variable: Variable) -> Array:
    """Cells in the spelling of the choice that they mean. Values that are no choice today are kept."""
    cells = [None if cell != cell else cell for cell in column.tolist()]
    meant = {cell: variable.choice(cell) for cell in set(cells) if cell is not None}
    return np.array([cell if meant.get(cell) is None else meant[cell] for cell in cells], dtype=object)


def arrange(parts: Sequence[Columns], problem: Problem) -> pd.DataFrame:
    """Several datasets as one table: who the shot is, the declared names, and then all else."""
    import pandas as pd

    present = dict.fromkeys(name for part in parts for name in part)
    order = list(RESERVED)
    for name in problem.names:
        order += [name, *(name + suffix for suffix in (MEASURED, AT_LEAST) if name + suffix in present)]
    table: dict[str, Any] = {}
    for name in dict.fromkeys((*order, *present)):
        pieces = [part[name] if name in part else np.full(len(part["dataset"]), np.nan) for part in parts]
        column = np.concatenate(pieces) if pieces else np.empty(0)
        if name == "shot":
            table[name] = column.astype(np.int64)
        elif name == "trial" or (name == MACHINE and column.dtype != object):
            table[name] = pd.arrays.IntegerArray(np.nan_to_num(column).astype(np.int64), np.isnan(column))
        elif name in (EXCLUDED, VIOLATION):
            table[name] = pd.arrays.BooleanArray(column == 1, np.zeros(len(column), bool))
        elif name.endswith(AT_LEAST) and name in order:
            table[name] = pd.arrays.BooleanArray(column == 1, np.isnan(table[name.removesuffix(AT_LEAST)]))
        else:
            table[name] = column.astype(object) if name in ("dataset", "state") else column
    return pd.DataFrame(table, copy=False)


def usable(frame: pd.DataFrame) -> pd.DataFrame:
    """The shots that models may learn from: all but the excluded ones, and those that failed without being fired."""
    if REASON in frame and (unfired := not_fired(frame)).any():
        frame = frame[~unfired]
    return frame[~frame[EXCLUDED]] if EXCLUDED in frame else frame


def declared_columns(frame: pd.DataFrame, problem: Problem) -> list[str]:
    """The columns of declared names, with their measured values and their marks of lower bounds."""
    return [name for name in frame.columns if name.removesuffix(MEASURED).removesuffix(AT_LEAST) in problem.names]
