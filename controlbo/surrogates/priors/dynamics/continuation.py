"""Rolls shots on from what has been seen of them, and reads the outcomes off that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.priors.dynamics.shot_model import ShotModel, cumulative_hazard
from experiments_db.vocabulary.records import Array

PATHS = 8  # in mirrored pairs


@dataclass(frozen=True)
class Continuation:
    mean: Array  # (B, T, S), with the recorded states where there are any
    deviation: Array  # (B, T, S), which is 0 up to now
    actuators: Array  # (B, T, A)

    @classmethod
    def of(cls, model: ShotModel, members: Sequence[int], seen: Array, actuators: Array) -> "Continuation":
        """`seen` (B, K, S) are the states of the first K steps. The variance is that of the members' mixture."""
        means, deviations = np.swapaxes([model.roll_out(member, seen, actuators) for member in members], 0, 1)
        mean = means.mean(axis=0)
        deviation = np.sqrt((deviations**2).mean(axis=0) + means.var(axis=0))
        past = slice(seen.shape[1])
        mean[:, past] = np.where(np.isnan(seen), mean[:, past], seen)
        deviation[:, past] = 0
        return cls(mean, deviation, actuators)

    def value(self, model: ShotModel, index: int) -> tuple[Array, Array]:
        """Gives a target's prediction (B,) and its uncalibrated standard deviation. A network's is 1."""
        target = model.targets[index]
        centre = model.predict(index, self.mean, self.deviation, self.actuators, 0).mean(axis=0)[:, 0]
        if target.has_network:
            return centre, np.ones(len(centre))
        # Errors of a state last, so each path keeps its own to the end.
        normal = np.linspace(-1, 1, PATHS)
        readings = [target.read_off(model.layout, self.mean + z * self.deviation) for z in normal / normal.std()]
        return centre, np.sqrt(np.nanmean((readings - centre) ** 2, axis=0))

    def hazards(self, model: ShotModel, index: int) -> Array:
        """Gives (B, BINS), averaged over the members as a hindcast is."""
        paths = np.array([model.predict(index, self.mean, self.deviation, self.actuators, path) for path in range(2)])
        return np.diff(np.exp(np.log(cumulative_hazard(paths)).mean(axis=0)), prepend=0).clip(min=1e-9)
