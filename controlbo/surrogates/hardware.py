"""What the hardware is likely to deliver for a command, learned from the gaps seen so far."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Space
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.problem import MEASURED
from experiments_db.vocabulary.records import Array

LATEST = 60  # shots
CASES = 3
HABIT = 3  # gaps in one parameter. Fewer may be slips, which say nothing of the next shot
NEGLIGIBLE = 0.005  # of a range, or of a neighbourhood's extent


@dataclass(frozen=True)
class Delivery:
    """A few cases, in each of which the hardware gives gain * command + offset, in unit coordinates."""

    gain: Array  # (cases, inputs)
    offset: Array
    weight: Array  # (cases,)

    @classmethod
    def exact(cls, space: Space) -> "Delivery":
        return cls(np.ones((1, len(space.names))), np.zeros((1, len(space.names))), np.ones(1))

    @classmethod
    def shifted(cls, offset: Array) -> "Delivery":
        return cls(np.ones((1, len(offset))), offset[None], np.ones(1))

    @classmethod
    def learned(cls, space: Space, shots: pd.DataFrame, of_this_machine: Array) -> "Delivery":
        if not any(name + MEASURED in shots for name in space.problem.parameters):
            return cls.exact(space)
        history = shots.iloc[of_this_machine]
        commanded = space.to_unit(space.values(history))
        gaps = space.wrapped(space.to_unit(space.values(history, MEASURED)) - commanded)
        gaps[:, np.isin(space.names, list(space.problem.conditions.deciding))] = np.nan
        gaps[:, ~space.numeric | (np.arange(len(space.names)) >= space.size)] = np.nan
        known = np.abs(gaps) < 1.5  # further off is junk
        if not known.any():
            return cls.exact(space)
        # Once a campaign notes gaps, a shot without a note was as commanded, which is also where the model puts it.
        noting = np.maximum.accumulate(known & (history[ORIGIN] == "campaign").to_numpy()[:, None])
        known |= noting & (history["state"] == "completed").to_numpy()[:, None] & np.isnan(gaps)
        rows = np.flatnonzero(known.any(axis=1))[-LATEST:]
        gaps, commanded, known = np.nan_to_num(gaps * known)[rows], np.nan_to_num(commanded[rows]), known[rows]
        zoom = np.minimum(space.extent, 1)
        gaps *= (np.abs(gaps) > NEGLIGIBLE * zoom).sum(axis=0) >= HABIT
        if not gaps.any():
            return cls.exact(space)
        # Each parameter's gap is either of a size of its own, or a share of the command. Take the steadier.
        zero = np.array(
            [0 if v.log or not v.numeric else v.bounds[0] / np.subtract(*v.bounds) for v in space.variables]
        )
        size = (commanded - zero) * known
        share = np.divide(gaps, size, out=np.zeros_like(gaps), where=np.abs(size) > NEGLIGIBLE)
        usual_share = (gaps * size).sum(axis=0) / np.maximum((size * size).sum(axis=0), 1e-12)
        usual_gap = gaps.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        scales = ((gaps - usual_share * size) ** 2).sum(axis=0) <= ((gaps - usual_gap * known) ** 2).sum(axis=0)
        scales &= np.abs(share).max(axis=0) <= 1
        errors = np.where(known, np.where(scales, share, gaps), np.where(scales, usual_share, usual_gap))
        # The cases are equal groups of shots, along the direction in which the gaps differ most.
        direction = np.linalg.svd(gaps - gaps.mean(axis=0), full_matrices=False)[2][0]
        groups = np.array_split(np.argsort(gaps @ direction, kind="stable"), min(CASES, len(rows)))
        means = np.array([errors[group].mean(axis=0) for group in groups])
        cases, which = np.unique((means / zoom).round(4) * zoom, axis=0, return_inverse=True)
        weight = np.bincount(which.ravel(), [len(group) for group in groups]) / len(rows)
        return cls(1 + cases * scales, np.where(scales, -cases * zero, cases), weight)

    def of(self, unit: Array) -> Array:
        """(cases, m, inputs) for commands (m, inputs)."""
        return self.gain[:, None] * unit + self.offset[:, None]
