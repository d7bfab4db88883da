"""Reads the address of a database. It may hold a password, so no message repeats it."""

import os
import re
from pathlib import Path

import sqlalchemy as sa

from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.extras import needs_extra

# Mistyped addresses match too. Taken for the name of a file, they would be printed.
_URL = re.compile(r".*://|\s*postgres(ql)?(\+\w+)?:|\s*(//)?[\w+.-]{2,}:.*@", re.DOTALL)
_KEYWORDS = re.compile(r"\s*(\w+\s*=.*[\s;])?(host|hostaddr|port|dbname|service|user)\s*=", re.IGNORECASE | re.DOTALL)
_PASSWORD = re.compile(r"(password|\bpwd)\s*=", re.IGNORECASE)
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")  # so that host=rig1/shots.db is a file

_FORMS = "a URL such as sqlite:///shots.db or postgresql://host/name"


def database_url(database: str, folder: Path) -> sa.URL:
    """Takes a SQLAlchemy URL, libpq's `host=... dbname=...`, or the path of a SQLite file, counted from `folder`."""
    if _KEYWORDS.match(database) and (_PASSWORD.search(database) or not database.endswith(_SQLITE_SUFFIXES)):
        url = _from_keywords(database, folder)
    elif _URL.match(database):
        url = _from_url(database)
    else:
        url = sa.URL.create("sqlite", database=database)
    # A password in any of these parts is misplaced. The last is `host:5432/name?password=a@b`, cut at its @.
    if _PASSWORD.search(f"{url.username} {url.host} {url.database}") or "?password=" in str(url.password):
        raise InputError(f"The database has a password out of place. Give {_FORMS}, and write an @ in it as %40.")
    if url.get_backend_name() != "sqlite":
        if "@" in f"{url.host}{url.database}":
            raise _second_at()
        return url
    if url.database in (None, "", ":memory:") or url.host or "\0" in (url.database or ""):
        raise InputError("A SQLite database needs a file, after three slashes, as in sqlite:///shots.db.")
    return url.set(database=str(folder / Path(url.database or "").expanduser()))


def public_name(url: sa.URL) -> str:
    return url.set(query={}).render_as_string(hide_password=True)


def without_passwords(message: str, url: sa.URL) -> str:
    in_query = [value for key, values in url.normalized_query.items() if "password" in key.lower() for value in values]
    for secret in filter(None, [url.password, *in_query]):
        message = message.replace(secret, "***")
    return message


def _from_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(re.sub("^postgres:", "postgresql:", text))
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"The database is not {_FORMS}.") from None
    # In `user:a@b?c@host`, the host would be b.
    if url.password and re.search(r"://[^:]*:[^@]*@[^=]*@", text):
        raise _second_at()
    return url


def _from_keywords(text: str, folder: Path) -> sa.URL:
    if os.path.isfile(folder / text):  # noqa: PTH113  (Path.is_file raises for a long name, and shows it)
        raise InputError(
            f"The database reads as a server's address, but {folder} has a SQLite file with that text as its name. "
            "Rename the file and point `database` at it. `controlbo copy` then moves its shots to the server."
        )
    with needs_extra("postgres", "PostgreSQL"):
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    try:
        options = {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except (ProgrammingError, UnicodeError):
        raise InputError(
            f"The database is neither {_FORMS}, nor PostgreSQL's keywords, as in host=lab dbname=shots user=me. "
            "Put a value that has spaces in single quotes."
        ) from None
    # The folder of a socket, or a list of hosts, has no place in a URL but its query.
    plain = re.fullmatch(r"[\w.-]+ [0-9]*", f"{options.get('host', '')} {options.get('port', '')}")
    return sa.URL.create(
        "postgresql",
        username=options.pop("user", None),
        password=options.pop("password", None),
        host=options.pop("host") if plain else None,
        port=int(port) if plain and (port := options.pop("port", "")) else None,
        database=options.pop("dbname", None),
        query=options,
    )


def _second_at() -> InputError:
    return InputError("The database's URL has a second @. In a password, write it as %40.")
