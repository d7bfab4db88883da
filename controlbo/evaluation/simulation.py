"""Compares methods in whole campaigns on a simulator, with the same luck for each."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from controlbo.evaluation.in_memory import InMemoryCampaign
from controlbo.evaluation.runs import Contenders, Run, RunStore
from controlbo.evaluation.statistics import outcome_scores, paired_summaries
from controlbo.results import Simulation
from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.verdicts import constraint_verdicts


def _simulate_once(contenders: Contenders, task: tuple[Any, ...]) -> Run:
    (method, seed, count), config = task, contenders.config
    config.require_simulator()
    with closing(InMemoryCampaign(contenders, method, seed)) as campaign:
        trials = list(campaign.run(config.adapter.build, count))
        if not any(trial.state == "completed" for trial in trials) and config.adapter.kind == "python":
            raise ControlboError(f"Every simulated shot failed. The last: {trials[-1].reason}")
        shots = campaign.shots()  # with the outcomes that traces give
    run = {
        "seed": seed,
        "parameters": [trial.parameters for trial in trials],
        "contexts": [trial.context for trial in trials],
        "outcomes": [value if np.isfinite(value) else None for value in shots[config.goals[0]].tolist()],
    }
    if any(outcome.constrained for outcome in config.outcomes.values()):
        run["feasible"] = constraint_verdicts(config, shots).met.tolist()
    return run


def compare(contenders: Contenders, shots: int, store: RunStore) -> Simulation:
    """Each method's runs and their summary, on the first goal. Differences are from the first method."""
    config, goal = contenders.config, contenders.config.goals[0]
    runs = store.runs("Simulating", _simulate_once, contenders, contenders.fingerprints, shots)
    return Simulation(
        source="simulation",
        scoring="outcomes",
        simulated=True,
        adapter=config.adapter.kind,
        objective=goal,
        shots=shots,
        paired_with=next(iter(runs)),
        methods=paired_summaries(runs, partial(outcome_scores, goal=config.outcomes[goal])),
    )
