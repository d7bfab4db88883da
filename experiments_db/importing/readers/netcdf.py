"""Reads NetCDF: a long table as disruption-py writes it, or variables over shots and times."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.importing.readers.shots import Shot, number_in_name, shot_batches
from experiments_db.importing.readers.tables import table_batches
from experiments_db.importing.readers.time_axis import Axis, in_seconds, time_unit
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.headers import match_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Batch, Trace


def read_netcdf(
    path: Path, classic: bool, problem: Problem, notes: list[str], lone: int | None = None
) -> Iterator[Batch]:
    with needs_extra("netcdf", "NetCDF"):
        import h5netcdf  # noqa: F401  (xarray would report its absence in its own words)
        import xarray
    # An index would load its whole coordinate before any limit is checked.
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "create_default_indexes": False}
    with xarray.open_dataset(path, engine="scipy" if classic else "h5netcdf", cache=False, **options) as data:
        variables = {str(name): variable for name, variable in data.variables.items()}
        limits.within(sum(v.size for v in variables.values()), limits.FILE_VALUES, "values in a file")
        recorded = problem.recorded
        found = match_headers([recorded.shot, recorded.time], list(variables), strict=True)
        if not found:
            raise InputError(
                f"it has no variable {recorded.shot!r} or {recorded.time!r}, only {listing(variables)}. "
                "Name them in [recorded] shot and time."
            )
        shot_name, time_name = found.get(recorded.shot, ""), found.get(recorded.time, "")
        shot, time = variables.get(shot_name), variables.get(time_name)
        if time is not None and "time_unit" not in recorded.model_fields_set:
            unit = time_unit(str(time.attrs.get("units", "s")).strip().partition(" ")[0] or "s")
            if unit is None:
                raise InputError(f"{time_name} is in {time.attrs['units']!r}. State its unit in [recorded] time_unit.")
            problem = problem.model_copy(update={"recorded": recorded.model_copy(update={"time_unit": unit})})
        if shot is not None and shot.ndim > 1:
            raise InputError(f"{shot_name} has more than one dimension.")
        if shot is not None and shot.ndim and (time is None or set(time.dims) <= set(shot.dims)):
            yield from table_batches(_long_table(variables, shot.dims[0], notes), problem, notes)
        else:
            yield from shot_batches(_grid(path, variables, shot_name, time_name, problem, lone), problem)


def _long_table(variables: dict[str, Any], dimension: object, notes: list[str]) -> Iterator[Chunk]:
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
        cells = [part.values if part.ndim == 1 else part.values.tolist() for part in parts]
        yield Chunk(headers, range(start + 1, start + len(cells[0]) + 1), cells)


def _grid(
    path: Path, variables: dict[str, Any], shot_name: str, time_name: str, problem: Problem, lone: int | None
) -> Iterator[Shot]:
    shots = variables.get(shot_name)
    if shots is None or not shots.ndim:
        yield _shot(
            number_in_name(path, lone) if shots is None else shots.values, variables, shot_name, time_name, problem
        )
        return
    [dimension] = shots.dims
    for i in range(shots.size):
        own = {name: v.isel({dimension: i}) for name, v in variables.items() if dimension in v.dims}
        shared = {name: v for name, v in variables.items() if set(v.dims) & set(variables[time_name].dims)}
        yield _shot(own[shot_name].values, shared | own, shot_name, time_name, problem)


def _shot(number: int | Array, variables: dict[str, Any], shot_name: str, time_name: str, problem: Problem) -> Shot:
    if not float(number).is_integer():
        raise InputError(f"the shot number {number} is not a whole number.")
    limits.within(sum(v.size for v in variables.values()), limits.SHOT_VALUES, "values in one shot")
    shot, time = Shot(int(number)), variables.get(time_name)
    dimension = time.dims[0] if time is not None and time.ndim else None
    seconds = np.empty(0) if time is None else in_seconds(Axis(time.values), problem.recorded, "s")
    for name, variable in variables.items():
        if name == shot_name or (name == time_name and dimension):
            continue
        if dimension in variable.dims:
            shot.add_trace(name, seconds, variable.transpose(dimension, ...).values)
        elif name not in variable.dims:
            shot.add_scalar(name, variable.values)
    # A grid pads each shot to the times of all the others.
    filled = [~np.isnan(t.values).reshape(len(t.time), -1).all(axis=1) for t in shot.traces.values()]
    if filled and (kept := np.any(filled, axis=0)).any():
        shot.traces = {name: Trace(t.time[kept], t.values[kept]) for name, t in shot.traces.items()}
    return shot
