"""Compares bilevel methods by the regret of what they recommend, on a recorded table or on a test problem."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from adapters.bilevel.machine import BilevelSettings
from adapters.protocols import Adapter, Finite, Setup
from adapters.replay import REPLAYED, Table
from controlbo.evaluation.in_memory import InMemoryCampaign
from controlbo.evaluation.regret import Regret, TableRegret, regret_of
from controlbo.evaluation.runs import Contenders, Run, RunStore
from controlbo.evaluation.statistics import paired_summaries
from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.results import Replay, Scores, Simulation
from experiments_db.vocabulary.errors import Infeasible, InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trial


def replay(
    contenders: Contenders, dataset: str, pool: pd.DataFrame, steps: int, chronological: bool, store: RunStore
) -> Replay:
    problem = contenders.config
    if chronological or problem.context:
        raise InputError("A bilevel replay has one optimum, so it takes no context and no `chronological=True`.")
    if steps > (values := int(pool[problem.wanted].notna().sum().sum())):
        raise InputError(f"The pool has {values} values, which is too few for {steps} steps.")
    job = _Job(contenders, partial(Table, pool=pool), TableRegret(problem, pool))
    scores = _compared(job, steps, store, "Replaying")
    return Replay(
        source="replay", dataset=dataset, pool=len(pool), steps=steps, chronological=False, resampled=False, **scores
    )


def simulate(contenders: Contenders, shots: int, store: RunStore) -> Simulation:
    adapter = contenders.config.adapter
    if not isinstance(adapter, BilevelSettings):
        raise InputError('A bilevel campaign is simulated with kind = "bilevel" or "python" under [adapter].')
    job = _Job(contenders, adapter.build, regret_of(contenders.config, adapter.truth(contenders.config)))
    scores = _compared(job, shots, store, "Simulating")
    return {"source": "simulation", "simulated": True, "adapter": adapter.kind, "shots": shots, **scores}


@dataclass(frozen=True)
class _Job:
    contenders: Contenders
    machine: Callable[[Setup], Adapter]
    regret: Regret


def _compared(job: _Job, queries: int, store: RunStore, doing: str) -> Scores:
    problem = job.contenders.config
    runs = store.runs(doing, _bilevel_once, job, job.contenders.fingerprints, queries)
    methods = paired_summaries(runs, partial(_scores, problem=problem))
    for name, own in runs.items():
        methods[name]["median_regret"] = float(np.median([run["regrets"][-1] for run in own]))
    goal, first = problem.goal_of("upper"), next(iter(methods))
    return Scores(scoring="regret", objective=goal, optimum=job.regret.optimum, paired_with=first, methods=methods)


def queried(
    campaign: InMemoryCampaign, machine: Callable[[Setup], Adapter], queries: int
) -> tuple[list[Trial], list[str] | None]:
    """Runs a campaign. Gives its trials, and the constraints that are to blame if it ended early as infeasible."""
    trials: list[Trial] = []
    try:
        trials.extend(campaign.run(machine, queries))
    except Infeasible as finding:
        if not trials:
            raise Infeasible("The warm start alone makes the problem seem infeasible.", finding.constraints) from None
        return trials, finding.constraints
    return trials, None


def _bilevel_once(job: _Job, task: tuple[Any, ...]) -> Run:
    name, seed, queries = task
    method = job.contenders.methods[name]
    assert isinstance(method, BilevelMethod)
    with closing(InMemoryCampaign(job.contenders, name, seed)) as campaign:
        trials, infeasible = queried(campaign, job.machine, queries)
        # Each trial holds what the earlier ones recommend. Until there is a model, the query itself stands in.
        advice = [trial.prediction.get("recommendation", trial.parameters) for trial in trials]
        advice = advice[1:] + advice[-1:] * (queries + 1 - len(advice))
        if not infeasible and "recommendation" in trials[-1].prediction:
            machine = job.machine(campaign.setup)
            history, situation = campaign.next_question(machine.candidates({}) if isinstance(machine, Finite) else None)
            advice[-1] = method.recommendation(history, situation, np.random.default_rng(seed))
    score = job.regret.scores(advice)
    run = {
        "seed": seed,
        "wanted": [trial.wanted[0] for trial in trials],
        "outcomes": [trial.outcomes[trial.wanted[0]] for trial in trials],
        "regrets": score.regret,
        "leader_losses": score.leader_loss,
        "leader_gets": score.leader_gets[-1],
        "recommendation": advice[-1],
        "infeasible": infeasible,
    }
    if REPLAYED in trials[0].outcomes:
        return run | {"shots": [trial.outcomes[REPLAYED] for trial in trials]}
    return run | {"parameters": [trial.parameters | trial.measured for trial in trials]}


def _scores(runs: Sequence[Run], problem: Problem) -> dict[str, Array]:
    goal = problem.goal_of("upper")
    sign, regrets = problem.outcomes[goal].sign, np.array([run["regrets"] for run in runs])
    seen = pd.DataFrame([pd.Series(run["outcomes"]).where(np.array(run["wanted"]) == goal) for run in runs])
    return {
        "regret": regrets[:, -1],
        "leader_loss": np.array([run["leader_losses"][-1] for run in runs]),
        "cumulative_regret": regrets.sum(axis=1),
        "mean_outcome": seen.mean(axis=1).to_numpy(),
        "best_outcome": sign * (sign * seen).max(axis=1).to_numpy(),
    }
