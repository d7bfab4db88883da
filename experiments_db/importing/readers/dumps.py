"""Reads the run that Xopt or Badger dumps: its `data` by column, and its VOCS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.vocabulary.errors import InputError, listing

RUNTIME = "xopt_runtime"  # differs between any two evaluations
_OPENING = re.compile(r"""(?:\s*(?:#|```|%YAML|---)[^\n]*\n)*[\s-]*\{?\s*["']?[\w .-]+["']?\s*:(?:\s|[{\["])""")
_DATA = re.compile(r"""(?:^|[{,])\s*["']?data["']?\s*:\s*(?:#[^\n]*)?(?:$|[{\[&!]|null)""", re.MULTILINE)
_VOCS = re.compile(r"""(?:^|[{,])\s*["']?(?:vocs|objectives|xopt_error)["']?\s*:""", re.MULTILINE)
_PARTS = ("variables", "objectives", "constraints", "observables", "constants")


def is_dump(path: Path, encoding: str) -> bool:
    with path.open(encoding=encoding, errors="replace") as file:
        start = file.read(4096)
        if not _OPENING.match(start):
            return False
        if start.lstrip().startswith("{") and re.search(r"\}\s*\n\s*\{", start):  # JSON Lines
            return False
        text = start + file.read(limits.YAML_BYTES)
    return bool(_VOCS.search(text) and _DATA.search(text)) or path.suffix.lower() in (".yaml", ".yml")


def _load(path: Path, encoding: str) -> Any:
    from experiments_db.importing.readers.yaml_text import read_yaml  # most commands need no PyYAML

    return read_yaml(path, encoding)


def read_vocs(path: Path, encoding: str) -> dict[str, Any]:
    return _vocs(_load(path, encoding))


def _vocs(dump: Any) -> dict[str, Any]:
    """Each part by name, and Badger's `critical` constraints. Xopt 3 keeps it in the generator."""
    homes = [dump, _inside(dump, "generator"), _inside(dump, "routine")]
    found = next(filter(None, (_inside(home, "vocs") for home in homes)), _inside(homes[2], "config"))
    vocs: dict[str, Any] = {}
    for part in _PARTS if found else ():
        own = found.get(part) or {}
        items = [item if isinstance(item, dict) else {item: None} for item in (own if isinstance(own, list) else [own])]
        vocs[part] = {str(name): value for item in items for name, value in item.items()}
    return vocs and vocs | {"critical": dump.get("critical_constraint_names") or []}


def _inside(table: Any, key: str) -> dict[Any, Any]:
    return table[key] if isinstance(table, dict) and isinstance(table.get(key), dict) else {}


def read_dump(path: Path, encoding: str, notes: list[str]) -> Iterator[Chunk]:
    dump = _load(path, encoding)
    if not isinstance(dump, dict) or not (data := dump.get("data")) or not isinstance(data, dict | list):
        keys = f", only {listing(dump)}" if isinstance(dump, dict) and "data" not in dump else ""
        raise InputError(f"it is YAML, but has no `data` of a run of Xopt or Badger{keys}.")
    rows, vocs = _rows(data), _vocs(dump)
    names = list(dict.fromkeys(name for row in rows for name in row))
    merged = evaluations(rows, [name for part in _PARTS[:3] for name in vocs.get(part, ())]) if vocs else rows
    if len(merged) < len(rows):
        notes.append(f"Xopt had spread lists over {len(rows):,} rows, which are {len(merged):,} shots.")
    headers = distinct_headers(names)
    for first in range(0, len(merged), size := rows_per_chunk(len(headers))):
        some = merged[first : first + size]
        yield Chunk(
            headers, range(first + 1, first + len(some) + 1), [[r.get(n) for r in some] for n in names], "point"
        )


def _rows(data: dict[Any, Any] | list[Any]) -> list[dict[Any, Any]]:
    if isinstance(data, list):
        return [dict(row) for row in data]
    limits.within(len(data), limits.COLUMNS, "columns")
    rows: dict[int, dict[Any, Any]] = {}
    for name, cells in data.items():
        if not isinstance(cells, dict | list):
            raise InputError(f"data: {name} is not a column of values. The file may be cut short.")
        for index, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            if not re.fullmatch(r"-?\d+", str(index)):
                raise InputError(f"data: {name} has the row {index!r:.40}, where a whole number should be.")
            rows.setdefault(int(index), {})[name] = cell
    if short := [name for name, cells in data.items() if len(cells) != len(rows)]:
        raise InputError(f"data: {listing(short)} lacks some of the {len(rows):,} rows. The file may be cut short.")
    return [rows[index] for index in sorted(rows)]  # the dump has them in the order of text: 1, 10, 2


def evaluations(rows: Sequence[Mapping[Any, Any]], alike: Sequence[str]) -> list[dict[Any, Any]]:
    """Xopt spreads a list that one evaluation gave over rows. Those that agree in the names `alike` are one again."""

    def identity(place: int) -> object:
        row = rows[place]
        timed = isinstance(row.get(RUNTIME), float) and row[RUNTIME] > 0
        return repr([row.get(name) for name in (RUNTIME, *alike)]) if timed else place

    merged = []
    for _, places in groupby(range(len(rows)), identity):
        own = [rows[place] for place in places]
        columns = {name: [row.get(name) for row in own] for name in own[0]}
        merged.append({name: cells if len(set(map(repr, cells))) > 1 else cells[0] for name, cells in columns.items()})
    return merged
