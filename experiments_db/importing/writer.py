"""Stores recorded shots: all of them or none. What a file changes is an amendment, so the old value stays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import sqlalchemy as sa

from experiments_db.importing.numbering import Earlier, Numbering
from experiments_db.importing.sources import Source
from experiments_db.importing.stored import Headers, StoredShot, StoredShots
from experiments_db.importing.versions import Row, is_gone
from experiments_db.storage.corrections import with_headers
from experiments_db.storage.datasets import ensure_dataset, last_number
from experiments_db.storage.replaced_traces import sample_count, set_aside
from experiments_db.storage.schema import amendments, scalars, shots, sources, to_json
from experiments_db.storage.traces import read_traces, write_traces
from experiments_db.vocabulary.columns import COUNTED, KEY, REPLACED, TRACE, WITHDRAWN, key_text, same_value
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Batch, Trace

SHOTS_PER_WRITE = 10_000  # SQLite limits a statement's variables


@dataclass
class Counts:
    """What a source did to a dataset, in shots."""

    added: int = 0
    extended: int = 0  # were there, and gained columns or signals
    unchanged: int = 0
    replaced: int = 0
    withdrawn: int = 0  # are no longer in the file


class SourceWriter:
    """Writes one source into a dataset, inside the caller's transaction. Call `finish` after the last batch."""

    def __init__(
        self, connection: sa.Connection, dataset: str, source: Source, problem: Problem, replacing: bool = False
    ) -> None:
        self._connection, self._dataset, self._source = connection, dataset, source
        self._problem, self._replacing = problem, replacing
        self._dataset_id = ensure_dataset(connection, dataset, "imported")
        self._stored = StoredShots(connection, self._dataset_id, problem)
        self._numbering = Numbering(self._stored, source.name, source.sha256)
        self._source_ids: dict[Headers, int] = {}
        self._headers: Headers = ()
        self._held: list[Row] | None = None  # rows that can be numbered only once all have come
        self._counted = False  # whether the file leaves the numbering to us
        self._seen: set[int] = set()  # the numbers of the file's shots
        self._overlapping: set[str] = set()  # the files that gave any of them before
        self._kept: list[int] = []  # shots whose stored values outrank the file's
        self._amendments: list[dict[str, Any]] = []
        self.counts, self.changes, self.notes = Counts(), list[dict[str, Any]](), list[str]()

    @property
    def source_ids(self) -> list[int]:
        """The rows of `sources` that it has written."""
        return list(self._source_ids.values())

    def write(self, batch: Batch) -> None:
        self._headers = tuple(batch.headers)
        self._counted |= batch.numbers is None
        if batch.numbers is None and not batch.traces and not self._seen and self._held is None:
            self._overlapping = self._numbering.sharing_rows(list(map(tuple, batch.rows)))
            self._held = [] if self._numbering.relatives(self._overlapping) else None
        if self._held is not None and batch.numbers is None:
            self._held += map(tuple, batch.rows)
        else:
            self._write(self._numbered(batch, self._keyed(batch.rows)) if batch.numbers is None else batch)

    def finish(self) -> None:
        if self._held is not None:
            earlier = self._numbering.earlier(self._overlapping, self._headers, self._held)
            self._write_held(self._held, earlier)
        elif self._replacing or (self._overlapping - {self._source.name} and self._headers):
            earlier = self._numbering.earlier(self._overlapping, self._headers, None, self._seen)
        else:
            earlier = Earlier()
        others = sorted(earlier.names - {self._source.name})
        if earlier.links and (self._source_ids or is_gone(others)):
            self.notes.append(f"Taken as a later version of {listing(others, 3)}.")
            for sha256 in earlier.links:  # a source without shots, which ties this name to that content
                self._add_source((), sha256)
        if self._counted and self._source_ids:
            self._add_source((COUNTED,), self._source.sha256)
        self._leave(earlier)
        if self._kept:
            self.notes.append(
                f"Shot {listing(self._kept)} keeps a value that was amended, or that the file lacks. "
                "`replace=True` takes the file's."
            )
        if self._amendments:
            self._connection.execute(amendments.insert(), self._amendments)

    def _keyed(self, rows: Sequence[Sequence[Any]]) -> dict[int, int]:
        """By the place of a row, the number of the shot with its key."""
        if (header := self._key_header()) is None:
            return {}
        known, column = self._numbering.by_key(header), self._headers.index(header)
        return {i: known[key] for i, row in enumerate(rows) if (key := key_text(row[column])) in known}

    def _key_header(self) -> str | None:
        return declared_headers(self._problem, self._headers).get(KEY) if self._problem.recorded.key else None

    def _numbered(self, batch: Batch, known: Mapping[int, int]) -> Batch:
        fresh = count(last_number(self._connection, self._dataset_id) + 1)
        return replace(batch, numbers=[known[i] if i in known else next(fresh) for i in range(len(batch.rows))])

    def _write_held(self, rows: list[Row], earlier: Earlier) -> None:
        numbers, key = self._keyed(rows), self._key_header()
        taken, rest = set(numbers.values()), [i for i in range(len(rows)) if i not in numbers]
        shots = [shot for number, shot in earlier.shots.items() if number not in taken]
        found = self._numbering.match(
            self._headers, [rows[i] for i in rest], shots, None if key else self._replacing, key or ""
        )
        numbers |= {rest[i]: shot.number for i, (shot, _) in found.items()}
        unchanged = {rest[i] for i, (_, whole) in found.items() if whole}
        self._seen |= {numbers[i] for i in unchanged}
        self.counts.unchanged += len(unchanged)
        places = [i for i in range(len(rows)) if i not in unchanged]
        for start in range(0, len(places), SHOTS_PER_WRITE):
            some = places[start : start + SHOTS_PER_WRITE]
            known = {row: numbers[i] for row, i in enumerate(some) if i in numbers}
            self._write(self._numbered(Batch(None, self._headers, [rows[i] for i in some]), known))

    def _leave(self, earlier: Earlier) -> None:
        """Deals with the shots that only earlier versions of the file have."""
        gone = [
            shot
            for number, shot in earlier.shots.items()
            if number not in self._seen and not shot.withdrawn
            if all(file.name in earlier.names for file, _ in shot.rows)
        ]
        if gone and not self._replacing:
            self.notes.append(
                f"Rows that an earlier import of this file stored are no longer in it: {len(gone):,}. They stay, as "
                f"shot {listing(shot.number for shot in gone)}. `replace=True` withdraws them."
            )
        for shot in gone if self._replacing else ():
            headers = tuple(dict.fromkeys(header for file, _ in shot.rows for header in file.headers))
            old = {cell.name: cell.now for cell in self._stored.cells(shot, headers).values()}
            self._amend(shot, {WITHDRAWN: False} | old, {WITHDRAWN: True})
            self.counts.withdrawn += 1

    def _write(self, batch: Batch) -> None:
        numbers, headers = batch.numbers or (), tuple(batch.headers)
        self._seen.update(numbers)
        old = {shot.number: shot for shot in self._stored.where(shots.c.number.in_(numbers))}
        ids = {number: shot.id for number, shot in old.items()}
        stored_traces = dict(read_traces(self._connection, list(ids.values()))) if batch.traces else {}
        if new := [{"dataset_id": self._dataset_id, "number": n} for n in numbers if n not in old]:
            self._connection.execute(shots.insert(), new)
            query = sa.select(shots.c.number, shots.c.id).where(shots.c.dataset_id == self._dataset_id)
            ids = dict(self._connection.execute(query.where(shots.c.number.in_(numbers))).all())
        self.counts.added += len(new)
        rows, signals = [], []
        for i, number in enumerate(numbers):
            cells = batch.rows[i] if batch.rows else ()
            traces = batch.traces[i] if batch.traces else {}
            if number in old:
                self._overlapping.update(file.name for file, _ in old[number].rows)
                changed, traces = self._merge(old[number], headers, cells, traces, stored_traces.get(ids[number], {}))
                if not changed:
                    continue
            rows.append((ids[number], to_json(cells)))
            signals.append((ids[number], traces))
        if rows:
            if headers not in self._source_ids:
                self._source_ids[headers] = self._add_source(headers, self._source.sha256)
            source_id = self._source_ids[headers]
            values = [{"source_id": source_id, "shot_id": i, "cells": cells} for i, cells in rows]
            self._connection.execute(scalars.insert(), values)
            write_traces(self._connection, signals, source_id)

    def _add_source(self, headers: Headers, sha256: str) -> int:
        row = {"name": self._source.name, "sha256": sha256, "origin": self._source.origin}
        insert = sources.insert().values(dataset_id=self._dataset_id, headers=to_json(headers), **row)
        return int(self._connection.execute(insert.returning(sources.c.id)).scalar_one())

    def _merge(
        self,
        shot: StoredShot,
        headers: Headers,
        cells: Sequence[Any],
        traces: Mapping[str, Trace],
        stored: Mapping[str, Trace],
    ) -> tuple[bool, Mapping[str, Trace]]:
        """Whether the file has anything new of a stored shot, and the traces to store."""
        old: dict[str, Any] = {}
        new: dict[str, Any] = {}
        adds = self._stored.row(shot, headers) != tuple(cells) and self._merge_cells(shot, headers, cells, old, new)
        traces = self._merge_traces(shot, traces, stored, old, new) if traces else traces
        if shot.withdrawn:
            old, new = {WITHDRAWN: True} | old, {WITHDRAWN: False} | new
        if new:
            self._amend(shot, old, new)
        outcome = "extended" if adds or traces or new else "unchanged"
        outcome = "added" if shot.withdrawn else "replaced" if new and self._replacing else outcome
        setattr(self.counts, outcome, getattr(self.counts, outcome) + 1)
        return outcome != "unchanged", traces

    def _merge_cells(
        self, shot: StoredShot, headers: Headers, cells: Sequence[Any], old: dict[str, Any], new: dict[str, Any]
    ) -> bool:
        """Puts what changes into `old` and `new`, and gives whether the file fills a gap or brings a column."""
        stored, adds = self._stored.cells(shot, headers), False
        for header, value in zip(headers, cells, strict=True):
            if (cell := stored.get(header)) and same_value(value, cell.now):
                continue
            if cell is None or (cell.now is None and not cell.corrected_by):
                adds = True
            elif cell.converted and value is not None and same_value(value, cell.first):
                raise InputError(
                    f"shot {shot.number} has {header} = {value!r}, which `convert` has since made {cell.now!r}. "
                    "The file is still in the old unit, so convert its column first."
                )
            elif self._replacing or (cell.now is None and cell.corrected_by == "file"):
                old[cell.name], new[cell.name] = cell.now, value
            elif value is None or (cell.corrected_by == "person" and same_value(value, cell.first)):
                self._kept += [shot.number] * (self._kept[-1:] != [shot.number])
            else:
                gave = "it was corrected to" if cell.corrected_by else f"{cell.file} gave"
                raise self._conflict(shot.number, f"{header} is {value!r}, but {gave} {cell.now!r}")
        return adds

    def _merge_traces(
        self,
        shot: StoredShot,
        traces: Mapping[str, Trace],
        stored: Mapping[str, Trace],
        old: dict[str, Any],
        new: dict[str, Any],
    ) -> dict[str, Trace]:
        same = self._stored.same_names(traces, stored)
        fresh = {signal: trace for signal, trace in traces.items() if signal not in same}
        for signal, name in same.items():
            if traces[signal].same_as(stored[name]):
                continue
            if not self._replacing:
                raise self._conflict(shot.number, f"the trace of {signal} differs from the stored one")
            old |= set_aside(self._connection, shot.id, [name])
            new[TRACE + name], fresh[name] = f"{len(traces[signal].time):,} samples", traces[signal]
        return fresh

    def _amend(self, shot: StoredShot, old: dict[str, Any], new: dict[str, Any]) -> None:
        stored = {"old": to_json(with_headers(self._problem, old, new)), "new": to_json(new)}
        self._amendments.append(stored | {"shot_id": shot.id, "reason": REPLACED + self._source.name})
        shown = {name: f"{sample_count(value):,} samples" for name, value in old.items() if name.startswith(TRACE)}
        self.changes.append({"shot": shot.number, "old": _strict(old | shown), "new": _strict(new)})

    def _conflict(self, number: int, difference: str) -> InputError:
        return InputError(
            f"shot {number} conflicts with the dataset {self._dataset!r}: {difference}. Nothing was imported. "
            "If the file is right, import it with `replace=True`, or `amend` the shot. If it holds other shots, "
            "import it into another `dataset=`."
        )


def _strict(values: Mapping[str, Any]) -> dict[str, Any]:
    """Strict JSON has no infinity, so that becomes text."""
    return {name: str(value) if value in (np.inf, -np.inf) else value for name, value in values.items()}
