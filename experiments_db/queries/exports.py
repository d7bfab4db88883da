"""Writes a table of shots as CSV, JSON or Parquet."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trace

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def plain_rows(table: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Rows of plain Python values, with None for each gap."""
    columns = (column.astype(object).where(column.notna(), None).tolist() for _, column in table.items())
    return zip(*columns, strict=True)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Objects for strict JSON, which has no infinity either."""
    names = list(map(str, table))
    return [
        {name: None if cell in (math.inf, -math.inf) else cell for name, cell in zip(names, row, strict=True)}
        for row in plain_rows(table)
    ]


def strict_json(text: str) -> Any:
    """Stored JSON, with None for what is not finite."""
    return json.loads(text, parse_constant=lambda _: None)


def plain_trace(trace: Trace) -> dict[str, Any]:
    """A trace for strict JSON."""
    values = trace.values
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, None)  # type: ignore[call-overload]
    return {"time": trace.time.tolist(), "values": values.tolist()}


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    text = cell.lstrip("'") if isinstance(cell, str) else ""  # text that looks guarded gets a guard too, to read back
    risky = text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky else cell


def _csv(table: pd.DataFrame) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (list(table), *plain_rows(table)))
    return text.getvalue().encode()


def _json(table: pd.DataFrame) -> bytes:
    return json.dumps(records(table), allow_nan=False).encode() + b"\n"


def _parquet(table: pd.DataFrame) -> bytes:
    from pandas.api.types import infer_dtype

    mixed = [name for name, column in table.items() if infer_dtype(column).startswith("mixed")]
    return table.astype(dict.fromkeys(mixed, "string")).to_parquet(index=False)


WRITERS: dict[str, Callable[[pd.DataFrame], bytes]] = {"csv": _csv, "json": _json, "parquet": _parquet}


def format_for(path: Path, style: str | None) -> str:
    """Gives the format that was asked for, or else the one that a file's ending says."""
    style = style or path.suffix[1:].lower()
    if style not in WRITERS:
        raise InputError(f"{path}: end the name in .csv, .json or .parquet, or give --format.")
    return style
