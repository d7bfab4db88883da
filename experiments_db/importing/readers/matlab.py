"""Reads MAT files up to version 7: the cell arrays `fields` and `values`, or a vector for each column."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.importing.readers.shots import number_in_name
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import match_headers
from experiments_db.vocabulary.problem import Recorded
from experiments_db.vocabulary.records import Array

_HEADER_BYTES = 128
_COMPRESSED = 15  # the type of an element
_MOST_CHANNELS = limits.CELL_CHARACTERS // 25  # a row of a profile passes through one cell, as text


def read_matlab(path: Path, recorded: Recorded, notes: list[str], lone: int | None = None) -> Iterator[Chunk]:
    from scipy import io

    _check_unpacked_size(path)
    with path.open("rb") as file:
        declared = sum(int(np.prod(shape, dtype=object)) for _, shape, _ in io.whosmat(file))
        limits.within(declared, limits.SHOT_VALUES, "values in a MAT file")
        variables = {name: value for name, value in io.loadmat(file).items() if not name.startswith("__")}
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


def _check_unpacked_size(path: Path) -> None:
    """SciPy unpacks whole variables, so their size is counted first, in pieces."""
    size = path.stat().st_size
    limits.within(size, limits.UNPACKED_BYTES, "bytes in a MAT file")
    with path.open("rb") as file:
        order = "<" if file.read(_HEADER_BYTES).endswith(b"IM") else ">"
        while len(tag := file.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            end, stream = file.tell() + length, zlib.decompressobj()
            while kind == _COMPRESSED and (piece := file.read(min(1 << 14, end - file.tell()))):
                size += len(stream.decompress(piece))
                limits.within(size, limits.UNPACKED_BYTES, "bytes when unpacked")
            file.seek(end)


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
        raise InputError("it has neither the cell arrays fields and values, nor a vector for each column.")
    if skipped := [name for name in variables if name not in kept]:
        notes.append(f"Skipped as not vectors of {length} values: {listing(skipped)}.")
    return distinct_headers(kept), list(map(_column, kept.values()))
