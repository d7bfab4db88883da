"""Turns a table, with one row per shot or one row per sample, into batches of shots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from experiments_db.columns import as_column
from experiments_db.errors import InputError
from experiments_db.headers import declared_headers, match_headers
from experiments_db.problem import SECONDS, Problem
from experiments_db.records import Batch, Trace

ROWS_PER_CHUNK = 10_000


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table."""

    headers: Sequence[str]
    lines: Sequence[int]
    columns: Sequence[Sequence[Any]]


def table_batches(chunks: Iterator[Chunk], problem: Problem) -> Iterator[Batch]:
    first = next(chunks, None)
    if first is None:
        return
    headers = [h if (k := first.headers[:i].count(h)) == 0 else f"{h}.{k}" for i, h in enumerate(first.headers)]
    recorded = problem.recorded
    found = match_headers([recorded.shot, recorded.time], headers, strict=True)
    shot, time = found.get(recorded.shot), found.get(recorded.time)
    if shot is None and recorded.shot != "shot":
        raise InputError(f"it has no column {recorded.shot!r}, which [recorded] shot names.")
    numeric = [h for name, h in declared_headers(problem, headers).items() if name in problem.numeric_names]
    table: dict[str, list[Any]] = {header: [] for header in headers}
    for chunk in chain([first], chunks):
        for header, cells in zip(headers, chunk.columns, strict=True):
            for line, cell in zip(chunk.lines, cells, strict=True):
                if header == shot and not isinstance(cell, int):
                    raise InputError(f"line {line}: the shot number {cell!r} is not a whole number.")
                if header in numeric and isinstance(cell, str):
                    raise InputError(f"line {line}: {header} is {cell!r}, which is not a number.")
            table[header] += cells
    numbers = table.pop(shot) if shot else None
    if numbers is not None and len(set(numbers)) < len(numbers):
        if time is None:
            raise InputError("a shot has several rows, but there is no time column. Name it in [recorded] time.")
        seconds = as_column(table.pop(time)) / SECONDS[recorded.time_unit]
        signals = {header: as_column(cells) for header, cells in table.items()}
        order = np.lexsort((seconds, numbers))
        for own in np.split(order, np.flatnonzero(np.diff(np.array(numbers)[order])) + 1):
            times = seconds[own]
            yield Batch([numbers[own[0]]], traces=[{h: Trace(times, v[own]) for h, v in signals.items()}])
        return
    rows = list(zip(*table.values(), strict=True))
    for start in range(0, len(rows), ROWS_PER_CHUNK):
        some = slice(start, start + ROWS_PER_CHUNK)
        yield Batch(numbers and numbers[some], list(table), rows[some])
