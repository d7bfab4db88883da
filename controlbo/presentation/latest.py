"""The latest shots in words, and the doubts about a value that is about to be stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from controlbo.presentation.facts import quantity, written
from controlbo.presentation.marks import excluded, on_scale, remarks
from controlbo.results import Prediction
from controlbo.spec import Config
from experiments_db.vocabulary.problem import MEASURED, Problem

FAR = 3  # spans of all that was seen and is expected, beyond which a value is more likely a slip
OUTSIDE = 0.05  # of a range: a readback may lie this far past a bound


def title_of(config: Config, dataset: str, number: int) -> str:
    return f"Trial {number}" if dataset == config.name else f"Shot {number} of {dataset}"


def remarks_on(problem: Problem, shots: pd.DataFrame, chosen: Any) -> list[list[str]]:
    """Gives the remarks on each of the `chosen` labels of the index. All of `shots` set the scale."""
    off_scale = np.zeros(len(shots), bool)
    for name in problem.modelled:
        values = shots[name].to_numpy(float)
        off_scale |= ~np.isnan(values) & ~excluded(shots) & ~on_scale(values, False, ~excluded(shots))
    found = remarks(problem, shots, off_scale)
    return [[remark for remark, rows in found.items() if rows[row]] for row in shots.index.get_indexer(chosen)]


def doubts(problem: Problem, shots: pd.DataFrame, prediction: Prediction, values: Mapping[str, float]) -> list[str]:
    """Lists the values that look like slips, by the ranges, the other `shots` and the prediction."""
    found = []
    for column, value in values.items():
        name = column.removesuffix(MEASURED)
        typed = f"{column} = {quantity(problem, name, value, 6)}"
        if name in problem.inputs and problem.inputs[name].numeric:
            low, high = problem.inputs[name].bounds
            if abs(value - np.clip(value, low, high)) > OUTSIDE * (high - low):
                found.append(f"{typed} is outside its range, {written(low)} to {written(high)}.")
        elif name in problem.outcomes:
            seen, log = shots[name].to_numpy(float), problem.outcomes[name].log
            known = seen[on_scale(seen, log, ~excluded(shots))].tolist()
            if expected := prediction.get("outcomes", {}).get(name):
                known += [expected["low"], expected["high"]]
            if len(known) >= 3 and _is_far(value, min(known), max(known), log):
                usual = f"{written(min(known))} to {written(max(known))}"
                found.append(f"{typed} is far from all that was seen or expected, which is {usual}.")
    return found


def _is_far(value: float, low: float, high: float, log: bool) -> bool:
    if log and min(value, low) > 0:
        value, low, high = np.log([value, low, high]).tolist()
    return abs(value - min(max(value, low), high)) > FAR * (high - low or abs(high) or np.inf)
