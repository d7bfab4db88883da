"""BILBO for a follower that is observed: a shot sets only x, and reports the reply.

The leader's outcomes keep their models over x and z, in which they are smooth even where the reply jumps. The chance of
each reply comes from the replies seen so far, so the follower's goal and constraints are never asked for.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from controlbo.methods.bilbo import shortlist
from controlbo.methods.bilbo.draws import Draws
from controlbo.methods.bilbo.observed_replies import forecasts
from controlbo.methods.bilbo.queries import Query, Round
from controlbo.methods.bilbo.questions import improvements
from controlbo.methods.bilbo.sets import Candidates, TrustedSets, best_in_group
from controlbo.methods.bilbo.weighing import Bilbo, WeighedSets
from controlbo.methods.protocols import Proposal, Situation
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.problem import MEASURED, Problem
from experiments_db.vocabulary.records import Array

MORE_X = 4  # times as many values as where each needs a search over z
MOST_X = 512  # of a grid
GUESSES = 3  # random replies for each x, which stand for a basin that no shot has seen
UNSEEN = 0.4  # in ranges: this far from every shot, the guesses are as likely as the forecasts
LATEST = 2000  # replies


@dataclass(frozen=True, kw_only=True)
class ObservedSets(WeighedSets):
    """Every x has the same number of rows, one after the other."""

    chance: Array  # (x, z) of being the reply

    @cached_property
    def draws(self) -> Draws:
        surprise = -ndtri(self.chance / self.chance.max(axis=1, keepdims=True) / 2).ravel()
        groups = shortlist.contenders(self, surprise + shortlist.IMPLAUSIBLE * self.failing, self.incumbent)
        rows = np.arange(self.chance.size).reshape(self.chance.shape)[groups]
        return Draws(self, rows, self.count, len(self.model.data.shots), odds=self.chance[groups])

    def replies(self, optimism: float, leniency: float) -> Array:
        return best_in_group(self.candidates.group, (self.chance.ravel(),))

    @cached_property
    def room(self) -> Array:
        """Only at the likeliest replies, since the leader cannot choose another."""
        return self.margin(self.constraints, self.width)[self.replies(0.0, 0.0)]


class Observing(Bilbo):
    shears = False  # the follower's goal is not modelled

    def __init__(self, problem: Problem, confidence: float | Literal["theory"]) -> None:
        fields = {name: getattr(problem, name) for name in Problem.model_fields}
        fields["outcomes"] = {name: one for name, one in problem.outcomes.items() if one.level != "lower"}
        super().__init__(Problem.model_construct(**fields), confidence)
        self._observed = np.isin(self._space.names, problem.observed)  # among the inputs

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        proposal, names = super().propose(history, situation, rng), self._problem.observed
        proposal.prediction["observed"] = names
        proposal.prediction["note"] += f" The follower sets {listing(names)}: this is a guess, so report its reply."
        return proposal

    def _training_data(self, history: pd.DataFrame) -> TrainingData:
        """A trial that failed for want of its reply has outcomes, but nobody knows where."""
        placeless = (history["state"] == "failed").to_numpy(bool, na_value=False) & ~self._replied(history)
        outcomes = {name: history[name].mask(placeless) for name in self._problem.outcomes}
        return super()._training_data(history.assign(**outcomes))

    def _replied(self, shots: pd.DataFrame) -> Array:
        """The campaign's own shots report their reply as measured. In imported ones, the parameter is the reply."""
        reported = np.isfinite(self._space.values(shots, MEASURED)[:, self._observed]).all(axis=1)
        return reported | (shots[ORIGIN] != "campaign").to_numpy()

    def _sets_over(
        self, model: FittedModel, context: Mapping[str, Any], x: Array | None, anchors: Array, rng: np.random.Generator
    ) -> TrustedSets:
        levels = self._levels
        if x is None:
            x = levels.leaders(anchors, MORE_X, rng)
            x = x if len(x) <= MOST_X else np.concatenate([anchors[:, levels.upper], rng.permutation(x)[:MOST_X]])
        z, chance = self._forecasts(model.data, context, x, rng)
        group = np.repeat(np.arange(len(x)), chance.shape[1])
        values = levels.onto_limits(levels.join(x[group], levels.follower.snap(z.reshape(len(group), -1))))
        # Limits bind the follower too. Where it has no reply within them, the query is moved inside later.
        chance = chance * np.where(levels.whole.within_limits(values), 1, 1e-9).reshape(chance.shape)
        candidates = Candidates.predicted(model, context, values, group)
        return ObservedSets(model, candidates, self._width(model), anchors[:1], chance=chance)

    def _forecasts(
        self, data: TrainingData, context: Mapping[str, Any], x: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Replies (x, k, z) as values, and their chances."""
        space, observed, count = self._space, self._observed, len(x) * GUESSES
        guesses = np.resize(self._levels.follower.sample(count, rng), (len(x), GUESSES, observed.sum()))
        # A choice that is no longer declared is -1.
        usable = self._replied(data.shots) & np.isfinite(data.unit).all(axis=1)
        shots = data.unit[usable & (data.unit[:, ~space.numeric] >= 0).all(axis=1)][-LATEST:]
        if not len(shots):
            return guesses, np.full(guesses.shape[:2], 1 / GUESSES)
        unit = space.locate(self._levels.join(x, guesses[:, 0]), context)
        here, seen = (space.features(points)[:, ~observed[space.owner]] for points in (unit, shots))
        z, chance, distance = forecasts(here, seen, shots[:, observed], space.numeric[observed])
        z = self._levels.follower.space.from_unit(np.where(space.numeric[observed], np.clip(z, 0, 1), z))
        unseen = (distance**2 / (distance**2 + UNSEEN**2))[:, None]
        return np.hstack([z, guesses]), np.hstack([chance * (1 - unseen), np.tile(unseen / GUESSES, GUESSES)])

    def _check(self, now: Round, turn: int) -> Query | None:
        return now.check(np.unique(now.sets.replies(0.0, 0.0)))

    def _ranked(self, draws: Draws) -> list[tuple[str, int]]:
        """The x by expected improvement, each with its outcomes by uncertainty. Whichever is asked, the reply comes."""
        order, sets = np.argsort(-improvements(draws), kind="stable").tolist(), draws.sets
        if draws.value[:, draws.best].std() > draws.value[:, order[0]].std():  # then that is what is in doubt
            order.insert(0, draws.best)
        ranked = []
        for x in order:
            row, names = int(draws.rows[x, draws.likely[x]]), [sets.leader]
            names += [name for name, room in draws.room.items() if (draws.at_reply(room)[:, x] < 0).any()]
            costs = {name: sets.problem.outcomes[name].cost or 1 for name in names}
            names.sort(key=lambda name: -sets.candidates.deviation[name][row] / np.sqrt(costs[name]))
            ranked += [(name, row) for name in names]
        return ranked


class ObservingAtRandom(Observing):
    def _query(self, now: Round) -> Query | None:
        return None  # which leaves the choice to the opening's design
