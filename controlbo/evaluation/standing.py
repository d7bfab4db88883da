"""Sums up a campaign's own trials, without a model."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, get_args

import numpy as np
import pandas as pd

from experiments_db.columns import usable
from experiments_db.exports import records
from experiments_db.problem import Problem
from experiments_db.records import OPEN, Array, State, Trial


def meets_constraints(problem: Problem, shots: pd.DataFrame) -> Array:
    """Whether each shot is known to have met every constraint."""
    met = np.ones(len(shots), bool)
    for name, outcome in problem.outcomes.items():
        if outcome.constrained:
            low = -np.inf if outcome.at_least is None else outcome.at_least
            met &= shots[name].between(low, np.inf if outcome.at_most is None else outcome.at_most).to_numpy()
    return met


def standing(problem: Problem, trials: Sequence[Trial], shots: pd.DataFrame) -> dict[str, Any]:
    """`shots` is the history of `trials`. The best shot is the best seen that met every constraint."""
    states = [trial.state for trial in trials]
    summary = {
        "trials": {state: states.count(state) for state in get_args(State)},
        "open": [deepcopy(trial.to_json()) | {"state": trial.state} for trial in trials if trial.state in OPEN],
        "best_shot": None,
        "success_rate": None,
    }
    if problem.bilevel:  # there a good shot need not be the follower's reply
        return summary | _spent(problem, trials)
    return summary | _achieved(problem, shots) if problem.parameters else summary


def _achieved(problem: Problem, shots: pd.DataFrame) -> dict[str, Any]:
    name = problem.goals[0]
    goal = problem.outcomes[name]
    shots = usable(shots)
    shots = shots[np.isfinite(shots[name])]
    feasible = shots[meets_constraints(problem, shots)]
    best = None
    if len(feasible):
        row = feasible.iloc[int(np.argmax(goal.sign * feasible[name].to_numpy()))]
        best = {
            "trial": int(row["trial"]),
            "parameters": records(feasible.loc[[row.name], list(problem.parameters)])[0],
            "outcomes": {key: float(row[key]) for key in problem.outcomes if pd.notna(row[key])},
        }
    counts = goal.ceiling is not None and goal.goal == "maximize" and len(shots)
    return {"best_shot": best, "success_rate": float((shots[name] >= goal.ceiling).mean()) if counts else None}


def _spent(problem: Problem, trials: Sequence[Trial]) -> dict[str, Any]:
    asked = [name for trial in trials if trial.fired for name in trial.wanted]
    queries = {name: asked.count(name) for name in problem.wanted}
    return {"queries": queries, "cost": sum(n * (problem.outcomes[name].cost or 1) for name, n in queries.items())}
