"""Ways in which a prior model may be wrong. The shots decide how much weight each one gets."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, softmax

from controlbo.space.coordinates import Space
from experiments_db.vocabulary.records import Array

SHIFT_CHANCE = 0.8  # that a parameter is off
SHIFT_SIZE = 0.2  # its standard deviation, in ranges
GAIN, GAIN_SPREAD = 1.15, 0.25  # log-normal. A hazard that is learned from few events comes out flatter than it is
FULL_TRUST = 0.85  # the chance that the model's shape holds in full


@dataclass(frozen=True)
class Hypotheses:
    """Under each, the machine at x does what the model expects at x + shift and its `unknowns`, shrunk by `trust`,
    plus a GP. A model that declares its unknowns has said how it may be off, so it gets no shifts.
    """

    shift: Array  # (h, inputs), in unit coordinates
    onset: Array  # (h,) the time before which there was no shift yet
    trust: Array  # (h,)
    gain: Array  # (h,) of a hazard's differences between settings
    variance: Array  # (h,) of the GP, as a multiple of the kernel's
    noise: Array  # (h,) likewise
    weight: Array  # (h,), summing to 1
    unknowns: Array  # (h, those declared), in unit coordinates

    @classmethod
    def at_face_value(cls, space: Space) -> "Hypotheses":
        return cls(np.zeros((1, len(space.names))), np.zeros(1), *np.ones((5, 1)), unknowns=np.empty((1, 0)))  # type: ignore[misc]

    @classmethod
    def of_unknowns(cls, space: Space, unknowns: Array, variance: Array, noise: Array) -> "Hypotheses":
        ones = np.ones(len(unknowns))
        return cls(
            np.zeros((len(ones), len(space.names))), 0 * ones, ones, ones, variance, noise, ones / len(ones), unknowns
        )

    @classmethod
    def drawn(cls, space: Space, count: int, onsets: Array, earned: float, rng: np.random.Generator) -> "Hypotheses":
        """An even sample of the hyperprior. Only ordered parameters can be off. `onsets` are equally likely.

        The model has any skill with the chance `earned`. Without, only many shots can win it some trust.
        """
        from scipy.stats import qmc

        movable = np.flatnonzero(space.numeric[: space.size])
        draws = np.clip(qmc.Sobol(len(movable) + 5, rng=rng).random(count), 1e-6, 1 - 1e-6)
        chance = min(SHIFT_CHANCE, 2.5 / max(len(movable), 1))
        tails = draws[:, 4:-1] - 0.5
        tails = np.sign(tails) * np.maximum(np.abs(tails) - (1 - chance) / 2, 0) / chance
        shift = np.zeros((count, len(space.names)))
        shift[:, movable] = SHIFT_SIZE * ndtri(0.5 + tails)
        skilled = (draws[:, 0] - 1 + earned) / max(earned, 1e-9)
        unskilled = np.minimum(draws[:, 0] / max(1 - earned, 1e-9), 1) ** 6
        trust = np.where(skilled > 0, np.minimum(skilled / (1 - FULL_TRUST), 1), unskilled)
        variance, noise = np.exp(ndtri(draws[:, 1:3])).T
        onset, gain = onsets[(draws[:, 3] * len(onsets)).astype(int)], GAIN * np.exp(GAIN_SPREAD * ndtri(draws[:, -1]))
        return cls(shift, onset, trust, gain, variance, noise, np.full(count, 1 / count), np.empty((count, 0)))

    def thinned(self, log_evidence: Array, count: int) -> "Hypotheses":
        """At most `count` that stand for the posterior over all, the likeliest first."""
        chance = softmax(log_evidence)
        # Sorting by trust among equals makes the marks fall evenly across it.
        order = np.lexsort((self.shift.sum(axis=1), self.trust, -chance))
        marks = (np.arange(count) + 0.5) / count if count > 1 else np.zeros(1)
        ranks, copies = np.unique(np.searchsorted(np.cumsum(chance[order]), marks), return_counts=True)
        return self._take(order[np.minimum(ranks, len(order) - 1)], copies / count)

    def leading(self, count: int) -> "Hypotheses":
        """Of an even sample in no order."""
        rows = np.arange(min(count, len(self.weight)))
        return self._take(rows, np.full(len(rows), 1 / len(rows)))

    def first(self) -> "Hypotheses":
        return self._take(np.zeros(1, int), np.ones(1))

    def _take(self, rows: Array, weight: Array) -> "Hypotheses":
        kept = (self.shift, self.onset, self.trust, self.gain, self.variance, self.noise)
        return Hypotheses(*(array[rows] for array in kept), weight=weight, unknowns=self.unknowns[rows])  # type: ignore[misc]
