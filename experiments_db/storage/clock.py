"""Places the zero of each shot's clock. Traces are stored on their file's clock, and shifted when they are read."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.schema import clocks, shots, sources, traces
from experiments_db.vocabulary.problem import Recorded


def shot_zero(recorded: Recorded, shot_first: float, file_first: float) -> float:
    """The zero on the file's clock, from the earliest sample of the shot and that of any shot in its files.

    A clock that runs before 0 was set by a trigger, so its 0 is the shot's. Any other may be the time of day.
    """
    if recorded.start is None:
        return 0.0 if file_first < 0 else shot_first
    return shot_first if recorded.start == "first_sample" else recorded.start


def first_samples(connection: sa.Connection, dataset_id: int, first_id: int = 0) -> Sequence[Any]:
    """Per shot and source of traces: `number`, `source_id`, `sha256` and the time `first`. A trial has no source."""
    keys = shots.c.number, traces.c.source_id, sources.c.sha256
    query = sa.select(*keys, sa.func.min(clocks.c.start).label("first")).group_by(*keys)
    query = query.select_from(traces.join(clocks).join(shots).outerjoin(sources, traces.c.source_id == sources.c.id))
    return connection.execute(query.where(shots.c.dataset_id == dataset_id, shots.c.id >= first_id)).all()


def shot_zeros(recorded: Recorded, firsts: Sequence[Any]) -> dict[int, float]:
    """By shot number, from rows of `first_samples`."""
    by_file: dict[str, float] = {}
    for _, _, file, first in firsts:
        if file:
            by_file[file] = min(first, by_file.get(file, first))
    by_shot: dict[int, tuple[float, float]] = {}
    for number, _, file, first in firsts:
        shot_first, file_first = by_shot.get(number, (first, first))
        by_shot[number] = min(shot_first, first), min(file_first, by_file.get(file, first))
    return {number: shot_zero(recorded, *both) for number, both in by_shot.items()}
