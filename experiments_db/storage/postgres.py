"""Connects to PostgreSQL so that neither a server's defaults nor a pooler changes what a transaction means.

Every setting here lasts for one transaction, as a pooler such as PgBouncer lends the session to others after it.
"""

from typing import Any

import sqlalchemy as sa

from experiments_db.storage.addresses import public_name
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.extras import needs_extra

CONNECT_SECONDS = 10
# A silent connection is probed after 30 s, and given up after three more probes, 10 s apart.
KEEPALIVES = {"keepalives": 1, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
ANY_TEXT = ("UTF8", "SQL_ASCII")  # the second keeps whatever bytes it is sent
NEW_DATABASE = "CREATE DATABASE name ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0"

_EXACT_FLOATS = "set_config('extra_float_digits', '3', true)"
_WRITING = sa.text(
    f"SELECT {_EXACT_FLOATS}, set_config('lock_timeout', :wait, true), "
    # Its other values wait for the disk already, and some for a standby too.
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)


def create_engine(url: sa.URL) -> sa.Engine:
    name = public_name(url)
    if url.get_backend_name() != "postgresql":
        raise InputError(f"{name}: the database must be SQLite or PostgreSQL.")
    url = url if "+" in url.drivername else url.set(drivername="postgresql+psycopg")
    options: dict[str, Any] = {"client_encoding": "UTF8", **_timeouts(url)}
    if url.drivername == "postgresql+psycopg":
        options["prepare_threshold"] = None  # a prepared statement belongs to a session
    try:
        with needs_extra("postgres", "PostgreSQL"):
            # At a stricter level, a writer that waited for its turn would not see what the one before it wrote.
            return sa.create_engine(url, isolation_level="READ COMMITTED", pool_pre_ping=True, connect_args=options)
    except sa.exc.NoSuchModuleError:
        raise InputError(f"{name}: there is no such driver. Start the URL with postgresql://") from None
    except sa.exc.ArgumentError:  # its message quotes the address
        raise InputError(f"{name}: each port must be a number, and a list of hosts needs a port for each.") from None


def _timeouts(url: sa.URL) -> dict[str, int]:
    """Gives the options of libpq that end the wait for a server that has vanished, unless the URL has its own."""
    chosen = KEEPALIVES | {key: int(own) for key in KEEPALIVES if (own := str(url.query.get(key))).isdecimal()}
    # No probe is sent while data await an acknowledgement, so those get as long as the probes would take.
    seconds = chosen["keepalives_idle"] + chosen["keepalives_interval"] * chosen["keepalives_count"]
    defaults = {"connect_timeout": CONNECT_SECONDS, "tcp_user_timeout": 1000 * seconds, **KEEPALIVES}
    return {key: value for key, value in defaults.items() if key not in url.query}


def begin_reading(connection: sa.Connection) -> None:
    connection.execution_options(isolation_level="REPEATABLE READ")
    connection.exec_driver_sql(f"SELECT {_EXACT_FLOATS}")


def begin_writing(connection: sa.Connection, key: int, wait_seconds: float) -> None:
    """Waits for its turn among the writers of `key`."""
    connection.execute(_WRITING, {"wait": f"{wait_seconds}s"})
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))


def require_any_text(connection: sa.Connection, name: str) -> None:
    """Refuses a new database that might, one day, refuse a result for a character in it."""
    if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) not in ANY_TEXT:
        raise InputError(
            f"{name} has the encoding {encoding}, which cannot hold every character of a result. It was left "
            f"untouched. Make one with `{NEW_DATABASE}`."
        )
