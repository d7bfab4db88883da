"""The history as arrays that a model can learn from, with where each shot came from.

A shot's time is its place in its own dataset. The campaign counts up from 0, with more for a pause, and every other
dataset ends at -1, so neither the order of imports nor the datasets' names mean anything.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Commanded, Measured, Space, squared_distances
from controlbo.surrogates.implied_bounds import Edge, implied_edges
from controlbo.surrogates.readbacks import placed
from experiments_db.vocabulary.columns import ORIGIN, PAUSE
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.junk import finite_outcomes
from experiments_db.vocabulary.problem import SEM
from experiments_db.vocabulary.records import OPEN, Array
from experiments_db.vocabulary.verdicts import lower_bounds

OWN = -1  # the source of the campaign's own shots
FAILURES_FROM = 400  # the latest shots
FORGOTTEN_TOGETHER = 12  # shots, so that a fit lasts for some turns
NEIGHBOURS = 4
SHUFFLES = 200  # so blanks that are scattered at random pass for failures less than once in 200 datasets


class Source(NamedTuple):
    """The measured or the simulated shots of a dataset that is not the campaign's own."""

    dataset: str
    simulated: bool


@dataclass(frozen=True)
class Observations:
    """The n shots that give one outcome and all inputs, oldest first."""

    unit: Array  # (n, inputs) where each shot really was
    row: Array  # (n,) in the table of shots
    source: Array  # (n,) an index into `TrainingData.sources`, or OWN
    time: Array  # (n,) in shots
    values: Array
    at_least: Array
    now: int  # the time of the next shot
    implied_edges: tuple[Edge, ...] = ()  # of a reading, from the constraints on formulas that use it
    errors: Array | None = None  # (n,) known standard errors, with NaN where a shot states none

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Any) -> "Observations":
        arrays = {name: field for name, field in vars(self).items() if isinstance(field, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})


@dataclass(frozen=True)
class TrainingData:
    space: Space
    shots: pd.DataFrame  # in order of time
    sources: list[Source]
    unit: Measured  # (shots, inputs) where each shot really was, with NaN for an input that it lacks
    outcomes: dict[str, Observations]  # of every goal, constraint and reading
    gave_result: Observations  # 1 for a shot that gave a result, and -1 for one that failed
    pending: Array  # (trials, inputs) of those that are still open
    failed: Array
    stopped: Array  # of those that were stopped early
    offset: Array  # (inputs,) the usual gap from commanded to measured. Only a neighbourhood has one
    scatters: bool  # whether the gaps differ from shot to shot

    @classmethod
    def of(cls, space: Space, shots: pd.DataFrame, apart: Array | None = None, quiet: bool = False) -> "TrainingData":
        """`shots` has the column `ORIGIN`, and each dataset's rows are in their own order.

        The campaign's own shots that are marked in `apart` count as another dataset.
        """
        problem = space.problem
        unit: Array
        unit, offset, scatters = placed(space, shots)
        # Readings from before a formula had its context still count.
        unit = np.where(np.isnan(unit) & np.isin(space.names, problem.formula_contexts), 0.5, unit)
        sources, source, time = _provenance(shots, unit, problem.wanted, apart)
        if (np.diff(order := np.lexsort((source, time))) < 0).any():
            shots = shots.iloc[order]
            unit = unit[order]
            source = source[order]
            time = time[order]
        # Time stands still for open trials, so that all proposals of a batch share one fit.
        now = int(time[(source == OWN) & ~shots["state"].isin(OPEN).to_numpy()].max(initial=-1)) + 1
        state = shots["state"].to_numpy(object, na_value="")
        located = np.isfinite(unit).all(axis=1)

        if finite := finite_outcomes(space.problem, shots):
            shots = shots.assign(**finite)

        def observed(values: Array, at_least: Array, errors: Array | None = None) -> Observations:
            every = Observations(unit, np.arange(len(unit)), source, time, values, at_least, now, errors=errors)
            return every.take(np.isfinite(values) & located)

        outcomes = {
            name: observed(shots[name].to_numpy(float), lower_bounds(shots, name), _errors(shots, name))
            for name in problem.modelled
        }
        if not quiet:
            _warn_of_gaps(space, shots, unit, finished=(state == "completed") | (state == ""))
        verdicts = np.select([state == "completed", state == "failed"], [1, -1], np.nan)
        blank = np.logical_and.reduce([np.isnan(shots[name].to_numpy(float)) for name in problem.outcomes])
        for index in range(len(sources)):
            rows = np.flatnonzero((source == index) & (state == "") & located)[-FAILURES_FROM:]
            if _clustered(space.features(unit[rows]), blank[rows]):
                verdicts[rows] = np.where(blank[rows], -1, 1)
        return cls(
            space=space,
            shots=shots,
            sources=sources,
            unit=Measured(unit),
            outcomes=_with_implied_edges(space, outcomes),
            gave_result=observed(verdicts, np.zeros(len(unit), bool)).take(slice(-FAILURES_FROM, None)),
            pending=unit[np.isin(state, OPEN) & located],
            failed=unit[(verdicts < 0) & located],
            stopped=unit[(state == "stopped") & located],
            offset=offset,
            scatters=scatters,
        )

    def as_measured(self, commanded: Commanded) -> Measured:
        """Gives where commands (m, inputs) would lie among the shots."""
        return Measured(commanded + self.offset)

    def as_commanded(self, measured: Array) -> Commanded:
        """Gives the commands (m, parameters) that would repeat some shots."""
        return Commanded((measured - self.offset)[:, : self.space.size])

    def only(self, names: list[str]) -> "TrainingData":
        """Gives the data of some outcomes and their readings, without the failures."""
        kept = {*names, *self.space.problem.readings(names)}
        outcomes = {name: shots for name, shots in self.outcomes.items() if name in kept}
        return replace(self, outcomes=outcomes, failed=self.failed[:0])

    def without(self, rows: Array) -> "TrainingData":
        """Gives the data without the results of some shots. The others keep their times."""
        outcomes = {name: shots.take(~np.isin(shots.row, rows)) for name, shots in self.outcomes.items()}
        return replace(self, outcomes=outcomes)

    def forgetting(self, latest: int | None) -> "TrainingData":
        """Gives the data of the `latest` shots and a few more, or for None all of it."""
        if latest is None:
            return self
        count = max(len(self.shots) - len(self.pending) - latest, 0)
        first = count - count % FORGOTTEN_TOGETHER
        outcomes = {name: shots.take(shots.row >= first) for name, shots in self.outcomes.items()}
        return replace(self, outcomes=outcomes, gave_result=self.gave_result.take(self.gave_result.row >= first))

    @property
    def results_in_a_row(self) -> int:
        return int(np.argmin(np.append(self.gave_result.values[::-1], -1) > 0))

    def unmeasured(self, modelled: Collection[str]) -> list[str]:
        """The constraints that no shot has given a value of, and that are not `modelled` all the same."""
        declared = self.space.problem.outcomes
        unknown = self.outcomes.keys() - set(modelled)
        return [
            name
            for name, own in self.outcomes.items()
            if declared[name].constrained and not len(own) and name in unknown
        ]


def _errors(shots: pd.DataFrame, name: str) -> Array | None:
    if name + SEM not in shots:
        return None
    errors = shots[name + SEM].to_numpy(float)
    return np.where(np.isfinite(errors) & (errors >= 0), errors, np.nan)


def _with_implied_edges(space: Space, outcomes: dict[str, Observations]) -> dict[str, Observations]:
    """Gives each reading the bounds that the constraints on formulas put on it."""
    problem = space.problem
    readings = problem.readings([name for name in problem.computed.formulas if problem.outcomes[name].constrained])
    readings = [name for name in readings if len(outcomes[name])]
    typical = {name: float(np.median(outcomes[name].values)) for name in readings}
    found = dict(outcomes)
    for name in readings:
        inputs = dict(zip(space.names, space.from_unit(np.median(outcomes[name].unit, axis=0)), strict=True))
        found[name] = replace(outcomes[name], implied_edges=implied_edges(problem, name, inputs | typical))
    return found


def _provenance(
    shots: pd.DataFrame, unit: Array, wanted: list[str], apart: Array | None
) -> tuple[list[Source], Array, Array]:
    """The sources, in an order that only their content decides, and each shot's source and time."""
    origin = shots[ORIGIN].to_numpy(object)
    origin = origin if apart is None else np.where(apart, "measured", origin)
    dataset = shots["dataset"].to_numpy(object)
    own = origin == "campaign"
    source = np.full(len(shots), OWN)
    time = np.cumsum(own * (1 + np.nan_to_num(shots[PAUSE].to_numpy(float)) if PAUSE in shots else 1)) - 1.0
    found = {Source(name, kind == "simulated") for name, kind in set(zip(dataset[~own], origin[~own], strict=True))}
    rows = {one: (dataset == one.dataset) & (origin == ("simulated" if one.simulated else "measured")) for one in found}

    def content(one: Source) -> tuple[bytes, Source]:
        return hashlib.sha256(np.column_stack([unit, shots[wanted]])[rows[one]].tobytes()).digest(), one

    sources = sorted(found, key=content) if len(found) > 1 else list(found)
    for index, one in enumerate(sources):
        source[rows[one]] = index
        time[rows[one]] = np.arange(-rows[one].sum(), 0)
    return sources, source, time


def _clustered(features: Array, blank: Array) -> bool:
    """Whether a dataset's shots without any outcome lie together, as failures do and mere gaps in a log do not.

    It counts the blank ones among each blank shot's nearest neighbours, and compares that with shuffled labels.
    """
    if blank.sum() < 2 or blank.all():
        return False
    squares = squared_distances(features, features) + np.diag(np.full(len(blank), np.inf))
    neighbours = np.argsort(squares, axis=1, kind="stable")[:, :NEIGHBOURS]
    labels = np.vstack([blank, np.random.default_rng(0).permuted(np.tile(blank, (SHUFFLES, 1)), axis=1)])
    together = (labels[:, neighbours] & labels[:, :, None]).sum(axis=(1, 2))
    return bool(together[0] > together[1:].max())


def _warn_of_gaps(space: Space, shots: pd.DataFrame, unit: Array, finished: Array) -> None:
    """Most finished shots may lack a name, as after a renaming or a new parameter."""
    problem = space.problem
    gaps = dict(zip(space.names, np.isnan(unit[finished]).T, strict=True))
    in_every_shot = [goal for goal in problem.goals if all(goal in request for request in problem.requests)]
    gaps |= {name: shots[name].isna().to_numpy()[finished] for name in in_every_shot if len(problem.goals) == 1}
    if lost := [name for name, missing in gaps.items() if missing.sum() > max(0.8 * finished.sum(), 2)]:
        warn(f"Most past shots lack {listing(lost)}, so the model cannot use them.")
