"""Finds and creates datasets and their shots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from experiments_db.storage.schema import datasets, scalars, shots, sources, traces, trials
from experiments_db.vocabulary.errors import InputError, nearest

Kind = Literal["imported", "campaign", "dropped"]
DROPPED: Kind = "dropped"

_EVERY = sa.select(*datasets.c["id", "name", "kind"]).order_by(datasets.c.kind.desc(), datasets.c.id)
_KEPT = _EVERY.where(datasets.c.kind != DROPPED)
_DROPPED = _EVERY.where(datasets.c.kind == DROPPED)


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    kind: Kind


def all_datasets(connection: sa.Connection) -> dict[str, Dataset]:
    """By name, in the history's order: imported ones before campaigns, and each kind oldest first."""
    return _datasets(connection, _KEPT)


def dropped_datasets(connection: sa.Connection) -> dict[str, Dataset]:
    return _datasets(connection, _DROPPED)


def _datasets(connection: sa.Connection, query: sa.Executable) -> dict[str, Dataset]:
    return {row.name: Dataset(*row) for row in connection.execute(query)}


def simulated_datasets(connection: sa.Connection) -> set[str]:
    """The names of those that hold any simulated shot."""
    imported = sa.select(datasets.c.name).join(sources).where(sources.c.origin == "simulated")
    driven = sa.select(datasets.c.name).select_from(datasets.join(shots).join(trials))
    return set(connection.scalars(sa.union(imported, driven.where(trials.c.origin == "simulated"))))


def simulated_shots(connection: sa.Connection, dataset_id: int) -> Sequence[int]:
    """The numbers of those that a simulated file or a simulator's trial gave."""
    files = sa.select(sources.c.id).where(sources.c.dataset_id == dataset_id, sources.c.origin == "simulated")
    ids = [sa.select(trials.c.shot_id).where(trials.c.origin == "simulated")]
    if connection.scalar(files.limit(1)) is not None:
        ids += [sa.select(table.c.shot_id).where(table.c.source_id.in_(files)) for table in (scalars, traces)]
    query = sa.select(shots.c.number).where(shots.c.id.in_(sa.union(*ids)), shots.c.dataset_id == dataset_id)
    return connection.scalars(query).all()


def pick(known: dict[str, Dataset], names: Sequence[str] | None) -> list[Dataset]:
    """The datasets with these names, or all of them."""
    for name in names or ():
        if name not in known:
            raise InputError(f"There is no dataset {name!r} in the database. {nearest(name, known)}")
    return list(known.values()) if names is None else [known[name] for name in dict.fromkeys(names)]


def ensure_dataset(connection: sa.Connection, name: str, kind: Kind) -> int:
    if not name.strip() or not name.isprintable():
        raise InputError(f"{name!r} cannot name a dataset: it is empty or has control characters.")
    found = all_datasets(connection).get(name)
    if found is None and name in dropped_datasets(connection):
        raise InputError(f"A dropped dataset is kept as {name!r}. Choose another name.")
    if found is None:
        insert = datasets.insert().values(name=name, kind=kind).returning(datasets.c.id)
        return int(connection.execute(insert).scalar_one())
    if found.kind != kind:
        holds = "a campaign's own shots" if found.kind == "campaign" else "imported shots"
        raise InputError(f"The dataset {name!r} holds {holds}. Give the dataset or the campaign another name.")
    return found.id


def shot_counts(connection: sa.Connection) -> dict[int, int]:
    """By dataset id."""
    query = sa.select(shots.c.dataset_id, sa.func.count()).group_by(shots.c.dataset_id)
    return {row[0]: row[1] for row in connection.execute(query)}


def last_number(connection: sa.Connection, dataset_id: int) -> int:
    return connection.scalar(sa.select(sa.func.max(shots.c.number)).where(shots.c.dataset_id == dataset_id)) or 0


def numbered_shots(connection: sa.Connection, dataset_id: int) -> Sequence[Any]:
    """Pairs of id and number, by number."""
    query = sa.select(shots.c.id, shots.c.number).where(shots.c.dataset_id == dataset_id)
    return connection.execute(query.order_by(shots.c.number)).all()
