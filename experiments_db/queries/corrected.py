"""Finds the shots that were corrected. Labels, values that only came later, and new units do not count."""

from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from experiments_db.storage.corrections import Correction, read_corrections
from experiments_db.storage.schema import amendments, datasets, shots
from experiments_db.vocabulary.columns import EXCLUDED, LABELS


class Corrected(NamedTuple):
    dataset: str
    shot: int
    when: datetime
    old: dict[str, str | float]  # the scalars that it replaced


def corrected_shots(connection: sa.Connection, since: datetime = datetime.min) -> list[Corrected]:
    """Gives them oldest first, once for each correction."""
    later = amendments.c.created_at > since
    query = sa.select(shots.c.id, datasets.c.name, shots.c.number).select_from(amendments.join(shots).join(datasets))
    who: dict[int, Any] = {row.id: row for row in connection.execute(query.where(later))}
    made = filter(_corrects, read_corrections(connection, later))
    return [Corrected(who[one.shot_id].name, who[one.shot_id].number, one.when, _scalars(one.old)) for one in made]


def _scalars(values: dict[str, Any]) -> dict[str, str | float]:
    return {name: value for name, value in values.items() if isinstance(value, str | int | float)}


def _corrects(correction: Correction) -> bool:
    changed = correction.new.keys() - LABELS.keys()
    replaces = any(name == EXCLUDED or correction.old.get(name) is not None for name in changed)
    return replaces and not correction.is_conversion
