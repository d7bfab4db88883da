"""Chooses a context where none was given and no machine can be asked."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.problem import MEASURED, Problem

if TYPE_CHECKING:
    import pandas as pd


class Assumed(NamedTuple):
    value: Any
    why: str


def assumed_context(problem: Problem, shots: pd.DataFrame, campaign: str, given: Collection[str]) -> dict[str, Assumed]:
    """For each context that is neither `given` nor counted by the campaign itself."""
    shots, assumed = usable(shots), {}
    for name, variable in problem.context.items():
        if name not in given and not variable.since:
            seen = shots[name + MEASURED].fillna(shots[name]) if name + MEASURED in shots else shots[name]
            assumed[name] = _assumed(variable, seen[shots["dataset"] == campaign][-1:], seen)
    return assumed


def _assumed(variable: Variable, latest: pd.Series[Any], stored: pd.Series[Any]) -> Assumed:
    for column, why in ((latest, "as in the latest trial"), (stored, "typical of the stored shots")):
        column = column[column.isin(variable.choices) if variable.choices else column.between(*variable.bounds)]
        if len(column):
            typical = column.mode().iloc[0] if variable.choices else column.quantile(0.5, interpolation="lower")
            return Assumed(variable.choice(typical) if variable.choices else float(typical), why)
    if variable.choices:
        return Assumed(variable.choices[0], "its first choice")
    low, high = variable.bounds
    return Assumed(low**0.5 * high**0.5 if variable.log else low + (high - low) / 2, "the middle of its range")
