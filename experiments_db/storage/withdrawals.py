"""Takes shots and datasets out of the history without destroying them, and puts them back."""

import re
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.datasets import DROPPED, all_datasets, dropped_datasets, pick, shot_counts
from experiments_db.storage.schema import amendments, datasets, from_json, shots
from experiments_db.storage.store import Store
from experiments_db.vocabulary.columns import WITHDRAWN
from experiments_db.vocabulary.errors import InputError


def withdrawn_shots(connection: sa.Connection) -> dict[int, int]:
    """The dataset's id, by the id of each shot that its file no longer has."""
    query = sa.select(shots.c.id, shots.c.dataset_id, amendments.c.new).join(amendments).order_by(amendments.c.id)
    found = {}
    for shot_id, dataset_id, new in connection.execute(query.where(amendments.c.new.startswith(f'{{"{WITHDRAWN}"'))):
        found[shot_id] = dataset_id if from_json(new)[WITHDRAWN] else None
    return {shot_id: dataset_id for shot_id, dataset_id in found.items() if dataset_id is not None}


def drop_dataset(store: Store, name: str) -> dict[str, Any]:
    """The dataset takes another name, so that its own is free for a new import."""
    with store.reading() as connection:  # a refusal must not create a database
        if pick(all_datasets(connection), [name])[0].kind == "campaign":
            raise InputError(f"{name!r} holds a campaign's own shots. `amend(exclude=True)` hides those.")
    with store.writing(name) as connection:
        known = all_datasets(connection)
        [found], taken = pick(known, [name]), known | dropped_datasets(connection)
        kept_as = next(free for n in range(1, len(taken) + 2) if (free := f"{name} (dropped {n})") not in taken)
        return _renamed(connection, found.id, kept_as, DROPPED) | {"dataset": name, "kept_as": kept_as}


def restore_dataset(store: Store, name: str) -> dict[str, Any]:
    """`name` is the one that it is kept under, or the one it had, which stands for the latest of that name."""
    with store.reading() as connection:
        _to_restore(connection, name)
    with store.writing(name) as connection:
        dataset_id, kept_as, former = _to_restore(connection, name)
        return _renamed(connection, dataset_id, former, "imported") | {"dataset": former, "kept_as": kept_as}


def _to_restore(connection: sa.Connection, name: str) -> tuple[int, str, str]:
    dropped = dropped_datasets(connection)
    former = {kept_as: re.sub(r" \(dropped \d+\)$", "", kept_as) for kept_as in dropped}
    [found] = pick(dropped, [next((kept_as for kept_as in reversed(former) if former[kept_as] == name), name)])
    if former[found.name] in all_datasets(connection):
        raise InputError(
            f"A newer dataset has the name {former[found.name]!r}. Drop it first, and then undo {found.name!r}."
        )
    return found.id, found.name, former[found.name]


def _renamed(connection: sa.Connection, dataset_id: int, name: str, kind: str) -> dict[str, Any]:
    connection.execute(datasets.update().where(datasets.c.id == dataset_id).values(name=name, kind=kind))
    gone = list(withdrawn_shots(connection).values()).count(dataset_id)
    return {"dropped": kind == DROPPED, "shots": shot_counts(connection).get(dataset_id, 0) - gone}
