"""A campaign's trials as columns. A long run reads them at every turn, so only what is new is added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np

from experiments_db.vocabulary.columns import LABELS, REASON, Columns, as_column
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, SEM
from experiments_db.vocabulary.records import OPEN, Array, Trial

SHORTEST_PAUSE = 600  # s
PAUSE_IN_GAPS = 20  # a pause is also this many times the usual gap between shots
LONGEST_PAUSE = 100  # shots, after which as much may have changed as ever will
_FACTS = np.dtype([("shot_id", int), ("seconds", float), ("fired", bool), ("by_run", bool), ("chooser", object)])

Row = dict[str, Any]


@dataclass(frozen=True)
class TrialTable:
    """It is replaced and never changed, so threads can share it."""

    trials: Sequence[Trial] = ()
    rows: Sequence[Row] = ()
    columns: Columns = field(default_factory=dict)
    facts: Array = field(default_factory=lambda: np.empty(0, _FACTS))

    def updated(
        self, trials: Sequence[Trial], shot_id: Callable[[int], int], completed: Callable[[list[Row]], None]
    ) -> "TrialTable":
        """A trial that has not changed is the same object. `completed` adds to the new rows what their traces say."""
        if trials is self.trials:
            return self
        kept = [*map(is_, self.trials, trials), False].index(False)
        new = [trial_row(trial) for trial in trials[kept:]]
        completed(new)
        rows = [*self.rows[:kept], *new]
        columns = {}
        for name in dict.fromkeys([*(self.columns if kept else ()), *(name for row in new for name in row)]):
            cells, old = [row.get(name) for row in new], self.columns.get(name) if kept else None
            added = as_column(cells)
            if old is not None and old.dtype == object and cells.count(None) == len(cells):
                added = np.array(cells, object)
            fits = old is not None and old.dtype == added.dtype
            columns[name] = (
                np.append(old[:kept], added) if old is not None and fits else as_column([row.get(name) for row in rows])
            )
        facts = np.array([_facts(trial, shot_id(trial.id)) for trial in trials[kept:]], _FACTS)
        return TrialTable(trials, rows, columns, np.append(self.facts[:kept], facts))

    @cached_property
    def in_time(self) -> Array:
        """The rows as the trials happened. Those that are still proposed come last."""
        return np.argsort(self.facts["seconds"], kind="stable")

    @cached_property
    def pauses(self) -> Array:
        """By row, in shots: each long pause between two that a run fired. The usual gap is that of the 20 before."""
        found = np.zeros(len(self.rows))
        rows = self.in_time[self.facts["by_run"][self.in_time]]
        gaps = np.diff(self.facts["seconds"][rows])
        for place in np.flatnonzero(gaps[1:] > SHORTEST_PAUSE) + 1:
            usual = max(float(np.median(gaps[max(place - 20, 0) : place])), 1e-3)
            if gaps[place] > PAUSE_IN_GAPS * usual:
                found[rows[place + 1]] = round(min(gaps[place] / usual, LONGEST_PAUSE))
        return found


def _facts(trial: Trial, shot_id: int) -> tuple[Any, ...]:
    seconds = (trial.when - datetime(2020, 1, 1, tzinfo=trial.when.tzinfo)).total_seconds() if trial.when else np.inf
    return shot_id, seconds, trial.fired, trial._driven and trial.fired and trial.state not in OPEN, trial._chooser


def trial_row(trial: Trial) -> dict[str, Any]:
    row: dict[str, Any] = {"shot": trial.id, "trial": trial.id, "state": trial.state}
    row |= trial.parameters | trial.context | trial.outcomes
    if trial.interventions and trial.state != "running":
        row |= dict.fromkeys(trial.in_doubt)
    for name, value in trial.measured.items():
        row[name + MEASURED] = value
    for name, error in trial.sem.items():
        row[name + SEM] = error
    for name in trial.at_least:
        row[name + AT_LEAST] = True
    if trial.reason is not None:
        row[REASON] = trial.reason
    for name, attribute in LABELS.items():
        if (label := getattr(trial, attribute)) is not None:
            row[name] = label
    return row
