"""Keeps what happens to a campaign between its trials. Each event is a row of `artifacts` without weights."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.journal import Entry
from experiments_db.storage.schema import artifacts, from_json, to_json
from experiments_db.vocabulary.records import Move
from experiments_db.vocabulary.renaming import Renaming

# The kinds, of a row and of an entry in the journal.
MOVE = "move"  # a step of the machine, or a setting that it was found at
ACKNOWLEDGED = "acknowledged"  # a person has seen some violations
CONVERTED = "converted"  # the stored values of a name were put into another unit
DECLARED = "declared"  # the names and units of an import or a move. It is in no journal
TRACED = "traced"  # a trial's traces, which followed its result
EVENTS = (MOVE, ACKNOWLEDGED, CONVERTED, DECLARED, TRACED)

_NO_DETAILS = ("format", "kind", "at", "kept", "traces", "bytes")
_EVENTS = (
    sa.select(*artifacts.c["details", "created_at"])
    .where(artifacts.c.campaign == sa.bindparam("campaign"), artifacts.c.kind == sa.bindparam("kind"))
    .order_by(artifacts.c.id.desc())
)
_NEWEST = (
    sa.select(artifacts.c.created_at)
    .where(artifacts.c.campaign == sa.bindparam("campaign"), artifacts.c.kind.in_(EVENTS))
    .order_by(artifacts.c.id.desc())
    .limit(1)
)


def store_event(connection: sa.Connection, campaign: str, entry: Entry) -> None:
    details = to_json({key: value for key, value in entry.items() if key not in _NO_DETAILS})
    row = {"sha256": _identity(entry), "details": details, "created_at": datetime.fromisoformat(entry["at"])}
    connection.execute(artifacts.insert().values(campaign=campaign, kind=entry["kind"], weights=b""), row)


def holds_event(connection: sa.Connection, campaign: str, entry: Entry) -> bool:
    query = _EVENTS.where(artifacts.c.sha256 == _identity(entry)).limit(1)
    return connection.scalar(query, {"campaign": campaign, "kind": entry["kind"]}) is not None


def events(connection: sa.Connection, campaign: str, kind: str) -> Iterator[tuple[datetime, dict[str, Any]]]:
    """Gives the time and the details of each event of a kind, newest first."""
    for row in connection.execute(_EVENTS, {"campaign": campaign, "kind": kind}).all():
        yield row.created_at, from_json(row.details)


def time_of_newest_event(connection: sa.Connection, campaign: str) -> datetime | None:
    return connection.scalar(_NEWEST, {"campaign": campaign})


def latest_moves(connection: sa.Connection, campaign: str, renaming: Renaming) -> list[Move]:
    """Gives the newest move that arrived and those that followed it, oldest first."""
    moves: list[Move] = []
    for when, details in events(connection, campaign, MOVE):
        # A move that was stored without `completed` says in its place whether it was a step on the way.
        completed = details.get("completed", details["arrived"] and not details["place"].startswith("step "))
        moves.insert(
            0, Move(renaming.applied(details["parameters"]), details["place"], details["arrived"], completed, when)
        )
        if details["arrived"]:
            break
    return moves


def _identity(entry: Entry) -> str:
    parts = [entry["at"], entry.get("parameters"), entry.get("arrived")]
    return hashlib.sha256(to_json(parts).encode()).hexdigest()
