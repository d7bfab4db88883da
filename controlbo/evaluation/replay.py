"""Compares methods on recorded shots, with the same contexts for each and paired intervals."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd

from adapters import replay
from controlbo.evaluation.in_memory import InMemoryCampaign
from controlbo.evaluation.runs import Contenders, Run, RunStore
from controlbo.evaluation.statistics import outcome_scores, paired_summaries, with_intervals_of
from controlbo.results import Replay
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.records import Array, Result, Trial
from experiments_db.vocabulary.verdicts import constraint_verdicts

AGREEMENT = 0.75  # of their shots
RESAMPLED = 0.5  # of the pool. Such halves scatter as much as new pools of the whole size would

Start = tuple[Contenders, pd.DataFrame]  # and their pool


class _Scored(replay.Replay):
    """Notes the best outcome that was on offer at each pick."""

    def __init__(self, *args: Any, bests: list[float], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._bests = bests

    def run(self, trial: Trial) -> Result:
        goal = self._problem.goals[0]
        sign = self._problem.outcomes[goal].sign
        self._bests.append(sign * float((sign * self.on_offer(trial.context)[goal]).max()))
        return super().run(trial)


def _replay_once(shared: Start, task: tuple[Any, ...]) -> Run:
    (contenders, pool), (method, seed, steps, chronological, resampled) = shared, task
    if resampled:
        kept = np.random.default_rng([seed, 6]).permutation(len(pool))[: max(round(RESAMPLED * len(pool)), steps)]
        pool = pool.iloc[np.sort(kept)].reset_index(drop=True)
    bests: list[float] = []
    machine = partial(_Scored, pool=pool, periods=steps if chronological else None, bests=bests)
    with closing(InMemoryCampaign(contenders, method, seed)) as campaign:
        trials = list(campaign.run(machine, steps))
        shots, config = campaign.shots(), contenders.config
    outcomes = shots[config.goals[0]].tolist()
    run = {
        "seed": seed,
        "shots": [trial.outcomes[replay.REPLAYED] for trial in trials],
        "outcomes": outcomes,
        "regrets": [abs(best - outcome) for best, outcome in zip(bests, outcomes, strict=True)],
        "contexts": [trial.context for trial in trials],
    }
    if any(outcome.constrained for outcome in config.outcomes.values()):
        run["feasible"] = constraint_verdicts(config, shots).met.tolist()
    return run


def compare(
    contenders: Contenders,
    dataset: str,
    pool: pd.DataFrame,
    steps: int,
    chronological: bool,
    store: RunStore,
    earlier: Iterable[Start] = (),
) -> Replay:
    """Each method's runs and their summary, on the first goal. Differences are from the first method.

    `earlier` has the same replay from earlier origins. It is gone through only if the intervals need it.
    """
    if steps > len(pool):
        raise InputError(f"The pool has {len(pool)} shots, which is too few for {steps} steps.")
    goal = contenders.config.goals[0]
    scores = partial(_scores, goal=contenders.config.outcomes[goal])
    runs = store.runs(
        "Replaying", _replay_once, (contenders, pool), contenders.fingerprints, steps, chronological, False
    )
    methods = paired_summaries(runs, scores)
    if resampled := any(map(_agree, runs.values())):
        starts: list[Start] = [(contenders, pool)]
        with suppress(InputError):  # an earlier origin may leave too little to learn from
            starts.extend(start for start in islice(earlier, len(store.seeds) - 1) if len(start[1]) >= steps)
        further: dict[str, list[Run]] = {name: [] for name in runs}
        for place, start in enumerate(starts):
            some = replace(store, seeds=store.seeds[place :: len(starts)])
            made = some.runs("Resampling", _replay_once, start, start[0].fingerprints, steps, chronological, True)
            further = {name: own + made[name] for name, own in further.items()}
        with_intervals_of(methods, paired_summaries(further, scores))
    return Replay(
        source="replay",
        scoring="outcomes",
        dataset=dataset,
        pool=len(pool),
        objective=goal,
        steps=steps,
        chronological=chronological,
        paired_with=next(iter(runs)),
        resampled=resampled,
        methods=methods,
    )


def _agree(runs: Sequence[Run]) -> bool:
    """Says whether the seeds mostly took the same shots, so that their scatter would promise too much."""
    shared = [len(set(one["shots"]) & set(other["shots"])) / len(one["shots"]) for one, other in pairwise(runs)]
    return bool(shared) and float(np.mean(shared)) > AGREEMENT


def _scores(runs: Sequence[Run], goal: Outcome) -> dict[str, Array]:
    return outcome_scores(runs, goal) | {"cumulative_regret": np.array([sum(run["regrets"]) for run in runs])}
