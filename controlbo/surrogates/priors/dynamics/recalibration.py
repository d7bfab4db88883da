"""Makes the hazards of rollouts agree with the events that were seen.

    hazard'[bin] = factor[bin] * hazard[bin] * total^(slope - 1)

A slope below 1 pulls the extremes together. The factors move the events in time.
"""

from typing import NamedTuple

import numpy as np

from controlbo.surrogates.priors.dynamics.targets import BINS
from experiments_db.vocabulary.records import Array

SLOPES = np.linspace(0.1, 1.3, 25)
SLOPE_DEVIATION = 0.3  # of its normal prior, around 1
PRIOR_EVENTS = 4.0  # what the gamma prior of a factor is worth
LEAST, MOST = 0.02, 100.0  # the totals that a map can tell apart


class Recalibration(NamedTuple):
    slope: float = 1.0
    factors: tuple[float, ...] = (1.0,) * BINS

    def of(self, hazards: Array) -> Array:
        """Recalibrates (..., BINS)."""
        total = hazards.sum(axis=-1, keepdims=True)
        return np.asarray(
            hazards / total * np.minimum(total, MOST) * np.clip(total, LEAST, MOST) ** (self.slope - 1) * self.factors
        )

    @classmethod
    def fitted(cls, hazards: Array, lasted: Array, at_least: Array) -> "Recalibration":
        """To hindcasts (N, BINS) of shots that `lasted` so many horizons, by the likelihood of their events.

        At each slope, a factor is r (seen + k) / (r expected + k), where r is that ratio over all bins.
        """
        known = np.isfinite(lasted + hazards[:, 0])
        hazards, position, happened = hazards[known], BINS * lasted[known], ~at_least[known]
        exposed = np.clip(position[:, None] - np.arange(BINS), 0, 1)
        events = (np.minimum(position.astype(int), BINS - 1)[:, None] == np.arange(BINS)) & happened[:, None]
        seen, found = events.sum(axis=0), {}
        for slope in SLOPES.tolist():
            expected = (cls(slope).of(hazards) * exposed).sum(axis=0)
            overall = (seen.sum() + 1) / (expected.sum() + 1)
            own = cls(slope, tuple((overall * (seen + PRIOR_EVENTS) / (overall * expected + PRIOR_EVENTS)).tolist()))
            rates = own.of(hazards)
            found[own] = (
                np.log(rates[events]).sum() - (rates * exposed).sum() - ((slope - 1) / SLOPE_DEVIATION) ** 2 / 2
            )
        return max(found, key=found.__getitem__)
