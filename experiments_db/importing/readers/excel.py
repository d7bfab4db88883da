"""Reads a sheet of an Excel workbook."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.layout import OPENING_ROWS, Row, known_names, laid_out
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.problem import Problem

_LAST_ROW = 2**20  # Excel's own


def read_excel(path: Path, problem: Problem, notes: list[str]) -> Iterator[Chunk]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        # zipfile never unpacks more than the size that a member declares.
        limits.within(sum(m.file_size for m in archive.infolist()), limits.UNPACKED_BYTES, "bytes when unpacked")
        if not any(name.startswith("xl/workbook") and name.endswith(".xml") for name in archive.namelist()):
            raise InputError("it is a zip archive, but no .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
    # Given a name and not an open file, openpyxl would judge the format by its extension.
    with path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
            values, formulas = (
                openpyxl.load_workbook(file, read_only=True, data_only=computed, keep_links=False)
                for computed in (True, False)
            )
        with closing(values), closing(formulas):
            name = _sheet_name(values, problem)
            if len(values.worksheets) > 1:
                notes.append(f"Only the sheet {name!r} was read.")
            yield from laid_out(_rows(values[name], formulas[name]), problem, notes, "row")


def _sheet_name(book: Any, problem: Problem) -> str:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if (name := problem.recorded.sheet) is not None:
        if name not in sheets:
            raise InputError(f"it has no sheet {name!r}, which [recorded] sheet names. {nearest(name, sheets)}")
        return name
    words = {}
    for title, sheet in sheets.items():
        sheet.reset_dimensions()
        opening = islice(sheet.iter_rows(values_only=True), OPENING_ROWS)
        words[title] = {fold(str(cell)) for row in opening for cell in row if cell is not None}
    known = known_names(problem)
    fitting = [title for title in sheets if words[title] & known] or [title for title in sheets if words[title]]
    if len(fitting) > 1:
        raise InputError(f"the sheets {listing(fitting)} may all hold shots. Name one in [recorded] sheet.")
    return str((fitting or list(sheets))[0])


def _rows(values: Any, formulas: Any) -> Iterator[Row]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs declare too small a range, which would drop cells
    for line, (cells, written) in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        limits.within(line, _LAST_ROW, "rows in a sheet")
        for cell, source in zip(cells, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"row {line}: the formula in {cell.coordinate} was never computed. "
                    "Open the workbook in a spreadsheet program and save it."
                )
        yield line, [cell.value for cell in cells]
