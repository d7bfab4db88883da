"""Sums up a campaign's own trials, without a model."""

from collections.abc import Sequence

import numpy as np

from controlbo.results import Achievements, BestShot, Spending
from controlbo.safety.rules import todays_setting
from experiments_db.vocabulary.columns import EXCLUDED, Columns, gaps, not_fired
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds, success_rate


def best_and_success(problem: Problem, columns: Columns) -> Achievements:
    """The best shot is the best seen that is known to have met every constraint."""
    if (goal := problem.lead) not in columns or not problem.goals:
        return {"best_shot": None, "success_rate": None}
    blank = np.full(len(columns[goal]), np.nan)
    shots = dict.fromkeys((*problem.names, EXCLUDED), blank) | columns
    values = np.where(not_fired(shots) | (shots[EXCLUDED] == 1), np.nan, shots[goal])
    for name, target in problem.targets.items():
        shots[name] = np.where(gaps(shots[name]), target, shots[name].astype(object))  # as `fidelity_spent` has it
        values = np.where(shots[name] == target, values, np.nan)
    feasible = np.flatnonzero(np.isfinite(values) & constraint_verdicts(problem, shots).met)
    best: BestShot | None = None
    if len(feasible):
        # A lower bound may hide a worse result, unless the goal itself is then at least as good as it is shown.
        sign = problem.outcomes[goal].sign
        bounded = np.any([lower_bounds(shots, name) for name in (goal, *problem.readings([goal]))], axis=0)
        doubtful = bounded & ~(lower_bounds(shots, goal) & (sign > 0))
        row = int(feasible[np.lexsort((-sign * values[feasible], doubtful[feasible]))[0]])
        cells = {name: shots[name].item(row) for name in problem.names if not gaps(shots[name])[row]}
        setting = {name: one.spelled(cells.get(name)) for name, one in problem.parameters.items()}
        best = {
            "trial": int(shots["trial"][row]),
            "parameters": problem.conditions.present(setting),
            "outcomes": {name: cells[name] for name in problem.outcomes if name in cells},
        }
    rate = success_rate(problem.outcomes[goal], values)
    return {"best_shot": best, "success_rate": None if np.isnan(rate) else float(rate)}


def fidelity_spent(problem: Problem, trials: Sequence[Trial]) -> tuple[float, Spending]:
    """Counts and charges every trial that was fired, whether or not it gave a result.

    One from before a fidelity was declared ran at its `missing` value, or else at the target.
    """
    fired = [problem.targets | todays_setting(problem, trial.parameters) for trial in trials if trial.fired]
    at_target = [setting for setting in fired if problem.targets.items() <= setting.items()]
    cost = sum(map(problem.cost_of, at_target))
    spent = Spending(runs=len(fired), runs_at_target=len(at_target), at_target=cost)
    return sum(map(problem.cost_of, fired)), spent


def queries_spent(problem: Problem, trials: Sequence[Trial]) -> Achievements:
    asked = [name for trial in trials if trial.fired for name in trial.wanted]
    queries = {name: asked.count(name) for name in problem.wanted}
    cost = sum(count * (problem.outcomes[name].cost or 1) for name, count in queries.items())
    return {"best_shot": None, "success_rate": None, "queries": queries, "cost": cost}
