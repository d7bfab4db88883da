"""Connections and transactions, with the settings that keep a result safe once it is acknowledged."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from experiments_db.storage import postgres, schema
from experiments_db.storage.addresses import database_url, public_name, without_passwords
from experiments_db.storage.claims import AdvisoryLock, Claim, Lock, LockFile, ThreadLock, lock_key
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError

__all__ = ["Store", "database_url"]

BUSY_SECONDS = 30
RESTORE = (
    "Restore it from a copy. The next `run` then brings the trials up to date from the campaign's journal, "
    "which lies beside the campaign file"
)


@cache
def _empty_databases() -> sa.Engine:
    """Answers for a SQLite file that does not exist yet. Each connection has empty tables of its own."""
    engine = sa.create_engine("sqlite://", connect_args={"check_same_thread": False}, poolclass=sa.QueuePool)

    @sa.event.listens_for(engine, "connect")
    def create_tables(connection: Any, _: object) -> None:
        for table in schema.metadata.sorted_tables:
            connection.execute(str(sa.schema.CreateTable(table).compile(engine)))
        connection.execute("PRAGMA query_only = ON")

    atexit.register(engine.dispose)
    return engine


class Store:
    """One database. A SQLite file is not created until something is written."""

    def __init__(self, url: str | sa.URL) -> None:
        self._url = sa.make_url(url)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        on_disk = self._sqlite and self._url.database not in (None, "", ":memory:")
        self.path = Path(self._url.database or "") if on_disk else None
        self.name = str(self.path or public_name(self._url))
        self._engine = self._sqlite_engine() if self._sqlite else postgres.create_engine(self._url)
        self._current = False
        self._file: os.stat_result | None = None  # the SQLite file that the connections are on
        self.in_memory_only = self._sqlite and not on_disk
        self._driving = threading.Lock()  # of the one campaign that a database in memory holds
        if self.in_memory_only:
            self.name = "in memory"
            schema.metadata.create_all(self._engine)
            self._current = True

    @classmethod
    def in_memory(cls) -> "Store":
        return cls("sqlite://")

    def close(self) -> None:
        self._engine.dispose()
        if self.path:
            self._file, self._current = None, False

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees one state of the database."""
        if self._unborn():
            with _empty_databases().connect() as connection:
                yield connection
            return
        self._make_current()
        with self._transaction(write=False) as connection:
            yield connection

    def writing(self, subject: str) -> AbstractContextManager[sa.Connection]:
        """An all-or-nothing transaction. Writers of one `subject`, such as a dataset, take turns."""
        self._make_current()
        return self._transaction(write=True, subject=subject)

    @contextmanager
    def sole_driver(self, campaign: str) -> Iterator[Claim]:
        """Holds the right to fire a campaign's shots. Check the claim in each transaction that starts one."""
        if not self._unborn() or not (self.path and self.path.parent.is_dir()):
            self._make_current()
        claim = Claim(campaign, self._lock(lock_key(f"driver {campaign}")), self)
        try:
            with self._plain_errors():
                claim.acquire()
            if not self._unborn():
                with self.writing(campaign) as connection:  # waits for a former driver that has passed its check
                    claim.note_earlier_shots(connection)
            yield claim
        finally:
            claim.release()

    def has_driver(self, campaign: str) -> bool:
        """Says whether anyone holds the right to fire a campaign's shots."""
        lock = self._lock(lock_key(f"driver {campaign}"))
        try:
            with self._plain_errors():
                return not lock.acquire()
        finally:
            lock.release()

    def compact(self) -> None:
        """Gives a SQLite file's free pages back to the disk. PostgreSQL does that by itself."""
        if self.path:
            with self._plain_errors(), self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")

    def require_same_file(self) -> None:
        """An open connection follows its file into deletion, where whatever it writes is lost."""
        if self.path is None:
            return
        known = self._file  # before looking, as another thread may create the file just after
        try:
            found = self.path.stat()
        except OSError:
            found = None
        self._file = self._file or found
        if known and not (found and os.path.samestat(found, known)):
            raise StoreError(
                f"{self.name} was deleted, moved or replaced while it was open. Put the right file there, and open "
                "the campaign again."
            )

    def _lock(self, key: int) -> Lock:
        if self.path:
            return LockFile(self.path, key)
        return ThreadLock(self._driving) if self._sqlite else AdvisoryLock(self._engine, key)

    def _unborn(self) -> bool:
        return bool(self.path and not self._current and not self.path.exists())

    def _sqlite_engine(self) -> sa.Engine:
        engine = sa.create_engine(
            self._url,
            connect_args={"isolation_level": None, "timeout": BUSY_SECONDS, "check_same_thread": False},
            poolclass=sa.QueuePool if self.path else sa.StaticPool,
        )

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: object) -> None:
            # The journal mode stays the default one, because WAL fails on network file systems.
            connection.execute("PRAGMA foreign_keys = ON")
            # Deleting that journal is the commit, and only EXTRA syncs the deletion.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync leaves data in the drive's cache

        return engine

    @contextmanager
    def _transaction(self, write: bool, subject: str = "") -> Iterator[sa.Connection]:
        self.require_same_file()  # before connecting, which would make an empty one
        with self._plain_errors(), self._engine.connect() as connection:
            if self._sqlite:
                # A read that turns into a write can fail at once, whatever the busy timeout.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                postgres.begin_writing(connection, lock_key(subject), BUSY_SECONDS)
            else:
                postgres.begin_reading(connection)
            yield connection
            connection.commit()
        self.require_same_file()

    def _make_current(self) -> None:
        if self._current:
            return
        if self.path and not self.path.parent.is_dir():
            raise InputError(f"{self.name}: the folder for this database does not exist.")
        with self._transaction(write=False) as connection:
            revision = self._revision(connection)
        if revision != schema.REVISION:
            from experiments_db.storage import migrations  # Alembic is slow to import, and seldom needed

            if revision is not None and revision not in migrations.revisions():
                raise InputError(
                    f"{self.name} has schema revision {revision}, so a newer release of controlbo or another "
                    "program wrote it. It was left untouched. Upgrade controlbo to open it."
                )
            with self._transaction(write=True, subject="the schema") as connection:
                if revision is None and not self._sqlite:
                    postgres.require_any_text(connection, self.name)
                migrations.upgrade(connection)
        self._current = True

    def _revision(self, connection: sa.Connection) -> str | None:
        tables = set(sa.inspect(connection).get_table_names())
        if "alembic_version" in tables:
            return str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")))
        if tables if self._sqlite else tables & set(schema.metadata.tables):
            raise InputError(f"{self.name} holds another program's tables. It was left untouched.")
        return None

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            self.require_same_file()
            raise self._explain(error.orig) from None
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object[:60]!a} is not valid text.") from None

    def _explain(self, cause: BaseException | None) -> ControlboError:
        code = str(getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", ""))
        said = without_passwords((str(cause).strip().splitlines() or ["unknown error"])[0], self._url)
        if code == "SQLITE_NOTADB":
            return InputError(f"{self.name} is not a database. It was left untouched. Was it one? {RESTORE}.")
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "55P03")):
            why = f"another program has kept it locked for {BUSY_SECONDS} s. Try again when that has finished"
        elif code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "53100"):
            why = "the disk is full or cannot be written. Free some space and try again"
        elif code.startswith(("SQLITE_CORRUPT", "XX001", "XX002")) or said.startswith("Could not decode to UTF-8"):
            why = f"the database is damaged. {RESTORE}"
        elif code == "22P05":
            why = f"{said}. Make a database with `{postgres.NEW_DATABASE}`, and move there with `controlbo copy`"
        elif "query_wait_timeout" in said:
            why = "PgBouncer had no connection free. Raise its pool_size: a `run` needs up to three"
        else:
            why = said
        return StoreError(f"{self.name}: {why}. Nothing stored earlier was changed.")
