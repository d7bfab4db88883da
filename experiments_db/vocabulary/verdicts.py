"""Whether shots succeeded, and whether they met the constraints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import AT_LEAST, Problem
from experiments_db.vocabulary.records import Array

if TYPE_CHECKING:
    import pandas as pd


class Verdicts(NamedTuple):
    """By shot. One with a missing value, or with only a lower bound, may be neither."""

    met: Array  # known to have met every constraint
    broke: Array  # known to have broken one


def lower_bounds(shots: pd.DataFrame | Mapping[str, Array], name: str) -> Array:
    """Which shots gave only a lower bound of an outcome."""
    marks = shots.get(name + AT_LEAST)
    if marks is None:
        return np.zeros(len(shots[name]), bool)
    return marks.astype(bool) if isinstance(marks, np.ndarray) else marks.to_numpy(bool, na_value=False)


def constraint_verdicts(
    problem: Problem, shots: pd.DataFrame | Mapping[str, Array], names: list[str] | None = None
) -> Verdicts:
    """On the constraints in `names`, or on all."""
    count = len(shots[next(iter(shots.keys()))])
    met, broke = np.ones(count, bool), np.zeros(count, bool)
    for name in problem.outcomes if names is None else names:
        if name not in shots:
            met &= not problem.outcomes[name].constrained
            continue
        for side, bound in problem.outcomes[name].edges:
            margin, exact = side * (np.asarray(shots[name], float) - bound), ~lower_bounds(shots, name)
            # A lower bound settles only that the value is high.
            met &= (margin >= 0) & (exact | (side > 0))
            broke |= (margin < 0) & (exact | (side < 0))
    return Verdicts(met, broke)


def success_rate(outcome: Outcome, values: Array) -> Array:
    """The share of the results along the last axis that succeeded. NaN without a result, or without a ceiling."""
    if outcome.success_at is None:
        return np.full(values.shape[:-1], np.nan)
    with np.errstate(invalid="ignore"):
        return (values >= outcome.success_at).sum(axis=-1) / np.isfinite(values).sum(axis=-1)
