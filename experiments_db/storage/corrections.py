"""Stores amendments, and reads them under today's names. A correction belongs to the cell, whatever that is called.

An amendment's values are by the names of its day. Its old values also hold, under `HEADERS`, what each name then
stood for. One that lacks this is traced to its cell by the value that it corrected.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

from experiments_db.storage.schema import amendments, from_json, scalars, shots, sources, to_json, traces, trials
from experiments_db.vocabulary.columns import (
    CONVERTED_FROM,
    EXCLUDED,
    HEADERS,
    LABELS,
    REASON,
    REPLACED,
    TRACE,
    WITHDRAWN,
    same_value,
)
from experiments_db.vocabulary.headers import history_names, match_headers
from experiments_db.vocabulary.problem import RECORDED, Problem
from experiments_db.vocabulary.renaming import Renaming, headers_in, headers_of, split_suffix

_NOT_CELLS = {"state", REASON, EXCLUDED, WITHDRAWN, *LABELS}
# Replaced traces are long, and no reader of values needs them.
_HOLDS_TRACES = amendments.c.new.contains(f'"{TRACE}') & (sa.func.length(amendments.c.old) > 10**6)
_OLD = sa.case((_HOLDS_TRACES, "{}"), else_=amendments.c.old)
_AMENDMENTS = (
    sa.select(amendments.c.shot_id, _OLD, *amendments.c["new", "reason", "created_at"])
    .join(shots)
    .order_by(amendments.c.id)
)


class Correction(NamedTuple):
    shot_id: int
    old: dict[str, Any]
    new: dict[str, Any]
    reason: str
    when: datetime
    headers: dict[str, str]  # what its names stood for

    @property
    def by_file(self) -> bool:
        """Whether `import --replace` made it."""
        return self.reason.startswith(REPLACED)

    @property
    def is_conversion(self) -> bool:
        return self.reason.startswith(CONVERTED_FROM)


def with_headers(problem: Problem, old: Mapping[str, Any], new: Collection[str]) -> dict[str, Any]:
    """Gives the old values of an amendment as they are stored."""
    mapped = headers_of(problem)
    names = [split_suffix(key)[0] for key in new if key not in _NOT_CELLS and not is_trace(key, problem)]
    headers = {name: mapped.get(name, name if name in problem.names else name.removesuffix(RECORDED)) for name in names}
    return {**old, HEADERS: headers} if headers else dict(old)


def without_headers(old: str) -> str:
    """Gives the JSON of an amendment's old values as users see it."""
    return to_json({key: value for key, value in from_json(old).items() if key != HEADERS}) if HEADERS in old else old


def is_trace(key: str, problem: Problem) -> bool:
    """Says whether an amendment's key stands for a whole trace."""
    return key.startswith(TRACE) and split_suffix(key)[0] not in problem.names


def read_corrections(connection: sa.Connection, *conditions: Any) -> list[Correction]:
    """Gives amendments as they were made, oldest first. The `conditions` are on the table of shots."""
    found = []
    for shot_id, old_text, new_text, reason, when in connection.execute(_AMENDMENTS.where(*conditions)):
        old = from_json(old_text)
        headers = old.pop(HEADERS, {})
        found.append(Correction(shot_id, old, from_json(new_text), reason, when, headers))
    return found


def declared_files(connection: sa.Connection, *conditions: Any) -> list[dict[str, Any]]:
    """Gives the campaign files that trials were proposed under, oldest first."""
    query = sa.select(trials.c.settings).join(shots).where(*conditions).group_by(trials.c.settings)
    return list(map(from_json, connection.scalars(query.order_by(sa.func.max(shots.c.id)))))


class ImportedCorrections:
    """The amendments of an imported dataset, by today's columns of the history."""

    def __init__(self, connection: sa.Connection, dataset_id: int, problem: Problem) -> None:
        self._connection = connection
        self._dataset_id = dataset_id
        self._problem = problem
        self._columns: dict[tuple[str, str | None], str] = {}

    def read(self, *conditions: Any) -> list[Correction]:
        made = read_corrections(self._connection, shots.c.dataset_id == self._dataset_id, *conditions)
        return [one._replace(old=self._renamed(one.old, one), new=self._renamed(one.new, one)) for one in made]

    def _renamed(self, values: Mapping[str, Any], correction: Correction) -> dict[str, Any]:
        renamed = {}
        for key, value in values.items():
            stated = correction.headers.get(split_suffix(key)[0])
            if (key, stated) not in self._columns:
                self._columns[key, stated] = self._column(key, stated)
            renamed[self._columns[key, stated]] = value
        return renamed

    def _column(self, key: str, header: str | None) -> str:
        name, suffix = split_suffix(key)
        if key in _NOT_CELLS or (name in self._problem.names and header in (None, self._today.get(name, name))):
            return key
        if header is None and (key in self._names.values() or is_trace(key, self._problem)):
            return key
        if header is None and not match_headers([name], list(self._names)):
            header = self._traced(name)
        for sought in filter(None, (header, name)):
            if found := match_headers([sought], list(self._names)):
                return self._names[found[sought]] + suffix
        return Renaming(self._problem, {name: header} if header else {})(key)

    @cached_property
    def _today(self) -> dict[str, str]:
        return headers_of(self._problem)

    @cached_property
    def _names(self) -> dict[str, str]:
        """By each stored header and signal, its column of the history."""
        layouts = sa.select(sources.c.headers).where(sources.c.dataset_id == self._dataset_id).distinct()
        signals = sa.select(traces.c.signal).join(shots).where(shots.c.dataset_id == self._dataset_id).distinct()
        names = history_names(self._problem, sorted(self._connection.scalars(signals)))
        for layout in sorted(self._connection.scalars(layouts)):
            names |= history_names(self._problem, from_json(layout))
        return names

    def _traced(self, name: str) -> str | None:
        """Finds the header behind a name that amendments used without saying what it stood for.

        Stored campaign files may tell. Otherwise it is the one whose cells held the values that were corrected.
        """
        files = [
            file
            for file in declared_files(self._connection)
            if any(name in file.get(table, {}) for table in ("parameters", "context", "outcomes"))
        ]
        candidates = {headers_in(file).get(name, name) for file in files}
        if len(candidates) != 1:
            candidates = self._headers_holding(name)
        if len(candidates) > 1:  # it needed a mapping then, so it is likely to have one now
            candidates &= set(match_headers(self._today.values(), list(candidates)).values())
        return candidates.pop() if len(candidates) == 1 else None

    def _headers_holding(self, name: str) -> set[str]:
        """Gives the headers under which each amended shot has had the value that was first corrected as `name`."""
        in_dataset = shots.c.dataset_id == self._dataset_id
        corrected: dict[int, Any] = {}
        cells: dict[int, list[tuple[str, Any]]] = {}
        for one in read_corrections(self._connection, in_dataset):
            if name in one.old and not one.headers:
                corrected.setdefault(one.shot_id, one.old[name])
            elif one.by_file:
                cells.setdefault(one.shot_id, []).extend(one.new.items())
        amended = in_dataset, shots.c.id.in_(sa.select(amendments.c.shot_id))
        rows = sa.select(shots.c.id, sources.c.headers, scalars.c.cells).join_from(shots, scalars)
        rows = rows.join(sources, sources.c.id == scalars.c.source_id)
        for shot_id, layout, row in self._connection.execute(rows.where(*amended)):
            cells.setdefault(shot_id, []).extend(zip(from_json(layout), from_json(row), strict=True))
        constants = sa.select(*traces.c["shot_id", "signal", "constant"]).join(shots)
        for shot_id, signal, constant in self._connection.execute(constants.where(*amended)):
            cells.setdefault(shot_id, []).append((signal, from_json(constant or "null")))
        fitting = [
            {header for header, cell in cells.get(shot_id, ()) if same_value(cell, value)}
            for shot_id, value in corrected.items()
            if value is not None
        ]
        return set.intersection(*fitting) if fitting else set()
