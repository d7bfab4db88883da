"""`[method.live] stop_if`: a filter on a forecast."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from controlbo.results import Forecast
from experiments_db.queries.filters import matches
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds


def says_stop(problem: Problem, rule: str, forecast: Forecast, best: Mapping[str, float]) -> bool:
    """What the forecast lacks is a gap, and a comparison with a gap stops nothing."""
    row = {"time": forecast["time"]}
    if any(outcome.constrained for outcome in problem.outcomes.values()):
        row["feasible"] = forecast.get("feasible", np.nan)
    if problem.outcomes[problem.lead].success_at is not None:
        row["success"] = forecast.get("success", {}).get("chance", np.nan)
    for name in problem.modelled:
        expected = forecast["outcomes"].get(name) or {"mean": np.nan, "low": np.nan, "high": np.nan}
        row |= {name: expected["mean"], f"{name}.low": expected["low"], f"{name}.high": expected["high"]}
        if problem.outcomes[name].event or problem.is_a_life(name):
            row[f"{name}.event"] = forecast["events"].get(name, np.nan)
    row |= {f"{name}.best": best.get(name, np.nan) for name in problem.goals}
    try:
        return bool(matches(pd.DataFrame([row]), rule).all())
    except InputError as error:
        raise InputError(f"[method.live] stop_if: {error}") from None


def best_so_far(problem: Problem, shots: pd.DataFrame) -> dict[str, float]:
    """Gives each goal's best result among some shots that kept the constraints. A lower bound counts for a maximum."""
    shots, best = usable(shots), {}
    for name in problem.goals:
        sign, values = problem.outcomes[name].sign, shots[name].to_numpy(float)
        counts = (
            constraint_verdicts(problem, shots).met & np.isfinite(values) & ~(lower_bounds(shots, name) & (sign < 0))
        )
        if counts.any():
            best[name] = float(sign * (sign * values[counts]).max())
    return best
