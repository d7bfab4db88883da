"""Ways in which a prior model may be wrong. The shots decide how much weight each one gets."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from controlbo.methods.space import Space
from experiments_db.records import Array

SHIFT_CHANCE = 0.5  # that a parameter is off
SHIFT_SIZE = 0.15  # its standard deviation, in ranges
FAITH = 0.7  # the chance that the model's shape holds in full


@dataclass(frozen=True)
class Hypotheses:
    """Under each, the machine at x does what the model expects at x + shift, shrunk by `trust`, plus a GP."""

    shift: Array  # (h, inputs), in unit coordinates
    trust: Array  # (h,)
    variance: Array  # (h,) of the GP, as a multiple of the kernel's
    noise: Array  # (h,) likewise
    weight: Array  # (h,), summing to 1

    @classmethod
    def at_face_value(cls, space: Space) -> "Hypotheses":
        return cls(np.zeros((1, len(space.names))), *np.ones((4, 1)))

    @classmethod
    def drawn(cls, space: Space, count: int, rng: np.random.Generator) -> "Hypotheses":
        """An even sample of the hyperprior. Only ordered parameters can be off."""
        movable = np.flatnonzero(space.numeric[: space.size])
        draws = np.clip(qmc.Sobol(len(movable) + 3, rng=rng).random(count), 1e-6, 1 - 1e-6)
        chance = min(SHIFT_CHANCE, 2.5 / max(len(movable), 1))
        tails = draws[:, 3:] - 0.5
        tails = np.sign(tails) * np.maximum(np.abs(tails) - (1 - chance) / 2, 0) / chance
        shift = np.zeros((count, len(space.names)))
        shift[:, movable] = SHIFT_SIZE * ndtri(0.5 + tails)
        trust = np.minimum(draws[:, 0] / (1 - FAITH), 1)
        variance, noise = np.exp(ndtri(draws[:, 1:3])).T
        return cls(shift, trust, variance, noise, np.full(count, 1 / count))

    def thinned(self, log_evidence: Array, count: int) -> "Hypotheses":
        """At most `count` that stand for the posterior over all, the likeliest first."""
        chance = softmax(log_evidence)
        # Sorting by trust among equals makes the marks fall evenly across it.
        order = np.lexsort((self.shift.sum(axis=1), self.trust, -chance))
        marks = (np.arange(count) + 0.5) / count if count > 1 else np.zeros(1)
        ranks, copies = np.unique(np.searchsorted(np.cumsum(chance[order]), marks), return_counts=True)
        rows = order[np.minimum(ranks, len(order) - 1)]
        return Hypotheses(self.shift[rows], self.trust[rows], self.variance[rows], self.noise[rows], copies / count)

    def first(self) -> "Hypotheses":
        return Hypotheses(self.shift[:1], self.trust[:1], self.variance[:1], self.noise[:1], np.ones(1))
