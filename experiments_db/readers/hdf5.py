"""Reads HDF5: an archive with a group per shot, or one shot with a group per signal."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from experiments_db.errors import InputError, listing
from experiments_db.problem import Recorded
from experiments_db.readers import limits
from experiments_db.readers.shots import Shot, in_seconds, number_in_name
from experiments_db.records import Array

_SHOT_GROUP = re.compile(r"[0-9]{1,18}")


def is_netcdf(path: Path) -> bool:
    """Whether this HDF5 file is NetCDF-4. Also refuses a file that reaches into others."""
    with h5py.File(path, "r") as file:

        def outside(name: bytes, link: Any) -> bytes | None:
            return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

        if name := file.id.links.visit(outside, info=True):
            raise InputError(f"{name.decode(errors='replace')} is a link to another file, and those are not followed.")
        if any(map(_SHOT_GROUP.fullmatch, file)):
            return False
        variables = [item for item in file.values() if isinstance(item, h5py.Dataset)]
        for variable in variables:
            _check_storage(variable)
        return "_NCProperties" in file.attrs or any(variable.is_scale for variable in variables)


def read_hdf5(path: Path, recorded: Recorded, notes: list[str]) -> Iterator[Shot]:
    skipped: dict[str, None] = {}
    with h5py.File(path, "r") as file:
        groups = sorted(filter(_SHOT_GROUP.fullmatch, file), key=int)
        if groups:
            clocks = (recorded.time, "times")
            skipped |= dict.fromkeys(sorted(set(file) - {*groups, *clocks, "spatial_coordinates"}))
            shared = next((in_seconds(_Budget().read(file[n]), recorded, "ms") for n in clocks if n in file), None)
            for name in groups:
                yield _archived_shot(int(name), file[name], shared, recorded, skipped)
        elif any(isinstance(item, h5py.Group) and "zdata" in item for item in file.values()):
            yield _single_shot(path, file, recorded, skipped)
        else:
            raise InputError(
                "this HDF5 file has neither a group per shot number, nor a group per signal with xdata and zdata. "
                f"It holds {listing(file) or 'nothing'}."
            )
    if skipped:
        notes.append(f"Skipped as neither a signal nor a scalar: {listing(skipped)}.")


def _check_storage(dataset: Any) -> None:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{dataset.name} keeps its values in another file, and those are not read.")
    limits.within(math.prod(dataset.chunks or ()) * dataset.dtype.itemsize, limits.UNPACKED_BYTES, "bytes in a chunk")


class _Budget:
    """Reads the datasets of one shot, and judges each by its declared shape before any memory is taken."""

    def __init__(self) -> None:
        self._values = 0

    def read(self, dataset: Any) -> Array:
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{dataset.name} is a group where values should be.")
        if dataset.shape is None:
            return np.empty(0)
        self._values += math.prod(dataset.shape) * max(1, dataset.dtype.itemsize // 8)
        if self._values > limits.SHOT_VALUES:
            raise InputError(f"{dataset.name} is past the limit of {limits.SHOT_VALUES:,} values in one shot.")
        _check_storage(dataset)
        return np.asarray(dataset[()])


def _archived_shot(
    number: int, group: Any, seconds: Array | None, recorded: Recorded, skipped: dict[str, None]
) -> Shot:
    if not isinstance(group, h5py.Group):
        raise InputError(f"shot {number} is not a group with a dataset per signal.")
    shot, budget = Shot(number), _Budget()
    items = dict(group.items())
    if clock := next((name for name in (recorded.time, "times") if getattr(items.get(name), "shape", None)), None):
        seconds = in_seconds(budget.read(items.pop(clock)), recorded, "ms")
    for name, item in items.items():
        if not isinstance(item, h5py.Dataset):
            if not _add_signal(shot, name, item, budget, recorded):
                skipped[name] = None
            continue
        values = budget.read(item)
        if name.endswith("_sql") or not values.ndim or (values.size == 1 and (seconds is None or len(seconds) > 1)):
            shot.add_scalar(name, values)
        elif seconds is None:
            raise InputError(f"shot {number}: {name} has no times. Name their dataset in [recorded] time.")
        else:
            shot.add_trace(name, seconds, values)
    return shot


def _single_shot(path: Path, file: Any, recorded: Recorded, skipped: dict[str, None]) -> Shot:
    budget, items = _Budget(), dict(file.items())
    stated = budget.read(items.pop(recorded.shot)) if recorded.shot in items else file.attrs.get(recorded.shot)
    shot = Shot(number_in_name(path) if stated is None else int(np.asarray(stated).item()))
    for name, item in items.items():
        if isinstance(item, h5py.Dataset) and item.size == 1:
            shot.add_scalar(name, budget.read(item))
        elif not _add_signal(shot, name, item, budget, recorded):
            skipped[name] = None
    return shot


def _add_signal(shot: Shot, name: str, group: Any, budget: _Budget, recorded: Recorded) -> bool:
    if not isinstance(group, h5py.Group) or "zdata" not in group:
        return False
    values = budget.read(group["zdata"])
    times = budget.read(group["xdata"]) if "xdata" in group else np.empty(0)
    if values.size <= 1 and times.size <= 1:
        shot.add_scalar(name, values)
    elif not times.size:
        raise InputError(f"shot {shot.number}: {name} has zdata, but no times in xdata.")
    else:
        shot.add_trace(name, in_seconds(times, recorded, "ms"), values)
    return True
