"""Reads whole traces of stored shots, on each shot's clock."""

from collections.abc import Container, Iterator, Sequence

import sqlalchemy as sa

from experiments_db.datasets import all_datasets, numbered_shots, pick
from experiments_db.headers import declared_headers
from experiments_db.problem import Problem
from experiments_db.records import Trace
from experiments_db.schema import shots
from experiments_db.store import Store
from experiments_db.summaries import signal_index
from experiments_db.traces import read_traces


def declared_traces(
    store: Store, problem: Problem, dataset: str, signals: Sequence[str], numbers: Container[int] | None = None
) -> Iterator[tuple[int, dict[str, Trace]]]:
    """By shot number, the traces of `signals`, with times that count from the shot's first sample."""
    with store.reading() as connection:
        [found] = pick(all_datasets(connection), [dataset])
        number_of = dict(numbered_shots(connection, found.id))
        stored: dict[int, list[str]] = {}
        starts: dict[int, float] = {}
        for shot_id, signal, _, start in signal_index(connection, found.id):
            if numbers is None or number_of[shot_id] in numbers:
                stored.setdefault(shot_id, []).append(signal)
                starts[shot_id] = min(start, starts.get(shot_id, start))
        layouts = {tuple(names) for names in stored.values()}
        matched = {names: declared_headers(problem, names, signals) for names in layouts}
        needed = {header for match in matched.values() for name, header in match.items() if name in signals}
        for shot_id, own in read_traces(connection, list(stored), needed):
            match = matched[tuple(stored[shot_id])]
            picked = {name: own[match[name]] for name in signals if name in match}
            yield (
                number_of[shot_id],
                {name: Trace(t.time - starts[shot_id], t.values) for name, t in picked.items()},
            )


def stored_traces(store: Store, problem: Problem, dataset: str, number: int) -> dict[str, Trace]:
    """Every trace of one shot under its stored name, with times that count from the first sample."""
    with store.reading() as connection:
        [found] = pick(all_datasets(connection), [dataset])
        ids = connection.scalars(sa.select(shots.c.id).where(shots.c.dataset_id == found.id, shots.c.number == number))
        own = next((own for _, own in read_traces(connection, ids.all())), {})
    start = min((trace.time[0] for trace in own.values()), default=0.0)
    return {name: Trace(own[name].time - start, own[name].values) for name in sorted(own)}
