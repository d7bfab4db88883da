"""Compares bilevel methods on a user's simulated plant. Its optimum is unknown, so they are scored by what they get."""

from collections.abc import Sequence
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np

from adapters.protocols import Adapter, NotFired
from controlbo.evaluation.bilevel import queried
from controlbo.evaluation.in_memory import InMemoryCampaign
from controlbo.evaluation.plant_reply import Fire, payoff
from controlbo.evaluation.runs import Contenders, Run, RunStore
from controlbo.evaluation.statistics import paired_summaries
from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.results import Simulation
from experiments_db.queries.derived import with_derived
from experiments_db.vocabulary.errors import ControlboError, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Result, Trial
from experiments_db.vocabulary.renaming import Renaming
from experiments_db.vocabulary.salvage import salvaged_result


def simulate(contenders: Contenders, shots: int, store: RunStore) -> Simulation:
    config = contenders.config
    goal = config.goal_of("upper")
    runs = store.runs("Simulating", _plant_once, contenders, contenders.fingerprints, shots)
    reply = "the reply that the plant reports" if config.observed else "the best reply that a search of the plant finds"
    return Simulation(
        source="simulation",
        scoring="leader_gets",
        simulated=True,
        adapter=config.adapter.kind,
        objective=goal,
        shots=shots,
        paired_with=next(iter(runs)),
        methods=paired_summaries(runs, _scores),
        note=(
            f"The plant's optimum is unknown, so the score is {goal} at the leader's recommended setting and {reply}. "
            f"{'Higher' if config.outcomes[goal].sign > 0 else 'Lower'} is better. "
            "A run is feasible if there is a reply, and every constraint holds there."
        ),
    )


def _plant_once(contenders: Contenders, task: tuple[Any, ...]) -> Run:
    name, seed, queries = task
    config = contenders.config
    config.require_simulator()
    method = contenders.methods[name]
    assert isinstance(method, BilevelMethod)
    with closing(InMemoryCampaign(contenders, name, seed)) as campaign:
        plant = config.adapter.build(campaign.setup)
        trials, infeasible = queried(campaign, lambda _: plant, queries)
        if not any(trial.state == "completed" for trial in trials):
            raise ControlboError(f"Every simulated shot failed. The last: {trials[-1].reason}")
        history, situation = campaign.next_question(observed=plant.observe())
        shots = campaign.shots().set_index("shot")  # with the outcomes that traces give
        recommended = trials[-1].parameters  # until there is a model, the query itself stands in
        if "recommendation" in trials[-1].prediction:
            recommended = method.recommendation(history, situation, np.random.default_rng(seed))
        context = dict(situation.context)
        fire = _unrecorded_shots(config, plant, context, trials[-1].id + 1)
        found = payoff(config, fire, recommended, np.random.default_rng(seed))
    if found.reply is None:
        warn(
            f"In a run of {name}, the plant failed at the recommended setting, or its follower had no feasible reply. "
            "Such a run counts as infeasible, and is left out of what the leader gets."
        )
    values = [float(shots[trial.wanted[0]][trial.id]) for trial in trials]
    return {
        "seed": seed,
        "wanted": [trial.wanted[0] for trial in trials],
        "parameters": [
            trial.parameters | {own: trial.measured.get(own) for own in config.observed} for trial in trials
        ],
        "contexts": [trial.context for trial in trials],
        "outcomes": [value if np.isfinite(value) else None for value in values],
        "recommendation": recommended,
        "context": context,
        **found._asdict(),
        "infeasible": infeasible,
    }


def _unrecorded_shots(problem: Problem, plant: Adapter, context: dict[str, Any], first: int) -> Fire:
    """Gives a way to fire the plant in one context, with trials that are numbered on and read as a run's are."""
    numbers = count(first)
    renaming = Renaming(problem)

    def fire(setting: dict[str, Any], wanted: str) -> Result:
        waveforms = problem.waveform_points(setting | context)
        trial = Trial(next(numbers), dict(setting), dict(context), [wanted], {}, waveforms=waveforms)
        given = plant.run(trial)
        result = given.as_result() if isinstance(given, NotFired) else given
        return with_derived(problem, salvaged_result(problem, trial, result, renaming))

    return fire


def _scores(runs: Sequence[Run]) -> dict[str, Array]:
    return {
        "leader_gets": np.array([run["leader_gets"] for run in runs], float),
        "feasible_rate": np.array([run["feasible"] for run in runs], float),
    }
