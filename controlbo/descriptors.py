"""Reads the tables of `descriptors` that a declaration names, and reduces each to a few coordinates."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments_db.vocabulary.errors import InputError, listing, nearest, warn
from experiments_db.vocabulary.inputs import Descriptors, Variable
from experiments_db.vocabulary.records import Array

if TYPE_CHECKING:
    import pandas as pd

MAX_CHOICES = 100_000
MOST_COORDINATES = 16  # more descriptors than this, or than there are choices, become principal components
OWN_SHARE = 0.5  # of the variance between a few choices, which is taken to be unrelated to their descriptors
TWINS_APART = 0.3  # choices whose descriptors are all the same are still not one choice


def described(table: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Gives the table, the name and the entry of each input that has descriptors."""
    for key in ("parameters", "context"):
        for name, entry in table[key].items() if isinstance(table.get(key), dict) else ():
            if isinstance(entry, dict) and entry.get("descriptors") is not None:
                yield key, name, entry


def with_descriptors(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Gives a declaration with the choices and the coordinates of each such input. Raises ValueError with the cause."""
    for key, name, entry in list(described(table)):
        try:
            table = table | {key: table[key] | {name: entry | _read(entry, folder)}}
        except InputError as error:
            raise ValueError(f"[{key}.{name}] descriptors: {error}") from None
    return table


def file_digest(path: Path) -> str:
    """Of a file's content, as its time may be too coarse to show an edit. It is empty for what cannot be read."""
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def as_rows(table: "pd.DataFrame") -> "pd.DataFrame":
    """An index that is more than a count of the rows becomes the first column."""
    return table.reset_index() if table.index.name or table.index.dtype.kind not in "iu" else table


def _read(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    source, wanted = entry["descriptors"], entry.get("choices")
    if isinstance(source, str):
        source = folder / source
        rows = _rows_of_file(source, file_digest(source), str(entry.get("by", "")))
    elif hasattr(source, "columns"):
        rows = as_rows(source)
    else:
        raise InputError(f"give the name of a table's file, or a DataFrame, and not {source!r:.60}.")
    rows = rows.rename(columns=str)
    by = entry.get("by", next(iter(rows), ""))
    if not isinstance(by, str) or list(rows).count(by) != 1:
        raise InputError(
            f"there is no single column {by!r:.60} to take the choices from. {nearest(str(by), rows.columns)}"
        )
    choices = _choices(rows[by])
    picked = _picked(choices, wanted) if isinstance(wanted, list) else list(range(len(choices)))
    found = Descriptors(entry["descriptors"] if isinstance(source, Path) else "the DataFrame")
    others = sorted(set(range(len(choices))) - set(picked))
    coordinates = _coordinates(_numbers(rows.drop(columns=by)))[picked + others]
    apart = np.sqrt(2 * coordinates[: len(picked)].var(axis=0, ddof=1).sum()) if len(picked) > 1 else 1.0
    found.coordinates, found.others = coordinates / apart, [choices[row] for row in others]
    found.source = source
    return {"descriptors": found, "choices": [choices[row] for row in picked] if wanted is None else wanted}


@lru_cache(8)
def _rows_of_file(path: Path, digest: str, by: str) -> "pd.DataFrame":
    """The header is the line that names `by`, or else the first, since fingerprints have numbers for names."""
    from experiments_db.importing.readers import raw_rows, read_table
    from experiments_db.vocabulary.problem import Problem, Recorded

    line = None if by else 1
    by = by or raw_rows(path, Problem(recorded=Recorded(header_line=1)))[0].headers[0]
    return read_table(path, Problem(recorded=Recorded(key=by, header_line=line)))  # a key stays text


def _choices(column: "pd.Series[Any]") -> list[Any]:
    place = column.index.name or "row"
    if len(column) > MAX_CHOICES:
        raise InputError(f"there are more rows than the limit of {MAX_CHOICES:,}.")
    if column.isna().any():
        raise InputError(f"{place} {column.index[column.isna()][0]} has no {column.name}.")
    choices = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in column.tolist()]
    if (twice := column.duplicated()).any():
        raise InputError(f"{place} {column.index[twice][0]} has the {column.name} {column[twice].iloc[0]!r:.60} again.")
    return choices


def _picked(choices: list[Any], wanted: list[Any]) -> list[int]:
    variable, rows = Variable.model_construct(choices=choices), {choice: row for row, choice in enumerate(choices)}
    for choice in wanted:
        if not isinstance(choice, str | int | float) or variable.choice(choice) is None:
            raise InputError(
                f"there is no row for the choice {choice!r:.60}. {nearest(str(choice), map(str, choices))}"
            )
    return [rows[variable.choice(choice)] for choice in wanted]


def _numbers(rows: "pd.DataFrame") -> Array:
    """Gives the z-scores of each numeric column that varies. A gap counts as the column's mean."""
    import pandas as pd

    cells = rows.to_numpy(object)
    numbers = pd.to_numeric(pd.Series(cells.ravel()), errors="coerce").to_numpy(float).reshape(cells.shape)
    known = np.isfinite(numbers)
    words = (np.isnan(numbers) & ~pd.isna(cells)).sum(axis=0)
    numeric = known.sum(axis=0) > words
    if mixed := list(rows.columns[numeric & (words > 0)]):
        warn(f"The descriptor {listing(mixed)} has text among its numbers, which counts as the column's mean.")
    numbers = np.where(known, numbers, np.nan)[:, numeric]
    numbers = numbers[:, np.nanmax(numbers, axis=0, initial=-np.inf) > np.nanmin(numbers, axis=0, initial=np.inf)]
    if not numbers.size:
        raise InputError("no numeric column differs between the choices.")
    numbers = numbers / np.nanmax(np.abs(numbers), axis=0)  # so that no square overflows
    return np.nan_to_num((numbers - np.nanmean(numbers, axis=0)) / np.nanstd(numbers, axis=0))


def _coordinates(scores: Array) -> Array:
    """Gives (choices, k), in which the root mean square distance between two choices is 1."""
    count = len(scores)
    if scores.shape[1] > (most := min(MOST_COORDINATES, count - 1)):
        tall = count > scores.shape[1]
        variances, axes = np.linalg.eigh(scores.T @ scores if tall else scores @ scores.T)
        variances, axes = np.maximum(variances[::-1][:most], 0), axes[:, ::-1][:, :most]
        if most == count - 1:  # so many descriptors can tell any few choices apart, and most of them mean nothing
            variances = (1 - OWN_SHARE) * variances + OWN_SHARE * variances.mean() * (variances > 1e-9 * variances[0])
        scores = scores @ axes if tall else axes * np.sqrt(variances)
        scores = scores[:, variances > 1e-9 * variances[0]]
        scores = scores * np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])])
    coordinates = scores / np.sqrt(2 * scores.var(axis=0, ddof=1).sum())
    seen: dict[bytes, int] = {}
    twins = np.zeros(count)
    for row, key in enumerate(row.tobytes() for row in coordinates.round(6) + 0.0):
        twins[row] = seen[key] = seen.get(key, -1) + 1
    if twins.any():
        coordinates = np.column_stack([coordinates, TWINS_APART * (twins - twins.mean())])
    return coordinates
