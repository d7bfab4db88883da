"""Makes one value, with its standard error, of an outcome's repeated readings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.tables import as_number


def pooled(readings: Sequence[Any], outcome: Outcome | None) -> tuple[float | None, float | None]:
    """Gives the mean of the n finite readings, and its standard error sd / sqrt(n). Either may be unknown.

    If a reading breaks a critical constraint, the worst one is the value, and it has no error.
    """
    numbers = np.array([number for number in map(as_number, readings) if not math.isnan(number)])
    if outcome and outcome.critical and (outcome.margin(numbers) < 0).any():
        return float(numbers[outcome.margin(numbers).argmin()]), None
    finite = numbers[np.isfinite(numbers)]
    mean = math.fsum(finite) / len(finite) if len(finite) else None
    return mean, float(finite.std(ddof=1)) / math.sqrt(len(finite)) if len(finite) > 1 else None
