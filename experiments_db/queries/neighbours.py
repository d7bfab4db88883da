"""Finds the shots nearest to a setting."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.vocabulary.entries import (
    checked_input,
    checked_number,
    checked_outcome,
    checked_text,
    require_known,
)
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import MEASURED, Problem

DISTANCE = "shot.distance"


def nearest_shots(shots: pd.DataFrame, problem: Problem, setting: Mapping[str, Any], count: int) -> pd.DataFrame:
    """Distance is Euclidean, in declared ranges, from measured values where there are any.

    Another category counts as one range. A column that is not declared is scaled by its own 5 to 95% range.
    """
    if not setting or count < 1:
        raise InputError("Give at least one NAME=VALUE, and a count of at least 1.")
    require_known(setting, shots.columns, "a column")
    shots = shots[~shots["state"].isin(["proposed", "abandoned"])]
    squares = np.zeros(len(shots))
    for name, given in setting.items():
        checked_text(f"value of {name}", given)
        variable = problem.inputs.get(name)
        column = shots[name + MEASURED].fillna(shots[name]) if name + MEASURED in shots else shots[name]
        if not (variable.numeric if variable else pd.api.types.is_numeric_dtype(column)):
            value = checked_input(problem, name, given) if variable else given
            squares += np.where(column.isna(), np.nan, column != value)
            continue
        if name in problem.outcomes:
            value = checked_outcome(problem, name, given).value
        else:
            value = checked_input(problem, name, given) if variable else checked_number(name, given)
        values = np.append(column.to_numpy(float, na_value=np.nan), value)
        with np.errstate(all="ignore"):
            ends = np.array(variable.bounds) if variable else np.nanquantile(values, [0.05, 0.95])
            if variable and variable.log:
                values, ends = np.log(values), np.log(ends)
            apart = (values[:-1] - values[-1]) / (np.ptp(ends) or 1.0)
            squares += ((apart + 0.5) % 1 - 0.5 if variable and variable.periodic else apart) ** 2
    rows = np.argsort(squares, kind="stable")[: min(count, int(np.isfinite(squares).sum()))]
    found = shots.iloc[rows].reset_index(drop=True)
    found.insert(4, DISTANCE, np.sqrt(squares[rows]))
    return found
