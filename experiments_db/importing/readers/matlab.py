"""Reads MAT files: the cell arrays `fields` and `values`, a vector for each column, or structs of either."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.importing.readers.groups import GroupNames, short_names
from experiments_db.importing.readers.matlab_files import load_matlab
from experiments_db.importing.readers.shots import Shot, number_in_name
from experiments_db.importing.readers.time_axis import Axis, in_seconds
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import fold, match_headers
from experiments_db.vocabulary.problem import Problem, Recorded
from experiments_db.vocabulary.records import Array

_MOST_CHANNELS = limits.CELL_CHARACTERS // 25  # a row of a profile passes through one cell, as text
_SAMPLES = ("data", "values", "value", "signal", "y")  # the field that holds a signal, beside its times

Struct = dict[str, Any]


def read_matlab(path: Path, problem: Problem, notes: list[str], lone: int | None = None) -> Iterator[Chunk] | None:
    """None for a file whose signals have times of their own, which `matlab_shots` reads."""
    if _traced(content := load_matlab(path), problem.recorded):
        return None
    _note_objects([flat := _flat(content)], notes)
    flat = {name: value for name, value in flat.items() if value is not None}
    variables = {short: flat[name] for name, short in short_names(flat, problem).items()}
    return _table(path, variables, problem.recorded, notes, lone)


def matlab_shots(
    path: Path, problem: Problem, notes: list[str], groups: GroupNames, lone: int | None = None
) -> Iterator[Shot]:
    recorded, skipped = problem.recorded, dict[str, None]()
    structs = [_flat(struct) for struct in _traced(load_matlab(path), recorded)]
    _note_objects(structs, notes)
    layouts = [_layout(flat, recorded) for flat in structs]
    stored_as = groups.shorten({signal: None for _, signals in layouts for signal in signals}, problem)
    for place, (flat, (clocks, signals)) in enumerate(zip(structs, layouts, strict=True), 1):
        names = {stored_as[signal]: name for signal, name in signals.items()}
        if key := match_headers([recorded.shot], list(names)).get(recorded.shot):
            number = _cell(flat[names.pop(key)])
        else:
            number = number_in_name(path, lone) if len(structs) == 1 else None
        if not isinstance(number, int | float) or not float(number).is_integer():
            raise InputError(f"struct {place} has no whole number in a field {recorded.shot!r}. See [recorded] shot.")
        shot = Shot(int(number))
        for short, name in names.items():
            values, around = flat[name], [group for group in clocks if name.startswith(f"{group}/") or not group]
            time = flat[clocks[max(around, key=len)]] if around else np.empty(0)
            if values.size <= 1 and not values.dtype.hasobject:
                shot.add_scalar(short, values)
            elif values.dtype.kind in "biuf" and time.size in values.shape:
                shot.add_trace(short, in_seconds(Axis(time), recorded, "s"), values)
            else:
                skipped[short] = None
        yield shot
    if skipped:
        notes.append(f"Skipped as neither a signal nor a scalar: {listing(skipped)}.")


def _layout(flat: Struct, recorded: Recorded) -> tuple[dict[str, str], dict[str, str]]:
    """Gives the field of each group's times, and that of each signal. With time and data, a struct ip is signal ip."""
    clocks = {name.rpartition("/")[0]: name for name in flat if _is_clock(name, flat[name], recorded)}
    signals = {
        group if group in clocks and group and leaf.lower() in _SAMPLES else name: name
        for name, value in flat.items()
        if name not in clocks.values() and value is not None
        for group, _, leaf in [name.rpartition("/")]
    }
    return clocks, signals


def _note_objects(flats: list[Struct], notes: list[str]) -> None:
    if objects := {name: None for flat in flats for name, value in flat.items() if value is None}:
        notes.append(
            f"Skipped as objects, such as a string, datetime or table: {listing(objects)}. "
            "Save them as char or double, or with table2struct."
        )


def _is_clock(name: str, value: Any, recorded: Recorded) -> bool:
    named = fold(name.rpartition("/")[2]) in (fold(recorded.time), *(("t", "times") * ("/" in name)))
    return named and isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and 1 < value.size in value.shape


def _traced(content: Struct, recorded: Recorded) -> list[Struct]:
    """A struct for each shot, where each has its own times, or each of its signals has. Otherwise none."""

    def clocks(struct: Struct) -> list[str]:
        return [name for name, value in _flat(struct).items() if _is_clock(name, value, recorded)]

    for value in content.values():
        if isinstance(value, list) and any(map(clocks, value)):
            return value
        if isinstance(value, dict) and len(content) == 1 and (inner := _traced(value, recorded)):
            return inner
    flat, found = _flat(content), clocks(content)
    sampled = any(f"{name.rpartition('/')[0]}/{leaf}" in flat for name in found for leaf in _SAMPLES[:-1])
    return [content] if len(found) > 1 or sampled else []


def _flat(struct: Struct, prefix: str = "") -> dict[str, Any]:
    """Arrays by path. An array of structs gives a column for each field."""
    flat: dict[str, Any] = {}
    for name, value in struct.items():
        if isinstance(value, list):
            rows = [_flat(one) for one in value]
            fields = dict.fromkeys(field for row in rows for field in row)
            cells = {field: [row.get(field) for row in rows] for field in fields}
            value = {
                field: None if all(cell is None for cell in own) else np.fromiter(own, object, len(own))
                for field, own in cells.items()
            }
        flat |= _flat(value, f"{prefix}{name}/") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _table(path: Path, variables: Struct, recorded: Recorded, notes: list[str], lone: int | None) -> Iterator[Chunk]:
    read = _fields if {"fields", "values"} <= variables.keys() else _vectors
    headers, columns = read(variables, recorded, notes)
    length = len(columns[0])
    found = match_headers([recorded.shot, recorded.time], headers)
    if recorded.shot not in found and recorded.time in found:
        headers, columns = [recorded.shot, *headers], [np.full(length, number_in_name(path, lone)), *columns]
    step = rows_per_chunk(len(headers))
    for start in range(0, length, step):
        lines = range(start + 1, min(start + step, length) + 1)
        yield Chunk(headers, lines, [column[start : start + step] for column in columns])


def _cell(value: Any) -> Any:
    while isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return (value.ravel().tolist() or None) if isinstance(value, np.ndarray) else value


def _column(values: Array) -> Array | list[Any]:
    return list(map(_cell, values)) if values.dtype.hasobject else values


def _profiles(arrays: dict[str, Array], recorded: Recorded, notes: list[str]) -> tuple[int, dict[str, Array]]:
    """The number of times, or 0 without any, and each matrix with an axis of that length, as a cell per time."""
    time = match_headers([recorded.time], list(arrays)).get(recorded.time)
    if time is None or (length := arrays[time].size) < 2 or length not in arrays[time].shape:
        return 0, {}
    profiles = {}
    for name, matrix in arrays.items():
        fits = matrix.ndim == 2 and length in matrix.shape and 1 < matrix.size // length <= _MOST_CHANNELS
        if fits and matrix.dtype.kind in "iuf":
            profiles[name] = np.fromiter(matrix if len(matrix) == length else matrix.T, object, length)
            if matrix.shape == (length, length):
                notes.append(f"{name} has as many rows as columns, and its rows were taken for the times.")
    return length, profiles


def _fields(
    variables: dict[str, Array], recorded: Recorded, notes: list[str]
) -> tuple[list[str], list[Array | list[Any]]]:
    headers, values = distinct_headers(map(_cell, variables["fields"].ravel())), variables["values"]
    if values.ndim != 2 or len(headers) not in values.shape:
        raise InputError(f"it has {len(headers)} fields, but its values have the shape {values.shape}.")
    columns = list(values.T if values.shape[1] == len(headers) else values)
    if values.dtype.hasobject and len(columns[0]) == 1:  # one cell per field, with all of its samples
        arrays = {header: column[0] for header, column in zip(headers, columns, strict=True)}
        columns = [array.ravel() for array in (arrays | _profiles(arrays, recorded, notes)[1]).values()]
        length = max(map(len, columns))
        if uneven := [h for h, column in zip(headers, columns, strict=True) if len(column) not in (0, 1, length)]:
            raise InputError(f"{listing(uneven)} should have {length} values, as the other fields have.")
        columns = [np.resize(column if len(column) else np.nan, length) for column in columns]
    return headers, list(map(_column, columns))


def _vectors(
    variables: dict[str, Array], recorded: Recorded, notes: list[str]
) -> tuple[list[str], list[Array | list[Any]]]:
    arrays = {name: v for name, v in variables.items() if isinstance(v, np.ndarray) and v.dtype.kind in "biufUO"}
    times, profiles = _profiles(arrays, recorded, notes)
    vectors = {name: value.ravel() for name, value in (arrays | profiles).items() if value.size in value.shape}
    length = times or max(map(len, vectors.values()), default=0)  # a radius may be longer than the times
    kept = {name: np.resize(value, length) for name, value in vectors.items() if length and len(value) in (1, length)}
    if not kept:
        fault = "it has neither the cell arrays fields and values, nor a vector for each column. Save a table as CSV."
        raise InputError(" ".join([fault, *notes]))
    if skipped := [name for name in variables if name not in kept]:
        notes.append(f"Skipped as not vectors of {length} values: {listing(skipped)}.")
    return distinct_headers(kept), list(map(_column, kept.values()))
