"""Compares methods on recorded shots, with the same contexts for each and paired intervals."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adapters.bilevel.table import Table
from adapters.replay import REPLAYED, Replay
from controlbo.evaluation.bilevel import Contest
from controlbo.evaluation.ledger import REPLAY_ARTIFACT, Ledger
from controlbo.evaluation.regret import TableJudge
from controlbo.evaluation.rehearsal import Rehearsal
from controlbo.evaluation.statistics import paired_summaries
from controlbo.methods.protocols import Method
from experiments_db.errors import InputError
from experiments_db.problem import Outcome, Problem
from experiments_db.records import Array, Result, Trial


@dataclass(frozen=True)
class Stage:
    problem: Problem
    dataset: str
    pool: pd.DataFrame
    warm_start: pd.DataFrame
    methods: Mapping[str, Method]
    fingerprints: Mapping[str, str]  # by method: of all the above that decides its runs


class _Scored(Replay):
    """Notes the best outcome that was on offer at each pick."""

    def __init__(self, *args: Any, bests: list[float], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._bests = bests

    def run(self, trial: Trial) -> Result:
        goal = self._problem.goals[0]
        sign = self._problem.outcomes[goal].sign
        self._bests.append(sign * float((sign * self.on_offer(trial.context)[goal]).max()))
        return super().run(trial)


def replay_once(stage: Stage, method: str, seed: int, steps: int, chronological: bool) -> dict[str, Any]:
    goal = stage.problem.goals[0]
    bests: list[float] = []
    machine = partial(_Scored, pool=stage.pool, periods=steps if chronological else None, bests=bests)
    with closing(Rehearsal(stage.problem, stage.methods[method], seed, stage.warm_start)) as rehearsal:
        trials = list(rehearsal.run(machine, steps))
    outcomes = [trial.outcomes[goal] for trial in trials]
    return {
        "seed": seed,
        "shots": [trial.outcomes[REPLAYED] for trial in trials],
        "outcomes": outcomes,
        "regrets": [abs(best - outcome) for best, outcome in zip(bests, outcomes, strict=True)],
        "contexts": [trial.context for trial in trials],
    }


def _replay_task(stage: Stage, task: tuple[Any, ...]) -> dict[str, Any]:
    return replay_once(stage, *task)


def compare(stage: Stage, steps: int, seeds: Sequence[int], chronological: bool, ledger: Ledger) -> dict[str, Any]:
    """Each method's runs and their summary, on the first goal. Differences are from the first method."""
    if stage.problem.bilevel:
        return ledger.conclude(REPLAY_ARTIFACT, _compare_bilevel(stage, steps, seeds, chronological, ledger))
    if steps > len(stage.pool):
        raise InputError(f"The pool has {len(stage.pool)} shots, which is too few for {steps} steps.")
    goal = stage.problem.goals[0]
    runs = ledger.runs("Replaying", _replay_task, stage, stage.fingerprints, seeds, steps, bool(chronological))
    methods = paired_summaries(runs, partial(_scores, goal=stage.problem.outcomes[goal]))
    head = {"dataset": stage.dataset, "pool": len(stage.pool), "objective": goal, "steps": steps}
    result = head | {"chronological": bool(chronological), "paired_with": next(iter(methods)), "methods": methods}
    return ledger.conclude(REPLAY_ARTIFACT, result)


def _compare_bilevel(
    stage: Stage, steps: int, seeds: Sequence[int], chronological: bool, ledger: Ledger
) -> dict[str, Any]:
    problem, pool = stage.problem, stage.pool
    if chronological or problem.context:
        raise InputError("A bilevel replay scores against one optimum, so it takes no context and no --chronological.")
    if steps > (values := int(pool[problem.wanted].notna().sum().sum())):
        raise InputError(f"The pool has {values} values, which is too few for {steps} steps.")
    machine, judge = partial(Table, pool=pool), TableJudge(problem, pool)
    contest = Contest(problem, machine, judge, stage.warm_start, stage.methods, stage.fingerprints)
    head = {"dataset": stage.dataset, "pool": len(pool), "steps": steps, "chronological": False}
    return head | contest.held(steps, seeds, ledger, "Replaying")


def _scores(runs: Sequence[Mapping[str, Any]], goal: Outcome) -> dict[str, Array]:
    outcomes = np.array([run["outcomes"] for run in runs])
    scores = {
        "mean_outcome": outcomes.mean(axis=1),
        "best_outcome": goal.sign * (goal.sign * outcomes).max(axis=1),
        "cumulative_regret": np.array([sum(run["regrets"]) for run in runs]),
    }
    if goal.ceiling is not None and goal.goal == "maximize":
        scores["success_rate"] = (outcomes >= goal.ceiling).mean(axis=1)
    return scores
