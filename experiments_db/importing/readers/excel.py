"""Reads a sheet of an Excel workbook."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.layout import OPENING_ROWS, Row, is_summary, known_names, laid_out
from experiments_db.vocabulary.cells import Percent
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.numerals import is_number
from experiments_db.vocabulary.problem import Problem

BENCH_SHEETS = "Batch", "About"  # of the workbook that `ask` writes, whose second holds only its instructions
_LAST_ROW = 2**20  # Excel's own
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)[\"']")
_RECALCULATE = re.compile(rb"fullCalcOnLoad=[\"'](?:1|true)")


def read_excel(path: Path, problem: Problem, notes: list[str]) -> Iterator[Chunk]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        # zipfile never unpacks more than the size that a member declares.
        limits.within(sum(m.file_size for m in archive.infolist()), limits.UNPACKED_BYTES, "bytes when unpacked")
        if not (books := [n for n in archive.namelist() if n.startswith("xl/workbook") and n.endswith(".xml")]):
            raise InputError("it is a zip archive, but no .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
        # A program that cannot compute formulas saves 0 for each, and asks the spreadsheet to compute them.
        stale = bool(_RECALCULATE.search(archive.read(books[0])))
    # Given a name and not an open file, openpyxl would judge the format by its extension.
    with path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
            values, formulas = (
                openpyxl.load_workbook(file, read_only=True, data_only=computed, keep_links=False)
                for computed in (True, False)
            )
        with closing(values), closing(formulas):
            name = _sheet_name(values, problem)
            if len(values.worksheets) > 1 and values.sheetnames != list(BENCH_SHEETS):
                notes.append(f"Only the sheet {name!r} was read.")
            rows = _filled_down(_rows(values[name], formulas[name], stale), _merged(path, values[name]), notes)
            yield from laid_out(rows, problem, notes, "row")


def _sheet_name(book: Any, problem: Problem) -> str:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if (name := problem.recorded.sheet) is not None:
        if name not in sheets:
            raise InputError(f"it has no sheet {name!r}, which [recorded] sheet names. {nearest(name, sheets)}")
        return name
    known, named, tables = known_names(problem), {}, []
    for title, sheet in sheets.items():
        sheet.reset_dimensions()
        opening = islice(sheet.iter_rows(values_only=True), OPENING_ROWS)
        rows = [{fold(str(cell)) for cell in row if cell is not None} for row in opening]
        named[title] = max((len(row & known) for row in rows if row), default=-1)
        tables += [title] * any(len(row) > 1 and any(map(is_number, row)) for row in rows)
    # A header has several names in one row, and a legend only one.
    fitting = [title for title in sheets if named[title] >= max(min(2, max(named.values())), 0)]
    fitting = [title for title in fitting if title in tables] or fitting
    if len(fitting) > 1:
        raise InputError(f"the sheets {listing(fitting)} may all hold shots. Name one in [recorded] sheet.")
    return str((fitting or list(sheets))[0])


def _rows(values: Any, formulas: Any, stale: bool) -> Iterator[Row]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs declare too small a range, which would drop cells
    for line, (cells, written) in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        limits.within(line, _LAST_ROW, "rows in a sheet")
        row = [_value(cell) for cell in cells]
        for cell, source in zip(cells, written, strict=True):
            lacking = (
                source.data_type == "f" and cell.data_type == "n" and (cell.value is None or (stale and not cell.value))
            )
            if lacking and not is_summary(row):
                raise InputError(
                    f"row {line}: the formula in {cell.coordinate} was never computed. "
                    "Open the workbook in a spreadsheet program and save it."
                )
        yield line, row


def _value(cell: Any) -> Any:
    shown = cell.number_format if type(cell.value) in (int, float) else ""
    return Percent(cell.value) if "%" in shown and "%" in re.sub(r'"[^"]*"|\\.', "", shown) else cell.value


def _merged(path: Path, sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and the last row of each merged block. Streamed sheets do not give these."""
    from openpyxl.utils import range_boundaries

    found, tail = set(), b""
    with zipfile.ZipFile(path) as archive, archive.open(sheet._worksheet_path) as source:
        while block := source.read(1 << 20):
            found |= set(_MERGED.findall(tail + block))
            tail = block[-100:]
    blocks: dict[int, list[tuple[int, int]]] = {}
    for column, first, _, last in (range_boundaries(span.decode()) for span in found):
        if last > first:
            blocks.setdefault(first, []).append((column - 1, last))
    return blocks


def _filled_down(rows: Iterator[Row], merged: dict[int, list[tuple[int, int]]], notes: list[str]) -> Iterator[Row]:
    """A merged cell holds for each of its rows that has anything else in it."""
    held: dict[int, tuple[int, Any]] = {}
    for line, cells in rows:
        held = {column: block for column, block in held.items() if block[0] >= line}
        if held and any(cell is not None for cell in cells):
            cells = [*cells, *[None] * (max(held) + 1 - len(cells))]
            for column, (_, value) in held.items():
                cells[column] = value
        held |= {column: (last, cells[column]) for column, last in merged.get(line, ()) if column < len(cells)}
        yield line, cells
    if merged:
        notes.append(f"Merged cells were filled down, from row {listing(sorted(merged))}.")
