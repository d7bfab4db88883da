"""Checks how an HDF5 file keeps its values, before any is read. NetCDF-4 and MAT 7.3 are HDF5 too."""

import math
from contextlib import suppress
from typing import Any

import h5py

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

# By their numbers in the HDF Group's register, the filters that hdf5plugin brings.
_PLUGINS = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32008: "bitshuffle", 32015: "zstd", 32026: "Blosc2"}


def refuse_links(file: Any) -> None:
    """Refuses a link to another file, and a name that is no text."""

    def outside(name: bytes, link: Any) -> bytes | None:
        names.append(name)
        return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

    names: list[bytes] = []
    found = file.id.links.visit(outside, info=True)
    texts = [name.decode() for name in names]  # h5py would hand over as bytes a name that is not UTF-8
    if found:
        raise InputError(f"{texts[-1]} is a link to another file, and those are not followed.")


def check_storage(dataset: Any) -> None:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{dataset.name} keeps its values in another file, and those are not read.")
    if not dataset.chunks:
        return
    limits.within(math.prod(dataset.chunks) * dataset.dtype.itemsize, limits.UNPACKED_BYTES, "bytes in a chunk")
    pipeline = dataset.id.get_create_plist()
    for number, _, _, label in map(pipeline.get_filter, range(pipeline.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            with suppress(ModuleNotFoundError):
                import hdf5plugin  # noqa: F401  (it registers its filters)
        if not h5py.h5z.filter_avail(number):
            name = _PLUGINS.get(number) or label.decode(errors="replace")[:40] or "with no name"
            advice = (
                "In controlbo's checkout, run: pip install '.[hdf5]'" if number in _PLUGINS else "Repack it with gzip."
            )
            raise InputError(
                f"{dataset.name} is compressed by the filter {name} ({number}), which is not here. {advice}"
            )
