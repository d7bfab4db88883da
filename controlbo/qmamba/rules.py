"""Policies that are not networks: the baselines, and the feedback rule that is tuned as a teacher.

They work in shares, where 0 is a hyperparameter's first level and 1 its last. Arrays are (episodes, hyperparameters).
"""

import numpy as np

from adapters.evolution.search import Search
from experiments_db.vocabulary.records import Array

CUES = ("time_left", "log_dimension", "log_budget", "success", "pace", "tilt")  # the first three need no smoothing
SLOTS = 5  # in the memory of the SHADE-like rule


class _Rule:
    def __init__(self, search: type[Search]) -> None:
        self._features, self._actions = search.features, search.actions
        actions = search.actions
        usual = np.concatenate([actions.bins(name, np.array([search.defaults[name]])) for name in actions.names])
        self._usual = (usual + 0.5) / actions.sizes
        self._leaning = np.array([f"{name}_lean" in search.features for name in actions.names])

    def reset(self, episodes: int, rng: np.random.Generator) -> None:
        self._shape, self._rng = (episodes, len(self._usual)), rng

    def _read(self, state: Array, names: list[str] | tuple[str, ...]) -> Array:
        """A feature that the algorithm lacks reads as 0."""
        columns = [self._features.index(name) if name in self._features else -1 for name in names]
        return np.where(np.array(columns) >= 0, state[:, columns], 0)

    def _leans(self, state: Array) -> Array:
        return self._read(state, [f"{name}_lean" for name in self._actions.names])


class RandomActions(_Rule):
    def step(self, state: Array) -> Array:
        return self._actions.nearest(self._rng.random(self._shape))


class Default(_Rule):
    def step(self, state: Array) -> Array:
        return self._actions.nearest(np.broadcast_to(self._usual, self._shape))


class Shade(_Rule):
    """Draws each number from a short memory of those that succeeded, and shrinks the population linearly.

    Where the state says which of its own values the trials succeeded with, those are remembered. Elsewhere the rule
    dithers for itself, and remembers a generation that did better than usual. Choices stay at their defaults.
    """

    def reset(self, episodes: int, rng: np.random.Generator) -> None:
        super().reset(episodes, rng)
        self._memory = np.tile(np.where(self._actions.ordered, 0.5, self._usual), (episodes, SLOTS, 1))
        self._last, self._slot, self._usual_success = (
            self._memory[:, 0].copy(),
            np.zeros(episodes, int),
            np.zeros(episodes),
        )

    def step(self, state: Array) -> Array:
        names, rows = np.array(self._actions.names), np.arange(len(state))
        success, left = self._read(state, ("success", "time_left")).T
        good = success > (0 if self._leaning.any() else self._usual_success)
        self._usual_success += 0.3 * (success - self._usual_success)
        # Small steps succeed more often, which SHADE offsets with the Lehmer mean: the mean plus variance / mean.
        learned = self._last + self._leans(state) + (names == "F") * 0.04 / (0.1 + 0.9 * self._last)
        self._memory[rows[good], self._slot[good] % SLOTS] = learned[good].clip(0, 1)
        self._slot += good
        dither = 0.1 * self._rng.normal(size=self._shape) * (self._actions.ordered & ~self._leaning)
        self._last = (self._memory[rows, self._rng.integers(SLOTS, size=len(rows))] + dither).clip(0, 1)
        return self._actions.nearest(np.where(names == "size", np.log1p(11 * left[:, None]) / np.log(12), self._last))


class Feedback(_Rule):
    """Each share is an offset, plus a multiple of its own recent leans, plus a linear function of the `CUES`."""

    def __init__(self, search: type[Search], weights: Array, scaling: Array) -> None:
        """`weights` is (hyperparameters, 2 + cues), or that for each episode. `scaling` holds means and deviations."""
        super().__init__(search)
        self._weights, self._scaling = weights, scaling

    def reset(self, episodes: int, rng: np.random.Generator) -> None:
        super().reset(episodes, rng)
        self._cues, self._recent_leans = np.zeros((episodes, len(CUES))), np.zeros(self._shape)

    def step(self, state: Array) -> Array:
        cues = ((self._read(state, CUES) - self._scaling[0]) / self._scaling[1]).clip(-3, 3)
        self._cues += np.where(np.arange(len(CUES)) < 3, 1, 0.3) * (cues - self._cues)
        self._recent_leans = 0.9 * self._recent_leans + self._leans(state)
        weights = self._weights
        response = weights[..., 1] * self._recent_leans + (weights[..., 2:] * self._cues[:, None]).sum(axis=-1)
        return self._actions.nearest(weights[..., 0] + response)
