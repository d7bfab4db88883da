"""The form in which every reader of tables hands over its rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.text import decoded
from experiments_db.vocabulary.records import Array

MOST_ROWS = 10_000
MOST_CELLS = 500_000


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table."""

    headers: Sequence[str]
    lines: Sequence[int]
    columns: Sequence[Sequence[Any] | Array]
    unit: str = "row"  # what `lines` counts
    point_in_doubt: bool = False  # whether 1.234 may be a thousand and more, as where semicolons part the cells
    margin: int = 0  # empty columns to the left of the table
    units: Sequence[str] = ()  # from a row under the header, up to its last filled cell

    def only(self, kept: Sequence[bool]) -> "Chunk":
        columns = [c[list(kept)] if isinstance(c, np.ndarray) else list(compress(c, kept)) for c in self.columns]
        return replace(self, lines=list(compress(self.lines, kept)), columns=columns)

    def decoded(self, encoding: str | None) -> "Chunk":
        """Decodes the strings that a binary format hands over as bytes."""
        columns = list(self.columns)
        for i, (header, cells) in enumerate(zip(self.headers, columns, strict=True)):
            if isinstance(cells, np.ndarray) and cells.dtype.kind not in "OS":
                continue
            if any(issubclass(kind, bytes | list) for kind in set(map(type, cells))):
                rows = zip(self.lines, cells, strict=True)
                columns[i] = [decoded(cell, f"{self.unit} {line}: {header}", encoding) for line, cell in rows]
        return replace(self, columns=columns)


def rows_per_chunk(width: int) -> int:
    return min(MOST_ROWS, MOST_CELLS // max(width, 1))


def distinct_headers(cells: Iterable[object]) -> list[str]:
    """A name for each column: a repeated one becomes `name.1`, and an empty one `column 3`."""
    names = [str(cell).strip() or f"column {i}" for i, cell in enumerate(cells, 1)]
    limits.within(len(names), limits.COLUMNS, "columns")
    limits.within(max(map(len, names), default=0), limits.CELL_CHARACTERS, "characters in a header")
    taken, repeats, headers = set(names), Counter[str](), []
    for name in names:
        header = name
        while repeats[name] and header in taken:
            header = f"{name}.{repeats[name]}"
            repeats[name] += header in taken
        repeats[name] += 1
        taken.add(header)
        headers.append(header)
    return headers
