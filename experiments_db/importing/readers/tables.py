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
from experiments_db.importing.readers.samples import channel_column, is_one_run, latest_values, restart
from experiments_db.importing.readers.shots import UNNUMBERED
from experiments_db.importing.readers.spool import Spool, plain_cells
from experiments_db.importing.readers.time_axis import column_time_unit, stated_unit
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
_SEVERAL_RUNS = "Give each run its own shot number, or name a clock that runs on in [recorded] time."


def table_batches(
    chunks: Iterator[Chunk], problem: Problem, notes: list[str], lone: int | None = None
) -> Iterator[Batch]:
    """Without shot numbers, a table is a shot per row, or the samples of one. `lone` says that it is that one shot."""
    if (first := next(chunks, None)) is None:
        return
    recorded, chunks, headers = problem.recorded, chain([first], chunks), first.headers
    shot_name = recorded.shot
    if tuple(headers[: len(RESERVED)]) == RESERVED:
        shot_name, headers, chunks = "shot", _unexported(first).headers, _without_open_trials(chunks, notes)
    elif tool := tool_of(headers):
        headers, chunks = ended_trials(chunks, tool, problem, notes)
    found = match_headers([shot_name, recorded.time], headers, strict=True)
    key = declared_headers(problem, headers).get(KEY)
    shot, time = found.get(shot_name), found.get(recorded.time)
    time_is_named = "time" in recorded.model_fields_set
    if time == shot or (recorded.time in problem.names and not time_is_named):
        time = None
    chunks = map(CellReader(problem, headers, list(found.values())).read, chunks)
    if (opening := next(chunks, None)) is None:
        return
    chunks = chain([opening], chunks)
    one_run = False
    if time and not shot:
        one_run = lone is not None or (not key and is_one_run(opening, time, problem))
    if shot is None and shot_name != "shot" and lone is None and not one_run:
        raise InputError(f"it has no column {shot_name!r}, which [recorded] shot names. {nearest(shot_name, headers)}")
    notes += _serial_dates(first)
    if recorded.key and key is None and shot is None and lone is None:
        notes.append(
            f"It has no column {recorded.key!r}, which [recorded] key names, so its rows are known by content."
        )
    if one_run and lone is None:
        notes.append(f"Taken as the samples of one shot, along {time}. If each row is a shot, add a shot column.")
    if not (shot or key or one_run):
        if time and time_is_named:
            notes.append(f"Each row was taken as a shot. If they are samples along {time}, add a shot column.")
        for chunk in chunks:
            rows = zip(*(plain_cells(np.asarray(column)) for column in chunk.columns), strict=True)
            yield Batch(None, headers, list(rows))
        return
    others = [header for header in headers if header != shot]
    with tempfile.TemporaryFile() as file:
        spool, spans, keys = Spool(file), [], dict[str, int]()
        for chunk in chunks:
            columns = {h: np.asarray(column) for h, column in zip(headers, chunk.columns, strict=True)}
            if shot:
                numbers = _shot_numbers(columns.pop(shot), chunk)
            elif one_run:
                numbers = np.full(len(chunk.lines), UNNUMBERED if lone is None else lone)
            else:
                numbers = _key_places(columns, key or "", keys, chunk)
            spool.add([numbers, np.array(chunk.lines, dtype=np.int64), *columns.values()])
            if time and not one_run:
                moments = pd.Series(pd.to_numeric(columns[time], errors="coerce"), dtype=float)
                spans.append(moments.groupby(numbers).agg(["min", "max"]))
        # One shot that was entered twice must not turn a whole logbook into traces.
        share = _share_with_several_times(spans)
        traced = share >= 0.5 or (share > 0 and time_is_named) or (one_run and len(opening.lines) > 1)
        if time and traced and not stated_unit(recorded) and (unit := column_time_unit(first, time)) not in (None, "s"):
            raise InputError(f'its column {time!r} is in {unit}. Say so with time_unit = "{unit}" in [recorded].')
        superseded: list[int] = []
        for numbers, lines, *rest in spool.by_shot():
            columns = dict(zip(others, rest, strict=True))
            table = _Rows(numbers, lines, columns, first.unit, None if shot or one_run else key)
            batch = table.traces(time, SECONDS[recorded.time_unit], one_run) if time and traced else table.scalars()
            superseded += table.superseded
            yield batch if shot or (one_run and lone is not None) else replace(batch, numbers=None)
    if superseded:
        notes.append(f"A later sample has the same {time}, and wins over {first.unit} {listing(sorted(superseded))}.")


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
        self.superseded: list[int] = []  # the lines of samples that a later one replaced

    def scalars(self) -> Batch:
        repeats = np.diff(self._numbers) == 0
        for row in self._differing(repeats)[:1]:
            advice = "If the rows are samples, name their column of times, which must be numbers, in [recorded] time."
            raise self._conflict(row, "", advice)
        self._keep(np.append(True, ~repeats))
        rows = list(zip(*map(plain_cells, self._columns.values()), strict=True))
        return Batch(self._numbers.tolist(), list(self._columns), rows)

    def traces(self, time: str, per_second: float, one_run: bool) -> Batch:
        self._drop_untimed(time)
        self._columns[time] = self._columns[time].astype(float)
        if one_run and (row := restart(self._columns[time])):
            raise InputError(f"{self._unit} {self._lines[row]}: {time} starts again. {_SEVERAL_RUNS}")
        order = np.lexsort((self._columns[time], self._numbers))
        backwards = bool((np.diff(order) < 0).any())
        self._keep(order)
        if (repeats := (np.diff(self._numbers) == 0) & (np.diff(self._columns[time]) == 0)).any():
            self._keep_latest(repeats, order, time)
        seconds = self._columns.pop(time) / per_second
        numbers, starts = np.unique(self._numbers, return_index=True)
        keys = [[cell] for cell in self._columns.pop(self._key)[starts]] if self._key else []
        traces = []
        for start, stop in pairwise([*starts.tolist(), len(seconds)]):
            clock = seconds[start:stop]
            traces.append({h: Trace(clock, _samples(column[start:stop])) for h, column in self._columns.items()})
        return Batch(
            numbers.tolist(), [self._key] if self._key else [], keys or [[] for _ in traces], traces, backwards
        )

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
                raise InputError(
                    f"{self._unit} {self._lines[row]}: {time} is {fault}, and a sample needs a time, as a number."
                )
        if not timed.all():
            self._keep(timed)

    def _keep_latest(self, repeats: Array, order: Array, time: str) -> None:
        """Keeps the later of samples at one time, unless they are of several runs or channels.

        `repeats` marks each row with the time of the next, and `order` gives the place of each row in its shot.
        """
        rows = self._differing(repeats, gaps_agree=True)
        apart = rows[order[rows + 1] != order[rows] + 1]
        shots, counts = np.unique(self._numbers[apart], return_counts=True)
        sizes = np.searchsorted(self._numbers, shots, "right") - np.searchsorted(self._numbers, shots)
        for shot in shots[(counts > 1) & (4 * counts > sizes)][:1]:
            raise self._conflict(apart[self._numbers[apart] == shot][0], f" at the same {time}", _SEVERAL_RUNS)
        if len(rows) and (channel := channel_column(self._columns, repeats)):
            advice = f"It has a row for each {channel}: give each a column of its own."
            raise self._conflict(rows[0], f" at the same {time}", advice)
        self.superseded = self._lines[rows].tolist()
        latest = {header: latest_values(column, repeats) for header, column in self._columns.items()}
        self._keep(np.append(True, ~repeats))
        self._columns = latest

    def _differing(self, repeats: Array, gaps_agree: bool = False) -> Array:
        """Finds those of the marked rows that differ from the next."""
        rows = np.flatnonzero(repeats)
        differ = np.zeros(len(rows), bool)
        for column in self._columns.values():
            one, other = column[rows], column[rows + 1]
            gaps = pd.isna(one) | pd.isna(other) if gaps_agree else pd.isna(one) & pd.isna(other)
            differ |= (one != other) & ~gaps
        return rows[differ]

    def _conflict(self, row: int, where: str, advice: str) -> InputError:
        pairs = {header: plain_cells(column[row : row + 2]) for header, column in self._columns.items()}
        header, (one, other) = next((header, pair) for header, pair in pairs.items() if pair[0] != pair[1])
        shot = self._columns[self._key][row] if self._key else self._numbers[row]
        return InputError(
            f"{self._unit} {self._lines[row]} and {self._unit} {self._lines[row + 1]} conflict: both are "
            f"{'one shot' if shot == UNNUMBERED else f'shot {shot}'}{where}, "
            f"but {header} is {one!r:.60} and then {other!r:.60}. {advice}"
        )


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
