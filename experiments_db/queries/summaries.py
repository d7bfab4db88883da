"""Gives shots with traces their one-per-shot values: constants, means and event times."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.clock import first_samples, shot_zeros
from experiments_db.storage.schema import from_json, shots, traces
from experiments_db.storage.traces import read_traces, short_reads
from experiments_db.vocabulary.columns import Columns, as_column
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.records import Trace
from experiments_db.vocabulary.signals import derived_outcomes, early_mean, words_held


def signal_index(connection: sa.Connection, dataset_id: int, first_id: int = 0) -> Sequence[Any]:
    """Rows of `shot_id`, `number`, `signal`, `constant` and `size` in bytes, without the samples."""
    t = traces.c
    query = sa.select(t.shot_id, shots.c.number, t.signal, t.constant, sa.func.length(t.samples).label("size"))
    query = query.select_from(traces.join(shots)).where(shots.c.dataset_id == dataset_id, shots.c.id >= first_id)
    return connection.execute(query.order_by(t.shot_id, t.signal)).all()


def summarise_traces(
    connection: sa.Connection, dataset_id: int, problem: Problem, first_id: int = 0
) -> Iterator[tuple[list[int], Columns]]:
    """For each group of shots with the same signals, their ids and their values by declared name.

    `connection` must only be reading. Writers get in meanwhile, so later queries on it may see a later state.
    """
    index = signal_index(connection, dataset_id, first_id)
    zeros = shot_zeros(problem.recorded, first_samples(connection, dataset_id, first_id))
    varying = {row.signal for row in index if row.constant is None}
    groups: dict[tuple[str, ...], dict[int, list[Any]]] = {}
    for shot_id, of_shot in groupby(index, key=lambda row: row.shot_id):
        rows = list(of_shot)
        groups.setdefault(tuple(row.signal for row in rows), {})[shot_id] = rows
    for signals, members in groups.items():
        found = declared_headers(problem, signals)
        derived = {name: found[o.signal] for name, o in problem.outcomes.items() if o.signal in found}
        end = problem.recorded.end if derived else None
        ending = [found[end.signal]] if end and end.signal in found else []
        held = problem.inputs.keys() - problem.curves.keys()  # a waveform's first moments do not show its setting
        means = [n for n, header in found.items() if n.removesuffix(MEASURED) in held and header in varying]
        shown = {signal: signal for signal in signals if signal not in varying and signal not in found.values()}
        declared = {n: h for n, h in found.items() if n.removesuffix(AT_LEAST) in problem.names or n.endswith(MEASURED)}
        cells = {
            name: {i: from_json(own[signals.index(header)].constant or "null") for i, own in members.items()}
            for name, header in (shown | declared).items()
        }
        needed = {*(found[name] for name in means), *derived.values(), *ending}
        for shot_id, own in read_in_turns(connection, chain(*members.values()), needed):
            zero = zeros[members[shot_id][0].number]
            for name in means:
                if cells[name][shot_id] is None:
                    cells[name][shot_id] = _setting(own[found[name]], zero, name.removesuffix(MEASURED), problem)
            for name, outcome in derived_outcomes(problem, own, found, zero).items():
                if cells.setdefault(name, {}).get(shot_id) is None:
                    cells[name][shot_id] = outcome.value
                    if problem.outcomes[name].event or outcome.at_least:
                        cells.setdefault(name + AT_LEAST, {})[shot_id] = outcome.at_least
        yield (list(members), {name: as_column([by_id.get(i) for i in members]) for name, by_id in cells.items()})


def _setting(trace: Trace, zero: float, name: str, problem: Problem) -> Any:
    """Gives an input its early mean, or the text that it starts with."""
    if trace.values.dtype == object:
        return next(iter(words_held(trace, zero, problem.inputs[name])), None)
    return early_mean(trace, zero, problem.recorded.early_window)


def read_in_turns(
    connection: sa.Connection, index: Iterable[Any], signals: set[str]
) -> Iterator[tuple[int, dict[str, Trace]]]:
    """A SQLite reader blocks writers, so this lets go after each short read. Stored traces never change."""
    for shot_ids in short_reads(index, signals):
        some = list(read_traces(connection, shot_ids, signals))
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("COMMIT")
            connection.exec_driver_sql("BEGIN")  # takes no lock until the next query
        yield from some
