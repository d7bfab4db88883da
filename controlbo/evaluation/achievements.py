"""Sums up a campaign's own trials, without a model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from controlbo.results import Achievements, BestShot
from experiments_db.queries.exports import records
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial
from experiments_db.vocabulary.verdicts import constraint_verdicts, success_rate


def best_and_success(problem: Problem, shots: pd.DataFrame) -> Achievements:
    """The best shot is the best seen that is known to have met every constraint."""
    name, shots = problem.goals[0], usable(shots)
    feasible = shots[np.isfinite(shots[name]) & constraint_verdicts(problem, shots).met]
    best: BestShot | None = None
    if len(feasible):
        row = feasible.iloc[int(np.argmax(problem.outcomes[name].sign * feasible[name].to_numpy()))]
        best = {
            "trial": int(row["trial"]),
            "parameters": records(feasible.loc[[row.name], list(problem.parameters)])[0],
            "outcomes": {key: float(row[key]) for key in problem.outcomes if pd.notna(row[key])},
        }
    rate = success_rate(problem.outcomes[name], shots[name].to_numpy(float))
    return {"best_shot": best, "success_rate": None if np.isnan(rate) else float(rate)}


def queries_spent(problem: Problem, trials: Sequence[Trial]) -> Achievements:
    asked = [name for trial in trials if trial.fired for name in trial.wanted]
    queries = {name: asked.count(name) for name in problem.wanted}
    cost = sum(count * (problem.outcomes[name].cost or 1) for name, count in queries.items())
    return {"best_shot": None, "success_rate": None, "queries": queries, "cost": cost}
