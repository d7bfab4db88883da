"""Keeps the moves of a machine between shots. Each is a row of `artifacts` without weights, and the newest counts."""

import hashlib
from dataclasses import fields
from datetime import datetime

import sqlalchemy as sa

from experiments_db.storage.journal import Entry
from experiments_db.storage.schema import artifacts, from_json, to_json
from experiments_db.vocabulary.records import Move

MOVE = "move"  # the kind, of a row and of an entry in the journal
_MOVES = sa.select(artifacts.c.details).where(
    artifacts.c.campaign == sa.bindparam("campaign"), artifacts.c.kind == MOVE
)
_NEWEST = _MOVES.order_by(artifacts.c.id.desc()).limit(1)


def store_move(connection: sa.Connection, campaign: str, entry: Entry) -> None:
    details = to_json({field.name: entry[field.name] for field in fields(Move)})
    row = {"sha256": _identity(entry), "details": details, "created_at": datetime.fromisoformat(entry["at"])}
    connection.execute(artifacts.insert().values(campaign=campaign, kind=MOVE, weights=b""), row)


def holds_move(connection: sa.Connection, campaign: str, entry: Entry) -> bool:
    return connection.scalar(_NEWEST.where(artifacts.c.sha256 == _identity(entry)), {"campaign": campaign}) is not None


def newest_move(connection: sa.Connection, campaign: str) -> Move | None:
    details = connection.scalar(_NEWEST, {"campaign": campaign})
    return None if details is None else Move(**from_json(details))


def _identity(entry: Entry) -> str:
    return hashlib.sha256(to_json([entry["at"], entry["parameters"], entry["arrived"]]).encode()).hexdigest()
