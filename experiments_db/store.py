"""Connections and transactions, with the settings that keep a result safe once it is acknowledged."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from experiments_db import schema
from experiments_db.claims import AdvisoryLock, Claim, Lock, LockFile, NoLock, lock_key
from experiments_db.errors import ControlboError, InputError, StoreError
from experiments_db.extras import needs_extra

BUSY_SECONDS = 30


def database_url(database: str, folder: Path) -> sa.URL:
    """A SQLAlchemy URL, or a plain path to a SQLite file, which counts from `folder`. No message repeats it."""
    try:
        is_url = "://" in database or re.match(r"\w{2,}[+\w]*:.*@", database)
        url = (
            sa.make_url(re.sub("^postgres:", "postgresql:", database))
            if is_url
            else sa.URL.create("sqlite", database=database)
        )
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("The database is not a URL such as sqlite:///shots.db or postgresql://host/name.") from None
    if url.get_backend_name() != "sqlite":
        if "@" in f"{url.host}{url.database}":
            raise InputError("The database's URL has a second @. In a password, write it as %40.")
        return url
    if url.database in (None, "", ":memory:") or url.host or "\0" in (url.database or ""):
        raise InputError("A SQLite database needs a file, after three slashes, as in sqlite:///shots.db.")
    return url.set(database=str(folder / Path(url.database or "").expanduser()))


class Store:
    """One database. A SQLite file is not created until something is written."""

    def __init__(self, url: str | sa.URL) -> None:
        self._url = sa.make_url(url)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        on_disk = self._sqlite and self._url.database not in (None, "", ":memory:")
        self.path = Path(self._url.database or "") if on_disk else None
        self.name = str(self.path or self._url.set(query={}).render_as_string(hide_password=True))
        self._engine = self._sqlite_engine() if self._sqlite else self._server_engine()
        self._current = False
        self._file: os.stat_result | None = None  # the SQLite file that the connections are on
        if self._sqlite and not on_disk:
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
            empty = Store.in_memory()
            try:
                with empty.reading() as connection:
                    yield connection
            finally:
                empty.close()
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

    def require_same_file(self) -> None:
        """An open connection follows its file into deletion, where whatever it writes is lost."""
        if self.path is None:
            return
        try:
            found = self.path.stat()
        except OSError:
            found = None
        self._file = self._file or found
        if self._file and not (found and os.path.samestat(found, self._file)):
            raise StoreError(
                f"{self.name} was deleted, moved or replaced while it was open. Put the right file there, and open "
                "the campaign again."
            )

    def _lock(self, key: int) -> Lock:
        if self.path:
            return LockFile(self.path, key)
        return NoLock() if self._sqlite else AdvisoryLock(self._engine, key)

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
            connection.execute("PRAGMA synchronous = FULL")

        return engine

    def _server_engine(self) -> sa.Engine:
        if self._url.get_backend_name() != "postgresql":
            raise InputError(f"{self.name}: the database must be SQLite or PostgreSQL.")
        url = self._url if "+" in self._url.drivername else self._url.set(drivername="postgresql+psycopg")
        try:
            with needs_extra("postgres", "PostgreSQL"):
                return sa.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10})
        except sa.exc.NoSuchModuleError:
            raise InputError(f"{self.name}: there is no such driver. Start the URL with postgresql://") from None

    @contextmanager
    def _transaction(self, write: bool, subject: str = "") -> Iterator[sa.Connection]:
        self.require_same_file()  # before connecting, which would make an empty one
        with self._plain_errors(), self._engine.connect() as connection:
            if self._sqlite:
                # A read that turns into a write can fail at once, whatever the busy timeout.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{BUSY_SECONDS}s'")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock_key(subject))))
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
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
            from experiments_db import migrations  # Alembic is slow to import, and seldom needed

            if revision is not None and revision not in migrations.revisions():
                raise InputError(
                    f"{self.name} has schema revision {revision}, so a newer release of controlbo or another "
                    "program wrote it. It was left untouched. Upgrade controlbo to open it."
                )
            with self._transaction(write=True, subject="the schema") as connection:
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
        if code == "SQLITE_NOTADB":
            return InputError(f"{self.name} is not a database. It was left untouched.")
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "55P03")):
            why = f"another program has kept it locked for {BUSY_SECONDS} s. Try again when that has finished"
        elif code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "53100"):
            why = "the disk is full or cannot be written. Free some space and try again"
        elif code.startswith("SQLITE_CORRUPT"):
            why = "the file is damaged. Restore it from a copy"
        else:
            why = (str(cause).strip().splitlines() or ["unknown error"])[0]
            for secret in (self._url.password, self._url.query.get("password")):
                why = why.replace(secret, "***") if isinstance(secret, str) and secret else why
        return StoreError(f"{self.name}: {why}. Nothing stored earlier was changed.")
