"""A campaign's trials, the changes that their states may make, and the events between them.

Each change is an entry: it goes into the journal before its transaction commits, and only once the database holds all
earlier entries. So a database that holds the journal's last entries holds them all, and one that was lost or swapped
is mended by making the same changes again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from experiments_db.storage.corrections import set_aside
from experiments_db.storage.datasets import ensure_dataset, last_number
from experiments_db.storage.events import EVENTS, MOVE, holds_event, store_event, time_of_newest_event
from experiments_db.storage.journal import Entry, Journal
from experiments_db.storage.schema import amendments, datasets, from_json, now, shots, sources, to_json, trials
from experiments_db.storage.store import Store
from experiments_db.storage.traces import write_traces
from experiments_db.storage.trial_cache import ROWS, TrialCache, as_trial
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Origin, Result, State, Trace, Trial
from experiments_db.vocabulary.renaming import Renaming

# For each state, those that may lead to it.
_COMES_FROM: dict[str, tuple[State, ...]] = {
    "running": ("proposed",),
    "completed": ("proposed", "running"),
    "failed": ("proposed", "running"),
    "abandoned": ("proposed",),
}
_KINDS = ("proposed", *_COMES_FROM, "amended", *EVENTS)  # of entry; "traces" goes just before its ending
_TICK = timedelta(microseconds=1)
# A machine's result is journaled without waiting for the database, so another writer's entry can overtake it. This many
# entries in a row must be in the database before the earlier ones are taken on trust.
_ENTRIES_CHECKED = 4
_PROPOSAL = ("parameters", "context", "wanted", "prediction", "waveforms", "chooser")
_ROW = ROWS.where(shots.c.number == sa.bindparam("number"))
_MEMORY = _ROW.with_only_columns(trials.c.memory)
_SETTINGS = _ROW.with_only_columns(trials.c.settings)
_DECLARATIONS = ROWS.with_only_columns(
    trials.c.settings, sa.func.max(trials.c.created_at), sa.func.max(shots.c.number)
).group_by(trials.c.settings)
_NEWEST_ROWS = sa.select(*(sa.select(sa.func.max(table.c.id)).scalar_subquery() for table in (sources, amendments)))
_DATASETS = sa.select(datasets.c.name).order_by(datasets.c.id)

Guard = Callable[[sa.Connection], None]  # raises to stop a change, inside its transaction


class Change(NamedTuple):
    entry: Entry
    traces: Mapping[str, Trace] = {}


class _Overtaken(Exception):
    """A change no longer fits the stored trials, so those before it are rolled back."""


class TrialLog:
    """Reads and writes the trials of one campaign. Trials are numbered from 1, without gaps."""

    def __init__(self, store: Store, campaign: str, problem: Problem, journal: Journal | None = None) -> None:
        self._store, self._problem = store, problem
        self.campaign, self.journal = campaign, journal
        self._cache = TrialCache()
        self._latest = datetime.min  # the time of the latest change that is known here

    @property
    def last_count(self) -> int:
        """How many trials there were at the last reading. It asks nothing of the database."""
        return len(self._cache.trials)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._store.reading()

    def read(self, connection: sa.Connection) -> TrialCache:
        self._cache = cache = self._cache.refreshed(connection, self.campaign, self._problem)
        return cache

    def all(self) -> list[Trial]:
        """Every trial, in order and as amended. They are shared, so users' code gets copies."""
        with self._store.reading() as connection:
            return self.read(connection).trials

    def get(self, number: int) -> Trial:
        """A copy of one trial."""
        known = self.all()
        if isinstance(number, bool) or number not in range(1, len(known) + 1):
            have = f"Its trials are 1 to {len(known)}." if known else "It has none yet: `ask` makes one."
            have = "Give the trial's id." if isinstance(number, Trial | str) else have
            raise InputError(f"The campaign {self.campaign!r} has no trial {number!r:.24}. {have}")
        return deepcopy(known[int(number) - 1])

    def unamended(self, number: int) -> Trial:
        with self._store.reading() as connection:
            row = connection.execute(_ROW, {"campaign": self.campaign, "number": number}).one()
            return as_trial(row, self._problem, self._cache.renaming or self.renaming(connection))

    def renaming(self, connection: sa.Connection) -> Renaming:
        """Maps the names that trials and moves were stored under to today's."""
        return self.read(connection).renaming or Renaming(self._problem)

    def memory(self, number: int) -> dict[str, Any]:
        """What the method stored with a trial."""
        with self._store.reading() as connection:
            return dict(from_json(connection.scalar(_MEMORY, {"campaign": self.campaign, "number": number}) or "{}"))

    def declared_at(self, number: int) -> dict[str, Any]:
        """The campaign file that a trial was proposed under."""
        with self._store.reading() as connection:
            return dict(from_json(connection.scalar(_SETTINGS, {"campaign": self.campaign, "number": number}) or "{}"))

    def declarations(self, connection: sa.Connection) -> list[tuple[dict[str, Any], datetime, int]]:
        """Each campaign file that trials were proposed under, with the time and the number of the last of them."""
        rows = connection.execute(_DECLARATIONS, {"campaign": self.campaign})
        return [(from_json(settings), last_used, last_trial) for settings, last_used, last_trial in rows]

    def add(self, trial: Trial, memory: Mapping[str, Any], settings: str, origin: Origin) -> bool:
        """Stores a proposal. False if someone else took its number first."""
        return self.commit([proposed(trial, memory, settings, origin)])

    def move(self, trial: Trial, state: State, result: Result | None = None, guard: Guard | None = None) -> bool:
        """Moves a trial to `state`, with its result. False if its present state does not allow that."""
        return self.commit([ended(trial, state, result or Result())], guard)

    def commit(self, changes: Sequence[Change], guard: Guard | None = None) -> bool:
        """Makes all the changes, or none if the stored trials do not allow one of them."""
        try:
            return self._write(changes, guard)
        except _Overtaken:
            return False

    def keep(self, change: Change) -> bool:
        """Journals a change without the database, which gets it at the next write. False if that was not possible."""
        return self._journal([self._timed(Change(change.entry | {"kept": True}, change.traces))])

    def revision(self, connection: sa.Connection) -> tuple[Any, ...]:
        """Differs once a trial, an event, an amendment or an import has been stored. It is quick at any size."""
        known = self.read(connection)
        unsettled = [(number, known.trials[number - 1].state) for number in sorted(known.open)]
        # Imports and amendments only ever add rows, and a dataset is dropped by a change of its name.
        newest = tuple(connection.execute(_NEWEST_ROWS).one())
        names = connection.scalars(_DATASETS).all()
        return len(known.trials), unsettled, time_of_newest_event(connection, self.campaign), newest, names

    def catch_up(self, insist: bool = True) -> None:
        """Gives the database what only the journal has. Unless we `insist`, what prevents that is only a warning."""
        if not self.journal:
            return
        tolerate = nullcontext if insist else _as_warning
        behind = False
        with self._store.reading() as connection, tolerate():
            behind = self._first_lacking(connection) is not None
        if behind:
            with tolerate():
                self._write(())

    def _write(self, changes: Sequence[Change], guard: Guard | None = None) -> bool:
        with self._store.writing(self.campaign) as connection:
            start = self._first_lacking(connection)
            if start is None or not (gap := self._replay(connection, start)):
                if not changes or (
                    start is not None and changes[0].entry["kind"] == "proposed"
                ):  # from a stale history
                    return False
                if guard:
                    guard(connection)
                self._latest = max(self._latest, self._latest_stored(connection))
                changes = [self._timed(change) for change in changes]
                if not self._apply(connection, *changes[0]):
                    return False
                if not all(self._apply(connection, *change) for change in changes[1:]):
                    raise _Overtaken
                self._journal(changes)
                return True
        # What came before the gap is committed, so that the journals of several hosts can fill in for each other.
        raise self._diverged(f"neither has trial {gap}, which came before later trials of the journal")

    def _latest_stored(self, connection: sa.Connection) -> datetime:
        times = [changed_at for _, changed_at in self.read(connection).versions]
        return max([*times, time_of_newest_event(connection, self.campaign) or datetime.min])

    def _timed(self, change: Change) -> Change:
        """Gives a change its time. That is later than all before it, even if a clock was set back or hosts disagree."""
        self._latest = max(now(), self._latest + _TICK)
        return Change(change.entry | {"at": self._latest.isoformat()}, change.traces)

    def _journal(self, changes: Sequence[Change]) -> bool:
        if not self.journal:
            return False
        lines: list[Entry] = []
        for entry, traces in changes:
            lists = {name: {"time": own.time.tolist(), "values": own.values.tolist()} for name, own in traces.items()}
            lines += [{"kind": "traces", "trial": entry["trial"], "at": entry["at"], "traces": lists}] if lists else []
            lines.append(entry)
        try:
            self.journal.append(*lines)
        except StoreError as error:
            if entry["kind"] == MOVE:
                raise StoreError(f"{error} The machine is not moved until it can be.") from None
            if entry["kind"] in EVENTS:
                raise
            if all(change.entry["kind"] in ("amended", *EVENTS) for change in changes):
                raise StoreError(f"{error} No trial is corrected until it can be.") from None
            if entry["kind"] in ("proposed", "running"):
                raise StoreError(f"{error} No shot is proposed or fired until it can be.") from None
            warn(f"{error} Only the database will know what became of trial {entry['trial']}.")
            return False
        return True

    def _apply(self, connection: sa.Connection, entry: Entry, traces: Mapping[str, Trace]) -> bool:
        """Makes the entry's change, if the trial as it is stored allows that."""
        kind, at = entry["kind"], datetime.fromisoformat(entry["at"])
        if kind in EVENTS:
            store_event(connection, self.campaign, entry)
            return True
        if kind == "proposed":
            dataset_id = ensure_dataset(connection, self.campaign, "campaign")
            if last_number(connection, dataset_id) != entry["trial"] - 1:
                return False
            shot = {"dataset_id": dataset_id, "number": entry["trial"]}
            new = {
                "shot_id": connection.execute(shots.insert().returning(shots.c.id), shot).scalar_one(),
                "proposal": to_json({key: entry[key] for key in _PROPOSAL if key in entry}),
                "memory": to_json(entry["memory"]),
                **{key: entry[key] for key in ("origin", "driven", "settings")},
            }
            connection.execute(
                trials.insert(), new | {"state": kind, "result": "{}", "created_at": at, "changed_at": at}
            )
            return True
        row = self._row(connection, entry)
        if row is None or not _same_setting(row, entry):
            return False
        if kind == "amended":
            old = entry["old"] | set_aside(connection, row.shot_id, entry.get("replaces", ()))
            new = {"new": to_json(entry["new"]), "old": to_json(old), "reason": entry["reason"]}
            connection.execute(amendments.insert(), new | {"shot_id": row.shot_id, "created_at": at})
            write_traces(connection, [(row.shot_id, traces)], source_id=None)
            return True
        if row.state not in _COMES_FROM[kind]:
            return False
        update = trials.update().where(trials.c.shot_id == row.shot_id)
        started = {"when": row.changed_at.isoformat()} if row.state == "running" else {}
        connection.execute(update, {"state": kind, "result": to_json(entry["result"] | started), "changed_at": at})
        write_traces(connection, [(row.shot_id, traces)], source_id=None)
        return True

    def _row(self, connection: sa.Connection, entry: Entry) -> sa.Row[Any] | None:
        return connection.execute(_ROW, {"campaign": self.campaign, "number": entry["trial"]}).first()

    def _holds(self, connection: sa.Connection, entry: Entry) -> bool:
        """Whether the database has this entry's change, or has gone past it."""
        if entry["kind"] in EVENTS:
            return holds_event(connection, self.campaign, entry)
        kind, number = entry["kind"], entry["trial"]
        if (row := self._row(connection, entry)) is None:
            return False
        if not _same_setting(row, entry):
            raise self._diverged(f"they give trial {number} different settings")
        if kind == "amended":
            made = amendments.c.created_at == datetime.fromisoformat(entry["at"])
            return bool(connection.scalar(sa.select(amendments.c.id).where(amendments.c.shot_id == row.shot_id, made)))
        if row.state in _COMES_FROM.get(kind, ()):
            return False
        if kind == "running" and row.state == "abandoned":
            raise self._diverged(f"trial {number} may have been fired, and the database has it as abandoned")
        if kind in ("completed", "failed") and _untimed(from_json(row.result)) != _untimed(entry["result"]):
            result = entry["result"]["reason"] or entry["result"]["outcomes"]
            warn(f"The journal has another result for trial {number}: {result}. If that is right, use `amend`.")
        return True

    def _first_lacking(self, connection: sa.Connection) -> int | None:
        """An offset in the journal, before which the database lacks nothing. None if it lacks nothing at all."""
        behind, held, start = False, 0, 0
        for end, entry in self.journal.backwards(_KINDS) if self.journal else ():
            held = held + 1 if self._holds(connection, entry) else 0
            behind = behind or not held
            if held == _ENTRIES_CHECKED:
                start = end
                break
        return start if behind else None

    def _replay(self, connection: sa.Connection, start: int) -> int | None:
        """Makes the changes that the database lacks. Stops at a trial that neither has, and gives its number."""
        assert self.journal
        gap, changes, last = None, [], {}
        for entry in self.journal.forwards((*_KINDS, "traces"), start):
            if entry["kind"] == "traces":
                last = entry
            elif not self._holds(connection, entry):
                theirs = last.get("at") == entry["at"] and last["trial"] == entry.get("trial")
                lists = last["traces"] if theirs else {}
                traces = {name: Trace(np.array(own["time"]), np.array(own["values"])) for name, own in lists.items()}
                if not self._apply(connection, entry, traces):
                    gap = len(self.read(connection).trials) + 1
                    break
                changes.append(entry)
        # A machine's result comes this way as a rule, and so does the way back that follows it.
        routine = all(entry.get("kept") for entry in changes) and sum("trial" in entry for entry in changes) <= 1
        if not routine:
            self._cache = TrialCache()
            numbers = sorted({entry["trial"] for entry in changes if "trial" in entry})
            restored = f"trial {listing(numbers)}" if numbers else "the machine's moves"
            warn(
                f"{self._store.name} was behind its journal, which has now restored {restored}. If it was lost or "
                f"replaced, check its imported shots and trained models, which the journal does not hold. "
                f"{self._fresh_start()}"
            )
        return gap

    def _diverged(self, how: str) -> ControlboError:
        assert self.journal
        return ControlboError(
            f"{self._store.name} does not fit the journal {self.journal.path}: {how}. A shot could be fired twice, so "
            "put back the right database or a later copy of it. If other hosts share the campaign, run `controlbo "
            f"status` on each. If this database is the right one, move the journal away. {self._fresh_start()}"
        )

    def _fresh_start(self) -> str:
        assert self.journal
        return (
            f"For a fresh start, give the campaign a new `name`, or remove {self.journal.path.name} with the database."
        )


@contextmanager
def _as_warning() -> Iterator[None]:
    try:
        yield
    except ControlboError as error:
        warn(str(error))


def _entry(kind: str, trial: Trial, **details: Any) -> Entry:
    """Each entry repeats its trial's setting, which tells that trial from another of the same number."""
    setting = {"parameters": trial.proposed or trial.parameters, "context": trial.context}
    return {"kind": kind, "trial": trial.id, **setting, **details}


def proposed(trial: Trial, memory: Mapping[str, Any], settings: str, origin: Origin) -> Change:
    proposal = {"wanted": trial.wanted, "prediction": trial.prediction, "driven": trial._driven}
    proposal["chooser"] = trial._chooser
    proposal |= {"waveforms": trial.waveforms} if trial.waveforms else {}
    return Change(_entry("proposed", trial, **proposal, origin=origin, memory=memory, settings=settings))


def ended(trial: Trial, state: State, result: Result) -> Change:
    stored = {"outcomes": result.outcomes, "measured": result.measured, "at_least": sorted(result.at_least)}
    fired = {name: value for name, value in result.fired.items() if value != trial.parameters.get(name)}
    rare = {"fired": fired or None, "machine": result.machine, "key": result.key, "note": result.note}
    rare["when"] = result.when.isoformat() if result.when else None
    rare = {name: value for name, value in rare.items() if value is not None}
    return Change(_entry(state, trial, result=stored | {"reason": result.failed} | rare), result.traces)


def amended(
    original: Trial, old: Mapping[str, Any], new: Mapping[str, Any], reason: str, traces: Mapping[str, Trace] = {}
) -> Change:
    """`original` is the trial without its amendments, and `traces` are ones that it lacks."""
    return Change(_entry("amended", original, old=old, new=new, reason=reason), traces)


def event(kind: str, **details: Any) -> Change:
    return Change({"kind": kind, **details})


def _same_setting(row: sa.Row[Any], entry: Entry) -> bool:
    proposal = from_json(row.proposal)
    pairs = [(proposal[key], entry[key]) for key in ("parameters", "context")]
    # A name may have changed since the proposal.
    return all(a == b if a.keys() == b.keys() else list(a.values()) == list(b.values()) for a, b in pairs)


def _untimed(result: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key != "when"}
