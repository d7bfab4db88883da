"""The views of the shots themselves, which need no model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from controlbo.evaluation.standing import meets_constraints
from controlbo.methods.space import Space
from controlbo.phrasing import counted
from controlbo.report import drawing
from controlbo.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, canvas, dots, pinned, scale
from controlbo.report.material import Material
from controlbo.report.parts import Chart, Section, Unavailable, some_of, with_unit
from experiments_db.columns import EXCLUDED, usable
from experiments_db.problem import AT_LEAST, MEASURED
from experiments_db.records import Array
from experiments_db.views import read_records

MAX_CHARTS = 6
MAX_DATASETS = 3
TREND_FROM = 60  # shots


def flags(shots: pd.DataFrame, column: str) -> Array:
    return shots[column].to_numpy(bool, na_value=False) if column in shots else np.zeros(len(shots), bool)


def outcome_by_shot(material: Material) -> Section | None:
    config = material.config
    if not (names := list(dict.fromkeys(config.goals + config.wanted))):
        return None
    own = material.own[material.own["state"].isin(["completed", "failed"])]
    recorded = [shots for _, shots in material.imported.groupby("dataset", sort=False)]
    recorded = [shots for shots in recorded if shots[names].notna().any(axis=None)][::-1]
    groups = [own] * bool(len(own)) + recorded
    if not groups:
        raise Unavailable("No shot has a result yet.")
    with material.history.store.reading() as connection:
        amended = read_records(connection, "amendments")
    charts = []
    for shots in groups[: MAX_DATASETS + 1]:
        dataset = shots["dataset"].iloc[0]
        corrected = shots["shot"].isin(amended["shot"][amended["dataset"] == dataset]).to_numpy()
        for name in names[: MAX_CHARTS if shots is groups[0] else 1]:
            if shots[name].notna().any() or (shots is own and name == names[0]):
                charts.append(_course(material, shots, name, corrected))
    caption = "Each shot in order. A lower bound is a censored shot: the true value is at least that."
    caption += some_of(MAX_CHARTS, len(names), "outcomes") + some_of(MAX_DATASETS + 1, len(groups), "datasets")
    return Section(caption, charts)


def _course(material: Material, shots: pd.DataFrame, name: str, corrected: Array) -> Chart:
    config, dataset = material.config, shots["dataset"].iloc[0]
    outcome, own = config.outcomes[name], dataset == config.name
    figure, axes = canvas(material.origin([dataset]), "This campaign" if own else dataset, drawing.WIDE)
    x, raw = shots["shot"].to_numpy(), shots[name].to_numpy(float)
    y, junk = pinned(raw, outcome.log)
    excluded, bound = flags(shots, EXCLUDED), flags(shots, name + AT_LEAST)
    counts = ~np.isnan(y) & ~excluded & ~junk
    feasible = meets_constraints(config, shots)
    judged = shots[[other for other in config.wanted if config.outcomes[other].constrained]].notna().all(axis=1)
    broke = ~feasible & judged.to_numpy()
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
    if own and config.bilevel:  # a query fails only for the outcome that it wanted
        failed = failed & np.array([name in material.trials[number - 1].wanted for number in x])
    _failures(axes, x[failed], len(x))
    if counts.sum() >= TREND_FROM:
        window = int(counts.sum()) // 10
        trend = pd.Series(y[counts]).rolling(window, center=True, min_periods=window // 2).mean()
        axes.plot(x[counts], trend, color=INK, linewidth=1.3, label=f"mean of {window:,} shots")
    elif material.family == "gp" and outcome.goal and outcome.ceiling is None and (good := counts & feasible).sum() > 1:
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


def commanded_and_measured(material: Material) -> Section | None:
    config, space = material.config, Space(material.config)
    pairs = []
    for shots in (usable(material.own), usable(material.imported)):
        commanded, measured = space.values(shots), space.values(shots, MEASURED)
        for i, name in enumerate(space.names):
            both = ~np.isnan(commanded[:, i] + measured[:, i])
            if both.any():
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
        figure, axes = canvas(material.origin(datasets), summary)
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
