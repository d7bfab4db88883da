"""Reads recorded files, and servers, into batches of shots."""

import hashlib
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments_db.errors import InputError
from experiments_db.importing import Source, naming
from experiments_db.problem import Problem
from experiments_db.readers import limits
from experiments_db.readers.chunks import Chunk
from experiments_db.readers.formats import damage_explained, file_batches, format_of, table_chunks
from experiments_db.readers.mdsplus import SCHEME, read_mdsplus
from experiments_db.readers.shots import shot_batches
from experiments_db.records import Origin


def open_source(name: str | Path, problem: Problem, *, simulated: bool = False) -> Source:
    """A file, or an mdsplus:// address, as a source. Its shots are read as they are asked for."""
    origin: Origin = "simulated" if simulated else "measured"
    notes: list[str] = []
    if isinstance(name, str) and name.startswith(SCHEME):
        batches = shot_batches(read_mdsplus(name, problem.recorded, notes), problem)
        return Source(name, batches, hashlib.sha256(name.encode(errors="replace")).hexdigest(), origin, notes)
    with _regular_file(name) as path, path.open("rb") as file:
        format_of(path)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    shown = str(path.resolve()).encode(errors="surrogateescape").decode(errors="backslashreplace")
    return Source(shown, file_batches(path.resolve(), problem, notes), sha256, origin, notes)


def first_rows(name: str | Path, problem: Problem) -> Chunk | None:
    """The start of a table with its cells as they are written, or None where the source is no table."""
    if str(name).startswith(SCHEME):
        return None
    with _regular_file(name) as path, damage_explained(kind := format_of(path)):
        return next(table_chunks(path, kind, problem, []) or iter(()), None)


@contextmanager
def _regular_file(name: str | Path) -> Iterator[Path]:
    path = Path(name)
    with naming(str(path)):
        try:
            status = path.stat()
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
