"""Tells a file's format from its content, and hands it to that format's reader."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.delimited import read_delimited
from experiments_db.importing.readers.dumps import is_dump, read_dump
from experiments_db.importing.readers.excel import read_excel
from experiments_db.importing.readers.groups import GroupNames
from experiments_db.importing.readers.json_rows import read_json_lines, read_json_list
from experiments_db.importing.readers.matlab import matlab_shots, read_matlab
from experiments_db.importing.readers.netcdf import read_arrays
from experiments_db.importing.readers.parquet import read_parquet
from experiments_db.importing.readers.shots import shot_batches
from experiments_db.importing.readers.tables import table_batches
from experiments_db.importing.readers.text import find_encoding
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Batch

_HDF5 = b"\x89HDF\r\n\x1a\n"
_SIGNATURES = {
    b"PK\x03\x04": "Excel",
    b"PAR1\x15": "Parquet",
    b"MATLAB 5.0": "MAT",
    b"MATLAB 7.3": "MAT",
    b"CDF\x01": "NetCDF-3",
    b"CDF\x02": "NetCDF-3",
}
_UNREAD = {
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed. Unpack it first",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run code. Save it as Parquet or CSV",
    (b"SQLite format 3",): "a database. Export its shots from its `history`, as Parquet",
    (b"%PDF-",): "a PDF. Save its table as CSV",
}
_JSON = re.compile(r'(?:\s*(?:#|//|```).*\n)*\s*(?:(?P<list>\[\s*[{\]])|\{\s*["}])')


def format_of(path: Path) -> str:
    if path.is_dir():
        return "Zarr"
    with path.open("rb") as file:
        head = file.read(4096)
    for starts, what in _UNREAD.items():
        if head.startswith(starts):
            raise InputError(f"it is {what}.")
    is_hdf5 = any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048))  # after a block of the user's own
    return next((name for start, name in _SIGNATURES.items() if head.startswith(start)), "HDF5" if is_hdf5 else "text")


@contextmanager
def damage_explained(kind: str) -> Iterator[None]:
    """The libraries behind the formats raise errors of every type on a damaged file."""
    try:
        yield
    except (ControlboError, Warning):
        raise
    except UnicodeDecodeError as error:
        text = f"{error.object!r:.60}"
        raise InputError(
            f"it holds {text}, which is not text in {error.encoding.upper()}. Save it with its text in UTF-8."
        ) from None
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(f"it cannot be read as {kind}, and may be damaged or cut short ({cause}).") from None


def table_chunks(
    path: Path, kind: str, problem: Problem, notes: list[str], lone: int | None = None
) -> Iterator[Chunk] | None:
    """The file's rows, or None for a format that holds arrays."""
    if kind == "Excel":
        return read_excel(path, problem, notes)
    if kind == "Parquet":
        return (chunk.decoded(problem.recorded.encoding) for chunk in read_parquet(path))
    if kind == "MAT":
        return read_matlab(path, problem, notes, lone)
    if kind != "text":
        return None
    encoding = find_encoding(path, problem.recorded.encoding, notes)
    if is_dump(path, encoding):
        return read_dump(path, encoding, problem, notes)
    with path.open(encoding=encoding) as file:
        start = _JSON.match(file.read(4096))
    if start is None:
        return read_delimited(path, encoding, problem, notes)
    return read_json_list(path, encoding) if start["list"] else read_json_lines(path, encoding)


def file_batches(
    path: Path, problem: Problem, notes: list[str], groups: GroupNames, lone: int | None = None
) -> Iterator[Batch]:
    kind = format_of(path)
    with damage_explained(kind):
        if (chunks := table_chunks(path, kind, problem, notes, lone)) is not None:
            yield from table_batches(chunks, problem, notes, lone)
            return
        from experiments_db.importing.readers import hdf5  # h5py is slow to import

        if kind == "MAT":
            yield from shot_batches(matlab_shots(path, problem, notes, groups, lone), problem)
        elif kind == "HDF5" and not hdf5.is_netcdf(path):
            yield from shot_batches(hdf5.read_hdf5(path, problem, notes, lone), problem)
        else:
            yield from read_arrays(path, kind, problem, notes, groups, lone)
