"""The stored shots of a dataset as a file would show them: by header, and with their corrections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from experiments_db.storage.corrections import Correction, ImportedCorrections
from experiments_db.storage.schema import from_json, scalars, shots, sources
from experiments_db.vocabulary.columns import WITHDRAWN
from experiments_db.vocabulary.headers import history_names, match_headers
from experiments_db.vocabulary.problem import RESERVED, Problem

Headers = tuple[str, ...]
ABSENT = object()  # in place of a cell whose column the shot lacks


class File(NamedTuple):
    name: str
    sha256: str
    headers: Headers


@dataclass(slots=True)
class StoredShot:
    id: int
    number: int
    rows: list[tuple[File, str]] = field(default_factory=list)  # each with its cells as JSON
    corrections: list[Correction] = field(default_factory=list)
    withdrawn: bool = False


class Cell(NamedTuple):
    name: str  # under which a correction is stored
    file: str
    first: Any  # as it was imported
    now: Any
    corrected_by: str = ""  # "person" or "file"
    converted: bool = False  # into another unit


class StoredShots:
    """Reads them inside an import's transaction."""

    def __init__(self, connection: sa.Connection, dataset_id: int, problem: Problem) -> None:
        self._connection, self._dataset_id, self._problem = connection, dataset_id, problem
        self._corrections = ImportedCorrections(connection, dataset_id, problem)
        self._files: dict[int, File] = {}
        self._matches: dict[tuple[Headers, Headers], dict[str, str]] = {}
        self._names: dict[Headers, dict[str, str]] = {}

    def where(self, *conditions: Any) -> list[StoredShot]:
        """By number. The `conditions` are on the table of shots."""
        conditions = (shots.c.dataset_id == self._dataset_id, *conditions)
        query = sa.select(shots.c.id, shots.c.number, scalars.c.source_id, scalars.c.cells).join(scalars)
        rows = self._connection.execute(query.where(*conditions).order_by(shots.c.number, scalars.c.source_id)).all()
        if unknown := {row[2] for row in rows} - self._files.keys():
            self._files |= self.files(sources.c.id.between(min(unknown), max(unknown)))
        found: dict[int, StoredShot] = {}
        for shot_id, number, source_id, cells in rows:
            if shot_id not in found:
                found[shot_id] = StoredShot(shot_id, number)
            found[shot_id].rows.append((self._files[source_id], cells))
        for correction in self._corrections.read(*conditions) if found else ():
            shot, new = found[correction.shot_id], correction.new
            shot.withdrawn = new.pop(WITHDRAWN, shot.withdrawn)
            shot.corrections += [correction] if new else []
        return list(found.values())

    def from_files(self, names: Iterable[str]) -> list[StoredShot]:
        given = sa.select(scalars.c.shot_id).join(sources).where(sources.c.dataset_id == self._dataset_id)
        return self.where(shots.c.id.in_(given.where(sources.c.name.in_(list(names)))))

    def files(self, *conditions: Any) -> dict[int, File]:
        query = sa.select(*sources.c["id", "name", "sha256", "headers"]).order_by(sources.c.id)
        rows = self._connection.execute(query.where(sources.c.dataset_id == self._dataset_id, *conditions))
        return {row.id: File(row.name, row.sha256, tuple(from_json(row.headers))) for row in rows}

    def files_with(self, rows: Sequence[str]) -> set[str]:
        """The names of those that gave any of these rows, which are JSON."""
        query = sa.select(sources.c.name).join(scalars).where(sources.c.dataset_id == self._dataset_id)
        return set(self._connection.scalars(query.where(scalars.c.cells.in_(rows)).distinct()))

    def row(self, shot: StoredShot, headers: Headers) -> tuple[Any, ...]:
        """The shot's present value under each header."""
        if not shot.corrections and len(shot.rows) == 1 and shot.rows[0][0].headers == headers:
            return tuple(from_json(shot.rows[0][1]))
        cells = self.cells(shot, headers)
        return tuple(cells[header].now if header in cells else ABSENT for header in headers)

    def cells(self, shot: StoredShot, headers: Headers) -> dict[str, Cell]:
        """By those of `headers` that the shot has."""
        found: dict[str, Cell] = {}
        for file, text in shot.rows:
            values, names = dict(zip(file.headers, from_json(text), strict=True)), self._history_names(file.headers)
            for header, own in self.same_names(headers, file.headers).items():
                if header in found and (found[header].first is not None or values[own] is None):
                    continue
                # A header stays right when the campaign renames its column, unless it is itself such a name.
                name = names[own] if own in RESERVED or own in self._problem.names else own
                cell = Cell(name, file.name, values[own], values[own])
                for correction in shot.corrections:
                    if names[own] in correction.new:
                        cell = _corrected(cell, correction.new[names[own]], correction)
                found[header] = cell
        # `amend` may have given a value before any file had its column.
        for header, name in self._history_names(headers).items() if shot.corrections else ():
            for new in (correction.new for correction in reversed(shot.corrections)):
                if name in new and header not in found:
                    found[header] = Cell(name, "`amend`", None, new[name], "person")
        return found

    def same_names(self, new: Iterable[str], old: Iterable[str]) -> dict[str, str]:
        """The stored name behind each new one. Two declared names stay apart, even if they differ only in case."""
        if (key := (tuple(new), tuple(old))) not in self._matches:
            pairs, declared = match_headers(*key).items(), self._problem.names
            self._matches[key] = {a: b for a, b in pairs if a == b or not (a in declared and b in declared)}
        return self._matches[key]

    def _history_names(self, headers: Headers) -> dict[str, str]:
        if headers not in self._names:
            self._names[headers] = history_names(self._problem, headers)
        return self._names[headers]


def _corrected(cell: Cell, value: Any, correction: Correction) -> Cell:
    converted = cell.converted or (correction.is_conversion and cell.now is not None)
    return cell._replace(now=value, corrected_by="file" if correction.by_file else "person", converted=converted)
