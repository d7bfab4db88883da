"""Gathers shots that arrive one at a time, as arrays, into batches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.cells import CellReader
from experiments_db.importing.readers.chunks import MOST_CELLS, MOST_ROWS, Chunk
from experiments_db.importing.readers.samples import latest_values
from experiments_db.importing.readers.spool import plain_cells
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Batch, Trace

UNNUMBERED = -1  # stands for the number of a lone shot that was given none
ABSENT_POINT = "taken as missing, since one placeholder value is how an absent point comes."
BY_VALUES = "no axis has a unit of time, so time was told from the other axes by its values."


class NoSignal(InputError):
    """An array is no trace on the shot's times: it holds text, or has another length."""


@dataclass
class Shot:
    number: int
    scalars: dict[str, Any] = field(default_factory=dict)
    traces: dict[str, Trace] = field(default_factory=dict)

    def add_scalar(self, name: str, values: Array) -> None:
        if values.size:
            self.scalars[name] = values.item() if values.size == 1 else values.tolist()

    def add_trace(self, name: str, seconds: Array, values: Array, axis: int = 0) -> bool:
        """Puts time first and in order. Where several axes of `values` would fit, `axis` is time, and this is true."""
        if not values.size or not seconds.size:
            return False
        values, place = np.atleast_1d(values), f"shot {self.number}: {name}"
        if values.dtype.kind not in "biuf":
            raise NoSignal(f"{place} does not hold real numbers.")
        fits = [i for i, length in enumerate(values.shape) if length == len(seconds)]
        if fits:
            axis = axis if axis in fits else fits[0]
            values = values.T if axis == values.ndim - 1 else np.moveaxis(values, axis, 0)
        if len(values) != len(seconds):
            raise NoSignal(f"{place} has the shape {values.shape}, but there are {len(seconds)} times.")
        values = values.astype(float).reshape(len(seconds), -1)
        if not (np.isfinite(seconds).all() and (np.diff(seconds) > 0).all()):
            seconds, values = _in_order(seconds, values, place)
        if len(seconds):
            self.traces[name] = Trace(seconds, values[:, 0] if values.shape[1] == 1 else values)
        return len(fits) > 1 and len(seconds) > 1


def _in_order(seconds: Array, values: Array, place: str) -> tuple[Array, Array]:
    timed = np.isfinite(seconds)
    if not np.isnan(values[~timed]).all():
        raise InputError(f"{place} has a sample without a time.")
    seconds, values = seconds[timed], values[timed]
    if not len(seconds):
        return seconds, values
    repeats = np.diff(seconds) == 0
    seconds, values = seconds[np.append(True, ~repeats)], latest_values(values, repeats)
    distinct, firsts, which = np.unique(seconds, return_index=True, return_inverse=True)
    if not np.array_equal(values[firsts][which], values, equal_nan=True):
        raise InputError(f"{place} has a clock that runs back, and so two different samples at one time.")
    return distinct, values[firsts]


def is_placeholder(values: Array) -> bool:
    """Whether this is what PTDATA gives for a point that it lacks: an array of one 0. A scalar is no array."""
    return values.ndim > 0 and values.size == 1 and values.dtype.kind in "iuf" and values.item() == 0


class SignalNotes:
    """Gathers what was skipped or assumed in each shot into one note per remark."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, list[int]]] = {}

    def add(self, remark: str, name: str, shot: int) -> None:
        self._places.setdefault(remark, {}).setdefault(name, []).append(shot)

    def lines(self) -> list[str]:
        return [
            f"{listing(f'{name} (shot {listing(shots, 3)})' for name, shots in places.items())}: {remark}"
            for remark, places in self._places.items()
        ]


def number_in_name(path: Path, lone: int | None = None) -> int:
    """The shot of a file that holds one: the user's number `lone`, or else the longest run of digits in its name."""
    runs = set(re.findall(r"(?<![0-9])[0-9]{1,18}(?![0-9])", path.stem))
    longest = [run for run in runs if len(run) == max(map(len, runs))]
    if lone is not None and (lone != UNNUMBERED or len(longest) != 1):
        return lone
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
    cells = [[shot.scalars.get(header) for shot in shots] for header in headers]
    chunk = CellReader(problem, headers).read(Chunk(headers, numbers, cells, "shot").decoded(problem.recorded.encoding))
    rows = list(zip(*(plain_cells(np.asarray(column)) for column in chunk.columns), strict=True))
    return Batch(numbers, headers, rows, [shot.traces for shot in shots])
