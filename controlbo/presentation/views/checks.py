"""The views that hold models to what really happened."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from controlbo.phrasing import counted
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import quantity
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.marks import add_shots
from controlbo.presentation.parts import Section, Table, Unavailable, some_of
from controlbo.surrogates.validation import cross_validate
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import lower_bounds, success_rate

ENOUGH = 5  # stored predictions, and also half of the shots to validate on
MOST_VALIDATED = 100  # shots, after which no further fold is fitted
MAX_CHARTS = 6


@dataclass(frozen=True)
class _Forecasts:
    shots: pd.DataFrame
    means: dict[str, Array]  # by outcome; NaN where there was none
    how: str


def stored_predictions(inputs: Inputs) -> Section | None:
    return _against_observed(inputs, _stored(inputs))


def stored_or_validated_predictions(inputs: Inputs) -> Section:
    goal, forecasts = inputs.config.lead, _stored(inputs)
    if np.isfinite(forecasts.means[goal] + forecasts.shots[goal]).sum() < ENOUGH:
        forecasts = _cross_validated(inputs) or forecasts
    if section := _against_observed(inputs, forecasts):
        return section
    raise Unavailable(f"This needs a finished trial with a prediction, or {2 * ENOUGH} shots with {goal}.")


def _against_observed(inputs: Inputs, forecasts: _Forecasts) -> Section | None:
    names = [name for name, mean in forecasts.means.items() if np.isfinite(mean + forecasts.shots[name]).any()]
    if not names:
        return None
    charts = [_scatter(inputs, forecasts, name) for name in names[:MAX_CHARTS]]
    caption = f"{forecasts.how} A prediction is the mean of many shots, so single shots scatter around the line."
    return Section(caption + some_of(MAX_CHARTS, len(names), "outcomes"), charts, _calibration(inputs))


def _stored(inputs: Inputs) -> _Forecasts:
    shots = usable(inputs.own)
    shots = shots[shots["shot"] <= len(inputs.trials)]
    said = [_foretold(inputs, number).get("outcomes", {}) for number in shots["shot"]]
    means = {name: np.array([one.get(name, {}).get("mean") for one in said], float) for name in inputs.config.modelled}
    return _Forecasts(shots, means, "Each prediction was stored before its shot was fired.")


def _cross_validated(inputs: Inputs) -> _Forecasts | None:
    model = inputs.model
    if len(model.data.outcomes[inputs.config.lead]) < 2 * ENOUGH:
        return None
    shots = cross_validate(model, inputs.method.refit, MOST_VALIDATED)
    means = {name: shots[f"{name}.predicted"].to_numpy() for name in model.outcomes}
    return _Forecasts(shots, means, f"Cross-validation: each of {len(shots):,} shots, by a model that had not seen it.")


def _scatter(inputs: Inputs, forecasts: _Forecasts, name: str) -> Chart:
    config, mean = inputs.config, forecasts.means[name]
    known = np.isfinite(mean + forecasts.shots[name].to_numpy(float))
    shots, mean = forecasts.shots[known], mean[known]
    seen = shots[name].to_numpy(float)
    miss = quantity(config, name, float(np.median(np.abs(seen - mean))), 2)
    x, y = (Axis.of(f"{side} {name}", config.outcomes[name]) for side in ("predicted", "observed"))
    chart = Chart(name, x, y, f"Median miss {miss.split()[0]}", inputs.origin(shots["dataset"].unique()))
    add_shots(chart, config, shots, mean, seen, bounds=lower_bounds(shots, name))
    chart.add_diagonal("as predicted")
    chart.alt = f"Observed against predicted {name} in {counted(len(seen))}, with a median miss of {miss}."
    return chart


def _calibration(inputs: Inputs) -> list[Table]:
    name = inputs.config.lead
    goal, shots = inputs.config.outcomes[name], _stored(inputs).shots
    said = [_foretold(inputs, number).get("success", {}).get("chance") for number in shots["shot"]]
    chance, seen = np.array(said, float), shots[name].to_numpy(float)
    rows = np.flatnonzero(np.isfinite(chance + seen))
    if goal.success_at is None or len(rows) < ENOUGH:
        return []
    groups = np.array_split(rows[np.argsort(chance[rows])], min(len(rows) // ENOUGH, 3))
    table = [
        [f"{len(some):,}", f"{chance[some].mean():.0%}", f"{success_rate(goal, seen[some]):.0%}"] for some in groups
    ]
    return [Table("Success, from the least to the most promising trials", ["Trials", "Predicted", "Observed"], table)]


def _foretold(inputs: Inputs, number: int) -> dict[str, Any]:
    """A trial's prediction says nothing of another setting that a person fired in its place."""
    trial = inputs.trials[number - 1]
    return {} if trial.proposed else trial.prediction
