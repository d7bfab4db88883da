"""Chooses the next shot, and the best setting, from what the history says."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from controlbo.methods.gp import acquisition
from controlbo.methods.gp.explanation import explain, nearest_shots, unmeasured_note
from controlbo.methods.gp.kernel import squared_distances
from controlbo.methods.gp.knowledge import Knowledge, guarded, insisted
from controlbo.methods.protocols import Prior, Proposal, Situation
from controlbo.methods.region import Region
from controlbo.methods.search import Effort, maximise
from controlbo.methods.space import Space
from experiments_db.errors import InputError, listing, warn
from experiments_db.problem import Problem
from experiments_db.records import OPEN, Array

APART = 0.03  # in ranges: how far a proposal keeps from pending and failed shots
CAUTION = -0.5  # standard deviations: `best` prefers a setting that is known to be good
PROBE_AFTER = 6  # results in a row at least, before `find_best` goes nearer to what failed
FRONT_SIZE = 20
LIKELY_FEASIBLE = 0.9  # the chance of meeting the constraints that `best` asks for
ROUNDING = 0.002  # of that chance, which rounding the setting may cost


@dataclass(frozen=True)
class Preset:
    aim: Literal["every_shot", "find_best"]
    uses: frozenset[str]  # the extensions that are switched on
    optimism: float = acquisition.OPTIMISM
    learns: bool = True  # False leaves the prior as it is


class Optimiser:
    def __init__(self, problem: Problem, preset: Preset, prior: Prior | None = None) -> None:
        self._problem, self._preset, self._prior = problem, preset, prior
        self._space = Space(problem)
        # Each setting costs a forecast per hypothesis, and a prior is smooth enough for a coarser search.
        self._effort = Effort(128, 3, 40) if prior else Effort(768, 8, 96)

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        region = Region(self._space, situation.previous)
        knowledge = self._knowledge(history, situation)
        if knowledge.unmeasured and (self._prior or any(len(shots.values) for shots in knowledge.shots.values())):
            warn(unmeasured_note(knowledge.unmeasured))
        needed = 3 if self._preset.aim == "every_shot" else int(np.clip(self._space.size + 2, 4, 10))
        if self._prior or min(len(knowledge.shots[goal].values) for goal in self._problem.goals) >= needed:
            proposal = guarded(lambda tune: self._modelled(knowledge, situation, region, rng, tune))
            if proposal is not None:
                return proposal
        return self._exploring(knowledge, situation, region, rng)

    def best(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        """The best setting. With several goals the Pareto set, led by its most balanced member."""
        return self.examined(history, situation, rng)[1]

    def examined(
        self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator
    ) -> tuple[Knowledge, list[Proposal]]:
        """What `best` gives, with the fitted models behind it."""
        knowledge = self._knowledge(history, situation)
        lacking = [name for name in self._problem.goals[bool(self._prior) :] if not len(knowledge.shots[name].values)]
        if lacking:
            raise InputError(f"No shot has {listing(lacking)} and every input yet. Import or tell some first.")
        found = insisted(lambda tune: self._believed_best(knowledge, situation, rng, tune))
        for prediction in (one.prediction for one in found):
            if (chance := prediction.get("feasible", 1)) < LIKELY_FEASIBLE:
                likeliest = f"The likeliest has a chance of {math.floor(100 * chance)}%."
                prediction["note"] = f"No setting is known to meet the constraints yet. {likeliest}"
        if "note" in found[0].prediction:
            warn(found[0].prediction["note"])
        for name in self._problem.goals:
            seen, low = knowledge.shots[name].values, found[0].prediction["outcomes"][name]["low"]
            if len(seen) and 0 < 1e4 * seen.min() < seen.max() and low < -np.median(seen):
                warn(f"{name} spans decades, and the model fits it poorly. Give it log = true.")
        return knowledge, found

    def fitted(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Knowledge:
        knowledge = self._knowledge(history, situation)
        insisted(lambda tune: knowledge.fit(situation.memory, rng, tune))
        return knowledge

    def _knowledge(self, history: pd.DataFrame, situation: Situation) -> Knowledge:
        if not self._preset.learns:
            history = history[history["state"].isin(OPEN)]
        return Knowledge(self._space, history, situation, self._prior, self._preset.uses)

    def _offered(self, situation: Situation, rng: np.random.Generator) -> Array | None:
        if situation.candidates is None:
            return None
        values = self._space.values(situation.candidates, k=self._space.size)
        return rng.permutation(values[~pd.DataFrame(values).duplicated().to_numpy()])

    def _crowded(self, knowledge: Knowledge, values: Array, failed: Array) -> Array:
        """How many pending or `failed` shots each setting would repeat."""
        taken = self._space.features(np.concatenate([knowledge.pending, failed]))
        here = self._space.features(self._space.locate(values, knowledge.context))
        squares = squared_distances(here, taken)
        return (squares < APART**2).sum(axis=1) + 100 * (squares < 1e-12).sum(axis=1)

    def _exploring(
        self, knowledge: Knowledge, situation: Situation, region: Region, rng: np.random.Generator
    ) -> Proposal:
        """Starts near the middle, and then goes where no shot has been."""
        offered = self._offered(situation, rng)
        values = (region.sample(64, rng) if offered is None else offered)[:64]
        unit = self._space.locate(values, situation.context)
        ran = np.isfinite(knowledge.unit).all(axis=1) & (knowledge.history["state"] != "abandoned").to_numpy()
        squares = squared_distances(self._space.features(unit), self._space.features(knowledge.unit[ran][-500:]))
        # A pull towards the middle keeps the design out of the corners.
        off_centre = (((unit - 0.5) * self._space.numeric)[:, : self._space.size] ** 2).sum(axis=1)
        crowding = np.exp(-squares * 6 / len(self._space.names)).sum(axis=1) + 0.6 * off_centre / self._space.size
        crowding += 3 * np.exp(-squares / 0.02).sum(axis=1)
        chosen = int(np.argmin(crowding + self._crowded(knowledge, values, knowledge.failed)))
        setting = values[chosen] if offered is not None else region.tidy(values[chosen])
        prediction = {"note": "Exploring: there is no model yet.", "nearest": nearest_shots(knowledge, unit[[chosen]])}
        return Proposal(self._space.setting(setting), prediction)

    def _modelled(
        self, knowledge: Knowledge, situation: Situation, region: Region, rng: np.random.Generator, tune: bool
    ) -> Proposal:
        memory = knowledge.fit(situation.memory, rng, tune)
        tried = region.legal(knowledge.promising(16 if self._prior else 50))
        known = knowledge.outlook(np.concatenate([tried, region.sample(32, rng)]))
        if self._preset.aim == "find_best" and len(tried):
            pending = self._space.from_unit(knowledge.pending[:, : self._space.size])
            utility = acquisition.improvement(knowledge, knowledge.outlook(np.concatenate([tried, pending])))
        else:
            utility = acquisition.merit(knowledge, known, self._preset.optimism, rng)
        calm = knowledge.results_in_a_row >= max(PROBE_AFTER, 3 * len(knowledge.failed))
        probing = self._preset.aim == "find_best" and calm and len(knowledge.failed) > 0
        ahead = knowledge.after_pending()

        def score(values: Array) -> Array:
            outlook, repeats = ahead.outlook(values), self._crowded(knowledge, values, knowledge.failed[-2:])
            return utility(outlook) + acquisition.discount(knowledge, values, outlook, known, probing) - 1e6 * repeats

        if (offered := self._offered(situation, rng)) is not None:
            setting = offered[np.argmax(score(offered))]
        else:
            starts = tried[np.argsort(-(utility(known) + known.log_feasible)[: len(tried)], kind="stable")[:8]]
            setting = region.tidy(maximise(score, region, starts, self._effort, rng)[0][0])
        return Proposal(self._space.setting(setting), explain(knowledge, setting), memory)

    def _believed_best(
        self, knowledge: Knowledge, situation: Situation, rng: np.random.Generator, tune: bool
    ) -> list[Proposal]:
        region = Region(self._space, {})
        knowledge.fit(situation.memory, rng, tune)
        tried = region.legal(knowledge.promising(100))
        known = knowledge.outlook(np.concatenate([tried, region.sample(64, rng)]))

        winners = []
        for _ in range(1 if len(self._problem.goals) == 1 else 2 * FRONT_SIZE):
            merit = acquisition.merit(knowledge, known, CAUTION, rng)

            def score(values: Array, merit: acquisition.Utility = merit) -> Array:
                outlook = knowledge.outlook(values)
                unsure = np.maximum(math.log(LIKELY_FEASIBLE + ROUNDING) - outlook.log_feasible, 0)
                return merit(outlook) - 1e3 * (unsure + ~acquisition.dependable(knowledge, values, outlook, known))

            starts = tried[np.argsort(-score(tried))[:8]] if len(tried) else tried
            winners.append(region.tidy(maximise(score, region, starts, self._effort, rng)[0][0]))
        settings = np.unique(winners, axis=0)
        means = acquisition.signed_moments(knowledge, knowledge.outlook(settings))[0]
        return [Proposal(self._space.setting(one), explain(knowledge, one)) for one in settings[_front(means)]]


def _front(means: Array) -> Array:
    """The rows that no other beats in every goal: the most balanced first, and the rest along the first goal."""
    beaten = ((means[:, None] >= means).all(axis=2) & (means[:, None] > means).any(axis=2)).any(axis=0)
    rows = np.flatnonzero(~beaten)
    rows = rows[np.argsort(means[rows, 0])]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, FRONT_SIZE).round().astype(int))]
    share = (means[rows] - means[rows].min(axis=0)) / np.maximum(np.ptp(means[rows], axis=0), 1e-300)
    balanced = int(share.min(axis=1).argmax())
    return np.append(rows[balanced], np.delete(rows, balanced))
