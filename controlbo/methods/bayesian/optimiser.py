"""Chooses the next shot, and the best setting, from what the history says."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from controlbo.methods.bayesian import acquisition, avoidance
from controlbo.methods.protocols import Preset, Proposal, Situation
from controlbo.models.explanation import explain, nearest_shots, unmeasured_note
from controlbo.models.fitted import FitError, FittedModel, fit_model, numerics
from controlbo.models.priors import Prior
from controlbo.models.training_data import TrainingData
from controlbo.space.coordinates import Space, squared_distances
from controlbo.space.region import Region
from controlbo.space.search import Effort, Preferences, best_first, maximise
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import OPEN, Array

CAUTION = -0.5  # standard deviations: `best` prefers a setting that is known to be good
FRONT_SIZE = 20
LIKELY_FEASIBLE = 0.9  # the chance of meeting the constraints that `best` asks for
ROUNDING = 0.002  # of that chance, which rounding the setting may cost


class Optimiser:
    def __init__(self, problem: Problem, preset: Preset, priors: Mapping[str, Prior]) -> None:
        self._problem, self._preset, self._priors = problem, preset, priors
        self._space = Space(problem)
        # Each setting costs a forecast per hypothesis, and a prior is smooth enough for a coarser search.
        self._effort = Effort(128, 3, 40) if priors else Effort(768, 8, 96)

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        region, data = situation.region(self._space), self._training_data(history)
        if data.unmeasured and (self._priors or any(map(len, data.outcomes.values()))):
            warn(unmeasured_note(data.unmeasured))
        needed = 3 if self._preset.aim == "every_shot" else int(np.clip(self._space.size + 2, 4, 10))
        if all(goal in self._priors or len(data.outcomes[goal]) >= needed for goal in self._problem.goals):
            try:
                model = fit_model(data, self._priors, self._preset.parts, situation.memory, rng)
                return self._modelled(model, situation, region, rng)
            except FitError as error:
                warn(f"{error} This answer is not based on a model.")
        return self._exploring(data, situation, region, rng)

    def fit(self, history: pd.DataFrame, memory: Mapping[str, Any], rng: np.random.Generator) -> FittedModel:
        data = self._training_data(history)
        if lacking := [goal for goal in self._problem.goals if not (goal in self._priors or len(data.outcomes[goal]))]:
            raise InputError(f"No shot has {listing(lacking)} and every input yet. Import or tell some first.")
        return fit_model(data, self._priors, self._preset.parts, memory, rng)

    def best(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        found = self._believed_best(model, situation.context, rng)
        for prediction in (one.prediction for one in found):
            if (chance := prediction.get("feasible", 1)) < LIKELY_FEASIBLE:
                likeliest = f"The likeliest has a chance of {math.floor(100 * chance)}%."
                prediction["note"] = f"No setting is known to meet the constraints yet. {likeliest}"
        if "note" in found[0].prediction:
            warn(found[0].prediction["note"])
        for name in self._problem.goals:
            seen, low = model.data.outcomes[name].values, found[0].prediction["outcomes"][name]["low"]
            if len(seen) and 0 < 1e4 * seen.min() < seen.max() and low < -np.median(seen):
                warn(f"{name} spans decades, and the model fits it poorly. Give it log = true.")
        return found

    def _training_data(self, history: pd.DataFrame) -> TrainingData:
        data = TrainingData.of(self._space, history if self._preset.learns else history[history["state"].isin(OPEN)])
        return data if "failures" in self._preset.parts else replace(data, failed=data.failed[:0])

    def _offered(self, situation: Situation, rng: np.random.Generator) -> Array | None:
        if situation.candidates is None:
            return None
        values = self._space.values(situation.candidates, k=self._space.size)
        return rng.permutation(values[~pd.DataFrame(values).duplicated().to_numpy()])

    def _exploring(
        self, data: TrainingData, situation: Situation, region: Region, rng: np.random.Generator
    ) -> Proposal:
        """Starts near the middle, and then goes where no shot has been."""
        offered = self._offered(situation, rng)
        values = (region.sample(64, rng) if offered is None else offered)[:64]
        unit = self._space.locate(values, situation.context)
        ran = np.isfinite(data.unit).all(axis=1) & (data.shots["state"] != "abandoned").to_numpy()
        squares = squared_distances(self._space.features(unit), self._space.features(data.unit[ran][-500:]))
        # A preference for the middle keeps the design out of the corners.
        off_centre = (((unit - 0.5) * self._space.numeric)[:, : self._space.size] ** 2).sum(axis=1)
        crowding = np.exp(-squares * 6 / len(self._space.names)).sum(axis=1) + 0.6 * off_centre / self._space.size
        crowding += 3 * np.exp(-squares / 0.02).sum(axis=1)
        repeats, beside = avoidance.crowding(data, unit, data.failed)
        chosen = best_first([-repeats, -beside, -crowding])[0]
        setting = self._space.setting(values[chosen] if offered is not None else region.tidy(values[chosen]))
        nearest = nearest_shots(data, unit[[chosen]])
        return Proposal(setting, {"note": "Exploring: there is no model yet.", "nearest": nearest})

    @numerics()
    def _modelled(self, model: FittedModel, situation: Situation, region: Region, rng: np.random.Generator) -> Proposal:
        space, data, searching = self._space, model.data, self._preset.aim == "find_best"

        def located(*values: Array) -> Array:
            return space.locate(np.concatenate(values), situation.context)

        tried = region.legal(_promising(data, 16 if self._priors else 50))
        known = model.predict(located(tried, region.sample(32, rng)))
        if searching and len(tried):
            pending = space.from_unit(data.pending[:, : space.size])
            worth = acquisition.improvement(model, model.predict(located(tried, pending)))
        else:
            worth = acquisition.confidence_bound(model, known, self._preset.optimism, rng)
        # Pending shots will tell what is there, and failed ones have shown that asking tells nothing.
        ahead = model.with_pending(np.concatenate([data.failed[-100:], data.pending[-200:]]))

        def score(values: Array) -> Preferences:
            predictive = ahead.predict(unit := located(values))
            chance = predictive.chance_of_result
            risk = avoidance.excess_risk(data, unit, chance, known.chance_of_result.max(), may_probe=searching)
            repeats, beside = avoidance.crowding(data, unit, data.failed[-2:])
            return -repeats, -beside, -risk, worth(predictive) + predictive.log_feasible + np.log(chance + 1e-300)

        if (offered := self._offered(situation, rng)) is not None:
            setting = offered[best_first(score(offered))[0]]
        else:
            starts = tried[np.argsort(-(worth(known) + known.log_feasible)[: len(tried)], kind="stable")[:8]]
            setting = region.tidy(maximise(score, region, starts, self._effort, rng))
        return Proposal(space.setting(setting), explain(model, located(setting[None])), model.hyperparameters())

    @numerics()
    def _believed_best(
        self, model: FittedModel, context: Mapping[str, Any], rng: np.random.Generator
    ) -> list[Proposal]:
        space, region = self._space, Region(self._space, {})
        tried = region.legal(_promising(model.data, 100))
        known = model.predict(space.locate(np.concatenate([tried, region.sample(64, rng)]), context))
        winners = []
        for _ in range(1 if len(self._problem.goals) == 1 else 2 * FRONT_SIZE):
            worth = acquisition.confidence_bound(model, known, CAUTION, rng)

            def score(values: Array, worth: acquisition.Acquisition = worth) -> Preferences:
                predictive = model.predict(unit := space.locate(values, context))
                unsure = np.maximum(math.log(LIKELY_FEASIBLE + ROUNDING) - predictive.log_feasible, 0)
                sound = avoidance.dependable(
                    model.data, unit, predictive.chance_of_result, known.chance_of_result.max()
                )
                return sound & (unsure == 0), -unsure, sound, worth(predictive)

            starts = tried[best_first(score(tried))[:8]] if len(tried) else tried
            winners.append(region.tidy(maximise(score, region, starts, self._effort, rng)))
        settings = np.unique(winners, axis=0)
        unit = space.locate(settings, context)
        front = _front(acquisition.signed_moments(model, model.predict(unit))[0])
        return [Proposal(space.setting(settings[row]), explain(model, unit[[row]])) for row in front]


def _promising(data: TrainingData, count: int) -> Array:
    """The settings of the best and the latest shots, best first, as values."""
    space, rows = data.space, []
    for name in space.problem.goals:
        shots = data.outcomes[name]
        best = np.argsort(-space.problem.outcomes[name].sign * shots.values, kind="stable")
        rows += [shots.row[best[:count]], shots.row[::-1][:count]]
    unit = data.unit[list(dict.fromkeys(np.concatenate(rows))), : space.size]
    return space.from_unit(np.where(space.numeric[: space.size], np.clip(unit, 0, 1), unit))


def _front(means: Array) -> Array:
    """The rows that no other beats in every goal: the most balanced first, and the rest along the first goal."""
    beaten = ((means[:, None] >= means).all(axis=2) & (means[:, None] > means).any(axis=2)).any(axis=0)
    rows = np.flatnonzero(~beaten)
    rows = rows[np.argsort(means[rows, 0])]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, FRONT_SIZE).round().astype(int))]
    share = (means[rows] - means[rows].min(axis=0)) / np.maximum(np.ptp(means[rows], axis=0), 1e-300)
    balanced = int(share.min(axis=1).argmax())
    return np.append(rows[balanced], np.delete(rows, balanced))
