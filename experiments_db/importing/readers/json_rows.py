"""Reads JSON Lines, or one JSON list, with an object for each row."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.importing.readers.text import text_lines
from experiments_db.vocabulary.errors import InputError

Record = tuple[int, dict[str, Any]]

_COMMENT = re.compile(r"^[ \t]*(#|//|```).*", re.MULTILINE)


def read_json_lines(path: Path, encoding: str) -> Iterator[Chunk]:
    def records() -> Iterator[Record]:
        for line, text in enumerate(text_lines(path, encoding), 1):
            if (text := text.strip().lstrip("\ufeff")) and not _COMMENT.match(text):
                yield line, _flat(_parsed(text.removesuffix(","), line), f"line {line}")

    # Any line may bring a new key, so a first pass finds the columns.
    return _chunks(_keys(records()), records(), "line")


def read_json_list(path: Path, encoding: str) -> Iterator[Chunk]:
    limits.within(path.stat().st_size, limits.UNPACKED_BYTES, "bytes in one JSON list. JSON Lines may be larger")
    items = _parsed(_COMMENT.sub("", path.read_text(encoding)), 1)
    records = [(row, _flat(item, f"row {row}")) for row, item in enumerate(items, 1)]
    return _chunks(_keys(iter(records)), iter(records), "row")


def _parsed(text: str, line: int) -> Any:
    try:
        parsed = json.loads(text, object_pairs_hook=_without_repeats)
        if "\\ud" in text.lower():  # half of a surrogate pair parses, but cannot be stored
            json.dumps(parsed, ensure_ascii=False).encode()
        return parsed
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {line + error.lineno - 1} is not valid JSON: {error.msg}. "
            "Give one object on each line, or one list of objects."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {line}: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) is not value and record[key] != value:
            raise ValueError(f"the key {key!r} has two values")
    return record


def _flat(item: object, place: str) -> dict[str, Any]:
    """The keys of an inner object become `outer.inner`."""
    if not isinstance(item, dict):
        raise InputError(f"{place} is not a JSON object with a key for each column.")
    pairs: list[tuple[str, Any]] = []
    for key, value in item.items():
        inner = _flat(value, place) if isinstance(value, dict) else None
        pairs += [(key, value)] if inner is None else [(f"{key}.{name}", cell) for name, cell in inner.items()]
    return _without_repeats(pairs)


def _keys(records: Iterator[Record]) -> list[str]:
    keys: dict[str, Any] = {}
    for _, record in records:
        keys |= record
        limits.within(len(keys), limits.COLUMNS, "columns")
    return list(keys)


def _chunks(keys: list[str], records: Iterator[Record], unit: str) -> Iterator[Chunk]:
    headers = distinct_headers(keys)
    while keys and (some := list(islice(records, rows_per_chunk(len(keys))))):
        yield Chunk(headers, [line for line, _ in some], [[row.get(key) for _, row in some] for key in keys], unit)
