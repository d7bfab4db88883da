"""Stores and loads traces as plain arrays."""

import hashlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import sqlalchemy as sa

from experiments_db.storage.schema import clocks, from_json, to_json, traces
from experiments_db.vocabulary.records import Array, Trace

SHOTS_PER_QUERY = 500
BYTES_PER_READ = 32 * 2**20  # a fraction of a second, for which a SQLite writer must wait


def write_traces(
    connection: sa.Connection, by_shot: Iterable[tuple[int, Mapping[str, Trace]]], source_id: int | None
) -> None:
    """Adds the traces of some shots, given by shot id."""
    new_clocks: dict[str, dict[str, Any]] = {}
    rows = []
    for shot_id, signals in by_shot:
        last, digest = None, ""
        for signal, trace in signals.items():
            if trace.time is not last:
                last, seconds = trace.time, np.asarray(trace.time, "<f8").tobytes()
                digest = hashlib.sha256(seconds).hexdigest()[:32]
                new_clocks[digest] = {"digest": digest, "start": float(trace.time[0]), "seconds": seconds}
            place = {"shot_id": shot_id, "signal": signal, "source_id": source_id, "clock": digest}
            rows.append(place | _encode(trace.values))
    if rows:
        add_clocks(connection, list(new_clocks.values()))
        connection.execute(traces.insert(), rows)


def delete_traces(connection: sa.Connection, shot_id: int, signals: Sequence[str]) -> None:
    """For a caller that keeps them in an amendment."""
    connection.execute(traces.delete().where(traces.c.shot_id == shot_id, traces.c.signal.in_(signals)))


def add_clocks(connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    from sqlalchemy.dialects import postgresql, sqlite  # slow to import

    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    connection.execute(insert(clocks).on_conflict_do_nothing(), rows)


def read_traces(
    connection: sa.Connection, shot_ids: Sequence[int], signals: Iterable[str] | None = None
) -> Iterator[tuple[int, dict[str, Trace]]]:
    """The traces of each of these shots that has any, by shot id and then by stored name."""
    t = traces.c
    query = sa.select(t.shot_id, t.signal, t.clock, t.encoding, t.channels, t.samples).order_by(t.shot_id)
    if signals is not None:
        query = query.where(t.signal.in_(list(signals)))
    for start in range(0, len(shot_ids), SHOTS_PER_QUERY):
        some = t.shot_id.in_(shot_ids[start : start + SHOTS_PER_QUERY])
        rows = connection.execute(query.where(some)).all()
        used = clocks.c.digest.in_(query.where(some).with_only_columns(t.clock).order_by(None))
        found = connection.execute(sa.select(clocks.c.digest, clocks.c.seconds).where(used))
        times = {digest: np.frombuffer(seconds, "<f8") for digest, seconds in found}
        for shot_id, own in groupby(rows, key=lambda row: row[0]):
            yield shot_id, {row[1]: Trace(times[row[2]], _decode(*row[3:])) for row in own}


def short_reads(index: Iterable[Any], signals: Container[str]) -> Iterator[list[int]]:
    """From rows of `signal_index`, the ids of the shots with any of `signals`, in groups that are quick to read."""
    shot_ids: list[int] = []
    size = 0
    for shot_id, rows in groupby((row for row in index if row.signal in signals), key=lambda row: row.shot_id):
        shot_ids.append(shot_id)
        size += sum(row.size for row in rows)
        if size >= BYTES_PER_READ or len(shot_ids) == SHOTS_PER_QUERY:
            yield shot_ids
            shot_ids, size = [], 0
    if shot_ids:
        yield shot_ids


def _encode(values: Array) -> dict[str, Any]:
    channels = values.shape[1] if values.ndim > 1 else 0
    if values.dtype.kind in "OU":
        cells = values.tolist()
        present = np.array([cell for cell in cells if cell is not None], dtype=object)
        encoding, samples = "json", to_json(cells).encode()
    else:
        values = values.astype("<f8")
        present = values[~np.isnan(values)]
        with np.errstate(over="ignore"):
            short = values.astype("<f4")
        lossless = np.array_equal(short, values, equal_nan=True)
        encoding, samples = ("<f4", short.tobytes()) if lossless else ("<f8", values.tobytes())
    constant = None
    if not channels and (present == present[:1]).all():
        constant = to_json(present[:1].tolist()[0] if len(present) else None)
    return {"constant": constant, "encoding": encoding, "channels": channels, "samples": samples}


def _decode(encoding: str, channels: int, samples: bytes) -> Array:
    if encoding == "json":
        return np.array(from_json(samples.decode()), dtype=object)
    values = np.frombuffer(samples, encoding).astype(float)
    return values.reshape(-1, channels) if channels else values
