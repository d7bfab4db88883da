"""Read-only SQL. A query runs on a private copy of the views in memory, and never reaches the database itself."""

import re
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import pandas as pd
import sqlalchemy as sa

from experiments_db.queries.exports import plain_rows
from experiments_db.storage.copying import without_commands
from experiments_db.storage.corrections import without_headers
from experiments_db.storage.schema import amendments, datasets, scalars, shots, sources, traces, trials
from experiments_db.vocabulary.errors import InputError, listing

MAX_SECONDS = 30
MAX_CELLS = 20_000_000
MAX_BYTES = 1_000_000  # of the query, and of one value
MAX_TEXT = 500_000_000  # of all values together

_WHO = datasets.c.name.label("dataset"), shots.c.number.label("shot")
_SHOTS = shots.join(datasets)
RECORDS: dict[str, Any] = {
    "sources": sa.select(*_WHO, sources.c.name.label("file"), *sources.c["sha256", "origin", "created_at"])
    .select_from(_SHOTS.join(scalars).join(sources, sources.c.id == scalars.c.source_id))
    .order_by(shots.c.id, sources.c.id),
    "trials": sa.select(
        *_WHO, *trials.c["state", "origin", "proposal", "result", "settings", "created_at", "changed_at"]
    )
    .select_from(_SHOTS.join(trials))
    .order_by(shots.c.id),
    "amendments": sa.select(*_WHO, *amendments.c["old", "new", "reason", "created_at"])
    .select_from(_SHOTS.join(amendments))
    .order_by(amendments.c.id),
    "signals": sa.select(*_WHO, *traces.c["signal", "channels"])
    .select_from(_SHOTS.join(traces))
    .order_by(shots.c.id, traces.c.signal),
}
_ALLOWED = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_QUOTED = re.compile(r"""'[^']*'|`[^`]*`|--[^\n]*|"((?:[^"]|"")*)\"""")


def read_records(connection: sa.Connection, view: str, *conditions: Any) -> pd.DataFrame:
    result = connection.execute(RECORDS[view].where(*conditions))
    table = pd.DataFrame(result.all(), columns=list(result.keys()))
    for name in {"created_at", "changed_at"} & set(table):
        table[name] = [f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in table[name]]
    for name, shown in (("old", without_headers), ("settings", without_commands)):
        if name in table:
            table[name] = table[name].map(shown)
    return table


def run_query(query: str, views: Mapping[str, Callable[[], pd.DataFrame]]) -> pd.DataFrame:
    if len(query) > MAX_BYTES:
        raise InputError(f"The query is longer than the limit of {MAX_BYTES:,} characters.")
    # SQLite would take a misspelt "name" for a text. In backticks it is an error.
    query = _QUOTED.sub(lambda m: m[0] if m[1] is None else _quote(m[1].replace('""', '"')), query)
    with closing(sqlite3.connect(":memory:")) as scratch:
        try:
            for name, load in views.items():
                if re.search(rf"\b{name}\b", query, re.IGNORECASE):
                    _fill(scratch, name, _narrowed(load(), query, scratch.getlimit(sqlite3.SQLITE_LIMIT_COLUMN)))
            deadline = time.monotonic() + MAX_SECONDS
            scratch.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BYTES)
            scratch.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            scratch.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _ALLOWED else sqlite3.SQLITE_DENY)
            return _fetch(scratch.execute(query))
        except UnicodeEncodeError:
            cause = "it is not valid text. Set the terminal to UTF-8"
        except (sqlite3.Error, ValueError) as error:
            cause = str(error)
    if "not authorized" in cause or "authorization denied" in cause:
        cause = "`sql` only reads. Give one SELECT; `amend` corrects a shot"
    elif cause == "interrupted":
        cause = f"it ran past the limit of {MAX_SECONDS} s"
    elif cause.startswith("no such table"):
        cause += f". The views are {listing(views)}"
    raise InputError(f"The query failed: {cause.rstrip('.')}.")


def _quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _distinct(names: list[str]) -> list[str]:
    """SQL ignores case, so of `F` and `f` the later one becomes `f_2`."""
    taken: dict[str, str] = {}
    for name in names:
        while name.lower() in taken:
            name += "_2"
        taken[name.lower()] = name
    return list(taken.values())


def _narrowed(table: pd.DataFrame, query: str, most: int) -> pd.DataFrame:
    """A table with more columns than SQLite can hold keeps those that the query names."""
    table = table.set_axis(_distinct(list(table.columns)), axis=1)
    if len(table.columns) <= most:
        return table
    if re.search(r"(\bselect|\bdistinct|\ball|[,.])\s*\*", query, re.IGNORECASE):
        raise ValueError(f"* would give {len(table.columns):,} columns, and SQL holds {most:,}. Name those you need")
    words = query.lower().replace("``", "`")
    return table[[name for name in table.columns if name in ("shot", "dataset") or name.lower() in words]]


def _fill(scratch: sqlite3.Connection, name: str, table: pd.DataFrame) -> None:
    columns = list(table.columns)
    scratch.execute(f"CREATE TABLE {name} ({', '.join(map(_quote, columns))})")
    rows = ([str(c) if isinstance(c, int) and abs(c) >= 2**63 else c for c in row] for row in plain_rows(table))
    scratch.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})", rows)


def _fetch(cursor: sqlite3.Cursor) -> pd.DataFrame:
    if cursor.description is None:
        raise ValueError("it is empty")
    names, rows, text = _distinct([column[0] for column in cursor.description]), [], 0
    for row in cursor:
        rows.append([cell.hex() if isinstance(cell, bytes) else cell for cell in row])
        text += sum(len(cell) for cell in rows[-1] if isinstance(cell, str))
        if len(rows) * len(names) > MAX_CELLS or text > MAX_TEXT:
            raise ValueError(f"its result passes the limit of {MAX_CELLS:,} cells or {MAX_TEXT:,} characters")
    return pd.DataFrame(rows, columns=names)
