"""Reads recorded files, and servers, into batches of shots."""

import hashlib
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.importing.findings import Results
from experiments_db.importing.readers import limits
from experiments_db.importing.readers.cells import CellReader
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.importing.readers.dumps import is_dump, read_vocs
from experiments_db.importing.readers.formats import damage_explained, file_batches, format_of, table_chunks
from experiments_db.importing.readers.groups import GroupedSource, GroupNames
from experiments_db.importing.readers.mdsplus import SCHEME, read_mdsplus
from experiments_db.importing.readers.shots import UNNUMBERED, shot_batches
from experiments_db.importing.readers.tables import table_batches
from experiments_db.importing.readers.text import find_encoding
from experiments_db.importing.readers.time_axis import refusing_long_traces
from experiments_db.importing.readers.zarr_stores import checked_digest, is_zarr
from experiments_db.importing.sources import Source, naming
from experiments_db.vocabulary.errors import InputError, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Batch, Origin


def open_source(
    name: str | Path, problem: Problem, *, simulated: bool = False, lone: int | None = None, whole: bool = True
) -> Source:
    """A file, or an mdsplus:// address, as a source. Its shots are read as they are asked for.

    With `lone`, a file that does not number its samples holds one shot, of that number. Unless that is `whole`, no
    result is expected of it.
    """
    origin: Origin = "simulated" if simulated else "measured"
    notes: list[str] = []
    if isinstance(name, str) and name.startswith(SCHEME):
        batches = refusing_long_traces(shot_batches(read_mdsplus(name, problem, notes), problem), problem)
        return Source(name, batches, hashlib.sha256(name.encode(errors="replace")).hexdigest(), origin, notes)
    with _regular_file(name) as path:
        if format_of(path) == "Zarr":
            with damage_explained("Zarr"):
                sha256 = checked_digest(path)
        else:
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    shown = str(path.resolve()).encode(errors="surrogateescape").decode(errors="backslashreplace")
    groups = GroupNames()
    batches = refusing_long_traces(file_batches(path.resolve(), problem, notes, groups, lone), problem)
    if lone is not None and whole:
        batches = _noting_results(batches, problem, notes, lone)
    return GroupedSource(shown, batches, sha256, origin, notes, groups)


def _noting_results(batches: Iterator[Batch], problem: Problem, notes: list[str], lone: int) -> Iterator[Batch]:
    """Notes why the traces of the one shot that is wanted give an outcome no value, as an import would."""
    results = Results(problem)
    for batch in batches:
        for i, own in enumerate(batch.traces):
            if not batch.numbers or lone in (UNNUMBERED, batch.numbers[i]):
                results.add(Batch(None, traces=[own]), declared_headers(problem, list(own)))
        yield batch
    notes += results.notes()


def frame_source(table: pd.DataFrame, problem: Problem, *, simulated: bool = False, lone: int | None = None) -> Source:
    """A DataFrame as a source, which is known by its content. An index with a name counts as a column."""
    table = table.reset_index([name for name in table.index.names if name is not None and name not in table] or [])
    headers, notes = distinct_headers(table.columns), list[str]()
    # A `lone` shot is not stored as a source, so it needs no digest, and its numbers can stay arrays.
    columns = [
        column.to_numpy()
        if lone is not None and isinstance(column.dtype, np.dtype) and column.dtype.kind in "if"
        else column.astype(object).where(column.notna(), None).tolist()
        for _, column in table.items()
    ]
    sha256 = hashlib.sha256(ascii([headers, columns] if lone is None else headers).encode()).hexdigest()
    size = rows_per_chunk(len(headers))
    chunks = (
        Chunk(headers, range(first + 1, min(first + size, len(table)) + 1), [c[first : first + size] for c in columns])
        for first in range(0, len(table), size)
    )
    batches = table_batches((chunk.decoded(problem.recorded.encoding) for chunk in chunks), problem, notes, lone)
    origin: Origin = "simulated" if simulated else "measured"
    return Source(f"DataFrame {sha256[:12]}", refusing_long_traces(batches, problem), sha256, origin, notes)


def read_table(name: str | Path, problem: Problem) -> pd.DataFrame:
    """A file's rows in their own order, read as an import would read them. The index holds their line numbers."""
    chunks = raw_rows(name, problem)
    with naming(str(name)):
        chunks = list(map(CellReader(problem, chunks[0].headers).read, chunks))
    return pd.concat(
        pd.DataFrame(dict(zip(chunk.headers, chunk.columns, strict=True)), pd.Index(chunk.lines, name=chunk.unit))
        for chunk in chunks
    )


def raw_rows(name: str | Path, problem: Problem) -> list[Chunk]:
    """A table with its cells as they are written."""
    notes: list[str] = []
    with _regular_file(name) as path, damage_explained(kind := format_of(path)):
        if not (chunks := list(table_chunks(path, kind, problem, notes) or ())):
            raise InputError("it holds no rows of a table.")
    for note in notes:
        warn(f"{name}: {note}")
    return chunks


def first_rows(name: str | Path, problem: Problem) -> Chunk | None:
    """The start of a table with its cells as they are written, or None where the source is no table."""
    if str(name).startswith(SCHEME):
        return None
    with _regular_file(name) as path, damage_explained(kind := format_of(path)):
        return next(table_chunks(path, kind, problem, []) or iter(()), None)


def stated_vocs(name: str | Path, problem: Problem) -> dict[str, Any]:
    """The problem that a dump of Xopt or Badger states, by part. Any other source states none."""
    if str(name).startswith(SCHEME):
        return {}
    with _regular_file(name) as path, damage_explained(kind := format_of(path)):
        encoding = find_encoding(path, problem.recorded.encoding, []) if kind == "text" else None
        return read_vocs(path, encoding) if encoding and is_dump(path, encoding) else {}


@contextmanager
def _regular_file(name: str | Path) -> Iterator[Path]:
    path = Path(name)
    with naming(str(path)):
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode) and is_zarr(path):
                yield path
                return
            if stat.S_ISDIR(status.st_mode):
                raise InputError(f"it is a directory. Name the files in it, as in {path / '*.csv'}.")
            if not stat.S_ISREG(status.st_mode):
                raise InputError("it is a pipe or a device. Save its content to a file first.")
            if not status.st_size:
                raise InputError("it is empty.")
            limits.within(status.st_size, limits.FILE_BYTES, "bytes in a file")
            yield path
        except (OSError, ValueError) as error:
            raise InputError(f"{getattr(error, 'strerror', error)}.") from None
