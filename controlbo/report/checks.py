"""The views that hold models to what really happened."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from controlbo.phrasing import counted
from controlbo.report import drawing
from controlbo.report.drawing import BLUE, GREEN, GREY, PURPLE, canvas, dots, label, pinned, scale
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Table, Unavailable, some_of, with_unit, written
from controlbo.surrogates.priors.dynamics.verdict import verdict
from controlbo.surrogates.validation import cross_validate
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import lower_bounds, success_rate

ENOUGH = 5  # stored predictions, and also half of the shots to validate on
MOST_VALIDATED = 100  # shots, after which no further fold is fitted
MAX_CHARTS = 6
ROLLOUTS = 3


@dataclass(frozen=True)
class _Forecasts:
    shots: pd.DataFrame
    means: dict[str, Array]  # by outcome; NaN where there was none
    how: str


def stored_predictions(inputs: ReportInputs) -> Section | None:
    return _against_observed(inputs, _stored(inputs))


def stored_or_validated_predictions(inputs: ReportInputs) -> Section:
    goal, forecasts = inputs.config.goals[0], _stored(inputs)
    if np.isfinite(forecasts.means[goal] + forecasts.shots[goal]).sum() < ENOUGH:
        forecasts = _cross_validated(inputs) or forecasts
    if section := _against_observed(inputs, forecasts):
        return section
    raise Unavailable(f"This needs a finished trial with a prediction, or {2 * ENOUGH} shots with {goal}.")


def _against_observed(inputs: ReportInputs, forecasts: _Forecasts) -> Section | None:
    names = [name for name, mean in forecasts.means.items() if np.isfinite(mean + forecasts.shots[name]).any()]
    if not names:
        return None
    charts = [_scatter(inputs, forecasts, name) for name in names[:MAX_CHARTS]]
    caption = f"{forecasts.how} A prediction is the mean of many shots, so single shots scatter around the line."
    return Section(caption + some_of(MAX_CHARTS, len(names), "outcomes"), charts, _calibration(inputs))


def _stored(inputs: ReportInputs) -> _Forecasts:
    shots = usable(inputs.own)
    shots = shots[shots["shot"] <= len(inputs.trials)]
    said = [_foretold(inputs, number).get("outcomes", {}) for number in shots["shot"]]
    means = {name: np.array([one.get(name, {}).get("mean") for one in said], float) for name in inputs.config.modelled}
    return _Forecasts(shots, means, "Each prediction was stored before its shot was fired.")


def _cross_validated(inputs: ReportInputs) -> _Forecasts | None:
    model = inputs.model
    if len(model.data.outcomes[inputs.config.goals[0]]) < 2 * ENOUGH:
        return None
    shots = cross_validate(model, inputs.method.refit, MOST_VALIDATED)
    means = {name: shots[f"{name}.predicted"].to_numpy() for name in model.outcomes}
    return _Forecasts(shots, means, f"Cross-validation: each of {len(shots):,} shots, by a model that had not seen it.")


def _scatter(inputs: ReportInputs, forecasts: _Forecasts, name: str) -> Chart:
    outcome, mean = inputs.config.outcomes[name], forecasts.means[name]
    known = np.isfinite(mean + forecasts.shots[name].to_numpy(float))
    shots, mean = forecasts.shots[known], mean[known]
    seen, bound = shots[name].to_numpy(float), lower_bounds(shots, name)
    miss = with_unit(float(np.median(np.abs(seen - mean))), outcome.unit, 2)
    figure, axes = canvas(inputs.origin(shots["dataset"].unique()), f"Median miss {miss.split()[0]}")
    (x, junk_x), (y, junk_y) = pinned(mean, outcome.log), pinned(seen, outcome.log)
    junk = junk_x | junk_y
    dots(axes, x[~bound & ~junk], y[~bound & ~junk], "result", len(x), color=BLUE)
    dots(axes, x[bound & ~junk], y[bound & ~junk], "lower bound", len(x), color=GREEN, marker="^")
    dots(axes, x[junk], y[junk], "off the scale", color=PURPLE, marker="*", markersize=9)
    ends = [min(x.min(), y.min()), max(x.max(), y.max())]
    axes.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", label="as predicted", zorder=1)
    scale(axes, "x", name, outcome, "predicted ")
    scale(axes, "y", name, outcome, "observed ")
    drawing.legend(figure)
    alt = f"Observed against predicted {name} in {counted(len(x), 'shot')}, with a median miss of {miss}."
    return Chart(figure, alt, name)


def _calibration(inputs: ReportInputs) -> list[Table]:
    name = inputs.config.goals[0]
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


def rollouts(inputs: ReportInputs) -> Section | None:
    config = inputs.config
    if config.method.dynamics is None:
        return None
    if (stored := inputs.kind.trainer().stored()) is None:
        raise Unavailable("The dynamics model is not trained yet. Run `controlbo train`.")
    stored.check_clock(inputs.history)
    from controlbo.surrogates.priors.dynamics.examples import example_rollouts

    shots, unseen = example_rollouts(inputs.history, stored, config.name, ROLLOUTS)
    hazards = [target for target in stored.targets if target.way == "hazard" and target.name in config.outcomes]
    if not shots:
        raise Unavailable("Every shot that the model was trained on has been excluded since.")
    states, charts = list(dict.fromkeys(name for one in shots for name in one.states)), []
    for name in states[:MAX_CHARTS]:
        figure, axes = canvas(inputs.origin(one.shot["dataset"] for one in shots))
        drawn = [(i, one, one.states[name]) for i, one in enumerate(shots) if name in one.states]
        for i, one, rollout in drawn:
            style = drawing.series(i)
            # A rollout assumes that no event has come, so it says nothing of what follows one.
            end = min((one.shot[target.name] / target.outcome.per_second for target in hazards), default=np.nan)
            rows = ~(one.time > max(end, one.time[1]))
            time, mean, half_width = one.time[rows], rollout.mean[rows], 1.645 * rollout.deviation[rows]
            axes.fill_between(time, mean - half_width, mean + half_width, color=style["color"], alpha=0.16, linewidth=0)
            axes.plot(time, mean, color=style["color"], linewidth=1.5)
            step, who = 1 + len(one.time) // 50, f"shot {one.shot['shot']} of {drawing.short(one.shot['dataset'], 18)}"
            dots(axes, time[::step], rollout.recorded[rows][::step], who, markersize=3.5, **style)
        axes.add_line(Line2D([], [], color=GREY, label="rollout"))
        unit = inputs.unit(name) or "as recorded"
        axes.set(xlabel="time (s)", ylabel=label(name, unit, "mean " * (drawn[0][2].channels > 1)))
        drawing.legend(figure)
        charts.append(Chart(figure, f"Rollouts of {name} beside its traces in {counted(len(drawn), 'shot')}.", name))
    figures = stored.details["validation"]
    table = [
        [name, written(own["error"], 3), written(own["error_if_nothing_changes"], 3), f"{own['coverage_90']:.0%}"]
        for name, own in figures["states"].items()
    ]
    caption = (
        f"Markers are recorded traces of shots that the model has {'never seen' if unseen else 'learned from'}. "
        "Each line is its rollout, with its 90% band, from the shot's start state and its actuators alone. Both end "
        "at the shot's event. " + " ".join(sentence for sentence, _ in verdict(config, stored.details))
    )
    headers = ["State", "RMS error", "If nothing changes", "Inside the 90% band"]
    summary = Table(f"Over {counted(figures['shots'], 'shot')}, each held back from its rollout", headers, table)
    return Section(caption + some_of(MAX_CHARTS, len(states), "states"), charts, [summary])


def _foretold(inputs: ReportInputs, number: int) -> dict[str, Any]:
    """A trial's prediction says nothing of another setting that a person fired in its place."""
    trial = inputs.trials[number - 1]
    return {} if trial.proposed else trial.prediction
