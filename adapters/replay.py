"""Recorded shots as a machine: it offers the settings that were tried, and reveals one result at a time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from adapters.protocols import Setup
from experiments_db.vocabulary.columns import declared_columns, usable
from experiments_db.vocabulary.entries import with_errors
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, SEM, Problem
from experiments_db.vocabulary.records import Array, Origin, Result, Trial
from experiments_db.vocabulary.tables import Settings

if TYPE_CHECKING:
    import pandas as pd


REPLAYED = "replayed_shot"
DEFAULT_WINDOW = 0.05  # of a context's range


def replay_pool(shots: pd.DataFrame, problem: Problem, dataset: str) -> pd.DataFrame:
    """The shots that are inside the bounds and have what some trial would need."""
    shots = usable(shots)
    needs = [problem.required(request) for request in problem.requests]
    answers = np.any([np.isfinite(shots[names]).all(axis=1) for names in needs], axis=0)
    passes = {" or ".join(map(listing, needs)): answers}
    absent = problem.conditions.absent({name: shots[name].to_numpy() for name in problem.parameters})
    shots = shots.assign(**{name: shots[name].mask(rows) for name, rows in absent.items()})
    for name, variable in problem.inputs.items():
        column = shots[name]
        passes[name] = (
            column.isin(variable.choices) if variable.choices else column.between(*variable.bounds)
        ).to_numpy() | absent.get(name, False)
    pool = shots[np.all(list(passes.values()), axis=0)]
    if pool.empty:
        losses = listing(f"{name} rules out {(~ok).sum()}" for name, ok in passes.items() if not ok.all())
        raise InputError(
            f"None of the {len(shots)} shots of the dataset {dataset!r} is inside the bounds and has the "
            f"objective: {losses}."
        )
    return pool[["shot", *declared_columns(pool, problem)]].reset_index(drop=True)


class Replay:
    """Each shot is used once. With `periods`, the k-th pick comes from the k-th slice of the pool in time."""

    origin: Origin = "simulated"  # the campaign did not measure these shots itself

    def __init__(self, setup: Setup, pool: pd.DataFrame, periods: int | None = None) -> None:
        self._setup = setup
        self._problem = setup.problem
        self._pool = pool
        self._columns = {str(name): pool[name].to_numpy() for name in pool}
        self._period = np.arange(len(pool)) * (periods or 1) // len(pool)
        self._periods = periods

    def observe(self) -> dict[str, Any]:
        row = self._setup.rng(1).choice(np.flatnonzero(self._current()))
        return {name: self._cell(name, row) for name in self._problem.context}

    def candidates(self, context: Mapping[str, Any]) -> pd.DataFrame:
        return self.on_offer(context)[list(self._problem.parameters)]

    def on_offer(self, context: Mapping[str, Any]) -> pd.DataFrame:
        """The candidates with their outcomes, which only the scoring of a replay may see."""
        return self._pool.iloc[self._rows(context)]

    def run(self, trial: Trial) -> Result:
        if not len(rows := self._matching(trial)):
            return Result(failed="no unused recorded shot has this setting")
        return self._reveal(self._setup.rng(2).choice(rows))

    def recover(self, trial: Trial) -> Result:
        return self.run(trial)

    def _matching(self, trial: Trial) -> Array:
        rows = self._rows(trial.context)
        for name, value in trial.parameters.items():
            rows = rows[self._columns[name][rows] == value]
        return rows

    def _reveal(self, row: int) -> Result:
        outcomes = {name: self._cell(name, row) for name in self._problem.outcomes}
        outcomes = {name: value for name, value in outcomes.items() if value is not None}
        really = {name: self._cell(name, row) for name in self._problem.context}
        for name in self._problem.inputs:
            if (value := self._cell(name + MEASURED, row)) is not None:
                really[name] = value
        bounds = [name for name in outcomes if self._cell(name + AT_LEAST, row)]
        outcomes = with_errors(outcomes, {name: self._cell(name + SEM, row) for name in outcomes})
        return Result(outcomes | {REPLAYED: self._cell("shot", row)}, really, bounds)

    def _cell(self, name: str, row: int) -> Any:
        import pandas as pd

        value = self._columns[name][row] if name in self._columns else None
        if pd.isna(value) or value in (np.inf, -np.inf):
            return None
        return value.item() if isinstance(value, np.generic) else value

    def _current(self) -> Array:
        return self._period == len(self._setup.fired()) % (self._periods or 1)

    def _binding(self) -> list[Trial]:
        """The trials that have used up their shots, and that `max_change` counts from."""
        return self._setup.fired()

    def _rows(self, context: Mapping[str, Any]) -> Array:
        """The unused shots inside the context's window and `max_change`, or failing that the nearest ones."""
        fired = self._binding()
        free = self._current() & ~np.isin(self._columns["shot"], [t.outcomes.get(REPLAYED, -1) for t in fired])
        for rule in self._problem.rules:
            free &= rule.holds({**self._columns, **context})
        if not free.any():
            raise InputError("No unused recorded shot within the limits is left to replay.")
        reach = np.zeros(len(free))  # in windows
        for name, variable in self._problem.context.items():
            if variable.numeric:
                default = DEFAULT_WINDOW * (variable.bounds[1] - variable.bounds[0])
                window = max(default if variable.window is None else variable.window, 1e-9 * default)
                reach = np.maximum(reach, np.abs(self._columns[name] - context[name]) / window)
            else:
                reach = np.where(self._columns[name] == context[name], reach, np.inf)
        for name, parameter in self._problem.parameters.items():
            if parameter.max_change and fired and name in fired[-1].parameters:
                change = np.abs(self._columns[name] - fired[-1].parameters[name])
                reach = np.maximum(reach, change / parameter.max_change)
        return np.flatnonzero(free & (reach <= max(1 + 1e-9, reach[free].min())))


class Table(Replay):
    """For trials that each want one outcome: a query reveals one value, and each value is revealed once."""

    def candidates(self, context: Mapping[str, Any]) -> pd.DataFrame:
        """Every setting, since the follower's reply may be any of them. A column per outcome says if it is on offer."""
        rows = self._rows(context)
        hidden = {name: self._hidden(name)[rows] for name in self._problem.wanted}
        return self._pool.iloc[rows][list(self._problem.parameters)].assign(**hidden)

    def run(self, trial: Trial) -> Result:
        rows = self._matching(trial)
        if not len(rows := rows[self._hidden(trial.wanted[0])[rows]]):
            return Result(failed=f"no unused recorded value of {trial.wanted[0]} has this setting")
        result = self._reveal(self._setup.rng(2).choice(rows))
        return replace(result, outcomes={name: result.outcomes[name] for name in (trial.wanted[0], REPLAYED)})

    def _hidden(self, name: str) -> Array:
        shown = [trial.outcomes.get(REPLAYED, -1) for trial in self._setup.fired() if name in trial.outcomes]
        return np.isfinite(self._columns[name]) & ~np.isin(self._columns["shot"], shown)

    def _binding(self) -> list[Trial]:
        return []


class ReplaySettings(Settings):
    """Recorded shots as a machine. `run` picks among them, and stores each pick with its `replayed_shot`."""

    kind: Literal["replay"] = "replay"
    dataset: str = "history"
    """The imported dataset to pick from."""

    def build(self, setup: Setup) -> Replay:
        pool = replay_pool(setup.shots(self.dataset), setup.problem, self.dataset)
        return (Table if len(setup.problem.requests) > 1 else Replay)(setup, pool)
