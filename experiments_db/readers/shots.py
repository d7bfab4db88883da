"""Gathers shots that arrive one at a time, as arrays, into batches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.errors import InputError
from experiments_db.problem import SECONDS, Problem, Recorded
from experiments_db.readers import limits
from experiments_db.readers.cells import CellReader
from experiments_db.readers.chunks import MOST_CELLS, MOST_ROWS, Chunk
from experiments_db.readers.spool import plain_cells
from experiments_db.records import Array, Batch, Trace


@dataclass
class Shot:
    number: int
    scalars: dict[str, Any] = field(default_factory=dict)
    traces: dict[str, Trace] = field(default_factory=dict)

    def add_scalar(self, name: str, values: Array) -> None:
        if values.size:
            self.scalars[name] = values.item() if values.size == 1 else values.tolist()

    def add_trace(self, name: str, seconds: Array, values: Array, time_last: bool = False) -> None:
        """Puts time first and in order. `time_last` settles which axis is time where both would fit."""
        if not values.size or not seconds.size:
            return
        values, place = np.atleast_1d(values), f"shot {self.number}: {name}"
        if values.dtype.kind not in "biuf":
            raise InputError(f"{place} does not hold real numbers.")
        if values.shape[-1] == len(seconds) and (time_last or len(values) != len(seconds)):
            values = values.T
        if len(values) != len(seconds):
            raise InputError(f"{place} has the shape {values.shape}, but there are {len(seconds)} times.")
        values = values.astype(float).reshape(len(seconds), -1)
        if not (np.isfinite(seconds).all() and (np.diff(seconds) > 0).all()):
            seconds, values = _in_order(seconds, values, place)
        if len(seconds):
            self.traces[name] = Trace(seconds, values[:, 0] if values.shape[1] == 1 else values)


def _in_order(seconds: Array, values: Array, place: str) -> tuple[Array, Array]:
    timed = np.isfinite(seconds)
    if not np.isnan(values[~timed]).all():
        raise InputError(f"{place} has a sample without a time.")
    seconds, values = seconds[timed], values[timed]
    distinct, firsts, which = np.unique(seconds, return_index=True, return_inverse=True)
    if not np.array_equal(values[firsts][which], values, equal_nan=True):
        raise InputError(f"{place} has two different samples at one time.")
    return distinct, values[firsts]


def in_seconds(times: Array, recorded: Recorded, usual_unit: str) -> Array:
    """`usual_unit` is the format's own, which holds unless the campaign states one."""
    if times.dtype.kind not in "iuf":
        raise InputError("its times are not numbers.")
    unit = recorded.time_unit if "time_unit" in recorded.model_fields_set else usual_unit
    return times.astype(float).ravel() / SECONDS[unit]


def number_in_name(path: Path) -> int:
    """The shot of a file that holds one: the longest run of digits in its name."""
    runs = set(re.findall(r"(?<![0-9])[0-9]{1,18}(?![0-9])", path.stem))
    longest = [run for run in runs if len(run) == max(map(len, runs))]
    if len(longest) != 1:
        raise InputError("it does not say which shot it holds. Put that one number in its name, as in 174042.h5.")
    return int(longest[0])


def shot_batches(shots: Iterable[Shot], problem: Problem) -> Iterator[Batch]:
    some: list[Shot] = []
    seen: set[int] = set()
    size = 0
    for shot in shots:
        if shot.number in seen:
            raise InputError(f"it holds shot {shot.number} twice.")
        seen.add(shot.number)
        limits.within(len(shot.scalars) + len(shot.traces), limits.COLUMNS, "signals in one shot")
        some.append(shot)
        size += len(shot.scalars) + sum(trace.values.size for trace in shot.traces.values())
        if size >= MOST_CELLS or len(some) == MOST_ROWS:
            yield _batch(some, problem)
            some, size = [], 0
    if some:
        yield _batch(some, problem)


def _batch(shots: Sequence[Shot], problem: Problem) -> Batch:
    numbers = [shot.number for shot in shots]
    headers = list(dict.fromkeys(name for shot in shots for name in shot.scalars))
    cells = [[_decoded(shot.scalars.get(header)) for shot in shots] for header in headers]
    chunk = CellReader(problem, headers).read(Chunk(headers, numbers, cells, "shot"))
    rows = list(zip(*(plain_cells(np.asarray(column)) for column in chunk.columns), strict=True))
    return Batch(numbers, headers, rows, [shot.traces for shot in shots])


def _decoded(cell: object) -> object:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell
