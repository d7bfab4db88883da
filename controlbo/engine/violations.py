"""The shots that broke a critical constraint, and the last one that did not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from controlbo.engine.safety import broken_rules
from controlbo.phrasing import breaches
from experiments_db.vocabulary.columns import EXCLUDED, ORIGIN, VIOLATION, Columns, usable
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import FIRED, Trial
from experiments_db.vocabulary.verdicts import constraint_verdicts

if TYPE_CHECKING:
    import pandas as pd


def violations(shots: pd.DataFrame | Columns) -> list[int]:
    """Their numbers."""
    return np.asarray(shots["shot"])[np.asarray(shots[VIOLATION], bool)].tolist() if VIOLATION in shots else []


def warn_of_violation(problem: Problem, shot: pd.DataFrame | Columns) -> bool:
    """`shot` is one row. Gives whether it was a violation."""
    for number in (found := violations(shot)):
        warn(f"VIOLATION in trial {number}: {breaches(problem, shot)}.")
    return bool(found)


def last_shot_in_doubt(problem: Problem, history: pd.DataFrame) -> bool:
    """Whether the campaign's latest shot is not known to have met the critical constraints."""
    shots = usable(history)
    shots = shots[(shots[ORIGIN] == "campaign") & shots["state"].isin(FIRED)]
    return not constraint_verdicts(problem, shots.tail(1), problem.critical).met.all()


def last_safe_trial(problem: Problem, shots: pd.DataFrame, trials: Sequence[Trial]) -> Trial | None:
    """The latest that met the critical constraints, at a setting that has not broken one since and is still allowed."""
    met, broke = constraint_verdicts(problem, shots, problem.critical)
    believed = ~shots[EXCLUDED].to_numpy(bool) if EXCLUDED in shots else np.ones(len(shots), bool)
    spoiled = []
    for row in np.flatnonzero((met | broke) & believed)[::-1].tolist():
        trial = trials[int(shots["shot"].iloc[row]) - 1]
        if broke[row]:
            spoiled.append(trial.parameters)
        elif trial.parameters not in spoiled and not broken_rules(problem, trial.parameters, {}):
            return trial
    return None
