"""The course of some shots, as rolled out and as mended by what has been seen, and the outcomes that it gives."""

from dataclasses import dataclass, replace

import numpy as np

from controlbo.surrogates.priors.dynamics.shot_model import ShotModel, cumulative_hazard
from experiments_db.vocabulary.records import Array

PATHS = 8
BEYOND = 0.5  # the relative error of the part of a log time that lies past the horizon


@dataclass(frozen=True)
class Continuation:
    mean: Array  # (B, T, S)
    deviation: Array  # (B, T, S)
    actuators: Array  # (B, T, A)

    @classmethod
    def of(cls, model: ShotModel, start: Array, actuators: Array, disagreement: float = 1.0) -> "Continuation":
        """Rolls all members out. The variance is their own, and a share of their `disagreement`."""
        members = [model.roll_out(member, start, actuators) for member in range(len(model.dynamics))]
        means, deviations = np.swapaxes(members, 0, 1)
        return cls(
            means.mean(axis=0), np.sqrt((deviations**2).mean(axis=0) + disagreement * means.var(axis=0)), actuators
        )

    def after(self, seen: Array, scores: Array, width: Array) -> "Continuation":
        """Puts the states that were `seen` (B or 1, K, S) in their place, and the expected `scores` after them."""
        mean, past = (self.mean + scores * self.deviation).astype(np.float32), slice(seen.shape[1])
        mean[:, past] = np.where(np.isnan(seen), mean[:, past], seen)
        return replace(self, mean=mean, deviation=width * self.deviation)

    def value(self, model: ShotModel, index: int) -> tuple[Array, Array]:
        """Gives a target's prediction (B,) and its uncalibrated standard deviation. A network's is 1."""
        target = model.targets[index]
        centre = model.predict(index, self.mean, self.deviation, self.actuators, 0).mean(axis=0)[:, 0]
        if target.has_network:
            return centre, np.ones(len(centre))
        # Errors of a state last, so each path keeps its own to the end.
        normal = np.linspace(-1, 1, PATHS)
        readings = [target.read_off(model.layout, self.mean + z * self.deviation) for z in normal / normal.std()]
        deviation = np.sqrt(np.nanmean((readings - centre) ** 2, axis=0))
        if target.way == "crossing":  # past the horizon, no rollout says how a state goes on
            horizon = np.log(model.layout.steps * model.layout.step * target.outcome.per_second)
            deviation = np.hypot(deviation, BEYOND * np.maximum(centre - horizon, 0))
        return centre, deviation

    def hazards(self, model: ShotModel, index: int) -> Array:
        """Gives (B, BINS), averaged over the members as a hindcast is."""
        paths = np.array([model.predict(index, self.mean, self.deviation, self.actuators, path) for path in range(2)])
        return np.diff(np.exp(np.log(cumulative_hazard(paths)).mean(axis=0)), prepend=0).clip(min=1e-9)
