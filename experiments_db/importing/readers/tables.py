"""Turns a table, with one row per shot or one row per sample, into batches of shots."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pandas as pd

from experiments_db.importing.readers.cells import CellReader
from experiments_db.importing.readers.chunks import Chunk
from experiments_db.importing.readers.spool import Spool, plain_cells
from experiments_db.importing.readers.trial_tables import ended_trials, tool_of
from experiments_db.storage.schema import from_json
from experiments_db.vocabulary.columns import KEY, as_column
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.headers import declared_headers, match_headers
from experiments_db.vocabulary.outcomes import SECONDS
from experiments_db.vocabulary.problem import RESERVED, Problem
from experiments_db.vocabulary.records import Array, Batch, Trace
from experiments_db.vocabulary.tables import as_number

_INERT = re.compile(r"^'(?='*(?:\s*[=+@-]|[\t\r\n]))")
_DATE_HEADER = re.compile(r"(?<![a-z])(date|day)(?![a-z])", re.IGNORECASE)
_NEVER_RAN = ("proposed", "running", "abandoned")


def table_batches(
    chunks: Iterator[Chunk], problem: Problem, notes: list[str], lone: int | None = None
) -> Iterator[Batch]:
    """With `lone`, a table that has times and no shot numbers holds the samples of that one shot."""
    if (first := next(chunks, None)) is None:
        return
    recorded, chunks, headers = problem.recorded, chain([first], chunks), first.headers
    shot_name = recorded.shot
    if tuple(headers[: len(RESERVED)]) == RESERVED:
        shot_name, headers, chunks = "shot", _unexported(first).headers, _without_open_trials(chunks, notes)
    elif tool := tool_of(headers):
        chunks = ended_trials(chunks, tool, notes)
    found = match_headers([shot_name, recorded.time], headers, strict=True)
    key = declared_headers(problem, headers).get(KEY)
    shot, time = found.get(shot_name), found.get(recorded.time)
    if shot is None and lone is not None and time is not None:
        shot, headers = shot_name, [shot_name, *headers]
        chunks = (replace(c, headers=headers, columns=[np.full(len(c.lines), lone), *c.columns]) for c in chunks)
    if shot is None and shot_name != "shot" and lone is None:
        raise InputError(f"it has no column {shot_name!r}, which [recorded] shot names. {nearest(shot_name, headers)}")
    chunks = map(CellReader(problem, headers, list(found.values())).read, chunks)
    notes += _serial_dates(first)
    if recorded.key and key is None and shot is None and lone is None:
        notes.append(
            f"It has no column {recorded.key!r}, which [recorded] key names, so its rows are known by content."
        )
    if shot is None and key is None:
        for chunk in chunks:
            rows = zip(*(plain_cells(np.asarray(column)) for column in chunk.columns), strict=True)
            yield Batch(None, headers, list(rows))
        return
    time_is_named = "time" in recorded.model_fields_set
    if time == shot or (recorded.time in problem.names and not time_is_named):
        time = None
    others = [header for header in headers if header != shot]
    with tempfile.TemporaryFile() as file:
        spool, spans, keys = Spool(file), [], dict[str, int]()
        for chunk in chunks:
            columns = {h: np.asarray(column) for h, column in zip(headers, chunk.columns, strict=True)}
            numbers = _shot_numbers(columns.pop(shot), chunk) if shot else _key_places(columns, key or "", keys, chunk)
            spool.add([numbers, np.array(chunk.lines, dtype=np.int64), *columns.values()])
            if time:
                moments = pd.Series(pd.to_numeric(columns[time], errors="coerce"), dtype=float)
                spans.append(moments.groupby(numbers).agg(["min", "max"]))
        # One shot that was entered twice must not turn a whole logbook into traces.
        share = _share_with_several_times(spans)
        traced = share >= 0.5 or (share > 0 and time_is_named)
        for numbers, lines, *rest in spool.by_shot():
            table = _Rows(numbers, lines, dict(zip(others, rest, strict=True)), first.unit, None if shot else key)
            batch = table.traces(time, SECONDS[recorded.time_unit]) if time and traced else table.scalars()
            yield batch if shot else replace(batch, numbers=None)


def without_guard(text: str) -> str:
    """Without the apostrophe that an export puts before text which a spreadsheet would run."""
    return _INERT.sub("", text)


def _serial_dates(chunk: Chunk) -> list[str]:
    """A spreadsheet counts days from 1900. Only a header can hint that a number is such a count."""
    return [
        f"{header} looks like a spreadsheet's serial dates, and is stored as those numbers."
        for header, cells in zip(chunk.headers, chunk.columns, strict=True)
        if _DATE_HEADER.search(header) and 30_000 < as_number(cells[0]) < 60_000
    ]


def _unexported(chunk: Chunk) -> Chunk:
    """A chunk of controlbo's own history, without its bookkeeping and the apostrophes that guard spreadsheets."""
    kept = [0, *range(len(RESERVED), len(chunk.headers))]
    columns = [
        column
        if isinstance(column, np.ndarray)
        else [without_guard(cell) if isinstance(cell, str) else cell for cell in column]
        for column in (chunk.columns[i] for i in kept)
    ]
    return replace(chunk, headers=[without_guard(chunk.headers[i]) for i in kept], columns=columns)


def _without_open_trials(chunks: Iterator[Chunk], notes: list[str]) -> Iterator[Chunk]:
    skipped = []
    for chunk in chunks:
        ran = [state not in _NEVER_RAN for state in chunk.columns[RESERVED.index("state")]]
        if not all(ran):
            skipped += [number for number, kept in zip(chunk.columns[0], ran, strict=True) if not kept]
            chunk = chunk.only(ran)
        if chunk.lines:
            yield _unexported(chunk)
    if skipped:
        notes.append(f"Skipped as open or abandoned: trial {listing(skipped)}.")


def _shot_numbers(column: Array, chunk: Chunk) -> Array:
    if column.dtype.kind == "i":
        return column
    for line, cell in zip(chunk.lines, plain_cells(column), strict=True):
        whole = type(cell) is int or (type(cell) is float and cell.is_integer() and abs(cell) < 2**53)
        if not whole or abs(cell) >= 2**63:
            fault = "is empty" if cell is None else f"{cell!r:.60} is not a whole number of at most 18 digits"
            raise InputError(
                f"{chunk.unit} {line}: the shot number {fault}. Correct it, or name another column in [recorded] shot."
            )
    return column.astype(np.int64)


def _key_places(columns: dict[str, Array], key: str, known: dict[str, int], chunk: Chunk) -> Array:
    """Stand-ins for shot numbers, in the order in which the keys first appear."""
    for line, cell in zip(chunk.lines, columns[key], strict=True):
        if cell is None:
            raise InputError(f"{chunk.unit} {line}: {key} is empty, and [recorded] key says that it names each row.")
    return np.array([known.setdefault(cell, len(known)) for cell in columns[key]], dtype=np.int64)


def _share_with_several_times(spans: Sequence[pd.DataFrame]) -> float:
    if not spans:
        return 0.0
    by_shot = pd.concat(spans).groupby(level=0)
    return float((by_shot["max"].max() > by_shot["min"].min()).mean())


class _Rows:
    """All rows of some shots, sorted by shot."""

    def __init__(self, numbers: Array, lines: Array, columns: dict[str, Array], unit: str, key: str | None) -> None:
        """`key` is the header that names the shots, where `numbers` only stand in for it."""
        self._numbers, self._lines, self._columns, self._unit, self._key = numbers, lines, columns, unit, key

    def scalars(self) -> Batch:
        advice = "If the rows are samples, name their column of times, which must be numbers, in [recorded] time."
        self._drop_repeats(np.diff(self._numbers) == 0, "", advice)
        rows = list(zip(*map(plain_cells, self._columns.values()), strict=True))
        return Batch(self._numbers.tolist(), list(self._columns), rows)

    def traces(self, time: str, per_second: float) -> Batch:
        self._drop_untimed(time)
        self._columns[time] = self._columns[time].astype(float)
        self._keep(np.lexsort((self._columns[time], self._numbers)))
        repeats = (np.diff(self._numbers) == 0) & (np.diff(self._columns[time]) == 0)
        self._drop_repeats(repeats, f" at the same {time}", "Correct one, or name another column in [recorded] time.")
        seconds = self._columns.pop(time) / per_second
        numbers, starts = np.unique(self._numbers, return_index=True)
        keys = [[cell] for cell in self._columns.pop(self._key)[starts]] if self._key else []
        traces = []
        for start, stop in pairwise([*starts.tolist(), len(seconds)]):
            clock = seconds[start:stop]
            traces.append({h: Trace(clock, _samples(column[start:stop])) for h, column in self._columns.items()})
        return Batch(numbers.tolist(), [self._key] if self._key else [], keys, traces)

    def _keep(self, rows: Array) -> None:
        self._numbers, self._lines = self._numbers[rows], self._lines[rows]
        self._columns = {header: column[rows] for header, column in self._columns.items()}

    def _drop_untimed(self, time: str) -> None:
        """A row with nothing but a shot number is padding. Any other needs a time."""
        timed = np.isfinite(np.asarray(pd.to_numeric(self._columns[time], errors="coerce"), dtype=float))
        for row in np.flatnonzero(~timed):
            if not all(pd.isna(column[row]) for column in self._columns.values()):
                [cell] = plain_cells(self._columns[time][row : row + 1])
                fault = "empty" if cell is None else f"{cell!r:.60}"
                raise InputError(f"{self._unit} {self._lines[row]}: {time} is {fault}, and a sample needs a time.")
        if not timed.all():
            self._keep(timed)

    def _drop_repeats(self, repeats: Array, where: str, advice: str) -> None:
        """`repeats` marks each row that the next one must equal."""
        if not len(rows := np.flatnonzero(repeats)):
            return
        for header, column in self._columns.items():
            one, other = column[rows], column[rows + 1]
            for row in rows[(one != other) & ~(pd.isna(one) & pd.isna(other))][:1]:
                values = " and then ".join(f"{cell!r:.60}" for cell in plain_cells(column[row : row + 2]))
                shot = self._columns[self._key][row] if self._key else self._numbers[row]
                raise InputError(
                    f"{self._unit} {self._lines[row]} and {self._unit} {self._lines[row + 1]} conflict: both are "
                    f"shot {shot}{where}, but {header} is {values}. {advice}"
                )
        self._keep(np.append(True, ~repeats))


def _samples(column: Array) -> Array:
    """Floats where the cells allow it. Lists of one length, which cells hold as JSON, make a profile."""
    if column.dtype.kind == "f":
        return column
    if column.dtype.kind == "i":
        return column.astype(float) if np.abs(column).max() < 2**53 else column.astype(object)
    cells = [int(cell) if isinstance(cell, bool) else cell for cell in column]
    if all(cell is None or (isinstance(cell, str) and cell.startswith("[")) for cell in cells) and any(cells):
        with suppress(ValueError, TypeError):
            rows = [cell and from_json(str(cell)) for cell in cells]
            gap = [None] * max(len(row or ()) for row in rows)
            if gap:
                return np.array([row or gap for row in rows], dtype=float).reshape(len(rows), -1)
    values = as_column(cells)
    return column if values.dtype == object else values.astype(float)
