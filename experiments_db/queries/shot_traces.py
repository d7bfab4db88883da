"""Reads whole traces of stored shots, on each shot's clock."""

from collections.abc import Container, Iterator, Sequence

import sqlalchemy as sa

from experiments_db.queries.summaries import signal_index
from experiments_db.storage.clock import first_samples, shot_zeros
from experiments_db.storage.datasets import all_datasets, pick
from experiments_db.storage.schema import shots
from experiments_db.storage.store import Store
from experiments_db.storage.traces import read_traces, short_reads
from experiments_db.storage.withdrawals import withdrawn_shots
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem, Recorded
from experiments_db.vocabulary.records import Trace


def declared_traces(
    store: Store, problem: Problem, dataset: str, signals: Sequence[str], numbers: Container[int] | None = None
) -> Iterator[tuple[int, dict[str, Trace]]]:
    """By shot number, the traces of `signals`. No transaction is open while the caller works on one."""
    with store.reading() as connection:
        [found] = pick(all_datasets(connection), [dataset])
        index, firsts = signal_index(connection, found.id), first_samples(connection, found.id)
        gone = withdrawn_shots(connection)
    index = [row for row in index if (numbers is None or row.number in numbers) and row.shot_id not in gone]
    zeros, number_of = shot_zeros(problem.recorded, firsts), {row.shot_id: row.number for row in index}
    stored: dict[int, list[str]] = {}
    for row in index:
        stored.setdefault(row.shot_id, []).append(row.signal)
    layouts = {tuple(names) for names in stored.values()}
    matched = {names: declared_headers(problem, names, signals) for names in layouts}
    needed = {header for match in matched.values() for name, header in match.items() if name in signals}
    for shot_ids in short_reads(index, needed):
        with store.reading() as connection:
            some = list(read_traces(connection, shot_ids, needed))
        for shot_id, own in some:
            match, number = matched[tuple(stored[shot_id])], number_of[shot_id]
            yield number, {name: _shifted(own[match[name]], zeros[number]) for name in signals if name in match}


def stored_traces(store: Store, problem: Problem, dataset: str, number: int) -> dict[str, Trace]:
    """Every trace of one shot under its stored name."""
    with store.reading() as connection:
        own = unshifted_traces(connection, dataset, number)
    zeros = stored_zeros(store, problem.recorded, dataset) if own else {}
    return {name: _shifted(own[name], zeros[number]) for name in sorted(own)}


def unshifted_traces(connection: sa.Connection, dataset: str, number: int) -> dict[str, Trace]:
    """Gives the same on the clock of the shot's file."""
    [found] = pick(all_datasets(connection), [dataset])
    ids = connection.scalars(sa.select(shots.c.id).where(shots.c.dataset_id == found.id, shots.c.number == number))
    return next((own for _, own in read_traces(connection, ids.all())), {})


def stored_zeros(
    store: Store, recorded: Recorded, dataset: str, files: Container[str] | None = None
) -> dict[int, float]:
    """By shot number, the zero on the file's clock. With the hashes of some `files`, as if no other were imported."""
    with store.reading() as connection:
        [found] = pick(all_datasets(connection), [dataset])
        firsts = first_samples(connection, found.id)
    return shot_zeros(recorded, [row for row in firsts if files is None or row.sha256 is None or row.sha256 in files])


def _shifted(trace: Trace, zero: float) -> Trace:
    return Trace(trace.time - zero, trace.values)
