"""Makes an entry's change in the database, and tells whether it has been made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.changes import INTERVENED
from experiments_db.storage.datasets import ensure_dataset, last_number
from experiments_db.storage.events import EVENTS, TRACED, holds_event, store_event
from experiments_db.storage.journal import Entry
from experiments_db.storage.replaced_traces import set_aside
from experiments_db.storage.schema import amendments, from_json, shots, to_json, trials
from experiments_db.storage.traces import PackedTrace, stored_signals, write_packed
from experiments_db.storage.trial_cache import ROWS
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.records import ENDED, State

# For each state, those that may lead to it.
COMES_FROM: dict[str, tuple[State, ...]] = {
    "running": ("proposed",),
    "completed": ("proposed", "running"),
    "failed": ("proposed", "running"),
    "stopped": ("proposed", "running"),
    "abandoned": ("proposed",),
}
_PROPOSAL = ("parameters", "context", "wanted", "prediction", "waveforms", "chooser")
ROW = ROWS.where(shots.c.number == sa.bindparam("number"))


class Diverged(Exception):
    """The database contradicts an entry. The message says how."""


@dataclass(frozen=True)
class TrialRows:
    """One campaign's rows, in one transaction."""

    connection: sa.Connection
    campaign: str

    def apply(self, entry: Entry) -> bool:
        """Makes the entry's change, if the trial as it is stored allows that. Its traces are added apart."""
        kind, at = entry["kind"], datetime.fromisoformat(entry["at"])
        if kind == TRACED and self._row(entry) is None:
            return False
        if kind in EVENTS:
            store_event(self.connection, self.campaign, entry)
            return True
        if kind == "proposed":
            dataset_id = ensure_dataset(self.connection, self.campaign, "campaign")
            if last_number(self.connection, dataset_id) != entry["trial"] - 1:
                return False
            shot = {"dataset_id": dataset_id, "number": entry["trial"]}
            new = {
                "shot_id": self.connection.execute(shots.insert().returning(shots.c.id), shot).scalar_one(),
                "proposal": to_json({key: entry[key] for key in _PROPOSAL if key in entry}),
                "memory": to_json(entry["memory"]),
                **{key: entry[key] for key in ("origin", "driven", "settings")},
            }
            self.connection.execute(
                trials.insert(), new | {"state": kind, "result": "{}", "created_at": at, "changed_at": at}
            )
            return True
        row = self._row(entry)
        if row is None or not _same_setting(row, entry):
            return False
        if kind == "amended":
            old = entry["old"] | set_aside(self.connection, row.shot_id, entry.get("replaces", ()))
            new = {"new": to_json(entry["new"]), "old": to_json(old), "reason": entry["reason"]}
            self.connection.execute(amendments.insert(), new | {"shot_id": row.shot_id, "created_at": at})
            return True
        if row.state not in (("running",) if kind == INTERVENED else COMES_FROM[kind]):
            return False
        update = trials.update().where(trials.c.shot_id == row.shot_id)
        started = {}
        if row.state == "running":
            started["when"] = from_json(row.result).get("when", row.changed_at.isoformat())
        if kind == INTERVENED:
            result = from_json(row.result) | started | {"interventions": entry["interventions"]}
            self.connection.execute(update, {"result": to_json(result), "changed_at": at})
            return True
        self.connection.execute(update, {"state": kind, "result": to_json(entry["result"] | started), "changed_at": at})
        return True

    def add_traces(self, entry: Entry, signals: Sequence[str], traces: Iterable[PackedTrace]) -> list[str]:
        """Stores the traces that an entry's trial lacks, and gives those of its `signals` that it still lacks.

        What was worked out from them stands in for them among the outcomes, until they are all there.
        """
        row = self._row(entry)
        assert row
        known = stored_signals(self.connection, row.shot_id)
        write_packed(self.connection, ((row.shot_id, one) for one in traces if one.signal not in known), source_id=None)
        lacking = sorted(set(signals) - stored_signals(self.connection, row.shot_id))
        result = from_json(row.result)
        if "derived" in entry and "outcomes" in result and not lacking:
            given = to_json(_as_given(result, entry["derived"]))
            update = trials.update().where(trials.c.shot_id == row.shot_id)
            self.connection.execute(update, {"result": given, "changed_at": row.changed_at})
        return lacking

    def _row(self, entry: Entry) -> sa.Row[Any] | None:
        return self.connection.execute(ROW, {"campaign": self.campaign, "number": entry["trial"]}).first()

    def holds(self, entry: Entry) -> bool:
        """Whether the database has this entry's change, or has gone past it."""
        if entry["kind"] in EVENTS:
            return holds_event(self.connection, self.campaign, entry)
        kind, number = entry["kind"], entry["trial"]
        if (row := self._row(entry)) is None:
            return False
        if not _same_setting(row, entry):
            raise Diverged(f"they give trial {number} different settings")
        if kind == "amended":
            made = amendments.c.created_at == datetime.fromisoformat(entry["at"])
            return bool(
                self.connection.scalar(sa.select(amendments.c.id).where(amendments.c.shot_id == row.shot_id, made))
            )
        if kind == INTERVENED:
            return row.state != "proposed" and (
                row.state != "running" or row.changed_at >= datetime.fromisoformat(entry["at"])
            )
        if row.state in COMES_FROM.get(kind, ()):
            return False
        if kind == "running" and row.state == "abandoned":
            raise Diverged(f"trial {number} may have been fired, and the database has it as abandoned")
        if kind in ENDED and not _same_result(row, entry):
            result = entry["result"]["reason"] or entry["result"]["outcomes"]
            warn(f"The journal has another result for trial {number}: {result}. If that is right, use `amend`.")
        return True


def _same_setting(row: sa.Row[Any], entry: Entry) -> bool:
    proposal = from_json(row.proposal)
    pairs = [(proposal[key], entry[key]) for key in ("parameters", "context")]
    # A name may have changed since the proposal.
    return all(a == b if a.keys() == b.keys() else list(a.values()) == list(b.values()) for a, b in pairs)


def _as_given(result: Mapping[str, Any], derived: Mapping[str, float]) -> dict[str, Any]:
    """Gives a stored result without the outcomes that were worked out from its traces."""
    outcomes = {name: value for name, value in result["outcomes"].items() if derived.get(name) != value}
    at_least = [name for name in result["at_least"] if name in outcomes]
    return {**result, "outcomes": outcomes, "at_least": at_least}


def _same_result(row: sa.Row[Any], entry: Entry) -> bool:
    derived = entry.get("derived", {})
    stored, journaled = (_as_given(one, derived) | {"when": None} for one in (from_json(row.result), entry["result"]))
    return stored == journaled
