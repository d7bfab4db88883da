"""Turns the cells of a recorded table into columns to store, and refuses those that are wrong or ambiguous."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.dates import date_orders, iso, iso_date
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.cells import (
    GAPS,
    NotANumberError,
    Notation,
    Percent,
    as_truth,
    is_gap,
    read_cell,
    read_choice,
    shown,
    tidy,
)
from experiments_db.vocabulary.columns import KEY, as_column, key_text
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import declared_headers, match_headers, require_unit
from experiments_db.vocabulary.numerals import decimal_marks, number, split_number
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, SEM, Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import as_number

# Python reads 1_5 and 007 as numbers, but they are labels.
_LEADING_ZERO = re.compile(r"\n *0\d")
_WORDS = {"true": True, "false": False}
_OR_EMPTY = "Correct it, or list it in [recorded] empty if it means no value."


class _BadCellError(Exception):
    """Holds the cell, and what is wrong with it: a whole error, or the rest of a sentence."""


class CellReader:
    """Reads the chunks of one table, and remembers what earlier chunks showed of its notation."""

    def __init__(self, problem: Problem, headers: Sequence[str], counters: Sequence[str] = ()) -> None:
        """`counters` are undeclared columns that hold numbers: the shot and the time."""
        self._problem = problem
        self._recorded = recorded = problem.recorded
        found = declared_headers(problem, headers)
        self._numeric = {
            h: name
            for name, h in found.items()
            if name.removesuffix(MEASURED).removesuffix(SEM) in problem.numeric_names
        }
        self._truths = {h for name, h in found.items() if name.endswith(AT_LEAST)}
        self._key = found.get(KEY)
        self._never_labels = {*self._numeric, *counters}
        self._choices = {
            header: variable
            for name, header in found.items()
            if (variable := problem.inputs.get(name.removesuffix(MEASURED))) and not variable.numeric
        }
        self._gaps = GAPS | {word.strip().lower() for word in recorded.empty if isinstance(word, str)}
        self._fillers = [value for value in recorded.empty if not isinstance(value, str)]
        # Traces are stored as floats, so their percentages cannot wait for the unit that is declared later.
        timed = match_headers([recorded.time], counters) and recorded.time not in problem.names
        self._may_be_samples = bool(timed)
        self._marks: set[str] = {recorded.decimal} if recorded.decimal else set()
        self._own_marks: dict[str, set[str]] = {}
        self._orders: set[str] = {recorded.date_order} if recorded.date_order else set()

    def read(self, chunk: Chunk) -> Chunk:
        """The chunk with an array for each column: integers, floats with NaN for a gap, or objects with None."""
        texts = list(map(_joined_text, chunk.columns))
        if not self._marks:
            self._learn_marks(chunk, texts)
        for header, unit in zip(chunk.headers, chunk.units, strict=False):
            if header in self._numeric:
                require_unit(self._problem, self._numeric[header], header, unit)
        columns = []
        for header, cells, text in zip(chunk.headers, chunk.columns, texts, strict=True):
            try:
                columns.append(self._column(header, cells, text, chunk.point_in_doubt))
            except _BadCellError as error:
                cell, fault = error.args
                line = chunk.lines[list(cells).index(cell)]
                fault = fault if isinstance(fault, InputError) else f"{header} is {shown(cell)}, {fault}"
                raise InputError(f"{chunk.unit} {line}: {fault}") from None
        return replace(chunk, columns=columns)

    def _learn_marks(self, chunk: Chunk, texts: Sequence[str]) -> None:
        points = any("." in text for text in texts)
        if any("," in text for text in texts) or (points and chunk.point_in_doubt):
            for header, cells, text in zip(chunk.headers, chunk.columns, texts, strict=True):
                if ("," in text or "." in text) and header not in self._choices and header != self._key:
                    own = {cell.strip() for cell in cells if isinstance(cell, str)}
                    if header in self._numeric:  # a stray word is refused later, and must not hide the notation
                        own = {parts.digits for parts in map(split_number, own) if parts}
                    self._own_marks[header] = decimal_marks(one for one in own if one.lower() not in GAPS)
            self._marks = set().union(*self._own_marks.values())
        elif points:
            self._marks = {"."}

    def _mark(self, header: str) -> str | None:
        if len(self._marks) < 2:
            return next(iter(self._marks), None)
        # Beside decimal points, "1,2" is a number only where one was declared. Elsewhere it may be a list.
        own = self._own_marks.get(header)
        return None if not own else "," if own == {","} and header in self._never_labels else "."

    def _column(self, header: str, cells: Sequence[Any] | Array, text: str, point_in_doubt: bool) -> Array:
        if header == self._key:  # 1.10 is not 1.1, and NA may be someone's initials
            cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
            return np.array([key_text(tidy(c) if isinstance(c, str) else _typed(c)) or None for c in cells], object)
        mark = self._mark(header)
        doubt = point_in_doubt or "," in self._marks
        column = None
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
            column = cells.astype(float) if cells.dtype.kind == "f" else as_column(cells.tolist())
        elif text and header not in self._choices and (mark == "." or not doubt or "." not in text):
            labels = "_" in text or (header not in self._never_labels and _LEADING_ZERO.search(text))
            column = None if labels or self._recorded.empty else _plain_numbers(cells, text)
        if column is None:
            cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
            if header in self._numeric:
                column = as_column(self._declared(header, cells, mark, doubt))
            else:
                meanings = self._meanings(header, cells, mark, doubt)
                column = as_column([meanings[cell] if isinstance(cell, str) else self._raw(cell) for cell in cells])
        if self._fillers and (filled := np.isin(column, self._fillers)).any():
            column = as_column([None if gap else cell for gap, cell in zip(filled, column.tolist(), strict=True)])
        if self._numeric.get(header, "").endswith(SEM):
            for cell in (cell for cell, value in zip(cells, column.tolist(), strict=True) if as_number(value) < 0):
                raise _BadCellError(cell, f"and a standard error cannot be negative. {_OR_EMPTY}")
        for cell, value in zip(cells, column.tolist(), strict=True) if header in self._truths else ():
            if value is not None and value == value and as_truth(value) is None:
                raise _BadCellError(cell, f"which is neither true nor false. {_OR_EMPTY}")
        return column

    def _declared(self, header: str, cells: Sequence[Any], mark: str | None, doubt: bool) -> list[Any]:
        """Gives what is stored of a declared numeric column: numbers, and as text its bounds and percentages."""
        name = self._numeric[header]
        # Most cells are plain numbers, which need none of the table's evidence but its mark.
        values = [_bare_number(cell, mark, doubt) for cell in cells]
        rest = [row for row, value in enumerate(values) if type(value) not in (int, float, type(None))]
        gaps = {cell for cell in {values[row] for row in rest} if is_gap(self._problem, name, cell)}
        for row in rest:
            values[row] = None if values[row] in gaps else values[row]
        if not (rest := [row for row in rest if values[row] is not None]):
            return values
        notation = Notation(point_in_doubt=doubt)
        notation.learn(name, (value for value in values if value is not None))
        notation.shown = {name: {mark}} if mark else {}
        for row in rest:
            try:
                values[row] = self._to_store(name, values[row], notation)
            except NotANumberError:
                raise _BadCellError(cells[row], f"which is not a number. {_OR_EMPTY}") from None
            except InputError as error:
                raise _BadCellError(cells[row], error) from None
        return values

    def _to_store(self, name: str, cell: Any, notation: Notation) -> Any:
        reading = read_cell(self._problem, name, cell, notation)
        if isinstance(cell, str):
            if not (parts := split_number(text := tidy(cell))):
                return _WORDS.get(text.lower(), text)  # a truth value
            if (mark := notation.mark(name)) and number(parts.digits, mark) is None:
                mixed = "The file mixes decimal marks, or [recorded] decimal names the other one."
                raise _BadCellError(cell, f"which is not a number. {mixed}")
        if reading.value is None:
            return None
        if reading.percentage and not self._may_be_samples:
            return cell.text() if isinstance(cell, Percent) else ">" * reading.at_least + reading.percentage
        return f">{reading.value}" if reading.at_least else cell if isinstance(cell, bool) else reading.value

    def _raw(self, cell: object) -> Any:
        return cell.text() if isinstance(cell, Percent) and not self._may_be_samples else _typed(cell)

    def _meanings(self, header: str, cells: Sequence[Any], mark: str | None, doubt: bool) -> dict[str, Any]:
        texts = {cell: tidy(cell) for cell in cells if isinstance(cell, str)}
        self._orders = self._orders or date_orders(texts.values())
        variable = self._choices.get(header)

        def meaning(cell: str, text: str) -> Any:
            if len(text) > limits.CELL_CHARACTERS:
                raise _BadCellError(cell, f"past the limit of {limits.CELL_CHARACTERS:,} characters in a cell.")
            if variable and (cell in (choices := variable.choices or ()) or text in choices):
                return cell if cell in choices else text
            if variable and text.lower() in self._gaps and read_choice(variable, text) is not None:
                return text
            if (word := text.lower()) in self._gaps or word in _WORDS:
                return _WORDS.get(word)
            value = number(text, mark or ".")
            if mark is None and (doubt or "," in text):
                other = number(text, ",")
                if None not in (value, other) and value != other:
                    either = 'Set decimal = "." or decimal = "," in [recorded].'
                    raise _BadCellError(cell, f"which may be {value} or {other}. {either}")
            if value is None:
                return self._date(cell, text) or text
            label = header not in self._never_labels and text.isdigit() and _LEADING_ZERO.match(f"\n{text}")
            return text if label else value

        return {cell: meaning(cell, text) for cell, text in texts.items()}

    def _date(self, cell: str, text: str) -> str | None:
        if len(text) > 50 or not any(map(str.isdigit, text)):
            return None
        dates = {order: iso_date(text, order) for order in ("dmy", "mdy")}
        if dates["dmy"] == dates["mdy"]:
            return dates["dmy"]
        if len(self._orders) == 1 and (known := dates[min(self._orders)]):
            return known
        if self._recorded.date_order:
            return None
        fault = 'and the order of day and month is unclear. Set date_order = "dmy" or date_order = "mdy" in [recorded].'
        raise _BadCellError(cell, fault)


def _bare_number(cell: object, mark: str | None, doubt: bool) -> Any:
    """Gives a cell's number if that is all it holds and the mark is not in doubt, and else the cell."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, Percent) else _typed(cell)
    settled = mark or not ("," in cell or doubt)
    return value if settled and (value := number(cell, mark or ".")) is not None else cell


def _joined_text(cells: Sequence[Any] | Array) -> str:
    """A column's text in one piece, each cell after a line break, so that one search covers it."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind not in "OU":
        return ""
    try:
        return "\n" + "\n".join(cells)
    except TypeError:
        return "".join(f"\n{cell}" for cell in cells if isinstance(cell, str))


def _plain_numbers(cells: Sequence[Any] | Array, text: str) -> Array | None:
    """The quick way through a column that holds only numbers as programs write them."""
    if text.count("\n") != len(cells):
        return None
    try:
        if "." not in text:
            return np.array(list(map(int, cells)), dtype=np.int64)
    except (ValueError, OverflowError, TypeError):
        pass
    try:
        column = np.array([float(cell or "nan") for cell in cells] if set(map(type, cells)) == {str} else [None])
    except ValueError:
        return None
    rounded = column.dtype == object or ((np.abs(column) >= 2**53).any() and re.search(r"\n *[+-]?\d{16}", text))
    return None if rounded else column


def _typed(cell: object) -> Any:
    """A cell of a format that has types, as one that JSON can hold."""
    if cell is None or isinstance(cell, int | float):
        return None if cell != cell else float(cell) if isinstance(cell, float) else cell
    if isinstance(cell, date | time):
        return iso(cell)
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, Decimal):
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    return to_json(cell)
