"""Copies everything in one database into another, in one transaction."""

from typing import Any

import sqlalchemy as sa

from experiments_db.storage.datasets import all_datasets, dropped_datasets
from experiments_db.storage.schema import clocks, from_json, metadata, shots, to_json, trials
from experiments_db.storage.store import Store
from experiments_db.storage.traces import BYTES_PER_WRITE, add_clocks
from experiments_db.vocabulary.errors import InputError, listing

ROWS_PER_WRITE = 500


def without_commands(settings: str) -> str:
    """Takes the `command` adapter's arguments, which may hold a token, out of settings that were stored with them."""
    file = from_json(settings) if '"command"' in settings else {}
    if file.get("adapter", {}).get("kind") != "command":
        return settings
    adapter = {key: value for key, value in file["adapter"].items() if not isinstance(value, list)}
    return to_json(file | {"adapter": adapter})


def copy_store(source: Store, target: Store) -> dict[str, Any]:
    with source.reading() as connection:
        if not all_datasets(connection) | dropped_datasets(connection):
            raise InputError(f"{source.name} holds no shots to copy.")
    return copy_rows(source, target)


def copy_rows(source: Store, target: Store) -> dict[str, Any]:
    """The target may hold other datasets. Copied rows get ids after those that it has."""
    with source.reading() as old:
        names = [*all_datasets(old), *dropped_datasets(old)]
        with target.writing("a copy") as new:
            postgres = new.dialect.name == "postgresql"
            if postgres:
                new.exec_driver_sql(f"LOCK TABLE {', '.join(metadata.tables)} IN EXCLUSIVE MODE")
            if taken := [name for name in names if name in all_datasets(new) | dropped_datasets(new)]:
                raise InputError(f"{target.name} already has the dataset {listing(taken)}. Copy to a new database.")
            numbered = [table for table in metadata.sorted_tables if "id" in table.c]
            offsets = {table.c.id: new.scalar(sa.select(sa.func.max(table.c.id))) or 0 for table in numbered}
            for table in metadata.sorted_tables:
                moved = {
                    key.parent: offsets[key.column] for key in table.foreign_keys if key.column in offsets
                } | offsets
                query = sa.select(*((c + moved[c]).label(c.name) if c in moved else c for c in table.c))
                size = _rows_per_write(old, table)
                for rows in old.execute(query.execution_options(yield_per=size)).mappings().partitions():
                    if table is clocks:
                        add_clocks(new, list(map(dict, rows)))
                    elif table is trials:
                        cleaned = [{**row, "settings": without_commands(row["settings"])} for row in rows]
                        new.execute(table.insert(), cleaned)
                    else:
                        new.execute(table.insert(), list(map(dict, rows)))
            for table in numbered if postgres else ():
                sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                new.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
        count = old.scalar(sa.select(sa.func.count()).select_from(shots))
    return {"database": target.name, "datasets": names, "shots": count}


def _rows_per_write(connection: sa.Connection, table: sa.Table) -> int:
    """Says how many rows to hold at once, which is fewer where some have long traces or weights."""
    binary = [column for column in table.c if isinstance(column.type, sa.LargeBinary)]
    longest = sum(connection.scalar(sa.select(sa.func.max(sa.func.length(column)))) or 0 for column in binary)
    return max(1, min(ROWS_PER_WRITE, BYTES_PER_WRITE // max(longest, 1)))
