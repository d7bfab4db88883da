"""The right to fire a campaign's shots, which one driver holds at a time.

A lock dies with its process, so a crash leaves nothing to clean up. But a lock can also vanish under a live driver: a
server restarts, or someone deletes a file. So the driver proves its claim in each transaction that starts a shot, and a
new driver waits for any such transaction before it reads the trials. It then either sees that shot, or has stopped it.
"""

import hashlib
import os
import secrets
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from experiments_db.storage.schema import datasets, shots, trials
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError
from experiments_db.vocabulary.records import FIRED

KEY_BYTES = 7  # so that a key is a positive bigint


def lock_key(subject: str) -> int:
    return int.from_bytes(hashlib.sha256(subject.encode(errors="replace")).digest()[:KEY_BYTES])


class Lock(Protocol):
    def acquire(self) -> bool:
        """False, without waiting, if someone else has it."""

    def held(self, connection: sa.Connection) -> bool:
        """Whether it still keeps others out of the database that `connection` is on."""

    def release(self) -> None:
        """Harmless if it is not held."""


class Transactions(Protocol):
    """What a claim needs of its store."""

    def reading(self) -> AbstractContextManager[sa.Connection]: ...

    def require_same_file(self) -> None: ...


class Claim:
    """What `Store.sole_driver` gives."""

    def __init__(self, campaign: str, lock: Lock, store: Transactions) -> None:
        self._campaign, self._lock, self._store = campaign, lock, store
        self._valid = False
        self._last_known = 0  # a driven trial with a higher number was not fired by this driver

    def acquire(self) -> None:
        if not self._lock.acquire():
            raise InputError(f"Another `controlbo run` is driving the campaign {self._campaign!r}. Stop it first.")
        self._valid = True

    def note_earlier_shots(self, connection: sa.Connection) -> None:
        self._last_known = self._last_driven(connection, FIRED)

    def release(self) -> None:
        self._valid = False
        self._lock.release()

    def check(self, connection: sa.Connection) -> None:
        """Raises unless this is the campaign's only driver. `connection` is from `Store.writing(campaign)`."""
        self._store.require_same_file()
        self._valid = self._valid and (self._lock.held(connection) or self._regain())
        if not self._valid:
            self.release()
            raise ControlboError(
                f"This run has lost its claim on the campaign {self._campaign!r}: its lock was deleted, or ended by "
                "the database's server, and another `controlbo run` took over. It fires no more shots."
            )
        self._last_known = self._last_driven(connection, (*FIRED, "proposed"))

    def _regain(self) -> bool:
        """A lost lock is as good as never lost if it is free, and no other driver has fired meanwhile."""
        self._lock.release()
        if not self._lock.acquire():
            return False
        self._valid = False  # stays so if the trials cannot be read
        with self._store.reading() as committed:  # which does not see the move that is being checked
            return self._last_driven(committed, FIRED) <= self._last_known

    def _last_driven(self, connection: sa.Connection, states: Sequence[str]) -> int:
        query = (
            sa.select(shots.c.number)
            .select_from(trials.join(shots).join(datasets))
            .where(datasets.c.name == self._campaign, trials.c.driven, trials.c.state.in_(states))
            .order_by(shots.c.number.desc())
            .limit(1)
        )
        return connection.scalar(query) or 0


class ThreadLock:
    """For a database in memory, which no other process can reach."""

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        self._held = False

    def acquire(self) -> bool:
        self._held = self._lock.acquire(blocking=False)
        return self._held

    def held(self, connection: sa.Connection) -> bool:
        return self._held

    def release(self) -> None:
        if self._held:
            self._held = False
            self._lock.release()


class LockFile:
    """The operating system's lock on a file beside a SQLite database. It counts only while the file has its name."""

    def __init__(self, database: Path, key: int) -> None:
        database = database.resolve()
        self._path = database.with_name(f".{database.name}.{key:x}.lock")
        self._open = ExitStack()

    def acquire(self) -> bool:
        from filelock import FileLock, Timeout  # slow to import, and only `run` needs it

        try:
            # Opened first and kept open: if the name leads here afterwards too, this is the file that was locked.
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
            self._open.callback(os.close, self._descriptor)
            self._open.enter_context(FileLock(self._path, timeout=0, thread_local=False))
        except Timeout:
            return False
        except OSError as error:
            raise StoreError(f"{self._path}: the driver's lock cannot be taken: {error.strerror}.") from None
        return True

    def held(self, connection: sa.Connection) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except OSError:
            return False

    def release(self) -> None:
        self._open.close()


class AdvisoryLock:
    """PostgreSQL's advisory lock, in a transaction that stays open and writes nothing.

    A session's lock would not do: a pooler such as PgBouncer lends a session to others between transactions.
    """

    # pg_locks shows a bigint key in two halves.
    _LOCKS_BY_SESSION = sa.text(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
        "AND (classid::bigint << 32 | objid::bigint) IN (:key, :token) GROUP BY pid"
    )
    # No time limit ends the transaction. TCP's probes do, two minutes after the driver's computer has vanished.
    _WHILE_THE_DRIVER_LIVES = (
        "SELECT set_config(name, wanted, true) FROM pg_settings JOIN (VALUES "
        "('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'), "
        "('tcp_keepalives_idle', '60'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '6')"
        ") AS own (name, wanted) USING (name)"
    )

    def __init__(self, engine: sa.Engine, key: int) -> None:
        self._engine, self._key = engine, key
        self._token = secrets.randbits(8 * KEY_BYTES)  # a second lock, which tells this holder from any other
        self._open = ExitStack()

    def acquire(self) -> bool:
        connection = self._open.enter_context(self._engine.connect())
        connection.exec_driver_sql(self._WHILE_THE_DRIVER_LIVES)
        if not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(self._key))):
            return False
        # Last, and without parameters: a statement with some keeps its snapshot, which would hold up VACUUM.
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self._token:d})")
        return True

    def held(self, connection: sa.Connection) -> bool:
        return 2 in connection.scalars(self._LOCKS_BY_SESSION, {"key": self._key, "token": self._token}).all()

    def release(self) -> None:
        with suppress(sa.exc.DBAPIError):  # a connection that has ended holds no lock
            self._open.close()
