"""Sums up a campaign's own trials, without a model."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from experiments_db.columns import usable
from experiments_db.problem import Problem
from experiments_db.records import OPEN, State, Trial


def standing(problem: Problem, trials: Sequence[Trial], shots: pd.DataFrame) -> dict[str, Any]:
    """`shots` is the history of `trials`. The best shot is the best seen that met every constraint."""
    name = problem.goals[0]
    goal = problem.outcomes[name]
    shots = usable(shots)
    shots = shots[np.isfinite(shots[name])]
    feasible = shots
    for other, outcome in problem.outcomes.items():
        if outcome.constrained:
            ends = (
                -np.inf if outcome.at_least is None else outcome.at_least,
                np.inf if outcome.at_most is None else outcome.at_most,
            )
            feasible = feasible[feasible[other].between(*ends)]
    best = None
    if len(feasible):
        row = feasible.iloc[int(np.argmax(goal.sign * feasible[name].to_numpy()))]
        best = {
            "trial": int(row["trial"]),
            "parameters": trials[int(row["trial"]) - 1].parameters,
            "outcomes": {key: float(row[key]) for key in problem.outcomes if pd.notna(row[key])},
        }
    counts = goal.ceiling is not None and goal.goal == "maximize" and len(shots)
    return {
        "trials": {state: sum(trial.state == state for trial in trials) for state in get_args(State)},
        "open": [trial.to_json() | {"state": trial.state} for trial in trials if trial.state in OPEN],
        "best_shot": best,
        "success_rate": float((shots[name] >= goal.ceiling).mean()) if counts else None,
    }
