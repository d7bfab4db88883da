"""The cells of a returned sheet, read as people type them. Each complaint names its cell."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from controlbo.engine.sheet_writing import PREDICTED, UNIT, WANTED
from experiments_db.importing.readers import raw_rows, spelling
from experiments_db.importing.readers.cells import tidy
from experiments_db.importing.readers.chunks import Chunk, Percent, distinct_headers
from experiments_db.importing.readers.tables import without_guard
from experiments_db.vocabulary.columns import KEY, MACHINE, as_truth
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers, fold, split_unit
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.tables import as_number

TRIAL = "trial"
_BY_INDEX = "index"  # names the rows of a DataFrame
_NOTES = re.compile(r"(shot\.)?notes?|comments?|remarks?|observations?|column\d+")
_BOUND = re.compile(r"^(>=?|\u2265|\u2a7e)\s*")


@dataclass(frozen=True)
class Row:
    place: str  # such as "row 5"
    line: object
    cells: dict[str, Any]  # by header, without the empty ones


class Sheet:
    """`headers` gives the header behind each column of the history that the sheet has."""

    def __init__(self, chunks: Sequence[Chunk], problem: Problem) -> None:
        self._problem = problem
        self._first, self._all = chunks[0], [without_guard(tidy(header)) for header in chunks[0].headers]
        self.headers = self._matched()
        ours = PREDICTED, UNIT, WANTED
        rest = [h for h in self._all if h not in self.headers.values() and not fold(h).endswith(ours)]
        self.notes = [header for header in rest if _NOTES.fullmatch(fold(header))]
        self.others = [header for header in rest if header not in self.notes]
        self.rows = [
            Row(f"{chunk.unit} {line}", line, self._filled(cells))
            for chunk in chunks
            for line, *cells in zip(chunk.lines, *map(_listed, chunk.columns), strict=True)
        ]
        numeric = [h for name, h in self.headers.items() if name.removesuffix(MEASURED) in problem.numeric_names]
        self._marks = {h: self._shown_marks(h) for h in (*numeric, *(h for h in self._all if h.endswith(PREDICTED)))}

    def _matched(self) -> dict[str, str]:
        problem, bare = self._problem, {}
        for header in self._all:
            name, unit = split_unit(header)
            declared = next(
                (one for n, one in (problem.inputs | problem.outcomes).items() if fold(n) == fold(name)), None
            )
            exact = fold(header) in map(fold, problem.names)
            if declared and unit and declared.unit and not exact and unit != declared.unit.replace('"', "\u2033"):
                raise InputError(
                    f"the column {header!r} has another unit than the campaign's, which is {declared.unit}."
                )
            bare[name if declared and not exact and name not in self._all else header] = header
        found = {name: bare[own] for name, own in declared_headers(problem, list(bare), strict=True).items()}
        found |= {fold(header): header for header in self._all if fold(header) in (TRIAL, MACHINE, KEY)}
        if twice := [h for h in found.values() if f"{h}.1" in self._all and f"{h}.1" not in found.values()]:
            raise InputError(f"it has two columns named {twice[0]}.")
        if TRIAL not in found:
            raise InputError(
                f"it has no column `trial`, only {listing(self._all)}. For shots that were not asked for, use `import`."
            )
        return found

    def _filled(self, cells: list[Any]) -> dict[str, Any]:
        plain = (without_guard(tidy(c)) if isinstance(c, str) else c for c in cells)
        return {h: cell for h, cell in zip(self._all, plain, strict=True) if cell not in (None, "") and cell == cell}

    def _shown_marks(self, header: str) -> set[str]:
        texts = [_BOUND.sub("", cell) for row in self.rows if isinstance(cell := row.cells.get(header), str)]
        return spelling.decimal_marks(filter(spelling.is_number, (text.rstrip("% ") for text in texts)))

    def learn_mark(self, row: Row, name: str, proposed: object) -> None:
        """A setting such as 2,375 shows the decimal mark, since the proposal is known."""
        if isinstance(text := self.get(row, name), str) and (header := self.headers[name]) in self._marks:
            fitting = {mark for mark in ".," if mark in text and spelling.number(text, mark) == proposed}
            self._marks[header] |= fitting

    def get(self, row: Row, name: str) -> Any:
        """None for an empty cell, in any spelling that is not a declared choice."""
        cell, variable = row.cells.get(self.headers.get(name, "")), self._problem.inputs.get(name)
        is_gap = isinstance(cell, str) and (cell.lower() in spelling.GAPS or cell in self._problem.recorded.empty)
        return None if is_gap and name != KEY and not (variable and cell in (variable.choices or ())) else cell

    def note(self, row: Row) -> str | None:
        return "; ".join(str(row.cells[header]) for header in self.notes if header in row.cells) or None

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

    def result(self, row: Row, name: str) -> tuple[float, bool]:
        """An outcome's value, and whether that is a lower bound."""
        cell, mark = self.get(row, name), self.get(row, name + AT_LEAST)
        if isinstance(cell, str) and cell.startswith(("<", "\u2264")):
            raise InputError(f"{cell!r:.60} is an upper bound, and only lower ones can be kept. Give a number.")
        if mark is not None and as_truth(mark) is None:
            raise InputError(f"{name}{AT_LEAST} is {mark!r:.60}, which is neither true nor false.")
        bound = isinstance(cell, str) and bool(_BOUND.match(cell))
        cell = {"yes": 1, "true": 1, "no": 0, "false": 0}.get(cell.lower(), cell) if isinstance(cell, str) else cell
        value = self._number(name, _BOUND.sub("", str(cell)) if bound else cell, self._problem.outcomes[name].unit)
        return value, bound or bool(mark is not None and as_truth(mark))

    def input(self, row: Row, name: str) -> Any:
        """An unchecked value of a parameter or a context, or of its measured value."""
        cell, variable = self.get(row, name), self._problem.inputs[name.removesuffix(MEASURED)]
        if variable.numeric:
            return self._number(name, cell, variable.unit)
        alike = [choice for choice in variable.choices or () if tidy(str(choice)).casefold() == str(cell).casefold()]
        return alike[0] if len(alike) == 1 else cell

    def _number(self, name: str, cell: Any, unit: str) -> float:
        if isinstance(cell, Percent) or (isinstance(cell, str) and cell.endswith("%")):
            if unit != "%":
                shown = cell if isinstance(cell, str) else f"{100 * cell:g}%"
                raise InputError(f'{shown!r:.60} is a percentage. Type a plain number, or declare unit = "%".')
            cell = cell if isinstance(cell, str) else float(f"{100 * cell:.15g}")
        if isinstance(cell, str):
            text = cell.removesuffix(unit).strip()
            readings = {mark: value for mark in ".," if (value := spelling.number(text, mark)) is not None}
            if len(set(readings.values())) > 1:
                cell = readings[self._mark(self.headers[name], text, readings)]
            else:
                cell = next(iter(readings.values()), cell)
        if isinstance(cell, str) or not math.isfinite(as_number(cell)):
            words = ", failed, skipped, or a lower bound such as >4" * (name in self._problem.outcomes)
            raise InputError(f"{_plain(cell)!r:.60} is not a number. Give a finite one{words}.")
        return as_number(cell)

    def _mark(self, header: str, text: str, readings: Mapping[str, float]) -> str:
        """For the likes of 1,234. The proposals have points, so a typed comma may be decimal all the same."""
        own, every = self._marks[header], set().union(*self._marks.values())
        if len(own) == 1:
            return min(own)
        if every == {","} or ("," in every and "," in text):
            return ","
        if "." in text and "," not in every and (every or not self._first.point_in_doubt):
            return "."
        if stated := self._problem.recorded.decimal:
            return stated
        raise InputError(
            f'{text!r} may be {readings["."]} or {readings[","]}. Add a 0 to a decimal, or set decimal = "." or '
            'decimal = "," in [recorded].'
        )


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
        readings = {spelling.number(cell, mark) for mark in ("." if "," not in cell else ".,")} - {None}
        cell = readings.pop() if len(readings) == 1 and not re.match(r"0\d", cell) else cell
    if isinstance(cell, float):
        return float(cell) if math.isfinite(cell) else str(cell)
    return cell if isinstance(cell, str | int) else spelling.iso(cell) if hasattr(cell, "isoformat") else str(cell)
