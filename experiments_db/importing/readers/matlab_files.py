"""Loads a MAT file of any version: a struct as a dict, an array of structs as a list, and all else as arrays."""

import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

MOST_LEVELS = 20  # of structs and cells in each other. References in version 7.3 can also run in a circle
_HEADER_BYTES = 128
_COMPRESSED = 15  # the type of an element


def load_matlab(path: Path) -> dict[str, Any]:
    """An object of a class, such as a table or a string, is None."""
    with path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            return _from_hdf5(path)
    from scipy.io import matlab

    _check_unpacked_size(path)
    with path.open("rb") as file:
        codec = "utf-16-le" if file.read(_HEADER_BYTES).endswith(b"IM") else "utf-16-be"
        # SciPy cannot list a file with an object in it, and calls each object "None", so each variable goes alone.
        variables = [(name, own) for name, own in matlab.varmats_from_mat(file) if name]
    shapes = [shape for name, own in variables if name != "None" for _, shape, _ in matlab.whosmat(own)]
    limits.within(sum(map(math.prod, shapes)), limits.SHOT_VALUES, "values in a MAT file")
    content = {}
    for name, own in variables:
        value = matlab.loadmat(own, uint16_codec=codec)[name]
        if name == "None" and isinstance(value, matlab.MatlabOpaque):
            name = value[0][0].decode()
        content[name] = _plain(value, name, 0)
    return content


def _plain(value: Any, name: str, level: int) -> Any:
    limits.within(level, MOST_LEVELS, "levels of structs")
    if not isinstance(value, np.ndarray) or type(value).__name__.startswith("Matlab"):
        return None
    if value.dtype.kind == "U" and any("\ufffd" in text for text in value.flat):  # SciPy's mark for a broken character
        raise InputError(f"{name} holds text that cannot be decoded. Correct it in MATLAB, and save it again.")
    if value.dtype == object:
        cells = [None if _plain(cell, name, level + 1) is None else cell for cell in value.flat]
        if cells and all(cell is None for cell in cells):
            return None
        return np.fromiter(cells, object, len(cells)).reshape(value.shape)
    if not (fields := value.dtype.names):
        return value
    structs = [{key: _plain(one[key], f"{name}.{key}", level + 1) for key in fields} for one in value.ravel("F")]
    return structs[0] if len(structs) == 1 else structs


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


def _from_hdf5(path: Path) -> dict[str, Any]:
    """Version 7.3 is HDF5. Its arrays have their axes reversed, and a cell refers to its content."""
    import h5py

    from experiments_db.importing.readers.hdf5_storage import check_storage, refuse_links

    values = 0

    def load(item: Any, level: int) -> Any:
        nonlocal values
        limits.within(level, MOST_LEVELS, "levels of structs")
        kind = np.bytes_(item.attrs.get("MATLAB_class", b"")).decode()
        values += 1000 + math.prod(getattr(item, "shape", None) or ())  # opening an item costs as much as many values
        limits.within(values, limits.SHOT_VALUES * 10, "values in a MAT file")
        if "MATLAB_object_decode" in item.attrs or "MATLAB_sparse" in item.attrs:
            return None
        if isinstance(item, h5py.Group):
            fields = {name: load(inner, level + 1) for name, inner in item.items() if not name.startswith("#")}
            # In an array of structs, each field is a list of references that is no cell array.
            if fields and all(_refers(item[name]) and "MATLAB_class" not in item[name].attrs for name in fields):
                columns = (cells.ravel("F") for cells in fields.values())
                return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
            return fields
        if item.attrs.get("MATLAB_empty"):
            return np.empty((0, 0))
        limits.within(item.size, limits.SHOT_VALUES, "values in a MAT file")
        check_storage(item)
        array = np.atleast_2d(item[()]).T
        if _refers(item):
            cells = np.fromiter((load(file[reference], level + 1) for reference in array.flat), object, array.size)
            return cells.reshape(array.shape)
        if kind == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        return array

    def _refers(item: Any) -> bool:
        return isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype) is not None

    with h5py.File(path, "r") as file:
        refuse_links(file)
        return {name: load(item, 0) for name, item in file.items() if not name.startswith("#")}
