"""Knows a Zarr store, which is a folder, and checks it before a library opens it."""

import hashlib
import json
from pathlib import Path

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

_METADATA = (".zgroup", ".zarray", "zarr.json")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA)


def checked_digest(store: Path) -> str:
    """Of all its files. A store may name a codec that unpickles, or link to files outside it."""
    digest, size = hashlib.sha256(), 0
    for path in sorted(store.rglob("*")):
        inner = path.relative_to(store).as_posix()
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            raise InputError(f"{inner} is a link or a device, and those are not followed.")
        if path.is_dir():
            continue
        size += (own := path.stat().st_size)
        limits.within(size, limits.FILE_BYTES, "bytes in a file")
        if path.name in _METADATA:
            limits.within(own, limits.YAML_BYTES, "bytes of metadata")
            described = {key: value for key, value in json.loads(path.read_bytes()).items() if key != "attributes"}
            if "pickle" in json.dumps(described).lower():
                raise InputError(f"{inner} names a pickle, which could run code.")
        with path.open("rb") as file:
            digest.update(inner.encode(errors="replace") + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
