"""Reads delimited text into chunks of cells."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from experiments_db.errors import InputError
from experiments_db.readers.tables import ROWS_PER_CHUNK, Chunk

_EMPTY = {"", "nan", "na", "n/a", "null", "none"}


def _cell(text: str) -> float | str | None:
    text = text.strip()
    if text.lower() in _EMPTY:
        return None
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return text


def read_delimited(path: Path) -> Iterator[Chunk]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = max(",\t;|", key=file.readline().count)
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            rows = ((reader.line_num, row) for row in reader if any(cell.strip() for cell in row))
            headers = [cell.strip() for cell in next(rows, (0, []))[1]]
            while headers and not headers[-1]:
                headers.pop()
            while some := list(islice(rows, ROWS_PER_CHUNK)):
                for line, row in some:
                    if len(row) < len(headers) or any(cell.strip() for cell in row[len(headers) :]):
                        raise InputError(f"line {line} has {len(row)} cells, and the header has {len(headers)}.")
                columns = [[_cell(row[i]) for _, row in some] for i in range(len(headers))]
                yield Chunk(headers, [line for line, _ in some], columns)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"it is not delimited text in UTF-8 ({error}).") from None
