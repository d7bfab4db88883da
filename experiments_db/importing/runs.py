"""Knows a file of one run's samples again, though it has no shot number."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from experiments_db.importing.sources import Source
from experiments_db.importing.versions import NEARLY_ALL, is_gone, namesake
from experiments_db.storage.schema import shots, sources, traces
from experiments_db.storage.traces import read_traces
from experiments_db.vocabulary.headers import match_headers
from experiments_db.vocabulary.records import Batch, Trace


def with_stored_number(
    connection: sa.Connection, dataset_id: int, source: Source, batch: Batch, replacing: bool
) -> Batch:
    """Gives such a run the number of the shot that its file, or an earlier version of it, gave before."""
    if batch.numbers is not None or batch.headers or len(batch.traces) != 1 or not source.sha256:
        return batch
    query = sa.select(shots.c.id, shots.c.number, sources.c.name, sources.c.sha256).distinct()
    query = query.select_from(traces.join(shots).join(sources, traces.c.source_id == sources.c.id))
    known = connection.execute(query.where(shots.c.dataset_id == dataset_id).order_by(shots.c.id.desc())).all()
    same_name = [row for row in known if row.name == source.name]
    moved = [row for row in known if namesake(source.name, [row.name]) and is_gone([row.name])]
    found = [row for row in known if row.sha256 == source.sha256]
    if not found:
        stored = read_traces(connection, [row.id for row in same_name + moved])
        alike = {shot_id for shot_id, own in stored if _mostly_equal(batch.traces[0], own)}
        found = [row for row in known if row.id in alike] or (same_name if replacing else [])
    return replace(batch, numbers=[found[0].number]) if found else batch


def _mostly_equal(new: Mapping[str, Trace], old: Mapping[str, Trace]) -> bool:
    """Tells whether each signal kept nearly all of its samples, as in a file that has grown or been corrected."""
    pairs = [(new[name], old[stored]) for name, stored in match_headers(new, list(old)).items()]
    for one, other in pairs:
        _, here, there = np.intersect1d(one.time, other.time, return_indices=True)
        a, b = one.values[here], other.values[there]
        if a.shape != b.shape:
            return False
        equal = ((a == b) | ((a != a) & (b != b))).reshape(len(a), -1).all(axis=1) if len(a) else np.zeros(0)
        if equal.sum() < NEARLY_ALL * min(len(one.time), len(other.time)) - 1 or not equal.any():
            return False
    return bool(pairs)
