"""Gives shots with traces their one-per-shot values: constants, early means and event times."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from experiments_db.columns import Columns, as_column
from experiments_db.headers import declared_headers
from experiments_db.problem import AT_LEAST, MEASURED, Problem
from experiments_db.schema import clocks, from_json, shots, traces
from experiments_db.signals import early_mean, time_to_event
from experiments_db.traces import read_traces


def signal_index(connection: sa.Connection, dataset_id: int, first_id: int = 0) -> Sequence[Any]:
    """Rows of shot id, signal, constant and start time, without the samples."""
    t = traces.c
    query = sa.select(t.shot_id, t.signal, t.constant, clocks.c.start).select_from(traces.join(clocks).join(shots))
    query = query.where(shots.c.dataset_id == dataset_id, shots.c.id >= first_id)
    return connection.execute(query.order_by(t.shot_id, t.signal)).all()


def summarise_traces(
    connection: sa.Connection, dataset_id: int, problem: Problem, first_id: int = 0
) -> Iterator[tuple[list[int], Columns]]:
    """For each group of shots with the same signals, their ids and their values by declared name."""
    index = signal_index(connection, dataset_id, first_id)
    varying = {signal for _, signal, constant, _ in index if constant is None}
    groups: dict[tuple[str, ...], dict[int, tuple[float, Sequence[str | None]]]] = {}
    for shot_id, rows in groupby(index, key=lambda row: row[0]):
        _, signals, constants, starts = zip(*rows, strict=True)
        groups.setdefault(signals, {})[shot_id] = (min(starts), constants)
    for signals, members in groups.items():
        found = declared_headers(problem, signals)
        events = {n: o for n, o in problem.outcomes.items() if o.event and o.event.signal in found}
        means = [n for n, header in found.items() if n.removesuffix(MEASURED) in problem.inputs and header in varying]
        shown = {signal: signal for signal in signals if signal not in varying and signal not in found.values()}
        declared = {n: h for n, h in found.items() if n.removesuffix(AT_LEAST) in problem.names or n.endswith(MEASURED)}
        cells = {
            name: {i: from_json(own[signals.index(header)] or "null") for i, (_, own) in members.items()}
            for name, header in (shown | declared).items()
        }
        needed = {found[name] for name in means} | {found[o.event.signal] for o in events.values() if o.event}
        for shot_id, own in read_traces(connection, list(members), needed) if needed else ():
            start = members[shot_id][0]
            for name in means:
                if cells[name][shot_id] is None:
                    cells[name][shot_id] = early_mean(own[found[name]], start, problem.recorded.early_window)
            for name, outcome in events.items():
                if outcome.event and cells.setdefault(name, {}).get(shot_id) is None:
                    value, bound = time_to_event(own[found[outcome.event.signal]], start, outcome)
                    cells[name][shot_id] = value
                    cells.setdefault(name + AT_LEAST, {})[shot_id] = bound
        yield (list(members), {name: as_column([by_id.get(i) for i in members]) for name, by_id in cells.items()})
