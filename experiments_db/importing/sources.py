"""Stores recorded shots: all of them or none, and never over what is there."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa

from experiments_db.storage.datasets import ensure_dataset, last_number
from experiments_db.storage.schema import from_json, scalars, shots, sources, to_json
from experiments_db.storage.traces import read_traces, write_traces
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import match_headers
from experiments_db.vocabulary.problem import Problem, as_number
from experiments_db.vocabulary.records import Batch, Origin, Trace


@dataclass(frozen=True)
class Source:
    """One file, or one run of a simulator."""

    name: str
    batches: Iterable[Batch]  # of at most 10,000 shots each, because SQLite limits a statement's variables
    sha256: str = ""
    origin: Origin = "measured"
    notes: list[str] = field(default_factory=list)  # what its reader skipped or assumed; complete once it is read


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Starts each complaint with the source that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


@dataclass
class Counts:
    """What a source did to a dataset, in shots."""

    added: int = 0
    extended: int = 0  # were there, and gained columns or signals
    unchanged: int = 0


class SourceWriter:
    """Writes one source into a dataset, inside the caller's transaction."""

    def __init__(self, connection: sa.Connection, dataset: str, source: Source, problem: Problem) -> None:
        self._declared = problem.names
        self._matches: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, str]] = {}
        self._connection = connection
        self._dataset = dataset
        self._dataset_id = ensure_dataset(connection, dataset, "imported")
        self._source = source
        self._source_ids: dict[tuple[str, ...], int] = {}
        self._earlier_rows: Counter[tuple[Any, ...]] | None = None
        self.counts = Counts()

    def write(self, batch: Batch) -> None:
        if batch.numbers is None:
            batch = self._numbered(batch)
        numbers = batch.numbers or ()
        old_ids = self._ids(numbers)
        if new := [{"dataset_id": self._dataset_id, "number": n} for n in numbers if n not in old_ids]:
            self._connection.execute(shots.insert(), new)
        ids = self._ids(numbers)
        stored_cells = self._stored_cells(list(old_ids.values()))
        stored_traces = dict(read_traces(self._connection, list(old_ids.values()))) if batch.traces else {}
        rows, signals = [], []
        for i, number in enumerate(numbers):
            shot_id = ids[number]
            cells = batch.rows[i] if batch.rows else ()
            traces = batch.traces[i] if batch.traces else {}
            if number in old_ids:
                adds = self._adds_cells(number, batch.headers, cells, stored_cells.get(shot_id, []))
                traces = self._new_traces(number, traces, stored_traces.get(shot_id, {}))
                if not adds and not traces:
                    self.counts.unchanged += 1
                    continue
                self.counts.extended += 1
            rows.append((shot_id, to_json(cells)))
            signals.append((shot_id, traces))
        self.counts.added += len(new)
        if rows:
            source_id = self._source_id(batch.headers)
            values = [{"source_id": source_id, "shot_id": i, "cells": cells} for i, cells in rows]
            self._connection.execute(scalars.insert(), values)
            write_traces(self._connection, signals, source_id)

    @property
    def source_ids(self) -> list[int]:
        """The rows of `sources` that it has written."""
        return list(self._source_ids.values())

    def notes(self) -> list[str]:
        if gone := self._earlier_rows and self._earlier_rows.total():
            return [
                f"Rows that an earlier import of this file stored are no longer in it: {gone:,}. They stay, and "
                "without shot numbers a changed row counts as a new shot. `amend` excludes the old one."
            ]
        return []

    def _same_names(self, new: Iterable[str], old: Iterable[str]) -> dict[str, str]:
        """The stored name behind each new one. Two declared names stay apart, even if they differ only in case."""
        if (key := (tuple(new), tuple(old))) not in self._matches:
            pairs = match_headers(*key).items()
            self._matches[key] = {a: b for a, b in pairs if a == b or not (a in self._declared and b in self._declared)}
        return self._matches[key]

    def _ids(self, numbers: Sequence[int]) -> dict[int, int]:
        query = sa.select(shots.c.number, shots.c.id).where(shots.c.dataset_id == self._dataset_id)
        return dict(self._connection.execute(query.where(shots.c.number.in_(numbers))).all())

    def _source_id(self, headers: Sequence[str]) -> int:
        if (key := tuple(headers)) not in self._source_ids:
            source = self._source
            row = {"name": source.name, "sha256": source.sha256, "origin": source.origin}
            insert = sources.insert().values(dataset_id=self._dataset_id, headers=to_json(key), **row)
            self._source_ids[key] = self._connection.execute(insert.returning(sources.c.id)).scalar_one()
        return self._source_ids[key]

    def _numbered(self, batch: Batch) -> Batch:
        """Numbers rows as they arrive, less those that this file, or an earlier state of it, already gave."""
        if self._earlier_rows is None:
            query = sa.select(sources).where(sources.c.dataset_id == self._dataset_id)
            stored = self._connection.execute(query).all()
            # A file that grew was stored in parts, under one name and several hashes.
            copies = [row for row in stored if row.sha256 and row.sha256 == self._source.sha256]
            files = {(row.name, row.headers) for row in copies} | {(self._source.name, to_json(batch.headers))}
            same = [row.id for row in stored if (row.name, row.headers) in files]
            cells = self._connection.scalars(sa.select(scalars.c.cells).where(scalars.c.source_id.in_(same)))
            self._earlier_rows = Counter(tuple(from_json(text)) for text in cells)
        rows = []
        for row in batch.rows:
            if self._earlier_rows.get(key := tuple(row)):
                self._earlier_rows[key] -= 1
                self.counts.unchanged += 1
            else:
                rows.append(row)
        first = last_number(self._connection, self._dataset_id) + 1
        return Batch(range(first, first + len(rows)), batch.headers, rows)

    def _stored_cells(self, shot_ids: Sequence[int]) -> dict[int, list[tuple[str, dict[str, Any]]]]:
        """By shot id, each source's name and its cells by header."""
        query = sa.select(scalars.c.shot_id, sources.c.name, sources.c.headers, scalars.c.cells).join(sources)
        stored: dict[int, list[tuple[str, dict[str, Any]]]] = {}
        for shot_id, name, headers, cells in self._connection.execute(query.where(scalars.c.shot_id.in_(shot_ids))):
            by_header = dict(zip(from_json(headers), from_json(cells), strict=True))
            stored.setdefault(shot_id, []).append((name, by_header))
        return stored

    def _adds_cells(
        self, number: int, headers: Sequence[str], cells: Sequence[Any], stored: list[tuple[str, dict[str, Any]]]
    ) -> bool:
        fresh = dict(zip(headers, cells, strict=True))
        for source, old in stored:
            same = self._same_names(headers, old)
            for header, cell in zip(headers, cells, strict=True):
                if header not in same or (old[same[header]] is None and cell is not None):
                    continue
                if cell is not None and not _same_value(cell, old[same[header]]):
                    raise self._conflict(number, f"{header} is {cell!r}, but {source} gave {old[same[header]]!r}")
                fresh.pop(header, None)
        return bool(fresh)

    def _new_traces(self, number: int, traces: Mapping[str, Trace], stored: dict[str, Trace]) -> dict[str, Trace]:
        same = self._same_names(traces, stored)
        for signal, old_name in same.items():
            new, old = traces[signal], stored[old_name]
            numeric = "O" not in (new.values.dtype.kind, old.values.dtype.kind)
            same_times = new.time.shape == old.time.shape and np.allclose(new.time, old.time, 1e-12, 0)
            if not same_times or not np.array_equal(new.values, old.values, equal_nan=numeric):
                raise self._conflict(number, f"the trace of {signal} differs from the stored one")
        return {signal: trace for signal, trace in traces.items() if signal not in same}

    def _conflict(self, number: int, difference: str) -> InputError:
        return InputError(
            f"shot {number} conflicts with the dataset {self._dataset!r}: {difference}. Nothing was imported. "
            "Correct a stored shot with `amend`, or import into another --dataset."
        )


def _same_value(new: object, old: object) -> bool:
    """A choice such as "1" is stored as text, and was a number if it was imported before it was declared."""
    return new == old or (isinstance(new, str) != isinstance(old, str) and as_number(new) == as_number(old))
