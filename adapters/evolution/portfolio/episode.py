"""One episode of `portfolio`: its moves, and the state that a policy sees.

No move destroys what another has built: the latest descent, the leading one and the lines along the axes all wait, and
go on where they stopped. So does a run of BFGS, unless another move has found a better point to start from.
"""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from adapters.evolution.portfolio.axes import Axes
from adapters.evolution.portfolio.covariance import usual_population
from adapters.evolution.portfolio.descent import CAREFUL_TAU, Descent
from adapters.evolution.portfolio.newton import Newton
from adapters.evolution.portfolio.tally import Ended, Tally
from adapters.evolution.search import FLOOR, Target
from experiments_db.vocabulary.records import Array

WIDE = 0.2  # ranges: the first step size of a descent from anywhere
NEAR = (0.001, 0.1)  # the least and the most of one from a known point
LEAST_TAU = {
    "off": math.inf,
    "careful": CAREFUL_TAU,
    "bold": 0.7,
}  # from which the surrogate's ranks replace evaluations
BLIND_RUNS = 3  # of BFGS that find only noise or plateaus, after which no other is started
# Of the evaluations so far. Past it no new run of BFGS starts, as a rugged funnel has endless minima to polish.
NEWTONS_SHARE = 1 / 3
DECADES = 16  # that a float holds


def _decades(part: float, whole: float = 1.0) -> float:
    """log10 of a ratio, where 0 / 0 and inf / inf count as 1."""
    share = np.divide(part, whole)
    return 0.0 if math.isnan(share) else math.log10(min(max(share, 10.0**-DECADES), 10.0**DECADES))


class Episode:
    def __init__(self, target: Target, dimension: int, budget: int, rng: np.random.Generator) -> None:
        start, self._rng = np.full(dimension, 0.5) if target.start is None else target.start, rng
        goal = -np.inf if target.optimum is None else target.optimum + FLOOR
        self.tally, self._usual = Tally(target.objective, start, budget, goal), usual_population(dimension)
        self._axes = Axes(self.tally, rng)
        self._newton, self._polished = Newton(self.tally, start), np.inf  # the best value that such a run has left
        self._smooth = False  # whether any of them had a slope to follow
        self.generations = self._descents = self._newtons = self._newtons_spent = self._stalled = 0
        self._gain, self._population = 0.0, 1
        self._latest = self._leader = self._started(start, WIDE if target.start is None else math.sqrt(math.prod(NEAR)))
        self._seeded = self._latest  # the last descent from which BFGS has started
        self._first_reach = self._latest.gaussian.reach  # of the latest descent, in this generation
        with contextlib.suppress(Ended):
            self.tally(start[None])
            self._axes.sweep()

    def advance(self, until: int, move: str, population: int, surrogate: str) -> None:
        """Makes the move until so many evaluations are spent. An iteration that has begun is finished.

        Where `newton` has nothing to do, it descends.
        """
        tally, before = self.tally, self.tally.best
        self.generations += 1
        self._population = population
        if move == "restart" and self._latest.evaluations:
            self._latest = self._anywhere()
        elif move == "refine":
            self._latest = self._leader if self._leader_waits() else self._nearby()
        self._first_reach = self._latest.gaussian.reach
        with contextlib.suppress(Ended):
            while tally.evaluations < until:
                if move == "axes":
                    self._axes.sweep()
                elif move == "newton" and self._has_work():
                    self._polish()
                else:
                    self._descend(LEAST_TAU[surrogate], self._nearby if move == "refine" else self._anywhere)
        self._gain, self._stalled = (before - tally.best, 0) if tally.best < before else (0.0, self._stalled + 1)

    def _descend(self, least_tau: float, following: Callable[[], Descent]) -> None:
        self._latest.iterate(self._population * self._usual, least_tau)
        if self._latest.best <= self.tally.best:
            self._leader = self._latest
        if self._latest.ended:
            self._latest = following()
            self._first_reach = self._latest.gaussian.reach

    def _has_work(self) -> bool:
        """For BFGS. A run starts at each best point that another move has found, and else once from each descent."""
        fresh = self.tally.best < self._polished
        if self._smooth and not (fresh or self._newton.ended):
            return True
        blind = self._newtons >= BLIND_RUNS and not self._smooth
        if blind or self._newtons_spent > NEWTONS_SHARE * self.tally.evaluations:
            return False
        if fresh:
            start = self.tally.best_x
        elif self._seeded is not self._latest:
            start, self._seeded = self._latest.gaussian.mean, self._latest
        else:
            return False
        self._newton, self._newtons = Newton(self.tally, start), self._newtons + 1
        return True

    def _polish(self) -> None:
        before = self.tally.evaluations
        self._newton.iterate()
        self._newtons_spent += self.tally.evaluations - before
        self._polished, self._smooth = self.tally.best, self._smooth or self._newton.smooth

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
        """`Portfolio.features`. Values enter only as ratios of differences, and lengths as shares of a range."""
        tally, latest, leader, axes, newton = self.tally, self._latest, self._leader, self._axes, self._newton
        d, scale = len(tally.best_x), tally.scale
        lag = _decades(latest.best - tally.best + latest.spread, latest.spread)
        pace = _decades(latest.gaussian.reach, self._first_reach)
        return [
            *(1 - tally.evaluations / tally.budget, _decades(d), _decades(tally.budget, d)),
            *(self._stalled / generations, _decades(min(self._gain, scale), scale)),
            *(math.log2(self._descents), math.log2(self._population)),
            *(_decades(latest.gaussian.reach), _decades(latest.gaussian.condition)),
            *(_decades(min(latest.spread, scale), scale), max(pace, -3), latest.tau),
            *(_decades(latest.evaluations + d, d), min(lag, 3), latest.best <= tally.best),
            *(self._leader_waits(), _decades(leader.gaussian.reach), _decades(min(leader.spread, scale), scale)),
            *(_decades(max(axes.mismatch, FLOOR)), _decades(1 + axes.sweeps), axes.best <= tally.best),
            *(math.log2(1 + self._newtons), self._polished <= tally.best, newton.best <= tally.best + newton.gain),
            *(_decades(1 + newton.iterations), _decades(min(newton.gain, scale), scale), _decades(newton.reach)),
        ]
