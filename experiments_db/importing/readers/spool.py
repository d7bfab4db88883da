"""Sorts the rows of a table by shot, on disk, so that a file of any length and order takes little memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import MOST_CELLS, MOST_ROWS
from experiments_db.vocabulary.columns import as_column
from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class _Run:
    """One chunk in the file, sorted by shot. Each cell takes 8 bytes: a number, or a place in the list of objects."""

    offset: int  # bytes
    kinds: list[np.dtype[Any]]
    shots: Array  # (distinct shots,), rising
    edges: Array  # (distinct shots + 1,), the row at which each starts


class Spool:
    """The first column of every chunk is the shot number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._runs: list[_Run] = []
        self._codes: dict[tuple[type, Any], int] = {}  # with the type, since True equals 1

    def add(self, columns: Sequence[Array]) -> None:
        order = np.argsort(columns[0], kind="stable")
        shots, starts = np.unique(columns[0][order], return_index=True)
        kinds = [column.dtype for column in columns]
        self._runs.append(_Run(self._file.tell(), kinds, shots, np.append(starts, len(order))))
        self._file.write(np.column_stack([self._encoded(column) for column in columns])[order].tobytes())

    def _encoded(self, column: Array) -> Array:
        if column.dtype != object:
            return column.view(np.int64)
        codes = self._codes
        return np.array([codes.setdefault((type(cell), cell), len(codes)) for cell in column], dtype=np.int64)

    def by_shot(self) -> Iterator[list[Array]]:
        """Columns that hold all rows of some shots: shots rising, and the rows of one in the file's order."""
        if not self._runs:
            return
        width = len(self._runs[0].kinds)
        objects = np.array([cell for _, cell in self._codes], dtype=object)
        shots, which = np.unique(np.concatenate([run.shots for run in self._runs]), return_inverse=True)
        sizes = np.bincount(which, np.concatenate([np.diff(run.edges) for run in self._runs])) * width
        limits.within(int(sizes.max()), limits.SHOT_VALUES, "values in one shot")
        totals, first = np.cumsum(sizes), 0
        while first < len(shots):
            fitting = int(np.searchsorted(totals, totals[first] + MOST_CELLS, "right"))
            end = min(fitting, first + MOST_ROWS)
            parts = [part for run in self._runs if (part := self._read(run, shots[first], shots[end - 1], objects))]
            columns = [_joined(pieces) for pieces in zip(*parts, strict=True)]
            order = np.argsort(columns[0], kind="stable")
            yield [column[order] for column in columns]
            first = end

    def _read(self, run: _Run, low: int, high: int, objects: Array) -> list[Array]:
        if run.shots[-1] < low or run.shots[0] > high:
            return []
        start, stop = run.edges[[run.shots.searchsorted(low), run.shots.searchsorted(high, "right")]].tolist()
        width = len(run.kinds)
        self._file.seek(run.offset + 8 * width * start)
        rows = np.frombuffer(self._file.read(8 * width * (stop - start)), np.int64).reshape(-1, width)
        return [objects[c] if kind.hasobject else c.view(kind) for c, kind in zip(rows.T, run.kinds, strict=True)]


def plain_cells(column: Array) -> list[Any]:
    """Python values, with None for each gap."""
    if column.dtype.kind == "f" and (gaps := np.isnan(column)).any():
        column = column.astype(object)
        column[gaps] = None
    return column.tolist()


def _joined(pieces: Sequence[Array]) -> Array:
    if len({piece.dtype for piece in pieces}) == 1:
        return np.concatenate(pieces)
    return as_column([cell for piece in pieces for cell in plain_cells(piece)])
