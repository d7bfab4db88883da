"""Keeps the traces that an amendment replaced. A short one is among its old values, and a long one is an artifact."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from experiments_db.storage.schema import artifacts, clocks, traces
from experiments_db.storage.traces import decoded, read_traces
from experiments_db.vocabulary.columns import TRACE

KIND = "replaced trace"  # of artifact
SHORT_BYTES = 2**14  # As lists of numbers, samples take ten times their size


def set_aside(connection: sa.Connection, shot_id: int, signals: Sequence[str]) -> dict[str, Any]:
    """Deletes some traces of a shot, one at a time, and gives the old values of the amendment that must keep them."""
    old: dict[str, Any] = {}
    for signal in signals:
        this = (traces.c.shot_id == shot_id, traces.c.signal == signal)
        row = connection.execute(sa.select(traces).where(*this)).first()
        if row is None:
            continue
        [(_, stored)] = read_traces(connection, [shot_id], [signal])
        trace = stored[signal]
        if len(row.samples) <= SHORT_BYTES:
            old[TRACE + signal] = {"time": trace.time.tolist(), "values": trace.values.tolist()}
        else:
            sha256 = hashlib.sha256(row.samples).hexdigest()
            kept = {"campaign": "", "kind": KIND, "sha256": sha256, "details": "{}", "weights": row.samples}
            connection.execute(artifacts.insert(), kept)
            form = {"clock": row.clock, "encoding": row.encoding, "channels": row.channels}
            old[TRACE + signal] = {"samples": len(trace.time), "artifact": sha256, **form}
        connection.execute(traces.delete().where(*this))
    return old


def sample_count(old: dict[str, Any]) -> int:
    """Gives the length of a trace among an amendment's old values."""
    return int(old["samples"]) if "artifact" in old else len(old["time"])


def with_long_traces(connection: sa.Connection, old: dict[str, Any]) -> dict[str, Any]:
    """Gives an amendment's old values, with the arrays of its long traces."""
    long = {key: value for key, value in old.items() if isinstance(value, dict) and "artifact" in value}
    used = clocks.c.digest.in_({kept["clock"] for kept in long.values()})
    found = connection.execute(sa.select(clocks.c.digest, clocks.c.seconds).where(used)) if long else ()
    times = {digest: np.frombuffer(seconds, "<f8") for digest, seconds in found}
    whole = dict(old)
    for key, kept in long.items():
        this = (artifacts.c.kind == KIND, artifacts.c.sha256 == kept["artifact"])
        samples = connection.execute(sa.select(artifacts.c.weights).where(*this).limit(1)).scalar_one()
        whole[key] = {"time": times[kept["clock"]], "values": decoded(kept["encoding"], kept["channels"], samples)}
    return whole
