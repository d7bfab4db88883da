"""The views of the shots themselves, which need no model."""

import numpy as np
import pandas as pd

from controlbo.phrasing import counted
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import quantity, written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.marks import add_shots, links_to
from controlbo.presentation.parts import Section, Unavailable, some_of
from experiments_db.vocabulary.columns import not_fired, usable
from experiments_db.vocabulary.problem import MEASURED
from experiments_db.vocabulary.records import ENDED
from experiments_db.vocabulary.verdicts import constraint_verdicts, lower_bounds

MAX_CHARTS = 6
MAX_INPUTS = 12
MAX_DATASETS = 4
TREND_FROM = 60  # shots


def _taken(inputs: Inputs) -> list[pd.DataFrame]:
    """Gives the campaign's own shots if it has any, and then each imported dataset, the latest first."""
    own = inputs.own[inputs.own["state"].isin(ENDED) & ~not_fired(inputs.own)]
    recorded = [shots for _, shots in inputs.imported.groupby("dataset", sort=False)][::-1]
    names = list(inputs.config.outcomes)
    if not (groups := [own] * bool(len(own)) + [shots for shots in recorded if shots[names].notna().any(axis=None)]):
        raise Unavailable("No shot has a result yet.")
    return groups


def _by_shot(inputs: Inputs, dataset: str, subject: str, y: Axis, wide: bool) -> Chart:
    own = dataset == inputs.config.name
    x = Axis("trial" if own else "shot", scale="count")
    return Chart(subject, x, y, "This campaign" if own else dataset, inputs.origin([dataset]), wide)


def outcomes(inputs: Inputs, best_so_far: bool = False) -> Section | None:
    config = inputs.config
    if not (names := list(dict.fromkeys([*config.goals[:1], *config.critical, *config.goals, *config.modelled]))):
        return None
    groups, charts = _taken(inputs), []
    for shots in groups[:MAX_DATASETS]:
        for name in names[: MAX_CHARTS if shots is groups[0] else 1]:
            if shots[name].notna().any() or (name == names[0] and (shots["state"] == "failed").any()):
                charts.append(_outcome(inputs, shots, name, best_so_far))
    caption = "Each shot in order. A lower bound is a censored shot: the true value is at least that."
    caption += some_of(MAX_CHARTS, len(names), "outcomes") + some_of(MAX_DATASETS, len(groups), "datasets")
    return Section(caption, charts)


def _outcome(inputs: Inputs, shots: pd.DataFrame, name: str, best_so_far: bool) -> Chart:
    config, dataset = inputs.config, shots["dataset"].iloc[0]
    outcome = config.outcomes[name]
    chart = _by_shot(inputs, dataset, f"{name}, {dataset}", Axis.of(name, outcome), wide=True)
    chart.add_limits(outcome)
    x, bounds = shots["shot"].to_numpy(), lower_bounds(shots, name)
    y, counts = add_shots(chart, config, shots, x, shots[name].to_numpy(float), bounds=bounds)
    amended = counts & shots["shot"].isin([one.shot for one in inputs.corrected if one.dataset == dataset]).to_numpy()
    chart.add("amended", "amended", x[amended], y[amended])
    failed = (shots["state"] == "failed").to_numpy(bool, na_value=False) & np.isnan(y)
    if dataset == config.name:  # a trial fails only for the outcome that it wanted
        failed = failed & np.array([name in inputs.trials[number - 1].wanted for number in x])
    links = links_to(shots[failed])
    chart.add("failed", "failed", x[failed], [0.04] * len(links), links=links, labels=[""] * len(links))
    good = counts & constraint_verdicts(config, shots).met
    if counts.sum() >= TREND_FROM:
        window = int(counts.sum()) // 10
        trend = pd.Series(y[counts]).rolling(window, center=True, min_periods=window // 2).mean()
        chart.add("trend", f"mean of {window:,} shots", x[counts], trend)
    elif best_so_far and outcome.goal and outcome.ceiling is None and good.sum() > 1:
        best = outcome.sign * np.maximum.accumulate(outcome.sign * y[good])
        chart.add("steps", "best so far", [*x[good], x[-1]], [*best, best[-1]])
    chart.alt = f"{name} in {counted(len(x))} of {dataset}: {failed.sum():,} failed, {bounds.sum():,} lower bounds."
    if counts.any():
        chart.alt += f" It runs from {written(y[counts].min())} to {quantity(config, name, y[counts].max())}."
    return chart


def parameters(inputs: Inputs) -> Section:
    config, shots, charts = inputs.config, _taken(inputs)[0], []
    dataset, values = shots["dataset"].iloc[0], inputs.space.values(shots)
    values[inputs.space.absent(values)] = np.nan
    for column, (name, declared) in enumerate(list(config.inputs.items())[:MAX_INPUTS]):
        chart = _by_shot(inputs, dataset, name, Axis.of(name, declared), wide=False)
        if declared.numeric:
            chart.y.spans = list(declared.bounds)
        add_shots(chart, config, shots, shots["shot"].to_numpy(), values[:, column], "shot")
        chart.alt = f"{name} in {counted(len(shots))} of {dataset}."
        charts += [chart] * bool(chart.series)
    return Section("Each axis spans today's bounds." + some_of(MAX_INPUTS, len(config.inputs), "inputs"), charts)


def delivery(inputs: Inputs) -> Section | None:
    config, space = inputs.config, inputs.space
    for shots in (usable(inputs.own), usable(inputs.imported)):
        commanded, measured = space.values(shots), space.values(shots, MEASURED)
        known = ~np.isnan(commanded + measured)
        # An observed reply was never commanded.
        if columns := [i for i, name in enumerate(space.names) if known[:, i].any() and name not in config.observed]:
            break
    else:
        return None
    charts = []
    for column in columns[:MAX_CHARTS]:
        name, variable = space.names[column], space.variables[column]
        chart = Chart(name, Axis.of(f"commanded {name}", variable), Axis.of(f"measured {name}", variable))
        chart.origin = inputs.origin(shots["dataset"][known[:, column]].unique())
        _, counts = add_shots(chart, config, shots, commanded[:, column], measured[:, column], "shot")
        gaps = (measured - commanded)[counts, column]
        chart.title = f"{np.count_nonzero(gaps):,} of {len(gaps):,} differ"
        if variable.numeric and len(gaps):
            chart.title = f"Mean gap {quantity(config, name, float(gaps.mean()), 2)}"
        chart.add_diagonal("as commanded")
        chart.alt = f"Measured against commanded {name} in {counted(len(gaps))}. {chart.title}."
        charts.append(chart)
    whose = "this campaign's" if shots["dataset"].iloc[0] == config.name else "the recorded"
    caption = f"What the hardware delivered in {whose} shots. Models learn from the measured value."
    return Section(caption + some_of(MAX_CHARTS, len(columns), "inputs"), charts)
