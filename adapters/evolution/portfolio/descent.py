"""One run of CMA-ES, from its start until it has nothing more to find."""

import numpy as np

from adapters.evolution.portfolio.covariance import MAX_CONDITION, Gaussian
from adapters.evolution.portfolio.quadratic import Quadratic
from adapters.evolution.portfolio.tally import HOPELESS, ROUNDING, Tally
from experiments_db.vocabulary.records import Array

NARROWEST = 1e-14  # in ranges: below it, steps are lost in rounding
WIDEST = 0.5  # in ranges
RECENT = 8  # iterations, whose values show how much a run can still gain
STAGES = (0.05, 0.15, 0.4)  # the shares of a population after which the surrogate is asked again
CAREFUL_TAU = 0.85  # lq-CMA-ES's. A surrogate without products errs the same way each time, and is never trusted sooner
NEAR_MISS = 0.1  # a surrogate whose tau is short by more is not asked until the whole population is known


class Descent:
    def __init__(self, tally: Tally, start: Array, sigma: float, rng: np.random.Generator) -> None:
        self._tally, self._rng = tally, rng
        self.gaussian, self.surrogate = Gaussian(start, sigma), Quadratic(len(start))
        self.best, self.evaluations, self.ended = np.inf, 0, False
        self.spread = np.inf  # of the recent iterations' best values
        self.tau = 0.0  # the surrogate's, on average over about as many
        self._recent: list[float] = []
        self._idle = 0  # iterations since `best` fell

    def iterate(self, count: int, least_tau: float) -> None:
        """Ranks `count` samples: by the surrogate once its rank correlation reaches `least_tau`, or else by value."""
        gaussian, surrogate = self.gaussian, self.surrogate
        least_tau = least_tau if surrogate.complete else max(least_tau, CAREFUL_TAU)
        samples, guided = gaussian.sample(count, self._rng), least_tau <= 1 and surrogate.fitted
        points = samples.clip(0, 1)
        stages = [count]
        if guided:
            points[0] = surrogate.lowest()
            samples[0] = gaussian.shortened(points[0])
        if guided and surrogate.tau >= least_tau - NEAR_MISS:
            order = surrogate.predict(points).argsort()
            samples, points = samples[order], points[order]
            stages = sorted({max(1, round(share * count)) for share in STAGES} | {count})
        values = np.empty(0)
        for end in stages:
            values = np.concatenate([values, found := self._tally(fresh := points[len(values) : end])])
            surrogate.add(fresh[::-1], found[::-1])  # the likeliest last, as those are kept longest
            if least_tau <= 1:
                surrogate.fit(gaussian)
            if guided and surrogate.tau >= least_tau and values.max() < np.inf:
                break
        scores = values if len(values) == count else surrogate.predict(points)
        gaussian.adapt(samples[self._order(scores, samples)])
        gaussian.sigma *= min(1, WIDEST / gaussian.reach)
        self._judge(values)

    def _order(self, scores: Array, samples: Array) -> Array:
        """A sample outside the box was tried on its wall, and pays for the distance in units of the scores' spread."""
        if samples.min() >= 0 and samples.max() <= 1:
            return scores.argsort(kind="stable")
        beyond = np.square((samples - samples.clip(0, 1)) / self.gaussian.deviations).mean(axis=1)
        sound = np.sort(scores[scores < np.inf])
        spread = sound[3 * len(sound) // 4] - sound[len(sound) // 4] if len(sound) else 0
        return np.lexsort((beyond, scores + spread * beyond))

    def _judge(self, values: Array) -> None:
        lowest, gaussian = float(values.min()), self.gaussian
        self.evaluations += len(values)
        self._idle = 0 if lowest < self.best else self._idle + 1
        self.best = min(self.best, lowest)
        self.tau += (self.surrogate.tau - self.tau) / min(len(self._recent) + 1, RECENT)
        self._recent = [*self._recent[1 - RECENT :], lowest]
        self.spread = max(self._recent) - min(self._recent) if len(self._recent) > 1 else np.inf
        settled = len(self._recent) == RECENT and self.spread <= max(
            ROUNDING * abs(self.best), (self.best - self._tally.best) / HOPELESS
        )
        self.ended = (
            settled
            or self.best == np.inf
            or gaussian.reach < NARROWEST
            or gaussian.condition > MAX_CONDITION / 2
            or self._idle > 30 + 10 * len(gaussian.mean)
        )
