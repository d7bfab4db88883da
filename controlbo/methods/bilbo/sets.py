"""The published trusted sets over some candidate settings, and the query and the recommendation that follow from them.

The leader sets x and the follower z. Values are latent, with goals signed so that higher is better.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from controlbo.space.search import Preferences, best_first
from controlbo.surrogates.fitted import FittedModel
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Candidates:
    """m settings, and what the models believe of each."""

    context: Mapping[str, Any]
    values: Array  # (m, parameters)
    group: Array  # (m,) settings with the same x share a number
    mean: dict[str, Array]  # (m,) by outcome
    deviation: dict[str, Array]
    chance_of_result: Array  # (m,) the chance that a shot gives a result

    @classmethod
    def predicted(
        cls,
        model: FittedModel,
        context: Mapping[str, Any],
        values: Array,
        group: Array,
        kept: dict[str, Any] | None = None,
    ) -> "Candidates":
        """A query changes one model only, so on a grid the others' posteriors can be `kept` from the last call."""
        unit, posteriors = model.space.locate(values, context), {}
        for name, gp in model.outcomes.items():
            key = None if kept is None else (model.gp(name).signature(), unit.tobytes())
            old_key, posterior = (kept or {}).get(name, ((), None))
            posteriors[name] = posterior if old_key == key else gp.predict(unit)
            if kept is not None:
                kept[name] = key, posteriors[name]
        mean = {name: posterior.mean[0] for name, posterior in posteriors.items()}
        deviation = {name: np.sqrt(posterior.variance[0]) for name, posterior in posteriors.items()}
        return cls(context, values, group, mean, deviation, model.chance_of_result(unit))

    def plus(self, other: "Candidates") -> "Candidates":
        return Candidates(
            self.context,
            np.concatenate([self.values, other.values]),
            np.append(self.group, other.group),
            {name: np.append(own, other.mean[name]) for name, own in self.mean.items()},
            {name: np.append(own, other.deviation[name]) for name, own in self.deviation.items()},
            np.append(self.chance_of_result, other.chance_of_result),
        )


def best_in_group(group: Array, preferences: Preferences) -> Array:
    """For each setting, the row that is preferred among those of its group."""
    rows = np.arange(len(group))[::-1]  # among equals, the first is written last
    for criterion in preferences:
        top = np.full(group.max() + 1, -np.inf)
        np.maximum.at(top, group[rows], score := criterion[rows].astype(float))
        rows = rows[score == top[group[rows]]]
    winner = np.zeros(len(top), int)
    winner[group[rows]] = rows
    return winner[group]


@dataclass(frozen=True)
class TrustedSets:
    """Bounds lie `width` standard deviations from the mean."""

    model: FittedModel
    candidates: Candidates
    width: float

    @property
    def problem(self) -> Problem:
        return self.model.space.problem

    @property
    def leader(self) -> str:
        return self.problem.goal_of("upper")

    @property
    def follower(self) -> str:
        return self.problem.goal_of("lower")

    @property
    def upper(self) -> list[str]:
        return self.problem.constraints_of("upper")

    @property
    def lower(self) -> list[str]:
        return self.problem.constraints_of("lower")

    @property
    def constraints(self) -> list[str]:
        return self.upper + self.lower

    @property
    def stepped(self) -> bool:
        return all(parameter.step or parameter.choices for parameter in self.problem.parameters.values())

    @cached_property
    def unit(self) -> Array:
        return self.model.space.locate(self.candidates.values, self.candidates.context)

    @cached_property
    def failing(self) -> Array:
        """A setting that gives no result can be neither measured nor used, so it is nobody's choice."""
        return self.candidates.chance_of_result < self.candidates.chance_of_result.max() / 2

    def bound(self, goal: str, width: float) -> Array:
        return self.problem.outcomes[goal].sign * self.candidates.mean[goal] + width * self.candidates.deviation[goal]

    def margin(self, names: list[str], width: float) -> Array:
        """The least room that any of these constraints leaves. They hold where it is not negative."""
        known = self.candidates
        rooms = (self.room_left(name, known.mean[name]) + width * known.deviation[name] for name in names)
        return reduce(np.minimum, rooms, np.full(len(known.group), np.inf))

    def room_left(self, name: str, latent: Array) -> Array:
        """By one constraint, where its outcome has these values."""
        likelihood, edges = self.model.outcomes[name].likelihood, self.problem.outcomes[name].edges
        return reduce(np.minimum, (side * (latent - likelihood.latent(edge)) for side, edge in edges))

    def replies(self, optimism: float, leniency: float) -> Array:
        """For each setting, the row of the follower's best reply to its x, or else of the least infeasible one."""
        shortfall = np.minimum(self.margin(self.lower, leniency), 0)
        return best_in_group(self.candidates.group, (~self.failing, shortfall, self.bound(self.follower, optimism)))

    @cached_property
    def hoped_reply(self) -> Array:
        return self.replies(self.width, self.width)

    @cached_property
    def room(self) -> Array:
        """Not negative where every constraint may hold."""
        return self.margin(self.constraints, self.width)

    @cached_property
    def rational(self) -> Array:
        """Where z may be the follower's best reply."""
        allowed = (self.margin(self.lower, self.width) >= 0) & ~self.failing
        return allowed & (self.bound(self.follower, self.width) >= self._to_beat())

    def _to_beat(self) -> Array:
        """Only a reply that is surely feasible rules others out. One that merely may be could hide the true one."""
        sure = self.margin(self.lower, -self.width) >= 0
        return np.where(sure, self.bound(self.follower, -self.width), -np.inf)[self.replies(self.width, -self.width)]

    def preference(self) -> Preferences:
        """The leader's upper bound, with settings outside the trusted sets ranked below all that are inside."""
        return np.minimum(self.room, 0), self.rational, self.bound(self.leader, self.width)

    def worth_refining(self) -> list[tuple[Array, int]]:
        """Rows, each with how many z to try near it: the hoped reply, the expected one, and the leader's favourite."""
        favoured = best_in_group(self.candidates.group, self.preference())
        return [(self.hoped_reply, 6), (self.replies(0.0, self.width), 6), (favoured, 3)]

    def queries(self, row: int) -> list[tuple[str, int]]:
        """The outcomes and rows whose measurement would settle most about the setting in `row`, for their cost."""
        deviation, reply, outcomes = self.candidates.deviation, int(self.hoped_reply[row]), self.problem.outcomes
        uncertainties = {(name, row): deviation[name][row] for name in self.problem.wanted}
        for name in self.constraints:
            if not outcomes[name].goal and self.margin([name], -2 * self.width)[row] >= 0:
                uncertainties[name, row] = 0.0  # it holds beyond doubt, so its exact value does not matter
        if reply != row:
            own = deviation[self.follower]
            uncertainties[self.follower, _reassigned(own, row, reply)] = (
                uncertainties.pop((self.follower, row)) + own[reply]
            )
            for name in self.lower:
                if self.margin([name], -self.width)[reply] < 0:
                    uncertainties.setdefault((name, reply), deviation[name][reply])
        return sorted(uncertainties, key=lambda query: -uncertainties[query] / np.sqrt(outcomes[query[0]].cost or 1))

    def settled(self, name: str, row: int) -> bool:
        """Whether an outcome is known there better than one more shot could tell it."""
        return bool(self.candidates.deviation[name][row] ** 2 < self.model.gp(name).kernel.scalar("noise"))

    def recommendation(self) -> tuple[int, bool]:
        """The follower's expected reply that is most surely best for the leader, and whether it seems feasible."""
        deviation = self.candidates.deviation
        merit = self.bound(self.leader, -1.0) - deviation[self.follower]
        merit += np.minimum(self.margin(self.constraints, -self.width), 0)
        # A grid's optimum often lies exactly on a constraint, where the mean falls on either side by chance.
        for leniency in (self.width,) if self.stepped else (0.0, self.width):
            rows, room = np.unique(self.replies(0.0, leniency)), self.margin(self.constraints, leniency)
            if len(allowed := rows[room[rows] >= 0]):
                return int(allowed[best_first((~self.failing[allowed], merit[allowed]))[0]]), True
        return int(rows[np.argmax(room[rows])]), False


def _reassigned(deviation: Array, row: int, reply: int) -> int:
    """The follower's goal is measured at its hoped reply, unless it is less known at the setting itself."""
    return reply if deviation[reply] >= deviation[row] else row
