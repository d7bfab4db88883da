"""Intervals over independent runs."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from experiments_db.records import Array


def interval(values: Sequence[float] | Array) -> list[float] | None:
    """The 95% Student interval of the mean, where there are at least two runs."""
    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))
    return [float(np.mean(values) - half), float(np.mean(values) + half)]
