"""Finds the rows and the columns of a returned sheet. Each complaint names its cell."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from controlbo.engine.sheets.writing import PREDICTED, STAMP, UNIT, WANTED, in_xml
from experiments_db.importing.readers import raw_rows
from experiments_db.importing.readers.chunks import Chunk, distinct_headers
from experiments_db.importing.readers.dates import iso
from experiments_db.importing.readers.tables import without_guard
from experiments_db.vocabulary.cells import Notation, Reading, as_truth, is_gap, shown, tidy
from experiments_db.vocabulary.columns import KEY, MACHINE
from experiments_db.vocabulary.entries import checked_error, checked_input, checked_measurement
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers, fold, require_unit
from experiments_db.vocabulary.numerals import decimal_marks, number, split_number
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, SEM, Problem
from experiments_db.vocabulary.renaming import Renaming, split_suffix
from experiments_db.vocabulary.rounding import is_rounded, last_place

TRIAL = "trial"
_BY_INDEX = "index"  # names the rows of a DataFrame
_NOTES = re.compile(r"(shot\.)?notes?|comments?|remarks?|observations?|column\d+")
_OTHER_RESULTS = " Or type failed, skipped, or a lower bound such as >4."


@dataclass(frozen=True, eq=False)
class Row:
    place: str  # such as "row 5"
    line: object
    cells: dict[str, Any]  # by header, without the empty ones


class Sheet:
    """`headers` gives the header behind each column of the history that the sheet has."""

    def __init__(self, chunks: Sequence[Chunk], problem: Problem, renaming: Renaming) -> None:
        self._problem = problem
        self._first = chunks[0]
        self._all = [h if h in problem.names else without_guard(tidy(h)) for h in chunks[0].headers]
        self.headers = self._matched(renaming)
        ours = PREDICTED, UNIT, WANTED
        rest = [h for h in self._all if h not in self.headers.values() and not fold(h).endswith(ours)]
        self.notes = [header for header in rest if _NOTES.fullmatch(fold(header))]
        self.others = [header for header in rest if header not in self.notes]
        self.rows = [
            Row(f"{chunk.unit} {line}", line, self._filled(cells))
            for chunk in chunks
            for line, *cells in zip(chunk.lines, *map(_listed, chunk.columns), strict=True)
        ]
        self._numeric = [
            name
            for name in self.headers
            if split_suffix(name)[0] in problem.numeric_names and not name.endswith(AT_LEAST)
        ]
        self._check_units()
        self._notation = self._shown_notation()

    def _matched(self, renaming: Renaming) -> dict[str, str]:
        if set(RESERVED) <= set(map(fold, self._all)):
            raise InputError("it is an export of a history, and not a sheet. To take its shots, `import` it.")
        found = declared_headers(self._problem, self._all, strict=True)
        found |= {fold(header): header for header in self._all if fold(header) in (TRIAL, MACHINE, KEY, STAMP)}
        rest = [header for header in self._all if header not in found.values()]
        found |= {name: former for former, name in renaming.among([*found, *rest]).items() if former in rest}
        if twice := [h for h in found.values() if f"{h}.1" in self._all and f"{h}.1" not in found.values()]:
            raise InputError(f"it has two columns named {twice[0]}.")
        if TRIAL not in found:
            raise InputError(
                f"it has no column `trial`, only {listing(self._all)}. For shots that were not asked for, use `import`."
            )
        return found

    def _filled(self, cells: list[Any]) -> dict[str, Any]:
        plain = (tidy(cell) if isinstance(cell, str) else cell for cell in cells)
        return {h: cell for h, cell in zip(self._all, plain, strict=True) if cell not in (None, "") and cell == cell}

    def _check_units(self) -> None:
        """Checks those in a row under the header, and those that a CSV sheet has in columns of their own."""
        under = dict(zip(self._all, self._first.units, strict=False))
        for name in self._numeric:
            header = self.headers[name]
            require_unit(self._problem, name, header, under.get(header, ""))
            for unit in {str(row.cells.get(header + UNIT, "")) for row in self.rows}:
                require_unit(self._problem, name, header, without_guard(unit), may_be_remark=False)

    def _shown_notation(self) -> Notation:
        notation = Notation(self._problem.recorded.decimal, self._first.point_in_doubt)
        for name in self._numeric:
            notation.learn(name, (cell for row in self.rows if (cell := self.get(row, name)) is not None))
        for header in filter(lambda header: header.endswith(PREDICTED), self._all):
            notation.shown[header] = decimal_marks(
                c for row in self.rows if isinstance(c := row.cells.get(header), str)
            )
        # `ask` writes points, so beside those a typed comma may be decimal all the same.
        for name, marks in notation.shown.items():
            if "." in marks and name not in self._problem.outcomes:
                marks.remove(".")
                notation.point_in_doubt = False
        return notation

    def learn_mark(self, row: Row, name: str, proposed: object) -> None:
        """A setting such as 2,375 shows the decimal mark, since the proposal is known."""
        if isinstance(text := self.get(row, name), str) and name in self._numeric:
            if "," in text and number(text, ",") == proposed:
                self._notation.shown[name].add(",")
            elif "." in text and number(text, ".") == proposed:
                self._notation.point_in_doubt = False

    def get(self, row: Row, name: str) -> Any:
        """Gives a cell without the apostrophe that guards it, or None for an empty one."""
        cell = row.cells.get(self.headers.get(name, ""))
        cell = without_guard(cell) if isinstance(cell, str) else cell
        if name == KEY or (name in (TRIAL, MACHINE) and not isinstance(cell, str)):
            return cell
        return None if is_gap(self._problem, name, cell) else cell

    def note(self, row: Row) -> str | None:
        return "; ".join(without_guard(str(row.cells[header])) for header in self.notes if header in row.cells) or None

    def extras(self, row: Row) -> dict[str, Any]:
        """The cells of columns that a person has added."""
        return {header: _plain(row.cells[header]) for header in self.others if header in row.cells}

    @contextmanager
    def at(self, row: Row, name: str | None) -> Iterator[None]:
        """Starts a complaint with its cell, or with its row where the sheet has no such column."""
        try:
            yield
        except InputError as error:
            place = row.place
            if header := self.headers.get(name or ""):
                from openpyxl.utils import get_column_letter

                letter = get_column_letter(self._first.margin + self._all.index(header) + 1)
                place += f", column {header}" + f" (cell {letter}{row.line})" * (self._first.unit != _BY_INDEX)
            error.args = (f"{place}: {error}",)
            raise

    def result(self, row: Row, name: str) -> tuple[Reading, float | None]:
        """Reads an outcome and its known error. Its cell or a column of marks may make it a lower bound."""
        mark = self.get(row, name + AT_LEAST)
        if mark is not None and as_truth(mark) is None:
            raise InputError(f"{name}{AT_LEAST} is {shown(mark)}, which is neither true nor false.")
        reading, error = checked_measurement(self._problem, name, self.get(row, name), _OTHER_RESULTS, self._notation)
        if (stated := self.get(row, name + SEM)) is not None:
            error = checked_error(self._problem, name, stated, self._notation)
        return reading._replace(at_least=reading.at_least or bool(as_truth(mark))), error

    def input(self, row: Row, name: str, proposed: Any = None) -> Any:
        """Reads a parameter, a context or a measured value. One that is the `proposed` to the digits given is that."""
        variable = self._problem.inputs[name.removesuffix(MEASURED)]
        cell = self.get(row, name)
        if not variable.numeric:
            cell = self._as_written(row.cells[self.headers[name]], proposed, variable.choices or ())
            if proposed is not None and cell == proposed:  # even if that is a choice no more
                return proposed
        value = checked_input(self._problem, name, cell, self._notation)
        if not variable.numeric or not isinstance(proposed, int | float) or value in (variable.choices or ()):
            return value
        digits = parts.digits if isinstance(cell, str) and (parts := split_number(cell)) else ""
        rounded = is_rounded(variable, value, proposed, last_place(value, digits), exponent="e" in digits.lower())
        return proposed if rounded else value

    def _as_written(self, cell: Any, proposed: Any, choices: Sequence[Any]) -> Any:
        """Gives the choice that `ask` would write like this: with a guard in CSV, and in a workbook as XML allows."""
        if not isinstance(cell, str):
            return cell
        forms = [without_guard(cell), cell] if self._first.unit == "line" else [cell, without_guard(cell)]
        for candidates in ([proposed], choices):
            for form, choice in product(forms, candidates):
                if isinstance(choice, str) and form in (tidy(choice), tidy(in_xml(choice))):
                    return choice
        return forms[0]


def sheet_rows(table: str | Path | pd.DataFrame, problem: Problem) -> list[Chunk]:
    """[recorded] describes the lab's own files, so its layout serves only if the sheet cannot be read without it."""
    if isinstance(table, pd.DataFrame):
        return [_chunk(table)]

    def read(**layout: None) -> list[Chunk]:
        recorded = problem.recorded.model_copy(update={"shot": TRIAL, "header": None, **layout})
        return raw_rows(table, problem.model_copy(update={"recorded": recorded}))

    try:
        return read(separator=None, header_line=None, sheet=None)
    except InputError as error:
        with suppress(InputError):
            if TRIAL in map(fold, (chunks := read())[0].headers):
                return chunks
        raise error


def _chunk(table: pd.DataFrame) -> Chunk:
    named = table.reset_index() if TRIAL in table.index.names and TRIAL not in table else table
    columns = [column.astype(object).where(column.notna(), None).tolist() for _, column in named.items()]
    return Chunk(distinct_headers(named.columns), table.index.tolist(), columns, _BY_INDEX)


def _listed(column: Any) -> list[Any]:
    return column.tolist() if hasattr(column, "tolist") else list(column)


def _plain(cell: Any) -> Any:
    """As JSON can hold it. A number that two notations read differently stays text."""
    if isinstance(cell, str):
        cell = without_guard(cell)
        readings = {number(cell, mark) for mark in ("." if "," not in cell else ".,")} - {None}
        cell = readings.pop() if len(readings) == 1 and not re.match(r"0\d", cell) else cell
    if isinstance(cell, float):
        return float(cell) if math.isfinite(cell) else str(cell)
    return cell if isinstance(cell, str | int) else iso(cell) if hasattr(cell, "isoformat") else str(cell)
