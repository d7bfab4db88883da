"""Reads HDF5: an archive with a group per shot, or one shot with a group per signal."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.hdf5_storage import check_storage, refuse_links
from experiments_db.importing.readers.shots import (
    ABSENT_POINT,
    BY_VALUES,
    NoSignal,
    Shot,
    SignalNotes,
    is_placeholder,
    number_in_name,
)
from experiments_db.importing.readers.text import decoded
from experiments_db.importing.readers.time_axis import Axis, FileClock, UnclearTime, find_time
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

_SHOT_GROUP = re.compile(r"[0-9]{1,18}")
_UNSET = -1  # what DIII-D's gadata leaves in xdata and zdata for a signal that it did not find


def is_netcdf(path: Path) -> bool:
    """Whether this HDF5 file is NetCDF-4. Also refuses a file that reaches into others."""
    with h5py.File(path, "r") as file:
        refuse_links(file)
        written_so = "_NCProperties" in file.attrs
        if any(map(_SHOT_GROUP.fullmatch, file)) and not written_so:
            return False
        if not written_so and not any(isinstance(item, h5py.Dataset) and item.is_scale for item in file.values()):
            return False
        file.visititems(lambda _, item: check_storage(item) if isinstance(item, h5py.Dataset) else None)
        return True


def read_hdf5(path: Path, problem: Problem, notes: list[str], lone: int | None = None) -> Iterator[Shot]:
    with h5py.File(path, "r") as file:
        reader = _Reader(file, problem)
        if reader.groups:
            yield from reader.archive()
        elif any(isinstance(item, h5py.Group) and "zdata" in item for item in file.values()):
            yield reader.single_shot(path, lone)
        else:
            raise InputError(
                "this HDF5 file has neither a group per shot number, nor a group per signal with xdata and zdata. "
                f"It holds {listing(file) or 'nothing'}."
            )
    if reader.skipped:
        notes.append(f"Skipped as neither a signal nor a scalar: {listing(reader.skipped)}.")
    notes += reader.notes.lines() + reader.clock.assumptions()


class _Budget:
    """Reads the datasets of one shot, and judges each by its declared shape before any memory is taken."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._values = 0

    def read(self, dataset: Any) -> Array:
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{dataset.name} is a group where values should be.")
        if dataset.shape is None:
            return np.empty(0)
        self._values += math.prod(dataset.shape) * max(1, dataset.dtype.itemsize // 8)
        if self._values > limits.SHOT_VALUES:
            raise InputError(f"{dataset.name} is past the limit of {limits.SHOT_VALUES:,} values in one shot.")
        check_storage(dataset)
        return np.asarray(dataset[()])

    def axis(self, group: Any, name: str) -> Axis:
        """A coordinate, with a unit such as `units` on it, or for xdata `xunits` on it or beside it."""
        values, key = self.read(group[name]), f"{name[0]}units"
        own = group[name].attrs
        labels = [own.get("units"), own.get("unit"), own.get(key), group.attrs.get(key)]
        labels += [self.read(group[key])] if key in group else []
        texts = (cell for label in labels for cell in np.ravel(label)[:1].tolist() if isinstance(cell, str | bytes))
        words = (decoded(text, f"the unit of {group[name].name}", self._encoding) for text in texts)
        return Axis(values, next(filter(None, map(str.strip, words)), ""))


class _Reader:
    """Reads the shots of one file, and keeps what it skipped or assumed."""

    def __init__(self, file: Any, problem: Problem) -> None:
        self._file, self._problem, self._recorded = file, problem, problem.recorded
        self._clocks = (problem.recorded.time, "times")
        self._traced: dict[str, bool] = {}
        self.groups = sorted(filter(_SHOT_GROUP.fullmatch, file), key=int)
        self.skipped: dict[str, None] = {}
        self.notes = SignalNotes()
        self.clock = FileClock(problem)

    def archive(self) -> Iterator[Shot]:
        file = self._file
        self.skipped |= dict.fromkeys(sorted(set(file) - {*self.groups, *self._clocks, "spatial_coordinates"}))
        budget = _Budget(self._recorded.encoding)
        shared = next((self.clock.seconds(budget.axis(file, name)) for name in self._clocks if name in file), None)
        for name in self.groups:
            yield self._archived_shot(int(name), file[name], shared)

    def single_shot(self, path: Path, lone: int | None) -> Shot:
        budget, items, key = _Budget(self._recorded.encoding), dict(self._file.items()), self._recorded.shot
        stated = budget.read(items.pop(key)) if key in items else self._file.attrs.get(key)
        shot = Shot(number_in_name(path, lone) if stated is None else int(np.asarray(stated).item()))
        for name, item in items.items():
            if isinstance(item, h5py.Dataset) and item.size == 1:
                shot.add_scalar(name, budget.read(item))
            else:
                self._add_group(shot, name, item, budget)
        return shot

    def _archived_shot(self, number: int, group: Any, seconds: Array | None) -> Shot:
        if not isinstance(group, h5py.Group):
            raise InputError(f"shot {number} is not a group with a dataset per signal.")
        shot, budget = Shot(number), _Budget(self._recorded.encoding)
        items = dict(group.items())
        if clock := next((name for name in self._clocks if getattr(items.get(name), "shape", None)), None):
            seconds = self.clock.seconds(budget.axis(group, clock))
            del items[clock]
        for name, item in items.items():
            if not isinstance(item, h5py.Dataset):
                self._add_group(shot, name, item, budget)
                continue
            values = budget.read(item)
            single = not values.ndim or (values.size == 1 and (seconds is None or len(seconds) > 1))
            if values.dtype.kind in "Vc" or h5py.check_ref_dtype(item.dtype):  # records, complex numbers, references
                self.skipped[name] = None
            elif single and is_placeholder(values) and self._is_traced(name):
                self.notes.add(ABSENT_POINT, name, number)
            elif single or name.endswith("_sql"):
                shot.add_scalar(name, values)
            elif seconds is None:
                raise InputError(f"shot {number}: {name} has no times. Name their dataset in [recorded] time.")
            else:
                with self._skipping(name, number):
                    if shot.add_trace(name, seconds, values):
                        remark = "several axes are as long as the times, and the first was taken for time."
                        self.notes.add(remark, name, number)
        return shot

    @contextmanager
    def _skipping(self, name: str, number: int) -> Iterator[None]:
        """Archives also keep lists of names and grids of radii. Only a declared one must be a signal."""
        try:
            yield
        except NoSignal:
            if declared_headers(self._problem, [name]):
                raise
            self.notes.add("skipped, since it holds text or is not as long as the times.", name, number)

    def _is_traced(self, name: str) -> bool:
        """Whether any shot of the archive has a trace of this name. If none has, its single values are scalars."""
        if name not in self._traced:
            items = (self._file.get(f"{group}/{name}") for group in self.groups)
            self._traced[name] = not name.endswith("_sql") and any((getattr(i, "size", 0) or 0) > 1 for i in items)
        return self._traced[name]

    def _add_group(self, shot: Shot, name: str, group: Any, budget: _Budget) -> None:
        if not isinstance(group, h5py.Group) or "zdata" not in group:
            self.skipped[name] = None
            return
        values = budget.read(group["zdata"])
        axes = [budget.axis(group, "xdata") if "xdata" in group else Axis(np.empty(0))]
        times = axes[0].values
        if _is_absent(times, values):
            self.notes.add(ABSENT_POINT, name, shot.number)
        elif values.size <= 1 and times.size <= 1:
            shot.add_scalar(name, values)
        elif not times.size:
            raise InputError(f"shot {shot.number}: {name} has zdata, but no times in xdata.")
        else:
            axes += [budget.axis(group, "ydata")] if values.ndim > 1 and "ydata" in group else []
            try:
                with self._skipping(name, shot.number):
                    self._add_trace(shot, name, values, axes)
            except UnclearTime as error:
                self.notes.add(f"skipped, since {error}", name, shot.number)

    def _add_trace(self, shot: Shot, name: str, values: Array, axes: list[Axis]) -> None:
        which = find_time(axes, self._recorded)
        if shot.add_trace(name, self.clock.seconds(axes[which]), values, which):
            remark = "several axes of zdata are as long as the times, so they were taken in the order xdata, ydata."
            self.notes.add(remark, name, shot.number)
        if len(axes) > 1 and not any(axis.label for axis in axes):
            self.notes.add(BY_VALUES, name, shot.number)


def _is_absent(times: Array, values: Array) -> bool:
    """Whether xdata and zdata stand for a signal that was not there. One sample at a real time is a measurement."""
    if times.size == values.size == 1:
        return (times.item(), values.item()) in ((0, 0), (_UNSET, 0), (_UNSET, _UNSET))
    return is_placeholder(values)
