"""Gives a table's cells their values, and refuses those that are wrong or ambiguous."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits, spelling
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.dates import date_orders, iso_date
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.columns import KEY, as_column, as_truth, key_text
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.records import Array

# Python reads 1_5 and 007 as numbers, but they are labels.
_LEADING_ZERO = re.compile(r"\n *0\d")
_WORDS = {"true": True, "false": False}


class _BadCellError(Exception):
    """Holds the cell, and what is wrong with it."""


class CellReader:
    """Reads the chunks of one table, and remembers what earlier chunks showed of its notation."""

    def __init__(self, problem: Problem, headers: Sequence[str], counters: Sequence[str] = ()) -> None:
        """`counters` are undeclared columns that hold numbers: the shot and the time."""
        self._recorded = recorded = problem.recorded
        found = declared_headers(problem, headers)
        self._numeric = {h for name, h in found.items() if name.removesuffix(MEASURED) in problem.numeric_names}
        self._truths = {h for name, h in found.items() if name.endswith(AT_LEAST)}
        self._key = found.get(KEY)
        self._never_labels = self._numeric | set(counters)
        self._choices = {
            header: {choice for choice in variable.choices or () if isinstance(choice, str)}
            for name, header in found.items()
            if (variable := problem.inputs.get(name.removesuffix(MEASURED)))
        }
        self._gaps = spelling.GAPS | {word.strip().lower() for word in recorded.empty if isinstance(word, str)}
        self._fillers = [value for value in recorded.empty if not isinstance(value, str)]
        self._marks: set[str] = {recorded.decimal} if recorded.decimal else set()
        self._own_marks: dict[str, set[str]] = {}
        self._orders: set[str] = {recorded.date_order} if recorded.date_order else set()

    def read(self, chunk: Chunk) -> Chunk:
        """The chunk with an array for each column: integers, floats with NaN for a gap, or objects with None."""
        texts = list(map(_joined_text, chunk.columns))
        if not self._marks:
            self._learn_marks(chunk, texts)
        columns = []
        for header, cells, text in zip(chunk.headers, chunk.columns, texts, strict=True):
            try:
                columns.append(self._column(header, cells, text, chunk.point_in_doubt))
            except _BadCellError as error:
                cell, fault = error.args
                line = chunk.lines[list(cells).index(cell)]
                raise InputError(f"{chunk.unit} {line}: {header} is {_shown(cell)}, {fault}") from None
        return replace(chunk, columns=columns)

    def _learn_marks(self, chunk: Chunk, texts: Sequence[str]) -> None:
        points = any("." in text for text in texts)
        if any("," in text for text in texts) or (points and chunk.point_in_doubt):
            for header, cells, text in zip(chunk.headers, chunk.columns, texts, strict=True):
                if ("," in text or "." in text) and not self._choices.get(header) and header != self._key:
                    own = {cell.strip() for cell in cells if isinstance(cell, str)}
                    if header in self._numeric:  # a stray word is refused later, and must not hide the notation
                        own = set(filter(spelling.is_number, own))
                    self._own_marks[header] = spelling.decimal_marks(own)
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
        elif text and not self._choices.get(header) and (mark == "." or not doubt or "." not in text):
            labels = "_" in text or (header not in self._never_labels and _LEADING_ZERO.search(text))
            column = None if labels or self._recorded.empty else _plain_numbers(cells, text)
        if column is None:
            cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
            meanings = self._meanings(header, cells, mark, doubt)
            column = as_column([meanings[cell] if isinstance(cell, str) else _typed(cell) for cell in cells])
        if self._fillers and (filled := np.isin(column, self._fillers)).any():
            column = as_column([None if gap else cell for gap, cell in zip(filled, column.tolist(), strict=True)])
        self._check(header, cells, column)
        return column

    def _meanings(self, header: str, cells: Sequence[Any], mark: str | None, doubt: bool) -> dict[str, Any]:
        texts = {cell: tidy(cell) for cell in cells if isinstance(cell, str)}
        self._orders = self._orders or date_orders(texts.values())
        choices = self._choices.get(header, ())

        def meaning(cell: str, text: str) -> Any:
            if len(text) > limits.CELL_CHARACTERS:
                raise _BadCellError(cell, f"past the limit of {limits.CELL_CHARACTERS:,} characters in a cell.")
            if cell in choices or text in choices:
                return cell if cell in choices else text
            if (word := text.lower()) in self._gaps or word in _WORDS:
                return _WORDS.get(word)
            value = spelling.number(text, mark or ".")
            if mark is None and (doubt or "," in text):
                other = spelling.number(text, ",")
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

    def _check(self, header: str, cells: Sequence[Any] | Array, column: Array) -> None:
        def refuse(wrong: Callable[[Any], bool], fault: str) -> None:
            for cell, value in zip(cells, column.tolist(), strict=True):
                if value is not None and value == value and wrong(value):
                    hint = "Correct it, or list it in [recorded] empty if it means no value."
                    if isinstance(value, str) and spelling.is_number(value):
                        hint = "The file mixes decimal marks, or [recorded] decimal names the other one."
                    raise _BadCellError(cell, f"{fault}. {hint}")

        if header in self._truths:
            refuse(lambda value: as_truth(value) is None, "which is neither true nor false")
        elif header in self._numeric and column.dtype == object:
            # A column of yes and no counts as 1 and 0, but a stray "n" among numbers is a mistake.
            flags = all(value is None or as_truth(value) is not None for value in column)
            letters = {value.lower() for value in column if isinstance(value, str)} & set("tfyn")
            if not flags or (letters and any(type(value) in (int, float) for value in column)):
                refuse(lambda value: isinstance(value, str | bool), "which is not a number")


def _shown(cell: object) -> str:
    text = repr(cell.item() if isinstance(cell, np.generic) else cell.strip() if isinstance(cell, str) else cell)
    return text if len(text) <= 60 else f"{text[:60]}..."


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


def tidy(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\ufeff\u200b")
    return text.replace("\0", "").strip()


def _typed(cell: object) -> Any:
    """A cell of a format that has types, as one that JSON can hold."""
    if cell is None or isinstance(cell, int | float):
        return None if cell != cell else float(cell) if isinstance(cell, float) else cell
    if isinstance(cell, date | time):
        return spelling.iso(cell)
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, Decimal):
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    return to_json(cell)
