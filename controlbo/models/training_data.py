"""The history as arrays that a model can learn from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Space
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.records import OPEN, Array
from experiments_db.vocabulary.verdicts import lower_bounds

FAILURES_FROM = 400  # the latest trials


@dataclass(frozen=True)
class Observations:
    """The n shots that give one outcome, and all inputs."""

    unit: Array  # (n, inputs) where each shot really was
    row: Array  # (n,) in the table of shots
    time: Array  # (n,) in shots
    values: Array
    at_least: Array
    now: int  # the time of the next shot

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class TrainingData:
    space: Space
    shots: pd.DataFrame
    unit: Array  # (shots, inputs) where each shot really was, with NaN for an input that it lacks
    outcomes: dict[str, Observations]  # of every goal and constraint
    gave_result: Observations  # 1 for a trial that gave a result, and -1 for one that failed
    pending: Array  # (trials, inputs) of those that are still open
    failed: Array
    campaign_start: int  # the time of the campaign's first shot

    @classmethod
    def of(cls, space: Space, shots: pd.DataFrame) -> "TrainingData":
        unit, state = space.delivered(shots), shots["state"].to_numpy(object, na_value="")
        located, exact = np.isfinite(unit).all(axis=1), np.zeros(len(shots), bool)

        def observed(values: Array, at_least: Array, latest: int | None = None) -> Observations:
            rows = np.flatnonzero(np.isfinite(values) & located)[-(latest or 0) :]
            return Observations(unit[rows], rows, rows.astype(float), values[rows], at_least[rows], len(shots))

        wanted = space.problem.wanted
        outcomes = {name: observed(shots[name].to_numpy(float), lower_bounds(shots, name)) for name in wanted}
        _warn_of_gaps(space, shots, unit, finished=(state == "completed") | (state == ""))
        return cls(
            space,
            shots,
            unit,
            outcomes,
            observed(np.select([state == "completed", state == "failed"], [1, -1], np.nan), exact, FAILURES_FROM),
            pending=unit[np.isin(state, OPEN) & located],
            failed=unit[(state == "failed") & located],
            campaign_start=int(np.argmax(np.append(state, "next") != "")),  # imported shots have no state
        )

    @property
    def results_in_a_row(self) -> int:
        return int(np.argmin(np.append(self.gave_result.values[::-1], -1) > 0))

    @property
    def unmeasured(self) -> list[str]:
        """The constraints that no shot has given a value of."""
        declared = self.space.problem.outcomes
        return [name for name, shots in self.outcomes.items() if declared[name].constrained and not len(shots)]


def _warn_of_gaps(space: Space, shots: pd.DataFrame, unit: Array, finished: Array) -> None:
    """Most finished shots may lack a name, as after a renaming or a new parameter."""
    problem = space.problem
    gaps = dict(zip(space.names, np.isnan(unit[finished]).T, strict=True))
    in_every_shot = [goal for goal in problem.goals if all(goal in request for request in problem.requests)]
    gaps |= {name: shots[name].isna().to_numpy()[finished] for name in in_every_shot}
    if lost := [name for name, missing in gaps.items() if missing.sum() > max(0.8 * finished.sum(), 2)]:
        warn(f"Most past shots lack {listing(lost)}, so the model cannot use them.")
