"""The columns of the history: their types, their meaning under a problem, and their order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments_db.vocabulary.cells import as_share, as_truth, declaration, is_gap, read_choice, read_stored
from experiments_db.vocabulary.evaluator import gaps as gaps
from experiments_db.vocabulary.inputs import Context, Variable
from experiments_db.vocabulary.intervals import Interval, enclosure
from experiments_db.vocabulary.junk import no_value
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, SEM, Problem
from experiments_db.vocabulary.records import ENDED, Array, means_not_fired
from experiments_db.vocabulary.tables import as_number
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds

if TYPE_CHECKING:
    import pandas as pd


Columns = dict[str, Array]

EXCLUDED = "shot.excluded"
ORIGIN = "shot.origin"  # only in what models are given: campaign, measured or simulated
CHOOSER = "shot.chooser"  # likewise, for the campaign's own shots: search, working point or person
PAUSE = "shot.pause"  # likewise: how many shots a run could have fired in a long pause before this one
VIOLATION = "shot.violation"  # the shot broke a critical constraint
REASON = "state.reason"
NOTE, KEY, MACHINE = "shot.note", "shot.key", "shot.machine"
LABELS = {MACHINE: "machine", KEY: "key", NOTE: "note"}  # with the field of a trial that each shows
HEADERS = "shot.headers"  # among an amendment's old values: what its names stood for
COUNTED = "shot.counted"  # the one header of a source without shots, which says that its file has no shot numbers
FITTED = "shot.fitted"  # 1 where parameters of a waveform were fitted to its trace
CONVERTED_FROM = "converted from "  # starts the reason of an amendment that `convert` made
# In the amendments that `import --replace` makes:
REPLACED = "replaced from "  # starts the reason, and the file's name follows
WITHDRAWN = "shot.withdrawn"  # the file no longer has the shot. It is the first key
TRACE = "trace of "  # starts the key of a signal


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


def key_text(cell: object) -> str | None:
    """A key that looks like a number was stored as one, if it was imported before it was declared."""
    if cell is None or cell != cell:
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def same_value(new: object, old: object) -> bool:
    """A choice such as "1" is stored as text, and was a number if it was imported before it was declared."""
    if as_share(new) == as_share(old):  # a spreadsheet's 85% may be stored as 0.85
        return True
    return isinstance(new, str) != isinstance(old, str) and as_number(new) == as_number(old)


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


def typed_inputs(columns: Columns, problem: Problem) -> Columns:
    for name, variable in problem.inputs.items():
        for key in {name, name + MEASURED} & columns.keys():
            columns[key] = (
                stored_numbers(columns[key], variable)[0] if variable.numeric else _choices(columns[key], variable)
            )
    return columns


def interpret(columns: Columns, problem: Problem) -> Columns:
    """Gives one dataset's declared columns their types, marks lower bounds and violations, and counts `since`."""
    columns = typed_inputs(columns, problem)
    for name, absent in problem.conditions.absent(columns).items():
        for key in {name, name + MEASURED} & columns.keys():
            columns[key] = np.where(absent, None if columns[key].dtype == object else np.nan, columns[key])  # type: ignore[arg-type]
    for name, outcome in problem.outcomes.items():
        if name + SEM in columns:
            columns[name + SEM] = stored_numbers(columns[name + SEM], outcome)[0]
        if name not in columns:
            continue
        values, written = stored_numbers(columns[name], outcome)
        columns[name] = values
        marks = columns.get(name + AT_LEAST)
        if marks is not None or outcome.ceiling is not None or written.any():
            bound = written | (values >= (math.inf if outcome.ceiling is None else outcome.ceiling))
            if marks is not None:
                bound |= np.array([mark is True or bool(as_truth(mark)) for mark in marks], dtype=bool)
            columns[name + AT_LEAST] = np.where(np.isnan(values), None, bound)  # type: ignore[call-overload]
    if KEY in columns:
        columns[KEY] = np.array([key_text(cell) for cell in columns[KEY].tolist()], dtype=object)
    for name, context in problem.context.items():
        if context.since in columns and name not in columns:
            ran = _ran(columns)
            columns[name] = shots_since(columns[context.since][ran], context)[np.cumsum(ran) - ran]
    if problem.computed.formulas and columns.keys() - {"dataset"}:
        _add_formulas(columns, problem)
    if problem.critical:
        columns[VIOLATION] = constraint_verdicts(problem, columns, problem.critical).broke
    return columns


def _add_formulas(columns: Columns, problem: Problem) -> None:
    """Computes each formula from the inputs as they were measured, and carries lower bounds through it."""
    blank = np.full(len(columns["dataset"]), np.nan)
    face: Columns = {}  # with each lower bound taken at face value
    intervals: dict[str, Interval] = {}

    def note(name: str, values: Array) -> None:
        face[name] = values
        bounded = lower_bounds(columns, name) if name in columns else False
        intervals[name] = Interval(values, np.where(bounded, np.inf, values))

    for name in problem.computed.needed(problem.computed.formulas) - problem.computed.formulas.keys():
        measured = columns.get(name + MEASURED, blank)
        note(name, np.where(np.isnan(measured), columns.get(name, blank), measured))
    for name, formula in problem.computed.formulas.items():
        outcome = problem.outcomes[name]
        parts = np.array([np.zeros(len(blank)), *(face[key] for key in formula.names)])
        whole = ~np.isnan(parts).any(axis=0)
        if "state" in columns and not problem.readings([name]):  # it has no value before its shot
            whole &= np.isin(columns["state"], ("completed", "stopped"))
        values = formula(face) + np.zeros(len(blank))
        low, high = (end + np.zeros(len(blank)) for end in enclosure(formula, intervals))
        exact = whole & np.all([whole, *(intervals[key].low == intervals[key].high for key in formula.names)], axis=0)
        # An infinite reading is past every limit, whereas a division by zero has no value.
        defined = np.isfinite(values) | (np.isinf(parts).any(axis=0) & outcome.constrained)
        values = np.where(defined, values, np.nan)
        found = Interval(np.where(exact, values, low), np.where(exact, values, high))
        shown, at_least = _shown(outcome, values, found)
        # A recorded value stands only where the formula lacks something, and the rest does not break the constraint.
        note(name, columns.get(name, blank))
        read = [~np.isnan(face[key]) for key in problem.readings([name])]
        computed = whole | (_breaks(outcome, found) & np.any([whole, *read], axis=0))
        columns[name] = np.where(computed, shown, face[name])
        at_least = np.where(computed, at_least, lower_bounds(columns, name))
        if at_least.any() or name + AT_LEAST in columns:
            columns[name + AT_LEAST] = np.where(np.isnan(columns[name]), None, at_least)  # type: ignore[call-overload]
        derived = computed | np.isnan(face[name])
        intervals[name] = Interval(*np.where(derived, found, intervals[name]))
        face[name] = np.where(whole, values, face[name])


def _shown(outcome: Outcome, face: Array, interval: Interval) -> tuple[Array, Array]:
    """Gives a formula's cells, and which of them are lower bounds. Its verdicts follow from those two.

    An upper bound has no mark, so it is shown only where it settles the constraint. A value in doubt is left empty.
    """
    low, high = interval
    if outcome.goal and not outcome.constrained:
        return face, (low < high) & np.isclose(face, low, rtol=1e-12, atol=0)
    floor = -np.inf if outcome.at_least is None else outcome.at_least
    met = (low >= floor) & (high <= outcome.at_most) if outcome.at_most is not None else False
    as_value = (low == high) | met | (high < floor)
    at_least = ~as_value & np.isfinite(low)
    return np.select([as_value, at_least], [high, low], np.nan), at_least


def _breaks(outcome: Outcome, interval: Interval) -> Array:
    """Whether every value in the interval breaks the constraint."""
    broke = np.zeros(len(interval.low), bool)
    for side, bound in outcome.edges:
        broke |= interval.high < bound if side > 0 else interval.low > bound
    return broke


def _ran(columns: Columns) -> Array:
    """Which shots were taken. Imported ones have no state."""
    if "state" not in columns:
        return np.full(len(columns["dataset"]), True)
    return np.isin(columns["state"], ENDED) & ~not_fired(columns)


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


def with_listed_gaps(problem: Problem, name: str, column: Array) -> Array:
    """Empties the imported cells of a declared name that `[recorded] empty` has come to list."""
    if not problem.recorded.empty or name.removesuffix(MEASURED) not in problem.names:
        return column
    numbers = [filler for filler in problem.recorded.empty if not isinstance(filler, str)]
    cells = column.tolist()
    for row in np.flatnonzero(np.isin(column, numbers)) if column.dtype != object else range(len(cells)):
        cells[row] = None if is_gap(problem, name, cells[row]) else cells[row]
    return as_column(cells)


def with_shares(column: Array) -> Array:
    """Gives an undeclared column, which has no unit, with a spreadsheet's percentages as shares."""
    return as_column(list(map(as_share, column))) if column.dtype == object else column


def without_fillers(columns: Columns, problem: Problem) -> Columns:
    """Empties the cells that are no value to a model, such as -999."""
    emptied = {}
    for name, column in columns.items():
        if name.removesuffix(MEASURED) in problem.numeric_names:
            declared = declaration(problem, name)
            values = stored_numbers(column, declared)[0]
            # An infinity is left to settle the constraints, and `finite_outcomes` then deals with it.
            if (fillers := no_value(declared, values) & np.isfinite(values)).any():
                emptied[name] = np.where(fillers, np.nan, column)
    return columns | emptied


def stored_numbers(column: Array, declared: Variable | Outcome) -> tuple[Array, Array]:
    """Gives a stored column as floats in the declared unit, and which cells were written as lower bounds."""
    if column.dtype != object:
        return column.astype(float), np.zeros(len(column), bool)
    readings = [read_stored("", declared, cell) for cell in column]
    return np.array([one.value for one in readings], float), np.array([one.at_least for one in readings], bool)


def _choices(column: Array, variable: Variable) -> Array:
    """Cells in the spelling of the choice that they mean. Values that are no choice today are kept."""
    cells = [None if cell != cell else cell for cell in column.tolist()]
    meant = {cell: read_choice(variable, cell) for cell in set(cells) if cell is not None}
    return np.array([cell if meant.get(cell) is None else meant[cell] for cell in cells], dtype=object)


def arrange(parts: Sequence[Columns], problem: Problem) -> pd.DataFrame:
    """Several datasets as one table: who the shot is, the declared names, and then all else."""
    import pandas as pd

    present = dict.fromkeys(name for part in parts for name in part)
    order = list(RESERVED)
    for name in problem.names:
        order += [name, *(name + suffix for suffix in (MEASURED, AT_LEAST, SEM) if name + suffix in present)]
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
    """The columns of declared names, with their measured values, marks of lower bounds and known errors."""
    return [
        name
        for name in frame.columns
        if name.removesuffix(MEASURED).removesuffix(AT_LEAST).removesuffix(SEM) in problem.names
    ]
