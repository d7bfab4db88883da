"""Writes proposed trials as a sheet for the bench, in XLSX or CSV."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from experiments_db.importing.readers.excel import BENCH_SHEETS
from experiments_db.queries.exports import WRITERS
from experiments_db.vocabulary.columns import NOTE
from experiments_db.vocabulary.problem import MEASURED, Problem
from experiments_db.vocabulary.records import Trial

PREDICTED, UNIT = ".predicted", ".unit"
WANTED = "trial.wanted"  # the header over the one outcome that a bilevel query asks for
STAMP = "trial.sheet"  # the header of the last column, which says where the sheet is from
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_HELP = (
    "Fill in the shaded cells, and give the file back to controlbo as a sheet of results.",
    "Rows may be sorted, and empty ones wait for later. If you ran another setting, type over the proposed one.",
    "A result may also be: failed, skipped, or a lower bound such as >4.",
    "For an experiment of your own, add a row and leave its trial empty.",
    "Leave the last column as it is. By it, the sheet knows its campaign and its batch.",
)


def sheet_columns(problem: Problem, trials: Sequence[Trial], stamp: str) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {"trial": [trial.id for trial in trials]}
    if (key := problem.recorded.key) and key not in (*problem.names, "trial"):
        columns[key] = [None] * len(trials)
    for name in problem.inputs:
        columns[name] = [(trial.parameters | trial.context).get(name) for trial in trials]
    columns |= {name + MEASURED: [None] * len(trials) for name in problem.observed}
    if problem.bilevel:
        columns[WANTED] = [trial.wanted[0] for trial in trials]
    for name in problem.outcomes:
        if name not in problem.computed:
            columns[name] = [None] * len(trials)
        if name in problem.modelled:
            said = [trial.prediction.get("outcomes", {}).get(name) for trial in trials]
            columns[name + PREDICTED] = [float(f"{one['mean']:.4g}") if one else None for one in said]
    columns[NOTE if "note" in columns else "note"] = [trial.note for trial in trials]
    return columns | {STAMP: [stamp] * len(trials)}


def in_xml(text: str) -> str:
    """Gives a text as a workbook can hold it."""
    return _NOT_IN_XML.sub("\ufffd", text)


def _unit(problem: Problem, header: str) -> str:
    declared = problem.inputs.get(header) or problem.outcomes.get(header)
    return declared.unit if declared else ""


def _csv(problem: Problem, trials: Sequence[Trial], title: str, stamp: str) -> bytes:
    """Each unit gets a column, since every row under the header is a trial."""
    columns = {}
    for header, cells in sheet_columns(problem, trials, stamp).items():
        columns[header] = cells
        if unit := _unit(problem, header):
            columns[header + UNIT] = [unit] * len(trials)
    text = WRITERS["csv"](pd.DataFrame(columns, dtype=object))
    return text if text.isascii() else b"\xef\xbb\xbf" + text  # by which Excel knows UTF-8


def _xlsx(problem: Problem, trials: Sequence[Trial], title: str, stamp: str) -> bytes:
    """A header holds the bare name, and its number format shows the unit after it."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Border, Font, PatternFill, Side

    book, columns = Workbook(), sheet_columns(problem, trials, stamp)
    sheet, about = book.active, book.create_sheet(BENCH_SHEETS[1])
    sheet.title, line = BENCH_SHEETS[0], Side(style="thin", color="999999")
    for place, (header, cells) in enumerate(columns.items(), 1):
        unit, is_note = _unit(problem, header), place == len(columns) - 1
        to_fill = header in problem.outcomes or header.endswith(MEASURED) or header == problem.recorded.key or is_note
        for row, value in enumerate([header, *cells], 1):
            cell = _put(sheet, row, place, value)
            cell.border, cell.alignment = Border(line, line, line, line), Alignment("center", "center")
            cell.font = Font(
                bold=row == 1, italic=header.endswith(PREDICTED), color="999999" if header == STAMP else None
            )
            if row > 1 and to_fill:
                cell.fill = PatternFill("solid", fgColor="FFF8DC")
            if row > 1 and header == problem.recorded.key:
                cell.number_format = "@"
            sheet.row_dimensions[row].height = 24  # room for a pen
        head = sheet.cell(1, place)
        if unit:
            head.number_format = '@" ({})"'.format(_NOT_IN_XML.sub("", unit).replace('"', "\u2033"))
        widest = max(len(header) + len(unit) + 3, *(len(str(value)) for value in cells), 30 * is_note)
        sheet.column_dimensions[head.column_letter].width = min(widest + 2, 50)
    sheet.freeze_panes, sheet.print_title_rows = "B2", "1:1"
    sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    sheet.oddHeader.left.text, sheet.oddFooter.right.text = _NOT_IN_XML.sub("", title).replace("&", "&&"), "&D"
    units = [f"{name} is in {unit}" for name in problem.names if (unit := _unit(problem, name))]
    for row, text in enumerate((*_HELP, "", *units), 1):
        _put(about, row, 1, text)
    book.save(file := io.BytesIO())
    return file.getvalue()


def _put(sheet: Any, row: int, column: int, value: Any) -> Any:
    """Text stays text, even if it starts like a formula."""
    cell = sheet.cell(row, column, in_xml(value) if isinstance(value, str) else value)
    if isinstance(value, str):
        cell.data_type = "s"
    return cell


SHEETS: dict[str, Callable[[Problem, Sequence[Trial], str, str], bytes]] = {".xlsx": _xlsx, ".csv": _csv}
