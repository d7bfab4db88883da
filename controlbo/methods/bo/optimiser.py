"""Chooses the next shot, and the best setting, from what the history says."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from controlbo.methods.bo import acquisition, avoidance, design, mapping
from controlbo.methods.bo.expected_gain import expected_gain
from controlbo.methods.bo.fidelity import Fidelities
from controlbo.methods.bo.pareto import FRONT_SIZE, pareto_set
from controlbo.methods.bo.support import Support
from controlbo.methods.hold.choice import Hold
from controlbo.methods.hold.state import KEY, State, probed_ranges, searched_enough, stands_under_drift
from controlbo.methods.protocols import GAIN, Preset, Proposal, Situation
from controlbo.results import Prediction
from controlbo.safety.neighbourhood import training_data
from controlbo.safety.risk import Risk
from controlbo.safety.search import SafeSearch, Score
from controlbo.space.coordinates import Measured, Space
from controlbo.space.region import Region
from controlbo.space.rounding import FINE, tidy
from controlbo.space.search import Effort, Preferences, best_first, best_of, maximise, refine
from controlbo.space.tolerances import NEAR
from controlbo.surrogates.assessment import prior_forecast
from controlbo.surrogates.explanation import explain, nearest_shots, unmeasured_note
from controlbo.surrogates.fitted import FitError, FittedModel, Predictive, fit_model, numerics
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.priors.corrected import Corrected
from controlbo.surrogates.training_data import Observations, TrainingData
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import OPEN, Array

CAUTION = -1.0  # standard deviations: `best` prefers a setting that is known to be good
PATIENCE = 0.05  # hyperparameters are fitted again once the shots have grown by this share
VALLEYS = 12
WIDE, NARROW = 0.2, 0.02  # in ranges: the first moves down a valley, and those that refine a good setting
LIKELY_FEASIBLE = 0.9  # the chance of meeting the constraints that `best` asks for
# The same where a `risk` already says how safe to be. A few dozen shots can hardly make a small share 90% sure.
LIKELY_WITHIN_RISK = 0.67
ROUNDING = 0.002  # of that chance, which rounding the setting may cost


class Optimiser:
    def __init__(self, problem: Problem, preset: Preset, priors: Mapping[str, Prior]) -> None:
        self._problem = problem
        self._preset = preset
        self._priors = priors
        self._space = Space(problem)
        self._local = preset.aim == "hold" and not priors  # the model then has only probes near a peak to go by
        self._fidelities = Fidelities(self._space)
        # Each setting costs a forecast per hypothesis, and a prior is smooth enough for a coarser search.
        self._effort = Effort(128, 3, 40) if priors or preset.aim == "map" else Effort(768, 8, 96)

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        region = situation.region(self._space)
        data = self._training_data(history)
        if (unmeasured := data.unmeasured(self._priors)) and (self._priors or any(map(len, data.outcomes.values()))):
            warn(unmeasured_note(unmeasured))
        model = None
        if state := self._hold(data, situation):
            return self._holding(data, state, situation, region, rng)
        if self._informed(data.outcomes):
            try:
                model = self._fit(data, situation.memory)
                if self._begins_to_hold(model):
                    centre = self._space.row(self._believed_best(model, situation, rng)[0].parameters)
                    return self._holding(data, State.begun(data, centre), situation, region, rng)
                # A dataset that has turned out to be unrelated leaves the campaign with only its own shots.
                specifications = {name: gp.specification for name, gp in model.outcomes.items()}
                transferred = any(one.regressors for one in specifications.values())
                if transferred or self._informed({name: one.shots for name, one in specifications.items()}):
                    return self._modelled(model, situation, region, rng)
                data = replace(data, unit=Measured(np.where(model.foreign()[:, None], np.nan, data.unit)))
            except FitError as error:
                warn(f"{error} This answer is not based on a model.")
        return self._exploring(data, model, situation, region, rng)

    def risks(self, history: pd.DataFrame, situation: Situation) -> Callable[[Mapping[str, Any]], Risk]:
        """Gives the risk of a setting, by the model and the tests that `propose` uses. It never warns."""
        data = self._training_data(history, quiet=True)
        model = None
        if self._informed(data.outcomes) and not self._preset.model:
            with suppress(FitError):
                model = self._fit_built_in(data, situation.memory, quiet=True)
        return self._safe_search(data, model, situation, quiet=True)[0].risk

    def fit(self, history: pd.DataFrame, memory: Mapping[str, Any]) -> FittedModel:
        data = self._training_data(history)
        if lacking := self._lacking(data.outcomes, 1):
            raise InputError(f"No shot has {listing(lacking)} and every input yet. Import or tell some first.")
        model = self._fit(data, memory)
        return replace(model, valid=probed_ranges(data)) if self._local else model

    def refit(self, data: TrainingData) -> FittedModel:
        """Without what the shots' traces have taught the priors, since `data` may leave some of them out."""
        priors = {name: one.prior if isinstance(one, Corrected) else one for name, one in self._priors.items()}
        return fit_model(data, priors, self._preset.options, {}, PATIENCE, own_model=self._preset.model)

    def best(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        if not (self._problem.goals or any(outcome.constrained for outcome in self._problem.outcomes.values())):
            raise InputError(
                "Without a goal or a constraint, no setting is the best. Ask what is expected of any setting."
            )
        if state := self._hold(model.data, situation):
            found = self._held(state, model, situation, rng)
        else:
            found = self._believed_best(model, situation, rng)
        risks = [bool(outcome.risk) for outcome in self._problem.outcomes.values() if outcome.constrained]
        least = (LIKELY_WITHIN_RISK if any(risks) else 1) * (1 if all(risks) else LIKELY_FEASIBLE)
        for prediction in (one.prediction for one in found):
            if (chance := prediction.get("feasible", 1)) < least:
                likeliest = f"The likeliest has a chance of {math.floor(100 * chance)}%."
                prediction["note"] = f"No setting is known to meet the constraints yet. {likeliest}"
        if "note" in found[0].prediction:
            warn(found[0].prediction["note"])
        for name in self._problem.goals:
            seen = model.data.outcomes[name].values
            low = found[0].prediction["outcomes"][name]["low"]
            if len(seen) and 0 < 1e4 * seen.min() < seen.max() and low < -np.median(seen):
                warn(f"{name} spans decades, and the model fits it poorly. Give it log = true.")
        return found

    def _holds(self, situation: Situation) -> bool:
        aim = self._preset.aim
        return self._preset.may_hold and (aim == "hold" or (aim == "every_shot" and KEY in situation.memory))

    def _hold(self, data: TrainingData, situation: Situation) -> State | None:
        """Gives the hold that is under way, if any."""
        return State.resumed(data, situation.memory) if self._holds(situation) else None

    def _begins_to_hold(self, model: FittedModel) -> bool:
        aim = self._preset.aim
        if aim == "every_shot":
            return self._preset.may_hold and not self._priors and stands_under_drift(model)
        return aim == "hold" and self._preset.may_hold and searched_enough(model.data)

    @numerics()
    def _holding(
        self, data: TrainingData, state: State, situation: Situation, region: Region, rng: np.random.Generator
    ) -> Proposal:
        model = safe = None
        try:
            model = self._fit(data, situation.memory) if self._informed(data.outcomes) else None
        except FitError as error:
            warn(f"{error} This answer has no prediction.")
        if self._problem.critical:
            safe, model = self._safe_search(data, model, replace(situation, memory={KEY: {}, **situation.memory}))
        hold = Hold.of(data, state, model, safe, rng)
        setting, state = hold.aside(region) if situation.fixed else hold.shot(region)
        unit = self._space.locate(setting[None], {})
        prediction = Prediction(nearest=nearest_shots(data, unit))
        if model and self._problem.lead in model.outcomes:
            prediction = explain(model, unit)
        return Proposal(
            self._space.setting(setting), prediction, (model.hyperparameters() if model else {}) | state.to_json()
        )

    @numerics()
    def _held(self, state: State, model: FittedModel, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        """Gives the centre of a hold, as the best setting."""
        safe = self._safe_search(model.data, model, situation)[0] if self._problem.critical else None
        centre = Hold.of(model.data, state, model, safe, rng).centre(Region(self._space, {}))
        return [Proposal(self._space.setting(centre), explain(model, self._space.locate(centre[None], {})))]

    def _training_data(self, history: pd.DataFrame, quiet: bool = False) -> TrainingData:
        shots = history if self._preset.learns else history[history["state"].isin(OPEN)]
        data = training_data(self._space, shots, quiet, self._preset.latest, self._local and bool(self._problem.start))
        return data if "failures" in self._preset.options else replace(data, failed=data.failed[:0])

    def _fit(self, data: TrainingData, memory: Mapping[str, Any]) -> FittedModel:
        return fit_model(data, self._priors, self._preset.options, memory, PATIENCE, own_model=self._preset.model)

    def _fit_built_in(self, data: TrainingData, memory: Mapping[str, Any], quiet: bool) -> FittedModel:
        return fit_model(data, self._priors, self._preset.options, memory, PATIENCE, quiet)

    def _safe_search(
        self, data: TrainingData, model: FittedModel | None, situation: Situation, quiet: bool = False
    ) -> tuple[SafeSearch, FittedModel | None]:
        """Gives the search under critical constraints, and the model that it goes by.

        Without a `model` of all outcomes, the constraints get one of their own. If that fails, safe shots are repeated.
        A user's own model never judges the risk: nothing is known of how sure it may be after a few safe shots.
        """
        model = None if self._preset.model else model
        critical = self._problem.critical
        shots = max((len(data.outcomes[name]) for name in self._problem.readings(critical)), default=0)
        drifts = self._holds(situation) or self._preset.latest is not None
        try:
            if model is None and shots >= design.size(self._space, "every_shot"):
                model = self._fit_built_in(data.only(critical), situation.memory, quiet)
            search = SafeSearch.of(data, model, situation.context, drifts)
        except FitError:
            model = None
            warning = f"There is no model of {listing(critical)}, so only settings that were safe are repeated."
            search = replace(SafeSearch.of(data, None, situation.context, drifts).repeating(), warning=warning)
        if search.warning and not quiet:
            warn(search.warning)
        return search, model

    def _offered(self, situation: Situation, rng: np.random.Generator) -> Array | None:
        if (values := situation.offered(self._space)) is None:
            return None
        return rng.permutation(values[~pd.DataFrame(values).duplicated().to_numpy()])

    def _lacking(self, outcomes: Mapping[str, Observations], needed: int) -> list[str]:
        """The goals, or their readings, that have neither a prior nor that many shots."""
        goals = self._problem.goals or [self._problem.lead]
        readings = self._problem.readings([goal for goal in goals if goal not in self._priors])
        return [name for name in readings if name not in self._priors and len(outcomes[name]) < needed]

    def _maximise(
        self,
        score: Score,
        region: Region,
        starts: Array,
        model: FittedModel,
        context: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> Array:
        """With a formula or exact physics, optima are sharp, and a draw seldom lands near any."""
        goal = self._problem.lead
        if (
            self._problem.goals
            and model.calibration
            and model.calibration.useful
            and prior_forecast(model, goal, self._space.spread_over(1))
        ):

            def alone(values: Array) -> Preferences:
                forecast = prior_forecast(model, goal, self._space.locate(self._fidelities.at_target(values), context))
                assert forecast
                return [np.nan_to_num(self._problem.outcomes[goal].sign * forecast.value(), nan=-np.inf)]

            # The physics alone is cheap to ask, so all of its valleys are followed down.
            starts = np.concatenate([starts, refine(alone, region, region.sample(VALLEYS, rng), WIDE, rng)])
        setting = maximise(score, region, starts, self._effort, rng)
        sharp = model.calibration or any(name in self._problem.computed for name in self._problem.goals)
        return (
            tidy(region, refine(score, region, setting[None], NARROW, rng)[0], FINE) if sharp else tidy(region, setting)
        )

    def _informed(self, outcomes: Mapping[str, Observations]) -> bool:
        """Whether there is enough for a model to go by. Shots that all gave the same point nowhere.

        A prior is no substitute for the first shots of a safe search, which show the noise.
        """
        critical = self._problem.critical
        needed = design.size(self._space, "every_shot" if critical else self._preset.aim)
        if self._lacking(outcomes, needed):
            return False
        if critical and any(len(outcomes[name]) < needed for name in self._priors):
            return False
        varied = any(len(shots) and (np.ptp(shots.values) or shots.at_least.any()) for shots in outcomes.values())
        return bool(self._priors) or varied

    def _exploring(
        self,
        data: TrainingData,
        model: FittedModel | None,
        situation: Situation,
        region: Region,
        rng: np.random.Generator,
    ) -> Proposal:
        """Proposes without a model of the goals. One that was fitted all the same still judges the risk."""
        offered = self._offered(situation, rng)
        memory = {}

        def score(values: Array) -> Preferences:
            unit = data.as_measured(self._space.locate(values, situation.context))
            repeats, beside = avoidance.crowding(data, unit, data.failed)
            spread = design.novelty if self._problem.critical else design.coverage
            if not (fidelities := self._fidelities):
                return -repeats, -beside, -design.shared_categories(data, unit), spread(data, unit)
            cost = np.where(fidelities.affordable(data, None, values), fidelities.cost(values), np.inf)
            return -repeats, -beside, -cost, -design.shared_categories(data, unit), spread(data, unit)

        def by_lot(values: Array) -> Preferences:
            """In a short list, every seed would take the same path."""
            *rules, spread = score(values)
            drawn = rng.permutation(len(values)) < min(design.LOT, len(values) / 2)
            return *rules, drawn, spread

        if self._problem.critical:
            safe, model = self._safe_search(data, model, situation)
            setting = safe.maximise(score, lambda _: (), region, offered, rng)
            memory = model.hyperparameters() if model else {}
        elif offered is not None:
            setting = best_of(by_lot, offered[: design.DRAWS])
        else:
            drawn = self._fidelities.at_ends(region, region.sample(design.DRAWS, rng))
            setting = tidy(region, best_of(score if region.smooth.any() else by_lot, drawn))
        varied = max(len(shots) for shots in data.outcomes.values()) > 10
        note = "Exploring: " + ("no shot has stood out yet." if varied else "there is no model yet.")
        nearest = nearest_shots(data, self._space.locate(setting[None], situation.context))
        return Proposal(self._space.setting(setting), {"note": note, "nearest": nearest}, memory)

    def _located(self, situation: Situation, *values: Array) -> Array:
        """At the target fidelity, where every setting is judged."""
        return self._space.locate(self._fidelities.at_target(np.concatenate(values)), situation.context)

    def _acquisition(
        self,
        model: FittedModel,
        ahead: FittedModel,
        known: Predictive,
        promising: Array,
        situation: Situation,
        rng: np.random.Generator,
    ) -> acquisition.Acquisition:
        """Gives that of the aim. `ahead` has the pending shots, and `known` is of promising and of random settings."""
        space, data, aim = self._space, model.data, self._preset.aim
        if aim == "map":
            if (survey := self._offered(situation, rng)) is None:
                survey = Region(space, {}, context=situation.context).sample(mapping.SURVEY, rng)
            return mapping.error_reduction(ahead, self._located(situation, survey[: mapping.SURVEY]), rng)
        tried = replace(situation, barred=None).region(space).legal(promising)
        if self._preset.acquisition:
            from controlbo.methods.bo.own_acquisition import own_acquisition

            baseline = self._located(situation, tried if len(tried) else promising)
            return own_acquisition(self._preset.acquisition, model, baseline, known, rng)
        if aim != "find_best" or not len(tried):
            return acquisition.confidence_bound(model, known, self._preset.optimism, rng)
        # Nothing tells a row's own merit from noise, so the two readings of a list take turns.
        plain_list = situation.candidates is not None and not (self._priors or self._fidelities or space.neighbourhood)
        if plain_list and rng.random() < 0.5 and (found := acquisition.record_breaking(model)):
            return found
        pending = space.from_unit(data.as_commanded(data.pending))
        return acquisition.improvement(model, model.predict(self._located(situation, tried, pending)), rng)

    @numerics()
    def _modelled(self, model: FittedModel, situation: Situation, region: Region, rng: np.random.Generator) -> Proposal:
        space = self._space
        data = model.data
        fidelities = self._fidelities
        searching = self._preset.aim in ("find_best", "map")
        maps = self._preset.aim == "map"
        goal = model.outcomes[self._problem.lead]
        located = partial(self._located, situation)
        promising = _promising(model, 16 if self._priors else 50)
        hinted = region.legal(promising)
        known = model.predict(located(hinted, region.sample(32, rng)))
        # Pending shots will tell what is there, and failed or stopped ones have shown that asking tells little.
        ahead = model.with_pending(np.concatenate([data.failed[-100:], data.stopped[-100:], data.pending[-200:]]))
        acquire = self._acquisition(model, ahead, known, promising, situation, rng)
        lately = np.concatenate([data.failed[-2:], data.stopped[-2:]])
        repeats_teach_nothing = searching and not avoidance.repeatable(model)
        offered = self._offered(situation, rng)
        safe = self._safe_search(data, model, situation)[0] if self._problem.critical else None
        # A prior model, a safe search and a user's acquisition function say themselves what is plausible.
        unguided = not (self._priors or safe or self._preset.acquisition)
        listed = situation.offered(space) if unguided and searching else None
        crowd = None if listed is None else located(rng.permutation(listed)[: design.CROWD])

        def score(values: Array) -> Preferences:
            judged = located(values)
            predictive = ahead.predict(judged)
            unit = data.as_measured(space.locate(values, situation.context))
            chance = predictive.chance_of_result
            risk = avoidance.excess_risk(data, unit, chance, known.chance_of_result.max(), may_probe=searching)
            under_way, beside = avoidance.crowding(data, unit, lately, goal.lengthscales)
            new = avoidance.repeated(goal, unit, NEAR) < 0 if repeats_teach_nothing else np.ones(len(unit))
            if maps:  # a shot that breaks a constraint tells as much as one that keeps it
                return -under_way, -beside, -risk, new, acquire(predictive) + np.log(chance + 1e-300)
            gain = acquire(predictive) + avoidance.log_allowed(predictive) + np.log(chance + 1e-300)
            if unguided and offered is None:
                gain = gain + design.log_preference(space, judged, len(goal.specification.shots))
            elif crowd is not None:
                gain = gain + design.log_popularity(space, judged, crowd)
            unsafe = avoidance.excess_danger(predictive.log_feasible, known.log_feasible.max())
            if not fidelities:
                return -under_way, -unsafe, -beside, -risk, new, gain
            gain = gain + fidelities.log_share_per_cost(ahead, unit, judged, values)
            return -under_way, fidelities.affordable(data, model, values), -unsafe, -beside, -risk, new, gain

        if safe:
            merit = acquisition.confidence_bound(model, known, 0.0, rng)
            setting = safe.maximise(score, lambda values: [merit(model.predict(located(values)))], region, offered, rng)
        elif offered is not None:
            setting = best_of(score, offered)
        else:
            starts = hinted[best_first([(acquire(known) + avoidance.log_allowed(known))[: len(hinted)]])[:8]]
            setting = self._maximise(score, region, fidelities.at_ends(region, starts), model, situation.context, rng)
            if fidelities:
                setting = tidy(region, best_of(score, fidelities.at_ends(region, setting[None])))
        unit = space.locate(setting[None], situation.context)
        prediction = explain(model, unit)
        if (row := int(avoidance.repeated(goal, data.as_measured(unit))[0])) >= 0:
            earlier = data.shots.iloc[row]
            repeat = f"This repeats shot {earlier['shot']} of {earlier['dataset']}: no new setting is worth as much."
            prediction["note"] = f"{prediction.get('note', '')} {repeat}".strip()
            if safe and searching and avoidance.stuck(goal):
                warn(
                    "The search stays at one setting. If that is not the best, its steps or candidates are too coarse."
                )
        gain = expected_gain(model, np.vstack([setting, _promising(model, 8)]), offered, situation.context, rng)
        return Proposal(space.setting(setting), prediction, model.hyperparameters() | {GAIN: gain})

    @numerics()
    def _believed_best(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        space = self._space
        context = situation.context
        offered = self._offered(situation, rng)
        region = Region(space, {}, self._problem.targets, context=context)
        if offered is not None and not len(offered := offered[self._fidelities.is_target(offered)]):
            target = listing(f"{name} = {value}" for name, value in self._problem.targets.items())
            raise InputError(f"No candidate has {target}, which is where the best setting is wanted. Add some.")
        support = None if self._priors or self._problem.critical else Support.of(model.data)
        tried = region.legal(_promising(model, 100))
        tried = np.concatenate([tried, region.legal(support.settings)]) if support else tried
        known = model.predict(space.locate(np.concatenate([tried, region.sample(64, rng)]), context))
        safe = self._safe_search(model.data, model, situation)[0] if self._problem.critical else None
        winners = []
        for _ in range(1 if len(self._problem.goals) <= 1 else 2 * FRONT_SIZE):
            merit = acquisition.confidence_bound(model, known, CAUTION, rng) if self._problem.goals else _feasibility

            def score(values: Array, merit: acquisition.Acquisition = merit) -> Preferences:
                unit = space.locate(values, context)
                predictive = model.predict(unit)
                others = predictive.log_feasible - predictive.log_within_risk
                unsure = np.maximum(math.log(LIKELY_FEASIBLE + ROUNDING) - others, 0)
                unsure += np.maximum(math.log(LIKELY_WITHIN_RISK + ROUNDING) - predictive.log_within_risk, 0)
                chance = predictive.chance_of_result
                measured = model.data.as_measured(unit)
                sound = avoidance.dependable(model.data, measured, chance, known.chance_of_result.max())
                supported = [support.prefers(values, likely=unsure == 0)] if support else []
                return *supported, sound & (unsure == 0), -unsure, sound, merit(predictive)

            if safe:
                winners.append(safe.maximise(score, score, region, offered, rng))
            elif offered is not None:
                winners.append(best_of(score, offered))
            else:
                starts = tried[best_first(score(tried))[:8]] if len(tried) else tried
                winners.append(self._maximise(score, region, starts, model, context, rng))
        settings = np.unique(winners, axis=0)
        if len(settings) > 1:
            means = acquisition.signed_moments(model, model.predict(space.locate(settings, context)))[0]
            settings = settings[pareto_set(means, space.features(space.locate(settings, context)))]
        gain = {GAIN: expected_gain(model, np.vstack([settings, _promising(model, 8)]), offered, context, rng)}
        found = []
        for setting in settings:
            prediction = explain(model, space.locate(setting[None], context))
            if support and not support.has(setting):
                prediction["note"] = "No shot near this setting has met the constraints, so `feasible` is a guess."
            found.append(Proposal(space.setting(setting), prediction, gain))
        return found


def _feasibility(predictive: Predictive) -> Array:
    """Without a goal, the best setting is the surest to meet the constraints."""
    return predictive.log_feasible


def _promising(model: FittedModel, count: int) -> Array:
    """The settings of this machine's best and latest shots, best first."""
    rows = []
    for name in model.space.problem.goals or [model.space.problem.lead]:
        specification = model.outcomes[name].specification
        best = np.argsort(-specification.better * specification.shots.values, kind="stable")
        rows += [specification.shots.row[best[:count]], specification.shots.row[::-1][:count]]
    space = model.space
    unit = model.data.as_commanded(model.data.unit[list(dict.fromkeys(np.concatenate(rows)))])
    return space.from_unit(np.where(space.numeric[: space.size], np.clip(unit, 0, 1), unit))
