"""Reads NetCDF and Zarr through xarray: a long table as disruption-py writes it, or variables over shots and times."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.importing.readers.groups import GroupNames, short_names
from experiments_db.importing.readers.shots import Shot, SignalNotes, number_in_name, shot_batches
from experiments_db.importing.readers.tables import table_batches
from experiments_db.importing.readers.time_axis import Axis, in_seconds, stated_unit, time_unit
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.headers import fold, match_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Batch, Trace

Variables = dict[str, Any]  # of xarray, by path

MOST_IN_A_SCALAR = 1000  # values without a time, such as a grid of radii
# What NetCDF leaves where nothing was written, if a variable names no fill of its own. See netcdf.h.
_DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i4": -2147483647, "i2": -32767}
_RANGE = "valid_range"
_TIME = re.compile(r"(^|[_ ])times?(\d|[_ ]|$)|^t(_|\d|$)", re.IGNORECASE)


def read_arrays(
    path: Path, kind: str, problem: Problem, notes: list[str], names: GroupNames, lone: int | None = None
) -> Iterator[Batch]:
    """`kind` is "NetCDF-3", "HDF5" or "Zarr"."""
    with ExitStack() as stack:
        variables, attributes = _opened(path, kind, stack)
        limits.within(sum(v.size for v in variables.values()), limits.FILE_VALUES, "values in a file")
        reader, groups = _Reader(problem, notes, names), {name.partition("/")[0] for name in variables if "/" in name}
        if groups and all(re.fullmatch(r"[0-9]{1,18}", group) for group in groups):
            yield from shot_batches(reader.group_per_shot(variables, sorted(groups, key=int)), problem)
        else:
            stated = match_headers([problem.recorded.shot, "shot_id"], list(attributes))
            number = next((attributes[key] for key in stated.values()), None)
            yield from reader.batches(variables, lambda: number_in_name(path, lone) if number is None else number)
        notes += reader.remarks.lines()


def _opened(path: Path, kind: str, stack: ExitStack) -> tuple[Variables, dict[str, Any]]:
    """The variables of all groups, and the root's attributes."""
    with needs_extra(*(("zarr", "Zarr") if kind == "Zarr" else ("netcdf", "NetCDF"))):
        __import__("zarr" if kind == "Zarr" else "h5netcdf")  # xarray would report its absence in its own words
        import xarray
    # An index would load its whole coordinate before any limit is checked.
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "create_default_indexes": False}
    options |= {"cache": False, "mask_and_scale": False, "decode_coords": False}
    with warnings.catch_warnings(action="ignore"):  # about a store's other files, and dimensions without names
        if kind == "NetCDF-3":
            groups = {"/": xarray.open_dataset(path, engine="scipy", **options)}
        elif kind == "Zarr":
            groups = xarray.open_groups(path, engine="zarr", consolidated=False, **options)
        else:
            groups = xarray.open_groups(path, engine="h5netcdf", **options)
    variables = {}
    for group, data in groups.items():
        stack.callback(data.close)
        for name, raw in data.variables.items():
            chunk = math.prod(raw.encoding.get("shards") or raw.encoding.get("chunks") or ()) * raw.dtype.itemsize
            limits.within(chunk, limits.UNPACKED_BYTES, "bytes in a chunk")
            fill = _DEFAULT_FILLS.get(raw.dtype.str[1:]) if kind != "Zarr" else None
            if fill and not raw.attrs.keys() & {"_FillValue", "missing_value"}:
                raw.attrs["_FillValue"] = raw.dtype.type(fill)
            decoded = _unpacked(name, raw)
            decoded.attrs[_RANGE] = _valid_range(name, raw)
            variables[f"{group}/{name}".lstrip("/")] = decoded
    return variables, {str(key): value for key, value in groups["/"].attrs.items()}


def _unpacked(name: object, raw: Any) -> Any:
    """Applies a variable's fill value, scale and offset, when it is read."""
    from xarray import conventions

    return conventions.decode_cf_variable(name, raw, decode_times=False, decode_timedelta=False)


def _valid_range(name: object, raw: Any) -> tuple[float, float]:
    """Gives the least and the greatest valid value as they are once unpacked. xarray ignores them."""
    from xarray import Variable

    given = np.ravel(raw.attrs.get(_RANGE, ()))
    ends = given if len(given) == 2 else [raw.attrs.get("valid_min"), raw.attrs.get("valid_max")]
    packing = {key: raw.attrs[key] for key in ("scale_factor", "add_offset", "_Unsigned") if key in raw.attrs}
    bounds = [-math.inf, math.inf]
    for side, end in enumerate(map(np.ravel, ends)):
        if end.dtype.kind not in "iuf" or raw.dtype.kind not in "iuf" or not end.size:
            continue
        if raw.dtype.kind == "f":
            end = end.astype(raw.dtype)
        # CF states the range as packed. Floats beside packed integers can only mean the unpacked values.
        if packing and (end.dtype.kind != "f" or raw.dtype.kind == "f"):
            packed = end.astype(raw.dtype) if np.array_equal(end.astype(raw.dtype), end) else end
            end = _unpacked(name, Variable("end", packed, packing)).values
            side = side if np.all(packing.get("scale_factor", 1) > 0) else 1 - side
        bounds[side] = end[0]
    return bounds[0], bounds[1]


def _valid(variable: Any) -> Array:
    """Reads a variable, with a gap for each value outside its valid range."""
    values, (low, high) = variable.values, variable.attrs[_RANGE]
    if values.dtype.kind in "iuf" and (outside := (values < low) | (values > high)).any():
        return np.where(outside, np.nan, values)
    return values


@dataclass
class _Reader:
    problem: Problem
    notes: list[str]
    names: GroupNames

    def __post_init__(self) -> None:
        self.remarks = SignalNotes()

    def group_per_shot(self, variables: Variables, groups: list[str]) -> Iterator[Shot]:
        by_group: dict[str, Variables] = {}
        for name, variable in variables.items():
            group, _, inner = name.partition("/") if "/" in name else ("", "", name)
            by_group.setdefault(group, {})[inner] = variable
        self.names.shorten({inner: None for own in by_group.values() for inner in own}, self.problem)
        for group in groups:
            own = by_group.get("", {}) | by_group[group]
            yield self._shot(int(group), own, self._clocks(own), "")

    def batches(self, variables: Variables, lone_number: Callable[[], Any]) -> Iterator[Batch]:
        recorded, names = self.problem.recorded, short_names(variables, self.problem)
        paths = {short: name for name, short in names.items()}
        found = match_headers([recorded.shot, recorded.time], list(paths), strict=True)
        shot_name, time_name = (paths.get(found.get(key, ""), "") for key in (recorded.shot, recorded.time))
        shot, time, clocks = variables.get(shot_name), variables.get(time_name), self._clocks(variables)
        if shot is None and time is None and not clocks:
            raise InputError(
                f"it has no variable {recorded.shot!r} or {recorded.time!r}, only {listing(paths)}. "
                "Name them in [recorded] shot and time."
            )
        if shot is not None and shot.ndim > 1:
            raise InputError(f"{shot_name} has more than one dimension.")
        if shot is None or not shot.ndim or (shot.size == 1 and any(shot.dims != variables[c].dims for c in clocks)):
            number = lone_number() if shot is None else shot.values.item()
            first = {} if shot is None else dict.fromkeys(shot.dims, 0)
            own = {name: v.isel(first, missing_dims="ignore") for name, v in variables.items()}
            yield from shot_batches([self._shot(number, own, clocks, shot_name)], self.problem)
        elif all(set(variables[clock].dims) <= set(shot.dims) for clock in clocks):
            unit = {} if time is None else {"time_unit": self._unit(time_name, time)}
            problem = self.problem.model_copy(update={"recorded": recorded.model_copy(update=unit)})
            table = _long_table({names[name]: v for name, v in variables.items()}, shot.dims[0], self.notes)
            yield from table_batches((chunk.decoded(recorded.encoding) for chunk in table), problem, self.notes)
        else:
            yield from shot_batches(self._grid(variables, shot_name, clocks), self.problem)

    def _clocks(self, variables: Variables) -> list[str]:
        """The variables that are times: the one that the campaign names, and axes with such a name or unit."""
        named, clocks = fold(self.problem.recorded.time), []
        leaves = {name.rpartition("/")[2] for name in variables}
        for name, variable in variables.items():
            leaf, unit = name.rpartition("/")[2], str(variable.attrs.get("units", "")).strip().partition(" ")[0]
            is_axis = variable.dims == (leaf,) and variable.dtype.kind in "iuf"
            stands_alone = variable.ndim == 1 and variable.dims[0] not in leaves
            signs = bool(_TIME.search(leaf)) + bool(time_unit(unit))
            if (
                (variable.ndim and named in (fold(name), fold(leaf)))
                or (is_axis and signs)
                or (stands_alone and signs == 2)
            ):
                clocks.append(name)
        return sorted(clocks, key=lambda name: named not in (fold(name), fold(name.rpartition("/")[2])))

    def _unit(self, name: str, time: Any) -> str:
        label = str(time.attrs.get("units", "s")).strip().partition(" ")[0] or "s"
        if (unit := stated_unit(self.problem.recorded) or time_unit(label)) is None:
            raise InputError(f"{name} is in {time.attrs['units']!r}. State its unit in [recorded] time_unit.")
        return unit

    def _grid(self, variables: Variables, shot_name: str, clocks: list[str]) -> Iterator[Shot]:
        [dimension] = variables[shot_name].dims
        timed = {dim for clock in clocks for dim in variables[clock].dims}
        shared = {name: v for name, v in variables.items() if timed & set(v.dims)}
        for i in range(variables[shot_name].size):
            own = {name: v.isel({dimension: i}) for name, v in variables.items() if dimension in v.dims}
            yield self._shot(own[shot_name].values, shared | own, clocks, shot_name, padded=True)

    def _shot(self, number: Any, variables: Variables, clocks: list[str], shot_name: str, padded: bool = False) -> Shot:
        if not float(number).is_integer():
            raise InputError(f"the shot number {number} is not a whole number.")
        limits.within(sum(v.size for v in variables.values()), limits.SHOT_VALUES, "values in one shot")
        axes: dict[tuple[str, str], str] = {}  # by group and dimension, its clock
        for name in clocks:
            if variables[name].ndim == 1:
                axes.setdefault((name.rpartition("/")[0], variables[name].dims[0]), name)
        seconds = {
            name: in_seconds(Axis(variables[name].values), self.problem.recorded, self._unit(name, variables[name]))
            for name in axes.values()
        }
        signals = {name: v for name, v in variables.items() if name not in (shot_name, *seconds)}
        shot, by_clock = Shot(int(float(number))), dict[str, list[str]]()
        for name, short in self.names.shorten(signals, self.problem).items():
            variable, clock = signals[name], _clock_of(name, signals[name], axes)
            if clock and variable.dtype.kind in "biuf":
                shot.add_trace(short, seconds[clock], _valid(variable.transpose(variables[clock].dims[0], ...)))
                by_clock.setdefault(clock, []).append(short)
            elif clock or variable.size > MOST_IN_A_SCALAR:
                self.remarks.add("skipped as neither a signal of numbers nor a scalar.", short, shot.number)
            elif name.rpartition("/")[2] not in variable.dims:
                shot.add_scalar(short, _valid(variable))
        for names in by_clock.values() if padded else ():  # a grid pads each shot to the times of all the others
            own = {name: shot.traces[name] for name in names if name in shot.traces}
            filled = [~np.isnan(t.values).reshape(len(t.time), -1).all(axis=1) for t in own.values()]
            if filled and (kept := np.any(filled, axis=0)).any():
                shot.traces |= {name: Trace(t.time[kept], t.values[kept]) for name, t in own.items()}
        return shot


def _clock_of(name: str, variable: Any, axes: Mapping[tuple[str, str], str]) -> str | None:
    """A dimension belongs to the variable's own group, or else to the nearest one around it."""
    group = name
    while group:
        group = group.rpartition("/")[0]
        if clock := next((axes[group, dim] for dim in variable.dims if (group, dim) in axes), None):
            return clock
    return None


def _long_table(variables: Variables, dimension: object, notes: list[str]) -> Iterator[Chunk]:
    columns = {name: variable for name, variable in variables.items() if dimension in variable.dims}
    if skipped := [name for name in variables if name not in columns]:
        notes.append(f"Skipped as not varying with the shot: {listing(skipped)}.")
    headers = distinct_headers(columns)
    length = next(iter(columns.values())).sizes[dimension]
    width = sum(variable.size for variable in columns.values()) // max(length, 1)
    limits.within(width, limits.CELL_CHARACTERS, "values in one row")
    step = rows_per_chunk(width)
    for start in range(0, length, step):
        parts = [v.isel({dimension: slice(start, start + step)}).transpose(dimension, ...) for v in columns.values()]
        cells = [_valid(part) if part.ndim == 1 else _valid(part).tolist() for part in parts]
        yield Chunk(headers, range(start + 1, start + len(cells[0]) + 1), cells)
