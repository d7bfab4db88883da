"""Spells the entries of a campaign file, one to a line."""

from collections.abc import Mapping
from typing import Any

import tomlkit


def document(tables: Mapping[str, Any]) -> str:
    """Gives a whole campaign file: the top-level keys, and then each table."""
    top = [entry(key, value) for key, value in tables.items() if not isinstance(value, Mapping)]
    parts = ["\n".join(top)]
    for name, table in tables.items():
        if isinstance(table, Mapping):
            parts.append("\n".join([f"[{name}]", *(entry(key, value) for key, value in table.items())]))
    return "\n\n".join(parts) + "\n"


def entry(key: str, value: object) -> str:
    return tomlkit.dumps({key: _inline(value)}).rstrip("\n")


def _inline(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
