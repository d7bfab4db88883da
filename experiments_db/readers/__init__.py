"""Reads recorded files into batches of shots."""

import hashlib
from pathlib import Path

from experiments_db.errors import InputError
from experiments_db.importing import Source
from experiments_db.problem import Problem
from experiments_db.readers.delimited import read_delimited
from experiments_db.readers.tables import table_batches


def open_source(name: str | Path, problem: Problem) -> Source:
    """A file as a source. Its shots are read as they are asked for."""
    path = Path(name)
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return Source(str(path.resolve()), table_batches(read_delimited(path), problem), sha256)
