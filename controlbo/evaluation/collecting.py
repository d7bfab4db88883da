"""Fills a dataset from a simulator: the tokamak's shots, or episodes to train a policy on."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from adapters.evolution.machine import ProblemSet
from adapters.protocols import Policy
from adapters.tokamak.machine import Tokamak
from controlbo.evaluation.fanout import Workers
from controlbo.fingerprint import digest
from controlbo.progress import Progress
from controlbo.qmamba.library import PolicyLibrary
from controlbo.qmamba.teachers import Mixture
from experiments_db.importing.sources import Source
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Batch

BATCH = 64  # episodes that run in step, and are stored together


def tokamak_source(machine: Tokamak, count: int, scenario: str, seed: int, progress: Progress) -> Source:
    def batches() -> Iterator[Batch]:
        for batch in machine.record(count, scenario == "archive"):
            yield batch
            progress("Collecting", (batch.numbers or [0])[-1], count)

    label = f"simulated tokamak, {scenario}, seed {seed}"
    return Source(label, batches(), hashlib.sha256(label.encode()).hexdigest(), "simulated")


@dataclass(frozen=True)
class _Job:
    problem_set: ProblemSet
    seed: int
    teachers: dict[str, Policy]


def _recorded(job: _Job, task: tuple[int, list[int]]) -> Batch:
    """The whole batch is played however few are kept, so that an episode is the same in a longer collection."""
    number, shots = task
    settings = job.problem_set.settings
    rng = np.random.default_rng([job.seed, 4, number])
    taught = rng.permutation(np.arange(BATCH) + rng.random() < settings.teacher_share * BATCH)
    taught = np.where(taught, (taught.cumsum() + number) % max(len(job.teachers), 1), -1)  # the teachers take turns
    longest, names = settings.length / 2 if settings.held else 1, [*job.teachers, "random"]
    mixture = Mixture(settings.search.actions, deepcopy(list(job.teachers.values())), taught, longest)
    results = job.problem_set.play(mixture, False, BATCH, number, [job.seed, 5]).results()
    kept = [(shot - 1) % BATCH for shot in shots]
    rows = [{**results[i].outcomes, "steered_by": names[taught[i]]} for i in kept]
    headers = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name) for name in headers] for row in rows]
    return Batch(shots, headers, cells, [results[i].traces for i in kept])


def collect_episodes(
    policies: PolicyLibrary, count: int, dataset: str, workers: Workers, keep: Callable[[list[Source], str], Any]
) -> dict[str, Any]:
    """Tops the dataset up to `count` episodes on the training functions. Each batch is stored as it arrives."""
    problem_set, history = policies.required_problems(), policies.history
    settings = problem_set.settings
    label = f"simulated episodes of {settings.algorithm}, seed {policies.seed}"
    # Keys at their defaults stay out of the recipe, so that a dataset from a release without them can be topped up.
    steering = settings.model_dump(include={"teachers", "held"}, exclude_defaults=True).items()
    recipe, present = digest(problem_set.fingerprint(), settings.teacher_share, policies.seed, *steering), set()
    if dataset in history.datasets():
        if history.source_hashes([dataset]) != {recipe}:
            raise InputError(
                f"The dataset {dataset!r} was collected under another [adapter] table, seed or function. Name another "
                "`dataset=`, and list under [method.policy] train_on those that training should use."
            )
        present = set(history.frame([dataset])["shot"])
    batches = [range(first + 1, min(first + BATCH, count) + 1) for first in range(0, count, BATCH)]
    missing = [[shot for shot in batch if shot not in present] for batch in batches]
    tasks = [(number, shots) for number, shots in enumerate(missing) if shots]
    problem_set.targets(False, 1, 0, np.random.default_rng(0))  # a missing package or module is refused before any work
    teachers = policies.teachers() if tasks and settings.teacher_share else {}
    policies.progress("Collecting", len(batches) - len(tasks), len(batches))
    with closing(workers.map(_recorded, _Job(problem_set, policies.seed, teachers), tasks)) as arrivals:
        for done, (_, batch) in enumerate(arrivals, len(batches) - len(tasks) + 1):
            keep([Source(label, [batch], recipe, "simulated")], dataset)
            policies.progress("Collecting", done, len(batches))
    unchanged = sum(number <= count for number in present)
    return {"dataset": dataset, "shots": count, "added": count - unchanged, "extended": 0, "unchanged": unchanged}
