"""Reads settings from a user's table: the candidates that a campaign may propose, or rows to predict."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.user_code import Given
from controlbo.safety.rules import broken_rules
from experiments_db.vocabulary.cells import Notation, is_gap
from experiments_db.vocabulary.entries import checked_input
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem

MAX_ROWS = 1_000_000

Cells = dict[str, list[Any]]


def input_cells(problem: Problem, table: pd.DataFrame, but: Collection[str] = ()) -> Cells:
    """The unchecked cells of each parameter `but` some, and of each context that has a column. Others are ignored."""
    if len(table) > MAX_ROWS:
        raise InputError(f"The table has more rows than the limit of {MAX_ROWS:,}.")
    headers = list(map(str, table.columns))
    found = {n: h for n, h in declared_headers(problem, headers, strict=True).items() if n in problem.inputs}
    needed = [name for name in problem.parameters if name not in but]
    if missing := [name for name in needed if name not in {*found, *problem.conditions.rules}]:
        raise InputError(f"The table has no column for {listing(missing)}. It has {listing(headers) or 'none'}.")
    if twice := [header for header in found.values() if headers.count(header) > 1]:
        raise InputError(f"The table has two columns named {twice[0]}.")
    cells = {name: table.iloc[:, headers.index(found[name])].tolist() for name in problem.inputs if name in found}
    return {name: cells.get(name, [None] * len(table)) for name in dict.fromkeys((*needed, *cells))}


def notation_of(problem: Problem, columns: Cells) -> Notation:
    """Gathers what a table's cells show of how it writes numbers."""
    notation = Notation(problem.recorded.decimal)
    for name, cells in columns.items():
        if problem.inputs[name].numeric and any(isinstance(cell, str) for cell in cells):
            notation.learn(name, (cell for cell in cells if not is_gap(problem, name, cell)))
    return notation


def checked_cell(problem: Problem, name: str, cell: object, notation: Notation | None = None) -> Any:
    if is_gap(problem, name, cell):
        raise InputError(f"{name} must be given, but its cell is empty.")
    return checked_input(problem, name, cell, notation)


def checked_row(problem: Problem, cells: dict[str, Any], notation: Notation | None = None) -> dict[str, Any]:
    """Reads a row's inputs. The cell of a parameter that is absent from it may hold anything."""
    rules = problem.conditions.rules
    inputs = {name: checked_cell(problem, name, cell, notation) for name, cell in cells.items() if name not in rules}
    for name in rules:
        if not problem.conditions.absent(inputs)[name]:
            inputs[name] = checked_cell(problem, name, cells[name], notation)
    return {name: inputs[name] for name in cells if name in inputs}


class Candidates:
    """Those of a file, or of a DataFrame that was given in its place."""

    def __init__(self, name: str, folder: Path, problem: Problem) -> None:
        self._table: pd.DataFrame | None = name.target if isinstance(name, Given) else None
        self._path = folder / name
        self._name = name if isinstance(name, Given) else str(self._path)
        self._problem = problem
        self._known: tuple[bytes, pd.DataFrame] | None = None

    def rows(self) -> pd.DataFrame:
        """The settings that keep the campaign's rules, each once. The file is read again whenever it has changed."""
        known, content = self._known, self._content()
        if known is None or known[0] != content:
            known = self._known = content, self._read()
        return known[1]

    def _content(self) -> bytes:
        """A digest, as a file's time may be too coarse to show an edit."""
        if self._table is not None:
            return b""
        if not self._path.is_file():
            raise InputError(f"[method] candidates: there is no file {self._path}.")
        try:
            with self._path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise InputError(f"[method] candidates: {self._path}: {error.strerror}.") from None

    def _read(self) -> pd.DataFrame:
        from experiments_db.importing.readers import read_table
        from experiments_db.importing.sources import naming

        table = read_table(self._path, self._problem) if self._table is None else self._table.rename_axis("row")
        settings = []
        faults = []
        with naming(self._name):
            cells = input_cells(self._problem, table)
        for row, place in enumerate(table.index):
            try:
                settings.append(self._setting({name: cells[name][row] for name in self._problem.parameters}))
            except InputError as error:
                faults.append(f"{table.index.name} {place} ({str(error).rstrip('.')})")
        if not settings:
            raise InputError(f"{self._name}: no candidate keeps the campaign's rules: {listing(faults, 3)}.")
        if faults:
            warn(f"{self._name}: {len(faults):,} of {len(table):,} candidates are left out: {listing(faults, 3)}.")
        return pd.DataFrame(settings, columns=list(self._problem.parameters)).drop_duplicates(ignore_index=True)

    def _setting(self, cells: dict[str, Any]) -> dict[str, Any]:
        setting = checked_row(self._problem, cells)
        if broken := broken_rules(self._problem, setting):
            raise InputError(listing(broken))
        return setting
