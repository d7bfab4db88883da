"""Compares bilevel methods by the regret of what they recommend, on a recorded table or on a simulator."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adapters.protocols import Adapter, Finite, Setup
from adapters.replay import REPLAYED
from controlbo.evaluation.ledger import Ledger, Run
from controlbo.evaluation.regret import Judge
from controlbo.evaluation.rehearsal import Rehearsal
from controlbo.evaluation.statistics import paired_summaries
from controlbo.methods.bilbo.optimiser import Bilbo
from controlbo.methods.protocols import Method
from experiments_db.errors import Infeasible
from experiments_db.problem import Problem
from experiments_db.records import Array, Trial


@dataclass(frozen=True)
class Contest:
    problem: Problem
    machine: Callable[[Setup], Adapter]
    judge: Judge
    warm_start: pd.DataFrame
    methods: Mapping[str, Method]
    fingerprints: Mapping[str, str]

    def held(self, queries: int, seeds: Sequence[int], ledger: Ledger, doing: str) -> dict[str, Any]:
        runs = ledger.runs(doing, _bilevel_once, self, self.fingerprints, seeds, queries)
        methods = paired_summaries(runs, partial(_scores, problem=self.problem))
        for name, own in runs.items():
            methods[name]["median_regret"] = float(np.median([run["regrets"][-1] for run in own]))
        head = {"objective": self.problem.goal_of("upper"), "optimum": self.judge.optimum}
        return head | {"paired_with": next(iter(methods)), "methods": methods}


def _bilevel_once(contest: Contest, task: tuple[Any, ...]) -> Run:
    name, seed, queries = task
    method, trials, infeasible = contest.methods[name], list[Trial](), None
    assert isinstance(method, Bilbo)
    with closing(Rehearsal(contest.problem, method, seed, contest.warm_start)) as rehearsal:
        try:
            trials.extend(rehearsal.run(contest.machine, queries))
        except Infeasible as finding:
            infeasible = finding.constraints
        # Each trial holds what the earlier ones recommend. Until there is a model, the query itself stands in.
        advice = [trial.prediction.get("recommendation", trial.parameters) for trial in trials]
        if not trials:
            raise Infeasible("The warm start alone makes the problem seem infeasible.", infeasible or ())
        advice = advice[1:] + advice[-1:] * (queries + 1 - len(advice))
        if not infeasible and "recommendation" in trials[-1].prediction:
            machine = contest.machine(rehearsal.setup)
            evidence, situation = rehearsal.outlook(machine.candidates({}) if isinstance(machine, Finite) else None)
            advice[-1] = method.recommendation(evidence, situation, np.random.default_rng(seed))
    run = {
        "seed": seed,
        "wanted": [trial.wanted[0] for trial in trials],
        "outcomes": [trial.outcomes[trial.wanted[0]] for trial in trials],
        "regrets": contest.judge.regrets(advice),
        "recommendation": advice[-1],
        "infeasible": infeasible,
    }
    if REPLAYED in trials[0].outcomes:
        return run | {"shots": [trial.outcomes[REPLAYED] for trial in trials]}
    return run | {"parameters": [trial.parameters for trial in trials]}


def _scores(runs: Sequence[Run], problem: Problem) -> dict[str, Array]:
    goal = problem.goal_of("upper")
    sign, regrets = problem.outcomes[goal].sign, np.array([run["regrets"] for run in runs])
    seen = pd.DataFrame([pd.Series(run["outcomes"]).where(np.array(run["wanted"]) == goal) for run in runs])
    return {
        "regret": regrets[:, -1],
        "cumulative_regret": regrets.sum(axis=1),
        "mean_outcome": seen.mean(axis=1).to_numpy(),
        "best_outcome": sign * (sign * seen).max(axis=1).to_numpy(),
    }
