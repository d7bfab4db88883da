"""A compact differential evolution for everyday use, which fits any budget into a fixed number of decisions.

It is steady-state DE/current-to-pbest/1 with an archive. Only the best members take part, and the others wait in
reserve, so the population can shrink and grow again. Crossover runs along the axes or along the population's principal
directions. A generation spends an equal share of the budget, a few trials at a time.
"""

from collections.abc import Mapping

import numpy as np

from adapters.evolution import operators as op
from adapters.evolution.actions import Actions
from adapters.evolution.operators import take, wide
from adapters.evolution.populations import FEATURES, PAIRS_AMONG, PopulationSearch
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array

DITHER = 0.1  # of each trial's own F and Cr around the setting
ELITE = 0.15  # the share of the population that trials are drawn towards
COLLAPSED = 1e-13  # in ranges
LEANING = ("F", "Cr", "rotated")


class Everyday(PopulationSearch):
    actions = Actions(
        {
            "size": Variable(low=0.0, high=1.0),  # of the population, on a log scale from the least to the most
            "F": Variable(low=0.1, high=1.0),
            "Cr": Variable(low=0.0, high=1.0),
            "rotated": Variable(low=0.05, high=0.95),  # the share of trials that cross along the principal directions
        }
    )
    defaults = {"size": 0.8, "F": 0.5, "Cr": 0.9, "rotated": 0.05}
    # A lean is how far the successful trials' own values lay from the setting.
    features = (*FEATURES, *(f"{name}_lean" for name in LEANING), "tilt", "log_dimension", "log_budget")
    usual_generations = 50

    def _start(self) -> None:
        episodes = len(self.best)
        self._most = min(max(round(self._budget**0.5), 6), self._budget)
        self._least = min(max(6, self._most // 12), self._most)
        self._x, self._values = self._drawn(self._most)
        self._size = np.full((episodes, 1), self._most)
        self._archive = op.Archive(self._x, self._most)
        self._shape = np.tile(np.eye(self.dimension), (episodes, 1, 1))  # a running covariance, with mean diagonal 1
        self._leans = np.zeros((len(LEANING), episodes))

    def _population(self, count: int = PAIRS_AMONG) -> tuple[Array, Array]:
        """The members that take part, thinned or repeated to the same number in every episode."""
        rows = take(self._values.argsort(axis=1, kind="stable"), np.arange(count) * self._size // count)
        return take(self._x, rows), take(self._values, rows)

    def _own_features(self) -> list[Array]:
        scale = np.sqrt(np.einsum("eii->ei", self._shape)) + 1e-150
        links = ((self._shape / scale[:, :, None] / scale[:, None]) ** 2).sum(axis=(1, 2)) - self.dimension
        tilt = np.sqrt(np.maximum(links, 0) / max(self.dimension**2 - self.dimension, 1))
        sizes = np.log10([self.dimension, self._budget / self.dimension])
        return [*self._leans, tilt, *(np.full(len(tilt), size) for size in sizes)]

    def _advance(self, setting: Mapping[str, Array]) -> None:
        goal = self._most + (self._budget - self._most) * self.generation // self.generations
        self._size = np.round(self._least * (self._most / self._least) ** setting["size"]).astype(int)[:, None]
        self._leans = np.zeros_like(self._leans)
        directions = np.linalg.eigh(self._shape)[1]
        while (left := goal - self.evaluations) > 0:
            self._try(-(-left // -(-left // self._least)), setting, directions)
        self._leans /= np.maximum(self._successes, 1)
        self._learn_shape()

    def _try(self, count: int, setting: Mapping[str, Array], directions: Array) -> None:
        rng, size, shape = self._rng, self._size, (len(self._x), count)
        order, luck = self._values.argsort(axis=1, kind="stable"), rng.random((5, *shape))
        rank = (np.arange(count) * size + (luck[0, :, :1] * size).astype(int)) // count  # evenly spread, and distinct
        rows, anyone = take(order, rank), (luck[1] * size).astype(int)
        x, rivals = take(self._x, rows), take(self._values, rows)
        elite = take(self._x, take(order, (luck[2] * np.maximum(ELITE * size, 2)).astype(int)))
        other = take(self._x, take(order, (rank + 1 + (luck[3] * (size - 1)).astype(int)) % size))
        past = np.where(wide(luck[4] < 0.5), self._archive.latest(anyone), take(self._x, take(order, anyone)))
        own = {
            "F": np.clip(setting["F"][:, None] + DITHER * rng.standard_cauchy(shape), 0.05, 1.2),
            "Cr": np.clip(setting["Cr"][:, None] + DITHER * rng.normal(size=shape), 0, 1),
            "rotated": rng.random(shape) < setting["rotated"][:, None],
        }
        move, crossed = wide(own["F"]) * (elite - x + other - past), op.binomial_mask(x.shape, own["Cr"], rng)
        turned = (move @ directions * crossed) @ directions.transpose(0, 2, 1)
        trials = op.halved(x + np.where(wide(own["rotated"]), turned, move * crossed), x)
        found = self._evaluate(trials, rivals)
        won, kept = found < rivals, (np.arange(len(x))[:, None], rows)
        self._archive.add(x, won)
        self._leans += [(won * (own[name] - setting[name][:, None])).sum(axis=1) for name in LEANING]
        self._x[kept], self._values[kept] = np.where(wide(found <= rivals), trials, x), np.minimum(found, rivals)

    def _learn_shape(self) -> None:
        x, values = self._population(self._most)
        centred = x - x.mean(axis=1, keepdims=True)
        covariance = centred.transpose(0, 2, 1) @ centred
        variance = np.einsum("eii->e", covariance) / self.dimension
        rate = wide(np.minimum(0.5, self._size / (4 * self.dimension)))
        self._shape += rate * (covariance / wide(np.maximum(variance, 1e-300)) - self._shape)
        # A population that has collapsed starts afresh. Its members count as unrated until a trial replaces them.
        flat = np.isfinite(values[:, 0]) & (values[:, 0] == values[:, -1])
        for episode in np.flatnonzero(flat | (variance < COLLAPSED**2 * self._most)):
            self._x[episode], self._archive.x[episode] = self._rng.random((2, self._most, self.dimension))
            self._values[episode], self._shape[episode] = np.inf, np.eye(self.dimension)
