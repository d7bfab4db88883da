"""Finds the imported shots that are trials of a campaign. Both records stay stored, so their order never matters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from experiments_db.queries.identity import SAME_SETTING, Row, Told, continuous
from experiments_db.queries.merging import merged
from experiments_db.storage.datasets import Dataset, all_datasets
from experiments_db.storage.schema import scalars, shots, sources, to_json, trials
from experiments_db.storage.trial_cache import TrialCache, proposed_at
from experiments_db.vocabulary.columns import COUNTED, KEY, MACHINE, Columns
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import OPEN, Array, Trial


class Twin(NamedTuple):
    """A trial, and an imported shot."""

    trial: int
    dataset: str
    shot: int


@dataclass
class Twins:
    pairs: list[Twin] = field(default_factory=list)  # those that are one shot
    cells: dict[str, dict[int, Any]] = field(default_factory=dict)  # what the files add, by column and trial
    doubts: dict[Twin, str] = field(default_factory=dict)  # what a person should know, of any two records

    def by_dataset(self) -> dict[str, dict[int, int]]:
        """Gives the trial of each imported shot that is one."""
        found: dict[str, dict[int, int]] = {}
        for trial, dataset, shot in self.pairs:
            found.setdefault(dataset, {})[shot] = trial
        return found


def row_of(columns: Columns, place: int) -> dict[str, Any]:
    cells = {name: column.item(place) for name, column in columns.items()}
    return {name: cell for name, cell in cells.items() if cell is not None and cell == cell}


def find_twins(
    connection: sa.Connection,
    problem: Problem,
    campaign: Dataset,
    known: TrialCache,
    columns_of: Callable[[Dataset], Columns],
) -> Twins:
    """`columns_of` gives a dataset as it is stored, and is called only for those that may hold a trial."""
    real = sa.select(shots.c.number, trials.c.created_at).join(trials).where(trials.c.origin == "measured")
    imported = [one for one in all_datasets(connection).values() if one.kind == "imported"]
    finished = {one.id: one for one in known.trials if one.fired and one.state not in OPEN} if imported else {}
    if not finished:
        return Twins()
    times = dict(connection.execute(real.where(shots.c.dataset_id == campaign.id)).all())
    if not (proposed := {number: times[number] for number in finished if number in times}):
        return Twins()
    logs = [
        _Log(connection, one, columns_of(one))
        for one in imported
        if _may_hold(connection, one, min(proposed.values()), list(known.labelled))
    ]
    own = columns_of(campaign) if logs else {}
    told = {}
    for number in proposed if logs else ():
        trial, row = finished[number], row_of(own, number - 1)
        for name in (problem.recorded.missing.keys() & problem.inputs.keys()) - {*trial.parameters, *trial.context}:
            row.pop(name, None)  # the file may know what the trial only assumes
        told[number] = Told(problem, trial, row, known.corrections.get(number, ()))
    found = Twins()
    candidates = [one for log in logs for one in _candidates(log, told, proposed, found.doubts)]
    _pair(candidates, told, found)
    return found


def find_logged(
    connection: sa.Connection,
    problem: Problem,
    campaign: str,
    waiting: Sequence[Trial],
    columns_of: Callable[[Dataset], Columns],
) -> Iterator[Twin]:
    """Finds the imported shots which show that waiting trials were fired: they came later, with a unique setting."""
    imported = [one for one in all_datasets(connection).values() if one.kind == "imported"]
    unique = [one for trial in waiting if imported and (one := Told(problem, trial, trial.parameters)).is_unique]
    proposed = {one.trial.id: proposed_at(connection, campaign, one.trial.id) or datetime.max for one in unique}
    for dataset in imported if unique else ():
        if not _may_hold(connection, dataset, min(proposed.values()), []):
            continue
        log = _Log(connection, dataset, columns_of(dataset))
        alike = _Neighbours(log, problem)
        for one in unique:
            for place in alike(one.row):
                row, number = log.row(place), log.numbers[place]
                later = log.imported_at.get(number, datetime.min) > proposed[one.trial.id]
                if later and all(name in row and one.has(name, row[name]) for name in one.trial.parameters):
                    yield Twin(one.trial.id, dataset.name, number)


def _may_hold(connection: sa.Connection, dataset: Dataset, first_trial: datetime, labels: Sequence[int | str]) -> bool:
    """An archive from before the campaign need not be read, unless it may have a trial's label."""
    telling = sources.c.created_at > first_trial
    if labels:
        telling |= sources.c.headers.contains(f'"{MACHINE}"')
    if any(isinstance(label, str) for label in labels):
        return True
    if connection.scalar(sa.select(sources.c.id).where(sources.c.dataset_id == dataset.id, telling).limit(1)):
        return True
    among = sa.select(shots.c.id).where(shots.c.dataset_id == dataset.id).limit(1)
    return bool(labels and connection.scalar(among.where(shots.c.number.between(min(labels), max(labels)))))


class _Log:
    """The measured shots of an imported dataset, with their labels."""

    def __init__(self, connection: sa.Connection, dataset: Dataset, columns: Columns) -> None:
        self.name = dataset.name
        self.columns = columns
        self.numbers: list[int] = columns["shot"].tolist()
        self.imported_at: dict[int, datetime] = {}  # by number, for measured shots
        self._numbered: set[int] = set()  # those whose number a file gave
        files = {row.id: row for row in connection.execute(sources.select().where(sources.c.dataset_id == dataset.id))}
        counted = {file.sha256 for file in files.values() if file.headers == to_json([COUNTED])}
        about = {
            i: (file.created_at, file.sha256 not in counted) for i, file in files.items() if file.origin == "measured"
        }
        given = sa.select(shots.c.number, scalars.c.source_id).join(scalars).where(shots.c.dataset_id == dataset.id)
        for number, source_id in connection.execute(given.order_by(scalars.c.source_id)).all():
            if source_id in about:
                when, numbered = about[source_id]
                self.imported_at.setdefault(number, when)
                if numbered:
                    self._numbered.add(number)

    def row(self, place: int) -> Row:
        row = row_of(self.columns, place)
        return ({MACHINE: row["shot"]} if row["shot"] in self._numbered else {}) | row

    @cached_property
    def labelled(self) -> dict[object, list[int]]:
        """The places of the shots by key, by the machine's number, and by their own."""
        blank = np.full(len(self.numbers), None)
        keys, machines = (self.columns.get(name, blank).tolist() for name in (KEY, MACHINE))
        found: dict[object, list[int]] = {}
        for place, labels in enumerate(zip(self.numbers, keys, machines, strict=True)):
            for label in labels if labels[0] in self.imported_at else ():
                found.setdefault(label, []).append(place)
        return found


def _candidates(
    log: _Log, told: Mapping[int, Told], proposed: Mapping[int, datetime], doubts: dict[Twin, str]
) -> Iterator[tuple[Twin, Row]]:
    """Gives the pairs that the rule takes for one shot. Those that it only suspects go into `doubts`."""
    alike = _Neighbours(log, next(iter(told.values())).problem)
    for number, one in told.items():
        labels = [label for label in (one.trial.key, one.trial.machine) if label is not None] or [number]
        for place in sorted({*chain(*(log.labelled.get(label, ()) for label in labels)), *alike(one.row)}):
            row, twin = log.row(place), Twin(number, log.name, log.numbers[place])
            both = f"Shot {twin.shot} of {log.name} and trial {number} count as two shots, though they have"
            if one.shares_label(row):
                if one.is_same_shot(row):
                    yield twin, row
                else:
                    doubts[twin] = f"{both} one label: their settings differ. If they are one, `amend` the wrong one."
            elif one.could_be(row) and log.imported_at.get(twin.shot, datetime.min) > proposed[number]:
                if one.is_exported_as(row):
                    yield twin, {name: cell for name, cell in row.items() if name != MACHINE}
                elif one.is_unique:
                    yield twin, row
                else:
                    label = next((f"{name}={row[name]}" for name in (KEY, MACHINE) if name in row), None)
                    remedy = f"`amend` trial {number} to {label}" if label else "hide one with `amend(exclude=True)`"
                    doubts[twin] = f"{both} the same values, as a repeat may. If they are one, {remedy}."


class _Neighbours:
    """Finds the shots of a log whose setting is about that of a trial, without comparing every pair."""

    def __init__(self, log: _Log, problem: Problem) -> None:
        self._columns = log.columns
        self._widths = {
            name: SAME_SETTING * float(np.ptp(problem.parameters[name].bounds))
            for name in continuous(problem)
            if name in log.columns
        }
        self._first = next(iter(self._widths), None)
        self._order = np.argsort(log.columns[self._first]) if self._first else np.empty(0, int)
        self._sorted = log.columns[self._first][self._order] if self._first else np.empty(0)

    def __call__(self, row: Row) -> list[int]:
        if self._first is None or not row.keys() >= self._widths.keys():
            return []
        centre, width = row[self._first], self._widths[self._first]
        start, stop = np.searchsorted(self._sorted, [centre - width, centre + width])
        places: Array = self._order[start:stop]
        for name, width in self._widths.items():
            places = places[np.abs(self._columns[name][places] - row[name]) <= width]
        return list(places.tolist())


def _pair(candidates: Sequence[tuple[Twin, Row]], told: dict[int, Told], found: Twins) -> None:
    """Takes each imported shot for one trial at most. Records that agree come first, and rule out the others."""
    ranked = sorted(candidates, key=lambda one: not told[one[0].trial].same_results(one[1]))
    shots_taken: set[tuple[str, int]] = set()
    trials_taken: set[tuple[str, int]] = set()
    confirmed: set[int] = set()
    for twin, row in ranked:
        number, dataset, shot = twin
        if (dataset, shot) in shots_taken or (dataset, number) in trials_taken:
            continue
        one = told[number]
        cells, disagreements = merged(one, row)
        if disagreements and number in confirmed and not one.same_results(row):
            found.doubts[twin] = (
                f"Shot {shot} of {dataset} has the label of trial {number}, but other results than its other records. "
                "It counts as another shot."
            )
            continue
        if disagreements:
            found.doubts[twin] = (
                f"Trial {number} is shot {shot} of {dataset}, but {'. '.join(disagreements)}. "
                f"To settle that, `amend` trial {number}."
            )
        found.pairs.append(twin)
        shots_taken.add((dataset, shot))
        trials_taken.add((dataset, number))
        confirmed |= {number} if one.same_results(row) else set()
        told[number] = replace(one, row={**one.row, **cells})
        for name, cell in cells.items():
            found.cells.setdefault(name, {})[number] = cell
    for twin in found.doubts.keys() - set(found.pairs):
        if (twin.dataset, twin.shot) in shots_taken:  # it is another trial
            del found.doubts[twin]
