"""What the algorithms with populations share: the best so far, and the state that a policy sees."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from adapters.evolution.operators import squared_gaps, take
from adapters.evolution.search import Search
from experiments_db.vocabulary.records import Array

PAIRS_AMONG = 24  # members, which stand for a larger population's mean distance
TINY = 1e-14
FEATURES = (
    *("gap", "spread", "scatter", "time_left", "stall", "to_leader", "behind_leader", "to_best", "improved"),
    *("log_gap", "log_spread", "log_scatter", "pace", "success"),
)


class PopulationSearch(Search):
    """Shapes are those of `operators`."""

    features: ClassVar[tuple[str, ...]] = FEATURES

    def _begin(self) -> None:
        self.evaluations, episodes = 0, len(self.targets)
        self.best_x, self.best = np.full((episodes, self.dimension), 0.5), np.full(episodes, np.inf)
        self._worst = np.full(episodes, -np.inf)  # among the first values that differ
        self._stalled, self._successes, self._tries = np.zeros((3, episodes))
        self._log_gap = np.zeros(episodes)
        self._start()
        self.state = self._observe()

    def step(self, bins: Array) -> None:
        before = self.best
        self._successes[:] = self._tries[:] = 0
        self.generation += 1
        self._advance(self.actions.values(bins))
        self._stalled = np.where(self.best < before, 0, self._stalled + 1)
        self.state = self._observe()

    def spent(self, episode: int) -> tuple[int, int]:
        return self.generation, self.evaluations

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _advance(self, setting: Mapping[str, Array]) -> None: ...

    @abstractmethod
    def _population(self) -> tuple[Array, Array]: ...

    def _own_features(self) -> list[Array]:
        return []

    def _drawn(self, size: int) -> tuple[Array, Array]:
        x = self._rng.random((len(self.best), size, self.dimension))
        for own, target in zip(x, self.targets, strict=True):
            if target.start is not None and not self.evaluations:
                own[0] = target.start
        return x, self._evaluate(x)

    def _evaluate(self, x: Array, rivals: Array | None = None) -> Array:
        """`rivals` are the values that these must beat to count as successes."""
        values = np.array([target.objective(own) for target, own in zip(self.targets, x, strict=True)], dtype=float)
        finite = np.isfinite(values)
        values[~finite] = np.inf
        self.evaluations += x.shape[1]
        self._worst = np.where(self._worst > self.best, self._worst, values.max(axis=1, where=finite, initial=-np.inf))
        row = values.argmin(axis=1)[:, None]
        lowest = take(values, row)[:, 0]
        better = (lowest < self.best) | (self.evaluations == x.shape[1])
        self.best_x, self.best = (
            np.where(better[:, None], take(x, row)[:, 0], self.best_x),
            np.minimum(lowest, self.best),
        )
        if rivals is not None:
            self._successes += (values < rivals).sum(axis=1)
            self._tries += x.shape[1]
        return values

    def _size_now(self, first: int, last: int) -> int:
        return round(first + (last - first) * self.generation / self.generations)

    @np.errstate(all="ignore")
    def _observe(self) -> Array:
        """(e, features). Values enter only as ratios of differences, and distances as shares of the diagonal."""
        x, values = self._population()
        behind = (values / 2 - self.best[:, None] / 2) / (self._worst / 2 - self.best / 2)[:, None]
        behind = np.where(np.isfinite(values), np.nan_to_num(behind).clip(0, 4), np.nan)
        behind = np.where(np.isnan(behind), np.nan_to_num(np.fmax.reduce(behind, axis=1), nan=1.0)[:, None], behind)
        diagonal, some = np.sqrt(self.dimension), x[:, :: -(-x.shape[1] // PAIRS_AMONG)]
        spread = np.sqrt(squared_gaps(some, some)).sum(axis=(1, 2)) / max(some.shape[1] * (some.shape[1] - 1), 1)
        leader = take(x, values.argmin(axis=1)[:, None])
        to_leader, to_best = (np.linalg.norm(x - one, axis=2).mean(axis=1) for one in (leader, self.best_x[:, None]))
        gap, scatter = behind.mean(axis=1), 2 * behind.std(axis=1)
        logs = np.log10(np.maximum([gap, spread / diagonal, scatter], TINY))
        pace, self._log_gap = np.clip(self._log_gap - logs[0], -1, 1), logs[0]
        columns = [
            *(gap, spread / diagonal, scatter, np.full(len(x), 1 - self.generation / self.generations)),
            *(self._stalled / self.generations, to_leader / diagonal, gap - behind.min(axis=1), to_best / diagonal),
            *(self._stalled == 0, *logs, pace, self._successes / np.maximum(self._tries, 1), *self._own_features()),
        ]
        return np.stack(columns, axis=1, dtype=np.float32)
