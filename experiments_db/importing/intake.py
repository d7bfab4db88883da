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

from experiments_db.importing.findings import Findings, Results, Starts
from experiments_db.importing.runs import with_stored_number
from experiments_db.importing.signal_names import SignalNames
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
    traced = [name for name in problem.curves if name in reading.found and not problem.critical]
    if fitted := [name for name in problem.parameters if name in problem.inputs_of(traced) - reading.found]:
        sources[0].notes.append(
            f"No column has {listing(fitted)}, so they are fitted to the traces, where those allow."
        )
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
    if absent := [name for name in problem.names if name not in {*reading.found, *derived, *fitted}]:
        warn(f"No column for {listing(absent)}. That is fine if another file has them.")
    _warn_of_missing_goals(problem, reading.results)
    summary = {"dataset": dataset, "shots": totals.total() - totals["withdrawn"], **totals, "absent": absent}
    if replace:
        summary["changes"] = [change for writer in writers for change in writer.changes]
    else:
        del summary["replaced"], summary["withdrawn"]
    return summary | {"dry_run": dry_run, "files": files} | reading.findings.to_json()


def _warn_of_missing_goals(problem: Problem, results: Sequence[Results]) -> None:
    """Says why no shot has a value of a goal or a constraint, though a file has its column or its signal."""
    given = {name for one in results for name in one.given} | problem.recorded.missing.keys()
    causes = {name: why for one in reversed(results) for name, why in one.why_none.items() if name not in given}
    for name in problem.wanted:
        if name in causes:
            fed = [goal for goal in problem.judged if goal != name and name in problem.readings([goal])]
            also = f", and so none of {listing(fed)}" if fed else ""
            warn(f"No shot of this import gets a value of {name}{also}: {causes[name]}.")


class _Reading:
    """Reads sources in turn, and keeps what they held."""

    def __init__(self, problem: Problem, sources: Sequence[Source], signals: Sequence[str]) -> None:
        self._problem, self._sources, self._signals = problem, sources, signals
        self.findings = Findings(problem)
        self.found: set[str] = set()
        self.results = [Results(problem) for _ in sources]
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
                    self.findings.add(batch, declared)
                    starts.add(batch, declared)
                    self.results[place].add(batch, declared)
                    shots += len(batch.numbers or batch.rows)
                    yield place, batch
                if not shots:
                    raise InputError(" ".join(["it holds no shots.", *source.notes]))
                self._require(own, headers)
            self.found |= own
            source.notes.extend(starts.notes() + self.results[place].notes())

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
    dataset_id = ensure_dataset(connection, dataset, "imported")
    names = SignalNames(connection, dataset_id, problem)
    for place, own in groupby(pieces, key=lambda piece: piece[0]):
        writers.append(writer := SourceWriter(connection, dataset, sources[place], problem, replace))
        for _, batch in own:
            with naming(sources[place].name):
                batch = names.resolved(sources[place], batch)
                writer.write(with_stored_number(connection, dataset_id, sources[place], batch, replace))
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
