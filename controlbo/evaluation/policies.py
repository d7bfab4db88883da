"""Compares policies on held-out functions, by paired log error."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from adapters.evolution.actions import Policy
from adapters.evolution.episodes import FLOOR
from adapters.evolution.machine import Course
from controlbo.evaluation.fingerprint import digest
from controlbo.evaluation.ledger import SIMULATION_ARTIFACT, Ledger, Run
from controlbo.evaluation.statistics import paired_summaries
from controlbo.methods.qmamba.studio import Studio
from experiments_db.errors import InputError
from experiments_db.records import Array

USUAL = ("qmamba", "random", "default", "constant", "shade", "cloning")


@dataclass(frozen=True)
class _Job:
    course: Course
    policies: Mapping[str, Policy]


def _compared(job: _Job, task: tuple[Any, ...]) -> Run:
    (name, seed, count), course = task, job.course
    numbers = range(seed * len(course.sizes), (seed + 1) * len(course.sizes))
    played = [course.play(deepcopy(job.policies[name]), True, count, number, [6]) for number in numbers]
    targets = [target for batch in played for target in batch.targets]
    best = np.concatenate([batch.best for batch in played])
    if not np.isfinite(best).all():
        raise InputError("The function gave no finite value in a whole first population, so errors cannot be compared.")
    run: Run = {"seed": seed, "first": best[:, 0].tolist(), "lowest": best[:, -1].tolist()}
    run |= {key: [target.label[key] for target in targets] for key in targets[0].label}
    if targets[0].optimum is None:
        return run
    curve = np.concatenate([batch.log_errors() for batch in played]).mean(axis=0)
    return run | {"optimum": [target.optimum for target in targets], "curve": curve.tolist()}


def compare(
    studio: Studio, names: Sequence[str] | None, count: int, seeds: Sequence[int], ledger: Ledger
) -> dict[str, Any]:
    """For each seed, every policy plays `count` held-out problems of each dimension and budget."""
    course = studio.required_course()
    names = names.split(",") if isinstance(names, str) else names
    contenders = studio.contenders([name.strip() for name in names or USUAL])
    job = _Job(course, {name: policy for name, (policy, _) in contenders.items()})
    marks = {name: digest(name, course.fingerprint(), mark) for name, (_, mark) in contenders.items()}
    runs = ledger.runs("Evaluating", _compared, job, marks, seeds, count)
    lowest = min(min(run["lowest"]) for own in runs.values() for run in own)
    methods = paired_summaries(runs, partial(_scores, lowest=lowest))
    head = {"simulated": True, "adapter": "evolution", "objective": "log_error", "shots": count}
    episodes = {"episodes": count * len(course.sizes) * len(seeds), "paired_with": next(iter(methods))}
    if course.settings.function and course.settings.optimum is None:
        head["note"] = f"No optimum is declared, so errors count from {lowest:.10g}, the lowest value of these runs."
    return ledger.conclude(SIMULATION_ARTIFACT, head | episodes | {"methods": methods})


def _scores(runs: Sequence[Run], lowest: float) -> dict[str, Array]:
    """Where the optimum is unknown, the `lowest` value of all stands in, with a relative floor."""
    first, last = (
        np.array([np.subtract(run[key], run.get("optimum", lowest)) for run in runs]) for key in ("first", "lowest")
    )
    floor = FLOOR if "optimum" in runs[0] else max(FLOOR * float(np.median(first)), 1e-300)
    first, last = np.maximum(first, floor), np.maximum(last, floor)
    return {"log_error": np.log10(last).mean(axis=1), "return": (1 - last / first).mean(axis=1)}
