"""Imports sources under a problem, and reports what they held."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from experiments_db.importing.findings import Findings, Starts
from experiments_db.importing.sources import Source, naming
from experiments_db.importing.writer import SourceWriter
from experiments_db.storage.clock import first_samples, shot_zeros
from experiments_db.storage.datasets import ensure_dataset
from experiments_db.storage.store import Store
from experiments_db.vocabulary.columns import KEY
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Batch

READ_AHEAD = 1_000_000  # values

_Piece = tuple[int, Batch]  # with the place of its source


def import_sources(
    store: Store,
    problem: Problem,
    sources: Sequence[Source],
    dataset: str,
    signals: Sequence[str] = (),
    dry_run: bool = False,
    replace: bool = False,
) -> dict[str, Any]:
    """Stores every source or none. `signals` are further names that the campaign uses."""
    if not sources:
        raise InputError("Name at least one file to import.")
    reading = _Reading(problem, sources, signals)
    pieces = reading.pieces()
    ahead = _read_ahead(pieces)
    if store.path and not store.path.exists():
        # Trying the start in memory keeps most refusals from creating a database. One file cannot conflict with itself.
        with closing(Store.in_memory()) as scratch, scratch.writing(dataset) as connection:
            ensure_dataset(connection, dataset, "imported")
            _write(connection, dataset, problem, sources, ahead if len(sources) > 1 else (), replace)
    with _rehearsal(store, dataset) if dry_run else store.writing(dataset) as connection:
        writers = _write(connection, dataset, problem, sources, chain(ahead, pieces), replace)
        firsts: Sequence[Any] = ()
        for source, writer, contents in zip(sources, writers, reading.contents, strict=True):
            if (writer.counts.extended or writer.counts.replaced) and contents["signals"]:
                firsts = firsts or first_samples(connection, ensure_dataset(connection, dataset, "imported"))
                source.notes.extend(_moved_zeros(problem, firsts, writer.source_ids))
    totals, files = Counter[str](), []
    for source, writer, contents in zip(sources, writers, reading.contents, strict=True):
        counts = asdict(writer.counts)
        totals.update(counts)
        del counts["withdrawn"]
        about = {"name": source.name, "origin": source.origin, "shots": sum(counts.values())}
        files.append(about | {k: list(names) for k, names in contents.items()} | {"notes": source.notes + writer.notes})
    derived = {n for n, o in problem.outcomes.items() if o.signal in reading.found or o.formula}
    derived |= {name for name, context in problem.context.items() if context.since}
    derived |= problem.inputs.keys() & problem.recorded.missing.keys()
    if absent := [name for name in problem.names if name not in reading.found | derived]:
        warn(f"No column for {listing(absent)}. That is fine if another file has them.")
    summary = {"dataset": dataset, "shots": totals.total() - totals["withdrawn"], **totals, "absent": absent}
    if replace:
        summary["changes"] = [change for writer in writers for change in writer.changes]
    else:
        del summary["replaced"], summary["withdrawn"]
    return summary | {"dry_run": dry_run, "files": files} | reading.findings.to_json()


class _Reading:
    """Reads sources in turn, and keeps what they held."""

    def __init__(self, problem: Problem, sources: Sequence[Source], signals: Sequence[str]) -> None:
        self._problem, self._sources, self._signals = problem, sources, signals
        self.findings = Findings(problem)
        self.found: set[str] = set()
        self.contents: list[dict[str, dict[str, None]]] = [{"columns": {}, "signals": {}} for _ in sources]

    def pieces(self) -> Iterator[_Piece]:
        for place, (source, contents) in enumerate(zip(self._sources, self.contents, strict=True)):
            own: set[str] = set()
            shots, starts = 0, Starts(self._problem)
            with naming(source.name):
                for batch in source.batches:
                    contents["columns"] |= dict.fromkeys(batch.headers)
                    contents["signals"] |= dict.fromkeys(chain(*batch.traces))
                    headers = list(contents["columns"] | contents["signals"])
                    declared = declared_headers(self._problem, headers, self._signals, strict=True)
                    own |= declared.keys() - {KEY}
                    # A table shows all its columns at once, but an archive's later shots may have more.
                    if not batch.traces:
                        self._require(own, headers)
                    self._check_time_unit(batch, declared)
                    self.findings.add(batch, declared)
                    starts.add(batch, declared)
                    shots += len(batch.numbers or batch.rows)
                    yield place, batch
                if not shots:
                    raise InputError(" ".join(["it holds no shots.", *source.notes]))
                self._require(own, headers)
            self.found |= own
            source.notes.extend(starts.notes())

    def _check_time_unit(self, batch: Batch, declared: dict[str, str]) -> None:
        """Times are converted once, so milliseconds taken for seconds could not be put right later."""
        if "time_unit" in self._problem.recorded.model_fields_set:
            return
        for name, outcome in self._problem.outcomes.items():
            if outcome.event and outcome.ceiling and (signal := declared.get(outcome.event.signal)):
                longest = max(
                    (own[signal].time[-1] - own[signal].time[0] for own in batch.traces if signal in own), default=0
                )
                if longest * outcome.per_second > 100 * outcome.ceiling:
                    raise InputError(
                        f"its traces last {longest:g} s, but the ceiling of {name} is {outcome.ceiling:g}. "
                        'Give [recorded] time_unit, as "ms", or as "s" if that is right.'
                    )

    def _require(self, found: set[str], headers: Sequence[str]) -> None:
        if self._problem.names and not found:
            raise InputError(
                f"it has none of the declared names ({listing(self._problem.names)}). Its columns are "
                f"{listing(header[:60] for header in headers) or 'only the shot number'}. "
                "Map names to headers in [recorded] columns."
            )


def _read_ahead(pieces: Iterator[_Piece]) -> list[_Piece]:
    """The first batches, read before the database is locked."""
    ahead, size = [], 0
    for place, batch in pieces:
        ahead.append((place, batch))
        size += len(batch.rows) * len(batch.headers) + sum(t.values.size for own in batch.traces for t in own.values())
        if size > READ_AHEAD:
            break
    return ahead


def _write(
    connection: sa.Connection,
    dataset: str,
    problem: Problem,
    sources: Sequence[Source],
    pieces: Iterable[_Piece],
    replace: bool,
) -> list[SourceWriter]:
    writers = []
    for place, own in groupby(pieces, key=lambda piece: piece[0]):
        writers.append(writer := SourceWriter(connection, dataset, sources[place], problem, replace))
        for _, batch in own:
            with naming(sources[place].name):
                writer.write(batch)
        with naming(sources[place].name):
            writer.finish()
    return writers


def _moved_zeros(problem: Problem, firsts: Sequence[Any], own: Sequence[int]) -> list[str]:
    """A note if a file gave stored shots an earlier signal, and so another zero."""
    before, after = (
        shot_zeros(problem.recorded, [row for row in firsts if row.source_id <= last])
        for last in (min(own) - 1, max(own))
    )
    if moved := sorted(number for number, zero in before.items() if after[number] != zero):
        return [
            f"Its signals move the zero, and so the event times, of shot {listing(moved)}. [recorded] start pins it."
        ]
    return []


@contextmanager
def _rehearsal(store: Store, dataset: str) -> Iterator[sa.Connection]:
    """A transaction that is thrown away. A SQLite file is copied for it, as a rollback need not restore every byte."""
    if store.path is None:
        with store.writing(dataset) as connection:
            yield connection
            connection.rollback()
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.db")
        if store.path.exists():
            with store.reading() as connection, closing(sqlite3.connect(copy)) as target:
                original: Any = connection.connection.driver_connection
                original.backup(target)
        with (
            closing(Store(sa.URL.create("sqlite", database=str(copy)))) as scratch,
            scratch.writing(dataset) as connection,
        ):
            yield connection
            connection.rollback()
