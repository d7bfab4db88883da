"""Keeps trained weights in the database. Older ones stay; the newest of a kind is the one in use."""

import hashlib
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.schema import artifacts, from_json, to_json
from experiments_db.storage.store import Store
from experiments_db.vocabulary.errors import StoreError
from experiments_db.vocabulary.records import Artifact

# By the first word of a kind of artifact, the kinds whose storing shows that it has done its work.
_FINISHED_BY = {"run": ("replay", "simulation"), "checkpoint": ("policy", "cloning"), "rollouts": ("dynamics",)}


def save_artifact(store: Store, campaign: str, kind: str, artifact: Artifact) -> Artifact:
    sha256 = hashlib.sha256(artifact.weights).hexdigest()
    row = {"sha256": sha256, "details": to_json(artifact.details), "weights": artifact.weights}
    with store.writing(campaign) as connection:
        connection.execute(artifacts.insert().values(campaign=campaign, kind=kind), row)
    return Artifact(artifact.weights, artifact.details, sha256)


def _newest(campaign: str, kind: str) -> Any:
    mine = sa.and_(artifacts.c.campaign == campaign, artifacts.c.kind == kind)
    return sa.select(artifacts.c.sha256).where(mine).order_by(artifacts.c.id.desc()).limit(1)


def artifact_hash(store: Store, campaign: str, kind: str) -> str | None:
    with store.reading() as connection:
        found = connection.scalar(_newest(campaign, kind))
    return None if found is None else str(found)


def artifact_details(store: Store, campaign: str, kind: str) -> dict[str, Any] | None:
    with store.reading() as connection:
        found = connection.scalar(_newest(campaign, kind).with_only_columns(artifacts.c.details))
    return None if found is None else dict(from_json(found))


def latest_details(store: Store, campaign: str, kind: str, count: int) -> list[dict[str, Any]]:
    """Newest first."""
    with store.reading() as connection:
        found = connection.scalars(_newest(campaign, kind).with_only_columns(artifacts.c.details).limit(count))
        return [dict(from_json(text)) for text in found]


def load_artifact(store: Store, campaign: str, kind: str) -> Artifact | None:
    query = _newest(campaign, kind).add_columns(artifacts.c.weights, artifacts.c.details)
    with store.reading() as connection:
        row = connection.execute(query).first()
    if row is None:
        return None
    if hashlib.sha256(row.weights).hexdigest() != row.sha256:
        raise StoreError(f"{store.name}: the stored model is damaged. Run `controlbo train` again.")
    return Artifact(row.weights, from_json(row.details), row.sha256)


def prune_artifacts(store: Store, campaign: str, dry_run: bool) -> dict[str, Any]:
    """Deletes what served only to resume work that has since finished. Models, summaries and moves stay."""
    size = sa.func.length(artifacts.c.weights) + sa.func.length(artifacts.c.details)
    query = sa.select(artifacts.c.id, artifacts.c.kind, size).where(artifacts.c.campaign == campaign)
    with store.reading() as connection:
        rows = connection.execute(query.order_by(artifacts.c.id)).all()
    newest = {kind: row_id for row_id, kind, _ in rows}
    unused: dict[str, dict[int, int]] = {family: {} for family in _FINISHED_BY}
    for row_id, kind, own in rows:
        if (family := kind.partition(" ")[0]) in unused and any(
            row_id < newest.get(later, 0) for later in (kind, *_FINISHED_BY[family])
        ):
            unused[family][row_id] = own
    doomed = [{"row": row_id} for sizes in unused.values() for row_id in sizes]
    if doomed and not dry_run:
        with store.writing(campaign) as connection:
            connection.execute(artifacts.delete().where(artifacts.c.id == sa.bindparam("row")), doomed)
        store.compact()
    counts = {"runs": len(unused["run"]), "checkpoints": len(unused["checkpoint"]), "maps": len(unused["rollouts"])}
    return counts | {"bytes": sum(sum(sizes.values()) for sizes in unused.values()), "dry_run": dry_run}
