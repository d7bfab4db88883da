"""Keeps a campaign's trials, and the events between them, in the database and the journal at once.

Each change is an entry: it goes into the journal before its transaction commits, and only once the database holds all
earlier entries. So a database that holds the journal's last entries holds them all, and one that was lost or swapped
is mended by making the same changes again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from experiments_db.storage.changes import INTERVENED, Change, amended, ended, event, proposed, scalars_first
from experiments_db.storage.events import EVENTS, MOVE, TRACED, time_of_newest_event
from experiments_db.storage.journal import Entry, Journal
from experiments_db.storage.journal_traces import entry_lines, read_packed
from experiments_db.storage.schema import amendments, datasets, from_json, now, shots, sources, trials
from experiments_db.storage.store import Store
from experiments_db.storage.traces import packed, stored_signals
from experiments_db.storage.trial_cache import ROWS, TrialCache, as_trial
from experiments_db.storage.trial_rows import COMES_FROM, ROW, Diverged, TrialRows
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import FIRED, Origin, Result, State, Trial
from experiments_db.vocabulary.renaming import Renaming

__all__ = ["Change", "Guard", "TrialLog", "amended", "ended", "event", "proposed"]

_KINDS = ("proposed", *COMES_FROM, INTERVENED, "amended", *EVENTS)  # of entry
_TICK = timedelta(microseconds=1)
# A machine's result is journaled without waiting for the database, so another writer's entry can overtake it. This many
# entries in a row must be in the database before the earlier ones are taken on trust.
_ENTRIES_CHECKED = 4
_MEMORY = ROW.with_only_columns(trials.c.memory)
_SETTINGS = ROW.with_only_columns(trials.c.settings)
_DECLARATIONS = ROWS.with_only_columns(
    trials.c.settings, sa.func.max(trials.c.created_at), sa.func.max(shots.c.number)
).group_by(trials.c.settings)
_NEWEST_ROWS = sa.select(*(sa.select(sa.func.max(table.c.id)).scalar_subquery() for table in (sources, amendments)))
_DATASETS = sa.select(datasets.c.name).order_by(datasets.c.id)

Guard = Callable[[sa.Connection], None]  # raises to stop a change, inside its transaction


class _Overtaken(Exception):
    """A change no longer fits the stored trials, so those before it are rolled back."""


class TrialLog:
    """Reads and writes the trials of one campaign. Trials are numbered from 1, without gaps."""

    def __init__(self, store: Store, campaign: str, problem: Problem, journal: Journal | None = None) -> None:
        self._store, self._problem = store, problem
        self.campaign, self.journal = campaign, journal
        self.unjournaled: list[Change] | None = None  # if it is a list, it collects the changes for a later journal
        self._cache = TrialCache()
        self._latest = datetime.min  # the time of the latest change that is known here

    @property
    def last_count(self) -> int:
        """How many trials there were at the last reading. It asks nothing of the database."""
        return len(self._cache.trials)

    @property
    def last_renaming(self) -> Renaming:
        """Maps former names to today's, as of the last reading. It asks nothing of the database."""
        return self._cache.renaming or Renaming(self._problem)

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
            row = connection.execute(ROW, {"campaign": self.campaign, "number": number}).one()
            return as_trial(row, self._problem, self._cache.renaming or self.renaming(connection))

    def signals(self, number: int) -> set[str]:
        """Gives the names of a trial's stored traces."""
        with self._store.reading() as connection:
            return stored_signals(connection, self.read(connection).versions[number - 1][0])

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
        """Makes all the changes, or none if the stored trials do not allow one of them.

        Long traces follow in a transaction of their own, and if that fails there is only a warning.
        """
        parts = [self.parts(change) for change in changes]
        try:
            made = self._write([own[0] for own in parts], guard)
        except _Overtaken:
            return False
        if made:
            self.add_traces([traces for own in parts for traces in own[1:]])
        return made

    def parts(self, change: Change) -> list[Change]:
        """Gives a change without its long traces, and then one with them. Without a journal it stays whole."""
        return scalars_first(change) if self.journal else [change]

    def add_traces(self, changes: Sequence[Change]) -> None:
        """Stores the traces of results that are stored already, or warns."""
        for change in changes:
            try:
                self._write([change])
            except (StoreError, MemoryError) as error:
                warn(f"The result of trial {change.entry['trial']} is stored, but not its traces. {_why(error)}")

    def write_unjournaled(self, journal: Journal) -> None:
        journal.append(line for change in self.unjournaled or () for line in entry_lines(*change))

    def keep(self, change: Change) -> bool:
        """Journals a change without the database, which gets it at the next write. False if that was not possible."""
        return self._journal([self._timed(Change(change.entry | {"kept": True}, change.traces))])

    def awaiting_traces(self) -> Entry | None:
        """Gives the journal's entry for the last shot's result, if traces were to follow it and have not."""
        latest = self.journal.backwards((*FIRED, TRACED)) if self.journal else ()
        for _, entry in latest:
            return entry if entry.get("traces_follow") and not self.signals(entry["trial"]) else None
        return None

    def revision(self, connection: sa.Connection) -> tuple[Any, ...]:
        """Differs once a trial, an event, an amendment or an import has been stored. It is quick at any size."""
        known = self.read(connection)
        unsettled = [
            (number, known.trials[number - 1].state, known.versions[number - 1]) for number in sorted(known.open)
        ]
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
            behind = bool(self._backlog(connection))
        if behind:
            with tolerate():
                self._write(())

    def _write(self, changes: Sequence[Change], guard: Guard | None = None) -> bool:
        with self._store.writing(self.campaign) as connection:
            backlog = self._backlog(connection)
            if not backlog or not (gap := self._replay(connection, backlog)):
                if not changes or (backlog and changes[0].entry["kind"] == "proposed"):  # from a stale history
                    return False
                if guard:
                    guard(connection)
                self._latest = max(self._latest, self._latest_stored(connection))
                changes = [self._timed(change) for change in changes]
                if not self._apply(connection, changes[0]):
                    return False
                if not all(self._apply(connection, change) for change in changes[1:]):
                    raise _Overtaken
                self._journal(changes)
                if self.unjournaled is not None:
                    self.unjournaled += deepcopy(changes)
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
        entry = changes[-1].entry
        try:
            self.journal.append(line for change in changes for line in entry_lines(*change))
        except (StoreError, MemoryError) as cause:
            error = _why(cause)
            if entry["kind"] == TRACED:
                warn(f"The traces of trial {entry['trial']} are not in the journal. {error}")
                return False
            if entry["kind"] == MOVE:
                raise StoreError(f"{error} The machine is not moved until it can be.") from None
            if entry["kind"] == INTERVENED:
                raise StoreError(f"{error} No plan is changed until it can be.") from None
            if entry["kind"] in EVENTS:
                raise StoreError(error) from None
            if all(change.entry["kind"] in ("amended", *EVENTS) for change in changes):
                raise StoreError(f"{error} No trial is corrected until it can be.") from None
            if entry["kind"] in ("proposed", "running"):
                raise StoreError(f"{error} No shot is proposed or fired until it can be.") from None
            warn(f"{error} Only the database will know what became of trial {entry['trial']}.")
            return False
        return True

    def _apply(self, connection: sa.Connection, change: Change) -> bool:
        rows = TrialRows(connection, self.campaign)
        made = rows.apply(change.entry)
        if made and change.traces:
            rows.add_traces(change.entry, list(change.traces), packed(change.traces))
        return made

    def _holds(self, connection: sa.Connection, entry: Entry) -> bool:
        try:
            return TrialRows(connection, self.campaign).holds(entry)
        except Diverged as how:
            raise self._diverged(str(how)) from None

    def _backlog(self, connection: sa.Connection) -> list[tuple[int, Entry]]:
        """Gives the entries that the database lacks, with their offsets in the journal, oldest first."""
        lacking, held = [], 0
        for offset, entry in self.journal.backwards(_KINDS) if self.journal else ():
            held = held + 1 if self._holds(connection, entry) else 0
            if not held:
                lacking.append((offset, entry))
            if held == _ENTRIES_CHECKED:
                break
        return lacking[::-1]

    def _replay(self, connection: sa.Connection, backlog: Sequence[tuple[int, Entry]]) -> int | None:
        """Makes the changes that the database lacks. Stops at a trial that neither has, and gives its number."""
        rows, gap, changes = TrialRows(connection, self.campaign), None, []
        for offset, entry in backlog:
            if not self._holds(connection, entry):
                if not rows.apply(entry):
                    gap = len(self.read(connection).trials) + 1
                    break
                self._restore_traces(rows, entry, offset)
                changes.append(entry)
        # A machine's result comes this way as a rule, and so does the way back that follows it.
        numbers = sorted({entry["trial"] for entry in changes if "trial" in entry})
        if len(numbers) > 1 or not all(entry.get("kept") for entry in changes):
            self._cache = TrialCache()
            restored = f"trial {listing(numbers)}" if numbers else "the machine's moves"
            warn(
                f"{self._store.name} was behind its journal, which has now restored {restored}. If it was lost or "
                f"replaced, check its imported shots and trained models, which the journal does not hold. "
                f"{self._fresh_start()}"
            )
        return gap

    def _restore_traces(self, rows: TrialRows, entry: Entry, offset: int) -> None:
        """Stores the traces that the journal has with an entry. Damage or want of memory costs nothing else."""
        assert self.journal
        try:
            signals, traces = read_packed(self.journal, entry, offset)
            if not signals:
                return
            with rows.connection.begin_nested():
                lacking = rows.add_traces(entry, signals, traces)
        except MemoryError as error:
            warn(f"The traces of trial {entry['trial']} are only in {self.journal.path}. {_why(error)}")
            return
        if lacking:
            warn(f"Trial {entry['trial']} lacks the trace {listing(lacking)}, which is damaged in {self.journal.path}.")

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


def _why(error: StoreError | MemoryError) -> str:
    return "There was not enough memory." if isinstance(error, MemoryError) else str(error)
