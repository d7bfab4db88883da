"""Compares methods in whole campaigns on a built-in simulator, with the same luck for each."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adapters.bilevel.machine import BilevelSettings
from controlbo.config import Config
from controlbo.evaluation.bilevel import Contest
from controlbo.evaluation.ledger import SIMULATION_ARTIFACT, Ledger, Run
from controlbo.evaluation.regret import judge_of
from controlbo.evaluation.rehearsal import Rehearsal
from controlbo.evaluation.standing import meets_constraints
from controlbo.evaluation.statistics import paired_summaries
from controlbo.methods.protocols import Method
from experiments_db.errors import InputError
from experiments_db.problem import Outcome
from experiments_db.records import Array


@dataclass(frozen=True)
class Bench:
    config: Config
    warm_start: pd.DataFrame
    methods: Mapping[str, Method]
    fingerprints: Mapping[str, str]


def require_simulator(config: Config) -> None:
    """A run may be repeated, and its shots are not recorded, so it must never reach a real machine."""
    if not config.simulated:
        raise InputError(
            f"`simulate` takes only a built-in simulator, such as tokamak, and the adapter is {config.adapter.kind}. "
            "Use `run` to drive a machine, or `replay` to compare methods on recorded shots."
        )


def simulate_once(bench: Bench, task: tuple[Any, ...]) -> Run:
    (method, seed, count), config = task, bench.config
    require_simulator(config)
    with closing(Rehearsal(config, bench.methods[method], seed, bench.warm_start)) as rehearsal:
        trials = list(rehearsal.run(config.adapter.build, count))
        shots = rehearsal.shots()  # with the outcomes that traces give
    run = {
        "seed": seed,
        "parameters": [trial.parameters for trial in trials],
        "contexts": [trial.context for trial in trials],
        "outcomes": [value if np.isfinite(value) else None for value in shots[config.goals[0]].tolist()],
    }
    if any(outcome.constrained for outcome in config.outcomes.values()):
        run["feasible"] = meets_constraints(config, shots).tolist()
    return run


def simulate(bench: Bench, shots: int, seeds: Sequence[int], ledger: Ledger) -> dict[str, Any]:
    """Each method's runs and their summary, on the first goal. Differences are from the first method."""
    config, goal = bench.config, bench.config.goals[0]
    head = {"simulated": True, "adapter": config.adapter.kind, "objective": goal, "shots": shots}
    if config.bilevel:
        if not isinstance(config.adapter, BilevelSettings):
            raise InputError('A bilevel campaign is simulated with kind = "bilevel" under [adapter].')
        judge = judge_of(config, config.adapter.truth(config))
        contest = Contest(config, config.adapter.build, judge, bench.warm_start, bench.methods, bench.fingerprints)
        return ledger.conclude(SIMULATION_ARTIFACT, head | contest.held(shots, seeds, ledger, "Simulating"))
    runs = ledger.runs("Simulating", simulate_once, bench, bench.fingerprints, seeds, shots)
    methods = paired_summaries(runs, partial(_scores, goal=config.outcomes[goal]))
    return ledger.conclude(SIMULATION_ARTIFACT, head | {"paired_with": next(iter(methods)), "methods": methods})


def _scores(runs: Sequence[Mapping[str, Any]], goal: Outcome) -> dict[str, Array]:
    """Over the shots that gave a result. NaN marks a run that has none."""
    outcomes = pd.DataFrame([run["outcomes"] for run in runs], dtype=float)
    feasible = np.array([run.get("feasible", [True] * outcomes.shape[1]) for run in runs])
    scores = {
        "mean_outcome": outcomes.mean(axis=1),
        "best_outcome": goal.sign * (goal.sign * outcomes.where(feasible)).max(axis=1),
    }
    if goal.ceiling is not None and goal.goal == "maximize":
        scores["success_rate"] = (outcomes >= goal.ceiling).sum(axis=1) / outcomes.count(axis=1)
    if "feasible" in runs[0]:
        scores["feasible_rate"] = (outcomes.notna() & feasible).sum(axis=1) / outcomes.count(axis=1)
    return {key: values.to_numpy(float) for key, values in scores.items()}
