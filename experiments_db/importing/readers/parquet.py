"""Reads Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Array


def read_parquet(path: Path) -> Iterator[Chunk]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, page_checksum_verification=True) as file:
        names, metadata = file.schema_arrow.names, file.metadata
        # pandas stores an index without a name, which is only the position of each row before a filter or a sort.
        kept = [i for i, name in enumerate(names) if not name.startswith("__index_level_")]
        ranges = _named_ranges(file.schema_arrow.pandas_metadata or {}, metadata.num_rows)
        ranges = {name: numbers for name, numbers in ranges.items() if name not in names}
        headers = distinct_headers([*ranges, *(names[i] for i in kept)])
        limits.within(metadata.num_rows * len(headers), limits.FILE_VALUES, "values in a file")
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            largest = max((group.column(i).total_uncompressed_size for i in range(group.num_columns)), default=0)
            limits.within(largest, limits.UNPACKED_BYTES, "bytes in one column of a row group")
        first = 1
        for batch in file.iter_batches(rows_per_chunk(len(headers))):
            indexes = [list(numbers[first - 1 : first - 1 + len(batch)]) for numbers in ranges.values()]
            yield Chunk(headers, range(first, first + len(batch)), [*indexes, *(_cells(batch.column(i)) for i in kept)])
            first += len(batch)


def _named_ranges(pandas_metadata: dict[str, Any], rows: int) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers as its ends alone. One of another length is left from a cut."""
    indexes = [one for one in pandas_metadata.get("index_columns", ()) if isinstance(one, dict) and one.get("name")]
    ranges = {str(one["name"]): range(one["start"], one["stop"], one["step"]) for one in indexes}
    if cut := [name for name, numbers in ranges.items() if len(numbers) != rows]:
        raise InputError(f"its index {cut[0]} does not fit its {rows:,} rows. Save it again after reset_index().")
    return ranges


def _cells(column: Any) -> Array | list[Any]:
    from pyarrow import types

    # NumPy would turn integers with gaps into floats, and round the large ones.
    exact = types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count)
    return column.to_numpy(zero_copy_only=False) if exact else column.to_pylist()
