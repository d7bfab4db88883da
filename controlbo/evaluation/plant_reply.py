"""Finds how the follower of a user's simulated plant replies to one x, and what the leader then gets.

The plant is a black box that may be noisy, fail, and give one outcome a shot. So the search is small and repeats noisy
shots, where that of `adapters.bilevel.follower` evaluates thousands of settings of a known function at once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adapters.bilevel.follower import ROUNDING
from controlbo.methods.bilbo.levels import Levels
from controlbo.space.coordinates import Space
from controlbo.space.search import best_first
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Result
from experiments_db.vocabulary.tables import Level

WHOLE_GRID = 512  # replies, which are all tried
FIRST_TRIES = 48  # for each of the follower's parameters
BASINS = 2  # that are refined, and one more for each of the follower's parameters
APART = 0.2  # in ranges, between the starts of two basins
RADII = np.geomspace(0.2, 3e-4, 16)  # in ranges, by round of a refinement
NEARBY = 0.04  # the first radius around the recommended reply
NOISY_RADII = np.geomspace(0.2, 0.02, 8)  # a smaller move would drown in the noise
ROUND_TRIES = 6  # for each of the follower's parameters, and as many more
NOISE_CHECKS = 8  # settings that are measured twice
SEARCH_REPEATS = 4  # of a noisy shot
FINAL_REPEATS = 32
FINALISTS = 6  # of a noisy grid
TIE = 1e-4  # of the standard deviation of the follower's goal over its replies
SLACK = 0.5  # standard deviations of a shot, by which a mean may miss a constraint that the reply lies on

Fire = Callable[[dict[str, Any], str], Result]  # takes a setting and the outcome that is wanted
Readings = dict[str, Array]  # by outcome, (repeats,). NaN marks a failed shot


class Payoff(NamedTuple):
    reply: dict[str, Any] | None  # None if the follower has none
    leader_gets: float | None
    feasible: bool  # whether the leader's constraints hold there too


def payoff(problem: Problem, fire: Fire, recommended: Mapping[str, Any], rng: np.random.Generator) -> Payoff:
    """Scores the x of a recommendation. Its z is only one of the places where the search starts."""
    plant = _Plant(problem, fire)
    if problem.observed:
        setting = plant.space.row(recommended)
    elif (found := _ReplySearch(plant, recommended, rng).best_reply()) is not None:
        setting = found
    else:
        return Payoff(None, None, False)
    shortfall, merit = plant.judged(setting, "upper", FINAL_REPEATS, SLACK)
    if not np.isfinite(merit):
        return Payoff(None, None, False)
    named = plant.space.setting(setting) | plant.observed_reply
    reply = {name: named[name] for name, parameter in problem.parameters.items() if parameter.level == "lower"}
    return Payoff(reply, problem.outcomes[problem.goal_of("upper")].sign * merit, shortfall == 0)


class _Plant:
    """Measures settings, in the `values` coordinates of `Space`."""

    def __init__(self, problem: Problem, fire: Fire) -> None:
        self.problem = problem
        self.space = Space(problem)
        self.observed_reply: dict[str, Any] = {}  # that of the latest shot
        self._fire = fire

    def readings(self, setting: Array, level: Level, repeats: int) -> Readings:
        names = dict.fromkeys([self.problem.goal_of(level), *self.problem.constraints_of(level)])
        shots = [self._measured(self.space.setting(setting), list(names)) for _ in range(repeats)]
        return {name: np.array([shot.get(name, np.nan) for shot in shots], float) for name in names}

    def judged(self, setting: Array, level: Level, repeats: int, slack: float = 0.0) -> tuple[float, float]:
        """Gives by how much the means miss a level's constraints, and its goal's mean with higher as better.

        A setting at which most shots fail is nobody's choice, so it is infinitely bad in both.
        """
        readings = self.readings(setting, level, repeats)
        if any(np.isnan(values).mean() > 0.5 for values in readings.values()):
            return np.inf, -np.inf
        shortfall = 0.0
        for name in self.problem.constraints_of(level):
            allowance = ROUNDING + slack * np.nanstd(readings[name])
            for side, edge in self.problem.outcomes[name].edges:
                shortfall += max(float(side * (edge - np.nanmean(readings[name])) - allowance), 0.0)
        goal = self.problem.goal_of(level)
        return shortfall, float(self.problem.outcomes[goal].sign * np.nanmean(readings[goal]))

    def _measured(self, setting: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """Asks for one outcome at a time, as a campaign does, and keeps any others that come with it."""
        outcomes: dict[str, Any] = {}
        for name in names:
            if name not in outcomes and (result := self._fire(setting, name)).failed is None:
                outcomes = {**result.outcomes, **outcomes}
                self.observed_reply = {own: result.measured[own] for own in self.problem.observed}
        return outcomes


class _ReplySearch:
    """Tries a small grid whole. Otherwise it samples, and refines the best basins by an evolution strategy."""

    def __init__(self, plant: _Plant, recommended: Mapping[str, Any], rng: np.random.Generator) -> None:
        parameters = plant.problem.parameters
        leader = {name: value for name, value in recommended.items() if parameters[name].level == "upper"}
        self._plant = plant
        self._rng = rng
        self._levels = Levels(plant.space, leader)
        self._recommended = plant.space.row(recommended)
        self._size = len(parameters) - len(leader)
        self._grid = self._levels.whole.grid(WHOLE_GRID)
        self._first = self._levels.whole.sample(FIRST_TRIES * self._size, rng) if self._grid is None else self._grid
        self._noisy = any(map(self._scatters, [self._recommended, *rng.permutation(self._first)[:NOISE_CHECKS]]))
        self._known: dict[bytes, tuple[float, float]] = {}

    def best_reply(self) -> Array | None:
        """Gives None if no reply meets the follower's constraints. Without noise, a tie goes to the leader."""
        shortfalls, merits = self._judged(self._first, SEARCH_REPEATS)
        tie = TIE * merits[np.isfinite(merits)].std() if np.isfinite(merits).any() and not self._noisy else 0.0
        finalists = self._finalists(self._first[best_first((-shortfalls, merits))])
        shortfalls, merits = self._judged(finalists, FINAL_REPEATS, SLACK)
        if not (allowed := shortfalls == 0).any():
            return None
        tied = finalists[allowed & (merits >= merits[allowed].max() - tie)]
        shortfalls, gains = np.array([self._plant.judged(setting, "upper", 1) for setting in tied]).T
        return tied[best_first((-shortfalls, gains))[0]]

    def _finalists(self, ranked: Array) -> Array:
        if self._grid is not None:
            return ranked[:FINALISTS] if self._noisy else ranked
        radii = NOISY_RADII if self._noisy else RADII
        peaks = [self._refined(start, radii) for start in self._basins(ranked)]
        return np.array([*peaks, self._refined(self._recommended, radii[radii <= NEARBY])])

    def _basins(self, ranked: Array) -> list[Array]:
        """Gives the best settings that are far from all better ones among them."""
        unit = self._plant.space.to_unit(ranked)
        starts: list[Array] = []
        while len(ranked) and len(starts) < BASINS + self._size:
            starts.append(ranked[0])
            far = np.abs(unit - unit[0]).max(axis=1) > APART
            ranked = ranked[far]
            unit = unit[far]
        return starts

    def _refined(self, centre: Array, radii: Array) -> Array:
        """Moves to the best try of each round. With noise, it moves to the mean of the best third."""
        levels = self._levels
        for radius in radii:
            copies = np.tile(centre, (ROUND_TRIES * (self._size + 1), 1))
            z = levels.follower.wander(copies[:, ~levels.upper], np.full(len(copies), radius), self._rng)
            tries = np.vstack([centre, levels.whole.legal(levels.join(copies[:, levels.upper], z))])
            shortfalls, merits = self._judged(tries, SEARCH_REPEATS)
            ranked = tries[best_first((-shortfalls, merits))]
            centre = ranked[0]
            if self._noisy:
                mean = np.where(levels.whole.smooth, ranked[: len(ranked) // 3 + 1].mean(axis=0), centre)
                centre = np.vstack([levels.whole.legal(mean[None]), centre])[0]
        return centre

    def _judged(self, settings: Array, repeats: int, slack: float = 0.0) -> Array:
        """Gives the follower's shortfalls and merits, as (2, settings). Without noise, no shot is repeated."""
        if self._noisy:
            return np.array([self._plant.judged(setting, "lower", repeats, slack) for setting in settings]).T
        for setting in settings:
            if setting.tobytes() not in self._known:
                self._known[setting.tobytes()] = self._plant.judged(setting, "lower", 1)
        return np.array([self._known[setting.tobytes()] for setting in settings]).T

    def _scatters(self, setting: Array) -> bool:
        pairs = self._plant.readings(setting, "lower", 2).values()
        return not all(np.array_equal(first, second, equal_nan=True) for first, second in pairs)
