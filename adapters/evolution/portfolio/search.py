"""The algorithm `portfolio`. Each generation gives an equal share of the budget to one move.

No move destroys what another has built: the latest descent, the leading one and the lines along the axes all wait, and
go on where they stopped.
"""

import contextlib
import math
from dataclasses import replace

import numpy as np

from adapters.evolution.actions import Actions
from adapters.evolution.portfolio.axes import Axes
from adapters.evolution.portfolio.covariance import usual_population
from adapters.evolution.portfolio.descent import CAREFUL_TAU, Descent
from adapters.evolution.portfolio.tally import Ended, Tally
from adapters.evolution.search import FLOOR, Search, Target
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array

WIDE = 0.2  # ranges: the first step size of a descent from anywhere
NEAR = (0.001, 0.1)  # the least and the most of one from a known point
LEAST_TAU = {
    "off": math.inf,
    "careful": CAREFUL_TAU,
    "bold": 0.7,
}  # from which the surrogate's ranks replace evaluations
DECADES = 16  # that a float holds
FEATURES = (
    *("time_left", "log_dimension", "log_budget", "stall", "log_gain", "log_descents", "log_population"),
    *("log_reach", "log_condition", "log_spread", "pace", "tau", "log_age", "log_lag", "latest_leads"),
    *("leader_waits", "leader_log_reach", "leader_log_spread", "log_mismatch", "log_sweeps", "axes_lead"),
)


def _decades(part: float, whole: float = 1.0) -> float:
    """log10 of a ratio, where 0 / 0 and inf / inf count as 1."""
    share = np.divide(part, whole)
    return 0.0 if math.isnan(share) else math.log10(min(max(share, 10.0**-DECADES), 10.0**DECADES))


class _Episode:
    def __init__(self, target: Target, dimension: int, budget: int, rng: np.random.Generator) -> None:
        start, self._rng = np.full(dimension, 0.5) if target.start is None else target.start, rng
        goal = -np.inf if target.optimum is None else target.optimum + FLOOR
        self.tally, self._usual = Tally(target.objective, start, budget, goal), usual_population(dimension)
        self._axes = Axes(self.tally, rng)
        self.generations = self._descents = self._stalled = 0
        self._gain, self._pace, self._population = 0.0, 0.0, 1
        self._latest = self._leader = self._started(start, WIDE if target.start is None else math.sqrt(math.prod(NEAR)))
        with contextlib.suppress(Ended):
            self.tally(start[None])
            self._axes.sweep()

    def advance(self, until: int, move: str, population: int, surrogate: str) -> None:
        """Makes the move until so many evaluations are spent. An iteration that has begun is finished."""
        tally, before = self.tally, self.tally.best
        self.generations += 1
        self._population = population
        if move == "restart" and self._latest.evaluations:
            self._latest = self._anywhere()
        elif move == "refine":
            self._latest = self._leader if self._leader_waits() else self._nearby()
        reach = self._latest.gaussian.reach
        with contextlib.suppress(Ended):
            while tally.evaluations < until:
                if move == "axes":
                    self._axes.sweep()
                    continue
                self._latest.iterate(population * self._usual, LEAST_TAU[surrogate])
                if self._latest.best <= tally.best:
                    self._leader = self._latest
                if self._latest.ended:
                    self._latest = self._nearby() if move == "refine" else self._anywhere()
                    reach = self._latest.gaussian.reach
        self._pace = _decades(self._latest.gaussian.reach, reach)
        self._gain, self._stalled = (before - tally.best, 0) if tally.best < before else (0.0, self._stalled + 1)

    def _started(self, start: Array, sigma: float) -> Descent:
        self._descents += 1
        return Descent(self.tally, start, sigma, self._rng)

    def _anywhere(self) -> Descent:
        return self._started(self._rng.uniform(WIDE / 2, 1 - WIDE / 2, len(self.tally.best_x)), WIDE)

    def _nearby(self) -> Descent:
        if self.tally.best == np.inf:
            return self._anywhere()
        return self._started(self.tally.best_x, math.exp(self._rng.uniform(*np.log(NEAR))))

    def _leader_waits(self) -> bool:
        return self._leader.best <= self.tally.best and not self._leader.ended

    def state(self, generations: int) -> list[float]:
        """The `FEATURES`. Values enter only as ratios of differences, and lengths as shares of a range."""
        tally, latest, leader, axes = self.tally, self._latest, self._leader, self._axes
        d, scale = len(tally.best_x), tally.scale
        lag = _decades(latest.best - tally.best + latest.spread, latest.spread)
        return [
            *(1 - tally.evaluations / tally.budget, _decades(d), _decades(tally.budget, d)),
            *(self._stalled / generations, _decades(min(self._gain, scale), scale)),
            *(math.log2(self._descents), math.log2(self._population)),
            *(_decades(latest.gaussian.reach), _decades(latest.gaussian.condition)),
            *(_decades(min(latest.spread, scale), scale), max(self._pace, -3), latest.tau),
            *(_decades(latest.evaluations + d, d), min(lag, 3), latest.best <= tally.best),
            *(self._leader_waits(), _decades(leader.gaussian.reach), _decades(min(leader.spread, scale), scale)),
            *(_decades(max(axes.mismatch, FLOOR)), _decades(1 + axes.sweeps), axes.best <= tally.best),
        ]


class Portfolio(Search):
    """An episode that comes within `FLOOR` of a known optimum ends there."""

    actions = Actions(
        {
            "move": Variable(choices=["restart", "descend", "refine", "axes"]),
            "population": Variable(choices=[1, 2, 4, 8, 16]),  # times the usual one of CMA-ES
            "surrogate": Variable(choices=list(LEAST_TAU)),
        }
    )
    defaults = {"move": "descend", "population": 1, "surrogate": "careful"}
    features = FEATURES
    usual_generations = 20

    def _begin(self) -> None:
        """The moves meet infinities, and hush NumPy about them. A user's function keeps the user's settings."""
        aloud = np.errstate(**np.geterr())
        targets = [replace(target, objective=aloud(target.objective)) for target in self.targets]
        with np.errstate(all="ignore"):
            own = zip(targets, self._rng.spawn(len(targets)), strict=True)
            self._episodes = [_Episode(target, self.dimension, self._budget, rng) for target, rng in own]
            self._observe()

    @np.errstate(all="ignore")
    def step(self, bins: Array) -> None:
        self.generation += 1
        until, setting = self._budget * self.generation // self.generations, self.actions.values(bins)
        for episode, *own in zip(self._episodes, *(values.tolist() for values in setting.values()), strict=True):
            if not (episode.tally.ended and episode.generations):
                episode.advance(0 if episode.tally.ended else until, *own)
        self._observe()

    def spent(self, episode: int) -> tuple[int, int]:
        return self._episodes[episode].generations, self._episodes[episode].tally.evaluations

    def _observe(self) -> None:
        self.best = np.array([episode.tally.best for episode in self._episodes])
        self.state = np.array([episode.state(self.generations) for episode in self._episodes], np.float32)
