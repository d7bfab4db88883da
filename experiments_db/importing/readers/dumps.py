"""Reads the run that Xopt or Badger dumps: its `data` by column, and its VOCS."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.chunks import Chunk, distinct_headers, rows_per_chunk
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import SEM, Problem
from experiments_db.vocabulary.repeats import pooled, violating
from experiments_db.vocabulary.tables import as_number

RUNTIME = "xopt_runtime"  # differs between any two evaluations
DUMP_PRECISION = 1e-10  # Xopt's dumps keep ten decimals
SMALLEST_SCALE = 1000 * DUMP_PRECISION  # below it, fewer than three digits are left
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
    """Gives each part by name, Badger's `critical` constraints, and the `generator`, in which Xopt 3 keeps its VOCS."""
    homes = [dump, _inside(dump, "generator"), _inside(dump, "routine")]
    found = next(filter(None, (_inside(home, "vocs") for home in homes)), _inside(homes[2], "config"))
    vocs: dict[str, Any] = {}
    for part in _PARTS if found else ():
        own = found.get(part) or {}
        items = [item if isinstance(item, dict) else {item: None} for item in (own if isinstance(own, list) else [own])]
        vocs[part] = {str(name): value for item in items for name, value in item.items()}
    return vocs and vocs | {"critical": dump.get("critical_constraint_names") or [], "generator": homes[1]}


def _inside(table: Any, key: str) -> dict[Any, Any]:
    return table[key] if isinstance(table, dict) and isinstance(table.get(key), dict) else {}


def read_dump(path: Path, encoding: str, problem: Problem, notes: list[str]) -> Iterator[Chunk]:
    dump = _load(path, encoding)
    if not isinstance(dump, dict) or not (data := dump.get("data")) or not isinstance(data, dict | list):
        keys = f", only {listing(dump)}" if isinstance(dump, dict) and "data" not in dump else ""
        raise InputError(f"it is YAML, but has no `data` of a run of Xopt or Badger{keys}.")
    rows, vocs = _rows(data), _vocs(dump)
    merged = rows
    if vocs:
        if isinstance(data, dict) and all(isinstance(cells, dict) for cells in data.values()):  # as Xopt writes it
            _check_digits(rows, vocs, notes)
        settings = [name for name, stated in vocs["variables"].items() if "contextual" not in str(stated).lower()]
        averaged = {*vocs["variables"], *vocs["objectives"], *vocs["constraints"]}
        merged = evaluations(problem, rows, settings, averaged)
    if len(merged) < len(rows):
        notes.append(
            f"Xopt had spread lists over {len(rows):,} rows, which are {len(merged):,} shots. "
            "Where a goal or a constraint has several readings, their mean counts, unless one is a violation."
        )
    names = list(dict.fromkeys(name for row in merged for name in row))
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


def _check_digits(rows: Sequence[Mapping[Any, Any]], vocs: Mapping[str, Any], notes: list[str]) -> None:
    """Refuses a dump whose ten decimals have wiped out a variable, a goal or a constraint."""
    lost = []
    doubted = []
    for name in dict.fromkeys(name for part in _PARTS[:4] for name in vocs[part]):
        values = [cell for row in rows if isinstance(cell := row.get(name), float) and math.isfinite(cell)]
        largest = max(map(abs, values), default=math.inf)
        # Below 1e-15 a dump has exponents, and a file that another program wrote may have more decimals.
        rounded = largest < SMALLEST_SCALE and all(value == round(value, 10) for value in values)
        if not rounded:
            continue
        stated = _largest_number([vocs["variables"].get(name), vocs["constraints"].get(name)])
        is_goal = name in vocs["objectives"] and name not in vocs["variables"]
        tiny_margin = largest > 0 and stated == 0 and name in vocs["constraints"]
        if is_goal or tiny_margin or 0 < stated < SMALLEST_SCALE:
            lost.append(name)
        elif not stated:
            doubted.append(name)
    remedy = 'Use the CSV file that has all digits: X.data.to_csv("run.csv"), or that of Xopt\'s data_dump_file.'
    if lost:
        raise InputError(
            f"a dump of Xopt keeps ten decimals, and every value of {listing(lost)} is 0 or below "
            f"{SMALLEST_SCALE:g}, so its digits are lost. {remedy}"
        )
    if doubted:
        notes.append(f"{listing(doubted)} may have lost digits, since a dump of Xopt keeps ten decimals. {remedy}")


def _largest_number(stated: Any) -> float:
    """Finds the largest magnitude in an entry of a VOCS, whatever its form."""
    if isinstance(stated, dict | list):
        return max(map(_largest_number, stated.values() if isinstance(stated, dict) else stated), default=0.0)
    return abs(stated) if isinstance(stated, int | float) else 0.0


def evaluations(
    problem: Problem, rows: Sequence[Mapping[Any, Any]], settings: Sequence[str], averaged: Collection[str]
) -> list[dict[Any, Any]]:
    """Joins the rows over which Xopt has spread the lists of one evaluation, which share a runtime and `settings`.

    A name in `averaged` gets one value for its readings, which are kept as `name.readings`. Any other gets its list.
    """

    def identity(place: int) -> object:
        row = rows[place]
        timed = isinstance(row.get(RUNTIME), float) and row[RUNTIME] > 0
        return repr([row.get(name) for name in (RUNTIME, *settings)]) if timed else place

    headers = declared_headers(problem, list(map(str, averaged)))
    outcomes = {header: problem.outcomes.get(name) for name, header in headers.items()}
    merged = []
    for _, places in groupby(range(len(rows)), identity):
        own = [rows[place] for place in places]
        point = dict(own[0])
        for name in own[0]:
            cells = [row.get(name) for row in own]
            if len(set(map(repr, cells))) == 1:
                continue
            if name in averaged:
                point[name], error = pooled(cells, outcomes.get(name))
                point |= {f"{name}{SEM}": error} if error is not None else {}
                point[f"{name}.readings"] = cells
            else:
                point[name] = cells
        merged.append(_with_worst_readings(problem, point, headers) if problem.critical else point)
    return merged


def _with_worst_readings(problem: Problem, point: dict[Any, Any], averaged: Mapping[str, str]) -> dict[Any, Any]:
    """Replaces means by the readings that break a critical formula. `averaged` gives the header of each name."""
    headers = declared_headers(problem, list(map(str, point)))
    values = {name: as_number(point.get(header)) for name, header in headers.items()}
    repeats = {
        name: np.array([as_number(cell) for cell in point[f"{header}.readings"]])
        for name, header in averaged.items()
        if f"{header}.readings" in point
    }
    worst = {averaged[name]: value for name, value in violating(problem, repeats, values).items()}
    return {key: cell for key, cell in point.items() if str(key).removesuffix(SEM) not in worst} | worst
