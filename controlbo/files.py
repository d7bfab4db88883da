"""Writes files that a reader never sees half of."""

import os
import uuid
from pathlib import Path

from experiments_db.vocabulary.errors import InputError


def write_whole(target: Path, data: bytes, mode: int | None = None) -> int:
    draft = target.with_name(f".controlbo-{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if mode is not None:
                draft.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()
    return len(data)


def write_new(target: Path, data: bytes, mode: int = 0o666) -> None:
    """Never replaces a file, and leaves none behind if the disk is full."""
    made = False
    try:
        with open(target, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            made = True
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if made:
            target.unlink()
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
