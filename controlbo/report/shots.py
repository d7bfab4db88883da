"""The views of the shots themselves, which need no model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from controlbo.phrasing import counted
from controlbo.report import drawing
from controlbo.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, canvas, dots, pinned, scale
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Unavailable, some_of, with_unit
from controlbo.space.coordinates import Space
from experiments_db.queries.views import read_records
from experiments_db.vocabulary.columns import not_fired, usable
from experiments_db.vocabulary.problem import MEASURED
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds

MAX_CHARTS = 6
MAX_DATASETS = 3
TREND_FROM = 60  # shots


def outcome_by_shot(inputs: ReportInputs, best_so_far: bool = False) -> Section | None:
    config = inputs.config
    if not (names := list(dict.fromkeys(config.goals + config.modelled))):
        return None
    own = inputs.own[inputs.own["state"].isin(["completed", "failed"]) & ~not_fired(inputs.own)]
    recorded = [shots for _, shots in inputs.imported.groupby("dataset", sort=False)]
    recorded = [shots for shots in recorded if shots[names].notna().any(axis=None)][::-1]
    groups = [own] * bool(len(own)) + recorded
    if not groups:
        raise Unavailable("No shot has a result yet.")
    with inputs.history.store.reading() as connection:
        amended = read_records(connection, "amendments")
    charts = []
    for shots in groups[: MAX_DATASETS + 1]:
        dataset = shots["dataset"].iloc[0]
        corrected = shots["shot"].isin(amended["shot"][amended["dataset"] == dataset]).to_numpy()
        for name in names[: MAX_CHARTS if shots is groups[0] else 1]:
            if shots[name].notna().any() or (shots is own and name == names[0]):
                charts.append(_by_shot(inputs, shots, name, corrected, best_so_far))
    caption = "Each shot in order. A lower bound is a censored shot: the true value is at least that."
    caption += some_of(MAX_CHARTS, len(names), "outcomes") + some_of(MAX_DATASETS + 1, len(groups), "datasets")
    return Section(caption, charts)


def _by_shot(inputs: ReportInputs, shots: pd.DataFrame, name: str, corrected: Array, best_so_far: bool) -> Chart:
    config, dataset = inputs.config, shots["dataset"].iloc[0]
    outcome, own = config.outcomes[name], dataset == config.name
    figure, axes = canvas(inputs.origin([dataset]), "This campaign" if own else dataset, drawing.WIDE)
    x, raw = shots["shot"].to_numpy(), shots[name].to_numpy(float)
    y, junk = pinned(raw, outcome.log)
    excluded, bound = ~shots.index.isin(usable(shots).index), lower_bounds(shots, name)
    counts = ~np.isnan(y) & ~excluded & ~junk
    feasible, broke = constraint_verdicts(config, shots)
    kinds = (
        ("result", counts & ~bound & ~broke, "o", BLUE),
        ("lower bound", counts & bound & ~broke, "^", GREEN),
        ("broke a constraint", counts & broke, "s", ORANGE),
    )
    for kind, rows, marker, colour in kinds:
        dots(axes, x[rows], y[rows], kind, len(x), marker=marker, color=colour)
    hollow: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 1.1, "alpha": 1}
    for kind, rows, marker, colour, size in (
        ("off the scale", junk & ~excluded, "*", PURPLE, 9),
        ("excluded", excluded & ~np.isnan(y), "o", GREY, 6),
        ("amended", corrected & counts, "D", INK, 8),
    ):
        dots(axes, x[rows], y[rows], kind, marker=marker, color=colour, markersize=size, **hollow)
    failed = (shots["state"] == "failed").to_numpy(bool, na_value=False)
    if own:  # a trial fails only for the outcome that it wanted
        failed = failed & np.array([name in inputs.trials[number - 1].wanted for number in x])
    _failures(axes, x[failed], len(x))
    if counts.sum() >= TREND_FROM:
        window = int(counts.sum()) // 10
        trend = pd.Series(y[counts]).rolling(window, center=True, min_periods=window // 2).mean()
        axes.plot(x[counts], trend, color=INK, linewidth=1.3, label=f"mean of {window:,} shots")
    elif best_so_far and outcome.goal and outcome.ceiling is None and (good := counts & feasible).sum() > 1:
        best = outcome.sign * np.maximum.accumulate(outcome.sign * y[good])
        axes.step([*x[good], x[-1]], [*best, best[-1]], where="post", color=INK, linewidth=1, label="best so far")
    drawing.thresholds(axes, outcome)
    drawing.whole_numbers(axes, "trial" if own else "shot")
    scale(axes, "y", name, outcome)
    if failed.any():
        axes.margins(y=0.14)
    drawing.legend(figure)
    alt = f"{name} in {counted(len(x), 'shot')} of {dataset}: {failed.sum():,} failed, {bound.sum():,} lower bounds."
    if counts.any():
        alt += f" It runs from {with_unit(y[counts].min(), '')} to {with_unit(y[counts].max(), outcome.unit)}."
    return Chart(figure, alt, f"{name}, {dataset}")


def _failures(axes: Axes, numbers: Array, crowd: int) -> None:
    """Along the foot of the axes, since they have no value."""
    style = {"marker": "x", "color": RED, "markeredgewidth": 1.5, "transform": axes.get_xaxis_transform()}
    dots(axes, numbers, np.full(len(numbers), 0.04), "failed", crowd, **style)


def commanded_and_measured(inputs: ReportInputs) -> Section | None:
    config, space = inputs.config, Space(inputs.config)
    pairs = []
    for shots in (usable(inputs.own), usable(inputs.imported)):
        commanded, measured = space.values(shots), space.values(shots, MEASURED)
        for i, name in enumerate(space.names):
            both = ~np.isnan(commanded[:, i] + measured[:, i])
            if both.any() and name not in config.observed:  # an observed reply was never commanded
                pairs.append((name, commanded[both, i], measured[both, i], shots["dataset"][both].unique()))
        if pairs:
            break
    else:
        return None
    charts = []
    for name, wanted, got, datasets in pairs[:MAX_CHARTS]:
        variable = config.inputs[name]
        (x, junk_x), (y, junk_y) = (pinned(values, variable.log) for values in (wanted, got))
        junk = junk_x | junk_y
        summary = f"{(got != wanted).sum():,} of {len(got):,} differ"
        if variable.numeric and not junk.all():
            summary = f"Mean gap {with_unit(float((got - wanted)[~junk].mean()), variable.unit, 2)}"
        figure, axes = canvas(inputs.origin(datasets), summary)
        dots(axes, x[~junk], y[~junk], counted(int((~junk).sum()), "shot"))
        dots(axes, x[junk], y[junk], "off the scale", marker="*", color=PURPLE, markersize=9)
        ends = [min(x.min(), y.min()), max(x.max(), y.max())]
        axes.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", label="as commanded", zorder=1)
        scale(axes, "x", name, variable, "commanded ")
        scale(axes, "y", name, variable, "measured ")
        drawing.legend(figure)
        charts.append(
            Chart(figure, f"Measured against commanded {name} in {counted(len(x), 'shot')}. {summary}.", name)
        )
    whose = "this campaign's" if config.name in pairs[0][3] else "the recorded"
    caption = f"What the hardware delivered in {whose} shots. Models learn from the measured value."
    return Section(caption + some_of(MAX_CHARTS, len(pairs), "inputs"), charts)
