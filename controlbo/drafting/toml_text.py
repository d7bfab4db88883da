"""Spells the entries of a campaign file, one to a line."""

from collections.abc import Mapping

import tomlkit


def entry(key: str, value: object) -> str:
    return tomlkit.dumps({key: _inline(value)}).rstrip("\n")


def _inline(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
