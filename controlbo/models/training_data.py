"""The history as arrays that a model can learn from, with where each shot came from.

A shot's time is its place in its own dataset. The campaign counts up from 0, and every other dataset ends at -1, so
neither the order of imports nor the datasets' names mean anything.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Space, squared_distances
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.junk import finite_outcomes
from experiments_db.vocabulary.records import OPEN, Array
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds

OWN = -1  # the source of the campaign's own shots
FAILURES_FROM = 400  # the latest shots
NEIGHBOURS = 4
OWN_SPREAD = 0.3  # how far each parameter's own spread counts, on a log scale
LEAST_EXTENT = 6  # smallest moves. With fewer, the model would take a single step for a leap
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

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Any) -> "Observations":
        return replace(self, **{name: array[rows] for name, array in vars(self).items() if name != "now"})


@dataclass(frozen=True)
class TrainingData:
    space: Space
    shots: pd.DataFrame  # in order of time
    sources: list[Source]
    unit: Array  # (shots, inputs) where each shot really was, with NaN for an input that it lacks
    outcomes: dict[str, Observations]  # of every goal, constraint and reading
    gave_result: Observations  # 1 for a shot that gave a result, and -1 for one that failed
    pending: Array  # (trials, inputs) of those that are still open
    failed: Array

    @classmethod
    def of(cls, space: Space, shots: pd.DataFrame) -> "TrainingData":
        """`shots` has the column `ORIGIN`, and each dataset's rows are in their own order."""
        unit = space.delivered(shots)
        # Readings from before a formula had its context still count.
        unit = np.where(np.isnan(unit) & np.isin(space.names, space.problem.formula_contexts), 0.5, unit)
        sources, source, time = _provenance(shots, unit, space.problem.wanted)
        if (np.diff(order := np.lexsort((source, time))) < 0).any():
            shots, unit, source, time = shots.iloc[order], unit[order], source[order], time[order]
        # Time stands still for open trials, so that all proposals of a batch share one fit.
        now = int(time[(source == OWN) & ~shots["state"].isin(OPEN).to_numpy()].max(initial=-1)) + 1
        state, located = shots["state"].to_numpy(object, na_value=""), np.isfinite(unit).all(axis=1)

        shots = shots.assign(**finite_outcomes(space.problem, shots))

        def observed(values: Array, at_least: Array) -> Observations:
            every = Observations(unit, np.arange(len(unit)), source, time, values, at_least, now)
            return every.take(np.isfinite(values) & located)

        wanted = space.problem.modelled
        outcomes = {name: observed(shots[name].to_numpy(float), lower_bounds(shots, name)) for name in wanted}
        _warn_of_gaps(space, shots, unit, finished=(state == "completed") | (state == ""))
        verdicts = np.select([state == "completed", state == "failed"], [1, -1], np.nan)
        blank = np.asarray(shots[list(space.problem.outcomes)].isna().all(axis=1))
        for index in range(len(sources)):
            rows = np.flatnonzero((source == index) & (state == "") & located)[-FAILURES_FROM:]
            if _clustered(space.features(unit[rows]), blank[rows]):
                verdicts[rows] = np.where(blank[rows], -1, 1)
        gave_result = observed(verdicts, np.zeros(len(unit), bool)).take(slice(-FAILURES_FROM, None))
        pending, failed = unit[np.isin(state, OPEN) & located], unit[(verdicts < 0) & located]
        if space.problem.critical:
            safe = constraint_verdicts(space.problem, shots, space.problem.critical).met & located
            space = space.zoomed(_extent(space, unit[safe & (shots[ORIGIN] != "simulated").to_numpy(), : space.size]))
        return cls(space, shots, sources, unit, outcomes, gave_result, pending, failed)

    @property
    def results_in_a_row(self) -> int:
        return int(np.argmin(np.append(self.gave_result.values[::-1], -1) > 0))

    def unmeasured(self, modelled: Collection[str]) -> list[str]:
        """The constraints that no shot has given a value of, and that are not `modelled` all the same."""
        declared, unknown = self.space.problem.outcomes, self.outcomes.keys() - set(modelled)
        return [
            name
            for name, own in self.outcomes.items()
            if declared[name].constrained and not len(own) and name in unknown
        ]


def _extent(space: Space, safe: Array) -> Array:
    """How much of each range the `safe` settings (n, parameters) have used. The declared range may be far wider.

    A few shots differ in their spreads by chance, so the spreads are shrunk towards their geometric mean.
    """
    ordered, least = space.numeric[: space.size], np.minimum(LEAST_EXTENT * space.smallest_moves(safe), 1)
    spread = np.clip(np.sqrt(12) * safe.std(axis=0) if len(safe) else 0, least, 1)
    typical = np.exp(np.log(spread[ordered]).mean()) if ordered.any() else 1.0
    return np.maximum(typical * (spread / typical) ** OWN_SPREAD, least)


def _provenance(shots: pd.DataFrame, unit: Array, wanted: list[str]) -> tuple[list[Source], Array, Array]:
    """The sources, in an order that only their content decides, and each shot's source and time."""
    origin, dataset = shots[ORIGIN].to_numpy(object), shots["dataset"].to_numpy(object)
    own = origin == "campaign"
    source, time = np.full(len(shots), OWN), np.cumsum(own) - 1.0
    found = {Source(name, kind == "simulated") for name, kind in set(zip(dataset[~own], origin[~own], strict=True))}
    rows = {one: (dataset == one.dataset) & (origin == ("simulated" if one.simulated else "measured")) for one in found}

    def content(one: Source) -> tuple[bytes, Source]:
        return hashlib.sha256(np.column_stack([unit, shots[wanted]])[rows[one]].tobytes()).digest(), one

    sources = sorted(found, key=content) if len(found) > 1 else list(found)
    for index, one in enumerate(sources):
        source[rows[one]], time[rows[one]] = index, np.arange(-rows[one].sum(), 0)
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
