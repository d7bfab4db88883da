"""Makes one value, with its standard error, of an outcome's repeated readings."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import as_number


def are_repeats(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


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


def violating(problem: Problem, readings: Mapping[str, Array], others: Mapping[str, Any]) -> dict[str, float]:
    """Gives the repeated readings that break a critical constraint the most, by itself or through its formula.

    Lists of one length were read together, row by row. Of others, any extremes may have met.
    """
    for name in problem.critical:
        own = {key: readings[key] for key in problem.readings([name]) if key in readings}
        needed = problem.computed.needed([name]) - problem.computed.formulas.keys()
        if not own or needed - own.keys() - others.keys() or any(np.isnan(row).all() for row in own.values()):
            continue
        if len(set(map(len, own.values()))) > 1:
            corners = np.meshgrid(*([np.nanmin(row), np.nanmax(row)] for row in own.values()))
            own = {key: corner.ravel() for key, corner in zip(own, corners, strict=True)}
        margins = problem.outcomes[name].margin(problem.computed.value(name, {**others, **own}))
        if (margins < 0).any():
            return {key: float(row[np.nanargmin(margins)]) for key, row in own.items()}
    return {}
