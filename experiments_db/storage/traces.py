"""Stores and loads traces as plain arrays."""

import hashlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from experiments_db.storage.schema import clocks, from_json, to_json, traces
from experiments_db.vocabulary.records import Array, Trace

SHOTS_PER_QUERY = 500
BYTES_PER_READ = 32 * 2**20  # a fraction of a second, for which a SQLite writer must wait
BYTES_PER_WRITE = 4 * 2**20


class PackedTrace(NamedTuple):
    """A trace in the form in which it is stored."""

    signal: str
    clock: str  # the digest of `seconds`
    seconds: bytes
    samples: bytes
    encoding: str
    channels: int
    constant: str | None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def packed(traces: Mapping[str, Trace]) -> Iterator[PackedTrace]:
    """Packs one trace at a time, so that no copy of them all is held."""
    last, clock, seconds = None, "", b""
    for signal, trace in traces.items():
        if trace.time is not last:
            last, seconds = trace.time, np.asarray(trace.time, "<f8").tobytes()
            clock = digest(seconds)
        yield PackedTrace(signal, clock, seconds, **_encode(trace.values))


def write_traces(
    connection: sa.Connection, by_shot: Iterable[tuple[int, Mapping[str, Trace]]], source_id: int | None
) -> None:
    """Adds the traces of some shots, given by shot id."""
    write_packed(connection, ((shot_id, one) for shot_id, own in by_shot for one in packed(own)), source_id)


def write_packed(connection: sa.Connection, by_shot: Iterable[tuple[int, PackedTrace]], source_id: int | None) -> None:
    """Adds traces, each given with its shot's id, a few megabytes at a time."""
    sent: set[str] = set()
    for batch in _short_writes(by_shot):
        new = {one.clock: one.seconds for _, one in batch if one.clock not in sent}
        if new:
            add_clocks(connection, [_clock_row(clock, seconds) for clock, seconds in new.items()])
        sent.update(new)
        rows = [{"shot_id": shot_id, "source_id": source_id} | one._asdict() for shot_id, one in batch]
        connection.execute(traces.insert(), [{c.name: row[c.name] for c in traces.c} for row in rows])


def _clock_row(clock: str, seconds: bytes) -> dict[str, Any]:
    return {"digest": clock, "start": float(np.frombuffer(seconds, "<f8", 1)[0]), "seconds": seconds}


def _short_writes(by_shot: Iterable[tuple[int, PackedTrace]]) -> Iterator[list[tuple[int, PackedTrace]]]:
    batch, size = [], 0
    for shot_id, one in by_shot:
        batch.append((shot_id, one))
        size += len(one.samples)
        if size >= BYTES_PER_WRITE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def stored_signals(connection: sa.Connection, shot_id: int) -> set[str]:
    return set(connection.scalars(sa.select(traces.c.signal).where(traces.c.shot_id == shot_id)))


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
            yield shot_id, {row[1]: Trace(times[row[2]], decoded(*row[3:])) for row in own}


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
        values = _narrowed(values)
        present = values[~np.isnan(values)]
        encoding, samples = values.dtype.str, values.tobytes()
    constant = None
    if not channels and (present == present[:1]).all():
        constant = to_json(present[:1].astype(object if encoding == "json" else float).item() if len(present) else None)
    return {"constant": constant, "encoding": encoding, "channels": channels, "samples": samples}


def _narrowed(values: Array) -> Array:
    """Gives little-endian numbers of their own type. Those of over 32 bits become float32 if that loses nothing."""
    if values.dtype.itemsize <= 4:
        return values.astype(values.dtype.newbyteorder("<"), copy=False)
    values = values.astype("<f8", copy=False)
    with np.errstate(over="ignore"):
        short = values.astype("<f4")
    return short if np.array_equal(short, values, equal_nan=True) else values


def decoded(encoding: str, channels: int, samples: bytes) -> Array:
    if encoding == "json":
        return np.array(from_json(samples.decode()), dtype=object)
    values = np.frombuffer(samples, encoding).astype(float)
    return values.reshape(-1, channels) if channels else values
