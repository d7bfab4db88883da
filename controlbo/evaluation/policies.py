"""Compares policies on held-out functions, by paired log error."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from adapters.evolution.episodes import relative_floor
from adapters.evolution.machine import ProblemSet
from adapters.evolution.search import FLOOR
from adapters.protocols import Policy
from controlbo.evaluation.runs import Run, RunStore
from controlbo.evaluation.statistics import paired_summaries
from controlbo.fingerprint import digest
from controlbo.qmamba.library import PolicyLibrary
from controlbo.results import Simulation
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Array

USUAL = ("qmamba", "random", "default", "constant", "shade", "cloning")


@dataclass(frozen=True)
class _Job:
    problem_set: ProblemSet
    policies: Mapping[str, Policy]


def _compared(job: _Job, task: tuple[Any, ...]) -> Run:
    (name, seed, count), problem_set = task, job.problem_set
    numbers = range(seed * len(problem_set.sizes), (seed + 1) * len(problem_set.sizes))
    played = [problem_set.play(deepcopy(job.policies[name]), True, count, number, [6]) for number in numbers]
    targets = [target for batch in played for target in batch.search.targets]
    best = np.concatenate([batch.best for batch in played])
    if not np.isfinite(best).all():
        raise InputError("The function gave no finite value in a whole first population, so errors cannot be compared.")
    run: Run = {"seed": seed, "first": best[:, 0].tolist(), "lowest": best[:, -1].tolist()}
    run |= {key: [target.label[key] for target in targets] for key in targets[0].label}
    if targets[0].optimum is None:
        return run
    curve = np.concatenate([batch.log_errors() for batch in played]).mean(axis=0)
    return run | {"optimum": [target.optimum for target in targets], "curve": curve.tolist()}


def compare(policies: PolicyLibrary, names: Sequence[str], count: int, store: RunStore) -> Simulation:
    """For each seed, every policy plays `count` held-out problems of each dimension and budget."""
    problem_set, contenders = policies.required_problems(), policies.contenders(names or USUAL)
    job = _Job(problem_set, {name: policy for name, (policy, _) in contenders.items()})
    fingerprints = {name: digest(name, problem_set.fingerprint(), mark) for name, (_, mark) in contenders.items()}
    runs = store.runs("Evaluating", _compared, job, fingerprints, count)
    lowest = min(min(run["lowest"]) for own in runs.values() for run in own)
    result = Simulation(
        source="simulation",
        scoring="log_error",
        simulated=True,
        adapter="evolution",
        objective="log_error",
        shots=count,
        episodes=count * len(problem_set.sizes) * len(store.seeds),
        paired_with=next(iter(runs)),
        methods=paired_summaries(runs, partial(_scores, lowest=lowest)),
    )
    if problem_set.settings.function and problem_set.settings.optimum is None:
        result["note"] = f"No optimum is declared, so errors count from {lowest:.10g}, the lowest value of these runs."
    return result


def _scores(runs: Sequence[Run], lowest: float) -> dict[str, Array]:
    """Where the optimum is unknown, the `lowest` value of all stands in."""
    first, last = (
        np.array([np.subtract(run[key], run.get("optimum", lowest)) for run in runs]) for key in ("first", "lowest")
    )
    floor = FLOOR if "optimum" in runs[0] else relative_floor(np.median(first))
    first, last = np.maximum(first, floor), np.maximum(last, floor)
    return {"log_error": np.log10(last).mean(axis=1), "return": (1 - last / first).mean(axis=1)}
