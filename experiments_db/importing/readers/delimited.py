"""Reads delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.layout import OPENING_ROWS, Row, laid_out
from experiments_db.importing.readers.text import text_lines
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import Problem

_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SEPARATORS = "\t;|,"  # the comma is last, because it also appears inside numbers and names


def read_delimited(path: Path, encoding: str, problem: Problem, notes: list[str]) -> Iterator[Chunk]:
    with closing(text_lines(path, encoding)) as lines:
        opening = list(islice(lines, OPENING_ROWS))
        separator = problem.recorded.separator
        if opening and (hint := _EXCEL_HINT.fullmatch(opening[0])):
            separator, opening[0] = separator or hint[1], "\n"
        separator = separator or _separator(opening[(problem.recorded.header_line or 1) - 1 :] or opening)
        for chunk in laid_out(_rows(chain(opening, lines), separator), problem, notes, "line"):
            yield replace(chunk, point_in_doubt=separator == ";")


def _separator(opening: Sequence[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""
    lines = [line for line in opening if line.strip() and not line.startswith("#")]

    def agreeing(separator: str) -> int:
        widths = Counter[int]()
        with suppress(InputError):  # the opening may end inside quotes
            widths.update(len(cells) for _, cells in _rows(lines, separator))
        return max((count for width, count in widths.items() if width > 1), default=0)

    scores = {separator: agreeing(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    spaced = agreeing(" ")
    only_in_numbers = best == "," and not any(re.search(r"\D,|,\D", line) for line in lines)
    return " " if spaced > max(scores[best] * (1 if only_in_numbers else 2), len(lines) / 2) else best


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    # A quote in a comment opens no cell.
    lines = (line.replace('"', "") if line.startswith("# ") and line.count('"') % 2 else line for line in lines)
    if separator == " ":
        lines = (re.sub(r"^#\s+(\S+)", r'"# \1"', line.replace("\t", " ").strip()) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            fault = f"a cell is past the limit of {limits.CELL_CHARACTERS:,} characters, or its quote is never closed"
        else:
            fault = 'a quoted cell does not end at a quote. Close it, and write a quote inside it as ""'
        raise InputError(f"line {start}: {fault}.") from None
