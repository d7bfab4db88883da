"""What all bilevel methods share: the opening, the fit, the rounds, and the search behind `best` and `predict`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from controlbo.methods.bilbo import feasibility
from controlbo.methods.bilbo.levels import Levels
from controlbo.methods.bilbo.models import fit_plain, fit_sheared
from controlbo.methods.bilbo.queries import Query, Round
from controlbo.methods.bilbo.sets import Candidates, TrustedSets
from controlbo.methods.protocols import Proposal, Situation
from controlbo.results import Prediction
from controlbo.space.coordinates import Space, squared_distances
from controlbo.space.rounding import tidy
from controlbo.surrogates.explanation import explain
from controlbo.surrogates.fitted import FitError, FittedModel, numerics
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

RISK = 0.05  # the delta of the theory's bounds
NOMINAL_GRID = 10_000  # settings, which those bounds count where there is no grid
POLISH = 12  # surveys behind `best`, where there is no grid
NO_REPLY = "The follower seems to have no reply here that meets its constraints. This one misses them least."

Sets = TypeVar("Sets", bound=TrustedSets)


class BilevelMethod(ABC):
    """It recommends as published, unless a subclass brings sets of its own."""

    shears: ClassVar[bool] = True  # whether the models' coordinates may move with the follower's reply

    def __init__(self, problem: Problem, confidence: float | Literal["theory"]) -> None:
        self._problem, self._confidence = problem, confidence
        self._space = Space(problem)
        self._levels = Levels(self._space)
        self._size = self._levels.size or NOMINAL_GRID

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        data = self._training_data(history)
        needed = int(np.clip(self._space.size + 1, 3, 12))
        short = [name for name, shots in data.outcomes.items() if len(shots) < needed]
        if situation.candidates is not None:
            short = [name for name in short if situation.candidates[name].any() or not len(data.outcomes[name])]
        if not short:
            try:
                return self._modelled(self._fit(data, situation.memory), situation, rng)
            except FitError as error:
                warn(f"{error} This answer is not based on a model.")
        query = self._exploring(data, situation, short or self._problem.wanted, rng)
        return Proposal(self._reachable(query.setting, situation, rng), {"note": query.note}, wanted=[query.outcome])

    def fit(self, history: pd.DataFrame, memory: Mapping[str, Any]) -> FittedModel:
        data = self._training_data(history)
        if lacking := [name for name, shots in data.outcomes.items() if not len(shots)]:
            raise InputError(f"No shot has {listing(lacking)} and every input yet. Import or tell some first.")
        return self._fit(data, memory)

    @numerics()
    def best(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> list[Proposal]:
        sets = self._settled_sets(model, situation, rng)
        feasibility.declare_if_settled(sets, situation.memory)
        return [self._answer(sets, situation)]

    @numerics()
    def predict_replies(
        self, model: FittedModel, situation: Situation, leaders: Sequence[Mapping[str, Any]], rng: np.random.Generator
    ) -> list[Prediction]:
        """Repeats the search of `best` with x fixed at each of the `leaders`. The x of `best` keeps its own reply."""
        overall = self._settled_sets(model, situation, rng)
        recommended = self._by_level(self._recommended(overall, situation))["upper"]
        predictions = []
        for leader in leaders:
            method = self if leader == recommended else self._with_leader_at(leader)
            sets = overall if method is self else method._settled_like(overall, situation, deepcopy(rng))
            prediction = method._explained(sets, situation).prediction
            if sets.margin(sets.lower, sets.width)[sets.recommendation()[0]] < 0:
                prediction["note"] = NO_REPLY
            predictions.append(prediction)
        return predictions

    @numerics()
    def replies(
        self, model: FittedModel, context: Mapping[str, Any], settings: Array, best: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The x of some settings, each with the follower's expected reply, and whether it may be feasible.

        The x of `best` keeps the reply that was named for it.
        """
        upper = self._levels.upper
        sets = self._sets_over(model, context, settings[:, upper], best[None], rng)
        rows = np.unique(sets.replies(0.0, sets.width))
        rows = rows[np.argsort(sets.candidates.group[rows])]
        values = sets.candidates.values[rows]
        return np.where((values == best)[:, upper].all(axis=1, keepdims=True), best, values), sets.room[rows] >= 0

    @numerics()
    def recommendation(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> dict[str, Any]:
        """The setting that `best` gives, even where the problem seems infeasible."""
        sets = self._settled_sets(self.fit(history, situation.memory), situation, rng)
        return self._space.setting(self._recommended(sets, situation))

    @abstractmethod
    def _query(self, now: Round) -> Query | None:
        """None if it has none that may be asked."""

    def _sets(self, model: FittedModel, anchors: Array, candidates: Candidates) -> TrustedSets:
        return TrustedSets(model, candidates, self._width(model))

    def _sets_over(
        self, model: FittedModel, context: Mapping[str, Any], x: Array | None, anchors: Array, rng: np.random.Generator
    ) -> TrustedSets:
        """By default over fresh values of x."""
        x = self._levels.leaders(anchors, 1, rng) if x is None else x
        sets_of = partial(self._sets, model, anchors)
        return self._levels.survey(model, context, x, anchors, sets_of, rng, self._known_replies(model))

    def _known_replies(self, model: FittedModel) -> Array | None:
        """Settings whose z is tried with every x."""
        return None

    def _with_leader_at(self, leader: Mapping[str, Any]) -> Self:
        """Gives the same method with only this x to choose from. Raises `InputError` if the limits leave it no z."""
        method = copy(self)
        method._levels = Levels(self._space, leader)
        method._levels.whole.sample(1, np.random.default_rng(0))
        return method

    def _explained(self, sets: TrustedSets, situation: Situation) -> Proposal:
        """Gives the recommendation of some sets, with what is expected of it."""
        setting = self._recommended(sets, situation)
        prediction = explain(sets.model, self._space.locate(setting[None], situation.context), sets.leader)
        prediction["levels"] = self._by_level(setting)
        return Proposal(self._space.setting(setting), prediction)

    def _answer(self, sets: TrustedSets, situation: Situation) -> Proposal:
        answer = self._explained(sets, situation)
        if not sets.recommendation()[1]:
            answer.prediction["note"] = "This is the least infeasible setting that the follower would reply with."
            warn("No setting is known yet at which the follower's reply meets the constraints.")
        return answer

    def refit(self, data: TrainingData) -> FittedModel:
        return self._fit(data, {})

    def _training_data(self, history: pd.DataFrame) -> TrainingData:
        return TrainingData.of(self._space, history)

    def _fit(self, data: TrainingData, memory: Mapping[str, Any]) -> FittedModel:
        return (fit_sheared if self.shears else fit_plain)(data, memory.get("kernels", {}))

    def _settled_sets(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> TrustedSets:
        """The trusted sets, after a longer search around the recommendation than a query gets."""
        return self._polished(self._survey, model, situation, rng)[-1]

    def _settled_like(self, overall: TrustedSets, situation: Situation, rng: np.random.Generator) -> TrustedSets:
        """Settles the sets anew, and takes over from the `overall` ones what only many values of x can show."""
        return self._settled_sets(overall.model, situation, rng)

    def _polished(
        self, survey: Callable[..., Sets], model: FittedModel, situation: Situation, rng: np.random.Generator
    ) -> list[Sets]:
        """Surveys, each around the recommendation of the one before."""
        found = [survey(model, situation, self._anchors(model, situation), rng)]
        for _ in range(0 if self._levels.exact or situation.candidates is not None else POLISH):
            recommended = found[-1].candidates.values[[found[-1].recommendation()[0]] * 2]
            found.append(survey(model, situation, recommended, rng))
        return found

    @numerics()
    def _modelled(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> Proposal:
        sets = self._survey(model, situation, self._anchors(model, situation), rng)
        recommended = self._space.setting(self._recommended(sets, situation))
        query = self._query(Round(self._levels, sets, situation, rng))
        query = query or self._exploring(model.data, situation, self._problem.wanted, rng)
        setting = self._reachable(query.setting, situation, rng)
        prediction = explain(model, self._space.locate(self._values(setting), situation.context), query.outcome)
        prediction["note"], prediction["recommendation"] = query.note, recommended
        memory = {"kernels": model.hyperparameters(), "recommended": recommended, "state": query.state}
        return Proposal(setting, prediction, memory | feasibility.counted(sets, situation.memory), [query.outcome])

    def _recommended(self, sets: TrustedSets, situation: Situation) -> Array:
        setting = sets.candidates.values[sets.recommendation()[0]]
        return tidy(self._levels.whole, setting) if situation.candidates is None else setting

    def _exploring(self, data: TrainingData, situation: Situation, names: list[str], rng: np.random.Generator) -> Query:
        """The least measured of `names`, away from where it was measured."""
        offered = situation.candidates
        if offered is not None and not (names := [name for name in names if offered[name].any()]):
            raise InputError("The recorded table has no more values to reveal.")
        name = min(names, key=lambda name: len(data.outcomes[name]) + list(situation.awaited).count(name))
        if offered is None:
            values = situation.region(self._space).sample(8, rng)
        else:
            values = rng.permutation(self._values(offered[offered[name]]))[:8]
        taken = np.concatenate([data.outcomes[name].unit[-500:], data.pending, data.failed])
        here = self._space.features(self._space.locate(values, situation.context))
        gaps = squared_distances(here, self._space.features(taken)).min(axis=1, initial=np.inf)
        return Query(name, values[np.argmax(gaps)], f"Exploring: measure {name}.")

    def _survey(
        self, model: FittedModel, situation: Situation, anchors: Array, rng: np.random.Generator
    ) -> TrustedSets:
        if situation.candidates is None:
            return self._sets_over(model, situation.context, None, anchors, rng)
        values = self._values(situation.candidates)
        candidates = Candidates.predicted(model, situation.context, values, self._levels.groups(values))
        return self._sets(model, anchors, candidates)

    def _anchors(self, model: FittedModel, situation: Situation) -> Array:
        """The last recommendation and the last query."""
        last = self._space.values(model.data.shots.tail(1), k=self._space.size)
        values = np.concatenate([self._values(situation.memory.get("recommended") or {"": None}), last])
        return self._levels.whole.legal(values[np.isfinite(values).all(axis=1)])

    def _width(self, model: FittedModel) -> float:
        if self._confidence != "theory":
            return self._confidence
        rounds = len(model.data.shots) + 1
        return math.sqrt(2 * math.log(len(model.data.outcomes) * self._size * (rounds * math.pi) ** 2 / (6 * RISK)))

    def _reachable(self, setting: Array, situation: Situation, rng: np.random.Generator) -> dict[str, Any]:
        """The setting, or as near to it as `max_change` allows."""
        if situation.candidates is not None:
            return self._space.setting(setting)
        region = situation.region(self._space)
        near = region.legal(setting[None])
        return self._space.setting(tidy(region, (near if len(near) else region.sample(1, rng))[0]))

    def _values(self, settings: Any) -> Array:
        table = settings if isinstance(settings, pd.DataFrame) else {name: [one] for name, one in settings.items()}
        return self._space.values(table, k=self._space.size)

    def _by_level(self, setting: Array) -> dict[str, dict[str, Any]]:
        named, parameters = self._space.setting(setting), self._problem.parameters
        return {
            level: {name: value for name, value in named.items() if parameters[name].level == level}
            for level in ("upper", "lower")
        }
