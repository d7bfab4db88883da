"""The default bilevel method: it weighs the chance of each reply, in its queries and in its recommendation."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from controlbo.methods.bilbo import feasibility, indifference, shortlist
from controlbo.methods.bilbo.draws import SURE, Draws
from controlbo.methods.bilbo.optimiser import BilevelMethod
from controlbo.methods.bilbo.queries import Query, Round
from controlbo.methods.bilbo.questions import ranked_queries
from controlbo.methods.bilbo.sets import Candidates, TrustedSets, best_in_group
from controlbo.methods.protocols import Proposal, Situation
from controlbo.phrasing import as_chance, rounded
from controlbo.results import OtherReply, Reply
from controlbo.space.rounding import tidy
from controlbo.surrogates.fitted import FittedModel
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.records import Array

DRAWS = 400  # in a round
FINAL_DRAWS = 4000  # behind `best`, where a chance of 1% must not be missed
CHECK_EVERY = 4  # queries, if the best query would only average the noise
CHECKS_IN_TURN = 3  # of which all but one look for a hidden basin
COVERED = 0.05  # in ranges: a reply this near to a shot is not untried
KNOWN_REPLIES = 16  # the latest shots of the follower's goal. They lie in the basins that compete
VALLEY_SEARCHES = 3  # for the reply of an indifferent follower, which lies along a narrow valley
FINAL_SEARCHES = 6  # behind `best`. Else the x wins whose reply was missed most in the leader's favour
WORTH_NAMING = 0.01  # the chance of another reply
MOST_NAMED = 3
TRIMMED = (0.002, 0.998)  # quantiles. On a log scale, a few far draws would decide the mean
INDIFFERENT = "The follower seems indifferent between some replies. This takes it to pick the leader's favourite."
STEP_SHARE, NOISES = 0.05, 3.0  # of `_tolerance`


@dataclass(frozen=True)
class WeighedSets(TrustedSets):
    incumbent: Array  # the last recommendation, as (0 or 1, parameters)
    count: int = DRAWS
    favour: float = 0.0  # the weight of the leader's goal in that of an indifferent follower

    @cached_property
    def draws(self) -> Draws:
        surprise = shortlist.surprises(self)
        rows = shortlist.spread_replies(self, surprise, shortlist.contenders(self, surprise, self.incumbent))
        return Draws(self, rows, self.count, len(self.model.data.shots), self.favour)

    def recommendation(self) -> tuple[int, bool]:
        return self.draws.recommendation()

    def bound(self, goal: str, width: float) -> Array:
        own = super().bound(goal, width)
        return own + self.favour * super().bound(self.leader, 0.0) if self.favour and goal != self.leader else own

    def room_left(self, name: str, latent: Array) -> Array:
        return super().room_left(name, latent) + self._tolerance.get(name, 0.0)

    @cached_property
    def _tolerance(self) -> dict[str, float]:
        """A coarse grid's optimum often lies exactly on a constraint, where no number of shots would make it sure.

        So there a constraint may be missed by a few times the noise, but only by a small share of what a step changes.
        """
        if not self.stepped:
            return {}
        parameters, found = self.problem.parameters.values(), {}
        steps = np.array(
            [one.step / np.ptp(one.bounds) if one.step else 1 / len(one.choices or ()) for one in parameters]
        )
        for name in self.constraints:
            kernel = self.model.gp(name).kernel
            change = np.sqrt(kernel.scalar("variance")) * (steps / kernel.lengths[: len(steps)]).max()
            found[name] = float(min(STEP_SHARE * change, NOISES * np.sqrt(kernel.scalar("noise"))))
        return found

    def worth_refining(self) -> list[tuple[Array, int]]:
        """Basins can be compared only at their peaks, so the runner-up is refined too."""
        expected, hoped = self.replies(0.0, 0.0), self.bound(self.follower, self.width)
        allowed = np.minimum(self.margin(self.lower, self.width), 0)
        runner_up = best_in_group(self.candidates.group, (indifference.elsewhere(self), allowed, hoped))
        surely_allowed = [(self.replies(0.0, -self.width), 3)] if self.lower else []
        return [(expected, 6), (self.hoped_reply, 4), (runner_up, 4), *surely_allowed]


class Bilbo(BilevelMethod):
    def _sets(self, model: FittedModel, anchors: Array, candidates: Candidates) -> TrustedSets:
        return WeighedSets(model, candidates, self._width(model), anchors[:1])

    def _survey(
        self,
        model: FittedModel,
        situation: Situation,
        anchors: Array,
        rng: np.random.Generator,
        favour: float | None = None,
    ) -> WeighedSets:
        """Unless the `favour` is given, the survey finds its own."""
        sets = super()._survey(model, situation, anchors, rng)
        assert isinstance(sets, WeighedSets)
        if favour is None:
            favour = 0.0 if self._problem.observed else indifference.favour(sets)
        return self._searched(replace(sets, favour=favour), VALLEY_SEARCHES, situation, rng) if favour else sets

    def _searched(self, sets: TrustedSets, times: int, situation: Situation, rng: np.random.Generator) -> WeighedSets:
        """With more searches for each reply, unless the replies are recorded or observed."""
        for _ in range(times if situation.candidates is None and not self._problem.observed else 0):
            sets = self._levels.refined(sets, rng)
        assert isinstance(sets, WeighedSets)
        return sets

    def _known_replies(self, model: FittedModel) -> Array:
        unit = model.data.outcomes[self._problem.goal_of("lower")].unit[-KNOWN_REPLIES:, : self._space.size]
        return self._space.from_unit(np.clip(unit, 0, np.where(self._space.numeric[: self._space.size], 1, np.inf)))

    def _query(self, now: Round) -> Query | None:
        if now.sets.room.max() < 0:
            return feasibility.search(now)
        assert isinstance(now.ahead, WeighedSets)
        ranked = self._ranked(now.ahead.draws)
        turn, between = divmod(len(now.sets.model.data.shots), CHECK_EVERY)
        check = self._check(now, turn) if not between and now.ahead.settled(*ranked[0]) else None
        return check or now.first_open(ranked, "Measure {}: it would settle most.")

    def _check(self, now: Round, turn: int) -> Query | None:
        return (_hidden_basin(now) if turn % CHECKS_IN_TURN else None) or now.check()

    def _ranked(self, draws: Draws) -> list[tuple[str, int]]:
        return ranked_queries(draws)

    def _settled_sets(self, model: FittedModel, situation: Situation, rng: np.random.Generator) -> TrustedSets:
        """Whether a survey finds the follower indifferent depends on its random candidates, so the majority decides."""
        surveys = self._polished(self._survey, model, situation, rng)
        favours = [sets.favour for sets in surveys]
        if any(favours) and not all(favours):
            surveys = self._polished(partial(self._survey, favour=float(np.median(favours))), model, situation, rng)
        return self._final(surveys[-1], situation, rng)

    def _settled_like(self, overall: TrustedSets, situation: Situation, rng: np.random.Generator) -> TrustedSets:
        """Keeps their `favour`, since one x cannot tell an indifferent follower from a jump."""
        assert isinstance(overall, WeighedSets)
        surveys = self._polished(partial(self._survey, favour=overall.favour), overall.model, situation, rng)
        return self._final(surveys[-1], situation, rng)

    def _final(self, sets: WeighedSets, situation: Situation, rng: np.random.Generator) -> WeighedSets:
        return replace(self._searched(sets, FINAL_SEARCHES, situation, rng), count=FINAL_DRAWS)

    def _explained(self, sets: TrustedSets, situation: Situation) -> Proposal:
        assert isinstance(sets, WeighedSets)
        answer = super()._explained(sets, situation)
        answer.prediction["reply"] = self._reply(sets.draws)
        if sets.favour:
            answer.prediction.setdefault("note", INDIFFERENT)
        return answer

    def _answer(self, sets: TrustedSets, situation: Situation) -> Proposal:
        assert isinstance(sets, WeighedSets)
        answer = super()._answer(sets, situation)
        if (x := sets.draws.bolder()) is not None:
            warn(self._passed_over(sets.draws, x))
        return answer

    def _passed_over(self, draws: Draws, x: int) -> str:
        setting = self._by_level(tidy(self._levels.whole, draws.sets.candidates.values[draws.rows[x, 0]]))["upper"]
        return (
            f"At {listing(f'{name} = {value}' for name, value in setting.items())}, {draws.sets.leader} would be about "
            f"{rounded(float(_leader_gets(draws, x).mean()), 3)}. But the constraints hold there with a chance of only "
            f"{as_chance(float(draws.feasible[:, x].mean()))}, and a recommendation needs {SURE:.0%}. "
            "More queries can settle that."
        )

    def _reply(self, draws: Draws) -> Reply:
        """How sure the recommendation's reply is, and what the leader gets, in its goal's own unit."""
        sets, (named, *others) = draws.sets, draws.basins()
        gets = _leader_gets(draws, draws.best)
        mean, (low, high) = float(gets.mean()), np.quantile(gets, [0.025, 0.975]).tolist()
        listed = [
            OtherReply(
                parameters=self._by_level(tidy(self._levels.whole, sets.candidates.values[row]))["lower"],
                chance=float(there.mean()),
                leader_gets=float(gets[there].mean()),
            )
            for row, there in sorted(others, key=lambda basin: -basin[1].mean())[:MOST_NAMED]
            if there.mean() >= WORTH_NAMING
        ]
        return Reply(
            chance=float(named[1].mean()),
            leader_gets={"mean": mean, "low": min(low, mean), "high": max(high, mean)},
            others=listed,
        )


def _leader_gets(draws: Draws, x: int) -> Array:
    """In each draw, in the goal's own unit."""
    sets = draws.sets
    latent = sets.problem.outcomes[sets.leader].sign * draws.value[:, x]
    return sets.model.outcomes[sets.leader].likelihood.outcome(np.clip(latent, *np.quantile(latent, TRIMMED)))


def _hidden_basin(now: Round) -> Query | None:
    """A narrow basin that no shot has touched would undo the recommendation, and no model suspects it."""
    sets = now.ahead
    remoteness = now.remoteness(sets.follower)
    there = sets.candidates.group == sets.candidates.group[sets.recommendation()[0]]
    rows = np.flatnonzero(there & (remoteness > COVERED) & (sets.margin(sets.lower, sets.width) >= 0))
    ranked = ((sets.follower, int(row)) for row in rows[np.argsort(-remoteness[rows], kind="stable")])
    return now.first_open(ranked, "Measure {} at an untried reply, in case the follower prefers it.")
