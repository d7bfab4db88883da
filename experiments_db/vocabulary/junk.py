"""What fillers such as -999, and infinities, mean in a column. `import` reports it, and models follow it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

FILLERS = (-999, -999.25, -9999, -99999, -999999)  # what recorders write in place of nothing
OVERLOAD = 9.9e37  # SCPI's number for infinity. A trial holds it in place of one, which JSON lacks
ALIKE = 3  # a filler is an ordinary value where others of its sign come within this factor of its size


def no_value(declared: Variable | Outcome, values: Array) -> Array:
    """Marks the cells that models take as empty: fillers, and infinities that are neither bad nor past a ceiling."""
    fillers = np.isin(values, FILLERS)
    if isinstance(declared, Variable):
        return np.isinf(values) | (fillers & (values < declared.bounds[0]))
    lowest = values[np.isfinite(values) & ~fillers].min(initial=0)
    censored = (values > 0) & (declared.ceiling is not None)
    unusable = np.isinf(values) & ~worst(declared, values) & ~censored
    return (fillers & (values < ALIKE * lowest)) | unusable


def worst(outcome: Outcome, values: Array) -> Array:
    """Marks the infinities that lie on the bad side of a goal, or that break a constraint."""
    bad_sides = [-side for side, _ in outcome.edges] + [-outcome.sign] * bool(outcome.goal)
    return np.isinf(values) & np.isin(np.sign(values), bad_sides)


def as_overload(outcome: Outcome, value: float) -> float:
    """Gives `OVERLOAD` for an infinity that breaks a critical constraint, and any other value as it is."""
    breaks = outcome.critical and math.isinf(value) and outcome.margin(np.array(value)) < 0
    return math.copysign(OVERLOAD, value) if breaks else value


def finite_outcomes(problem: Problem, shots: Any) -> Mapping[str, Array]:
    """Gives the outcomes that have infinities, with finite values in their place for a model to learn from.

    A bad one lies beyond all finite results and limits, by as much as those spread. One past a ceiling is the ceiling.
    """
    columns = {}
    for name, outcome in problem.outcomes.items():
        values = np.asarray(shots[name], float)
        values = np.where(np.abs(values) == OVERLOAD, np.copysign(np.inf, values), values)
        if not np.isinf(values).any():
            continue
        known = np.append(values[np.isfinite(values)], [bound for _, bound in outcome.edges])
        low, high = np.quantile(known if len(known) else [0.0], [0, 1]).tolist()
        spread = high - low or abs(high) or 1.0
        below = low / 10 if outcome.log and low > 0 else low - spread
        above = high + spread if outcome.ceiling is None else outcome.ceiling
        kept = worst(outcome, values) | ((values > 0) & (outcome.ceiling is not None))
        columns[name] = np.where(np.isinf(values), np.where(kept, np.where(values > 0, above, below), np.nan), values)
    return columns
