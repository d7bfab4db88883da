"""The views of stored replays and simulated campaigns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from controlbo.evaluation.runs import summaries
from controlbo.evaluation.statistics import interval
from controlbo.phrasing import SCORES, counted, extent, score_table, scores_shown, seeds_behind, subject
from controlbo.report import drawing
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section, Table, Unavailable, written
from controlbo.results import Comparison, Replay

LOOK_BACK = 20  # summaries
MAX_REPLAYS = 3
MAX_POINTS = 200
_LINES = "Lines are means over seeds, and bands are their 95% intervals."


def regret(inputs: ReportInputs) -> Section | None:
    latest: dict[str, tuple[Replay, bool]] = {}
    for stored, changed in _summaries(inputs, "replay", LOOK_BACK):
        latest.setdefault(stored["dataset"] + ", in time order" * stored["chronological"], (stored, changed))
    if not latest and inputs.imported.empty:
        return None
    if not latest:
        raise Unavailable("No replay is stored. `controlbo replay` compares methods on the recorded shots.")
    charts, tables = [], []
    for pool, (result, changed) in list(latest.items())[:MAX_REPLAYS]:
        figure, axes = drawing.canvas(inputs.origin([result["dataset"]]), pool, drawing.WIDE)
        meaning = _DRAW[result["source"], result["scoring"]](axes, result, inputs.unit(result["objective"]))
        drawing.legend(figure)
        charts.append(Chart(figure, f"After {counted(result['steps'], 'pick')} from {pool}: {_ends(result)}.", pool))
        tables.append(_scores(inputs, result, changed))
    return Section(f"The latest replay of each pool. {meaning} {_LINES}", charts, tables)


def simulated_campaigns(inputs: ReportInputs) -> Section | None:
    if not (found := _summaries(inputs, "simulation", 1)):
        return None
    [(result, changed)] = found
    figure, axes = drawing.canvas("simulated data", result["adapter"], drawing.WIDE)
    meaning = _DRAW[result["source"], result["scoring"]](axes, result, inputs.unit(result["objective"]))
    drawing.legend(figure)
    charts = [Chart(figure, f"Over {extent(result)}: {_ends(result)}.")] * bool(axes.lines)
    caption = f"The latest `controlbo simulate`. {meaning} {_LINES * len(charts)} {result.get('note', '')}"
    return Section(caption, charts, [_scores(inputs, result, changed)])


def _summaries(inputs: ReportInputs, source: str, count: int) -> list[tuple[Any, bool]]:
    return summaries(inputs.history.store, inputs.config.name, source, count, inputs.kind.settings())


def _cumulative_regret(axes: Axes, result: Comparison, unit: str) -> str:
    curves = {name: runs.cumsum(axis=1) for name, runs in _gathered(result, "regrets").items()}
    _curves(axes, curves, "pick", drawing.label("cumulative regret", unit))
    return "Regret is the gap to the best recorded shot on offer."


def _mean_so_far(axes: Axes, result: Comparison, unit: str) -> str:
    curves = {name: runs.T.expanding().mean().T for name, runs in _gathered(result, "outcomes").items()}
    _curves(axes, curves, "shot", drawing.label(result["objective"], unit, "mean so far of "))
    return ""


def _recommendation_regret(axes: Axes, result: Comparison, unit: str) -> str:
    _curves(axes, _gathered(result, "regrets"), "query", "regret of the recommendation")
    if (top := axes.get_ylim()[1]) > 0:
        axes.set_yscale("symlog", linthresh=10.0 ** np.floor(np.log10(top) - 3), linscale=0.5)
        axes.set_ylim(0, top)
        axes.yaxis.set_major_formatter("{x:g}")
    return "Regret is the leader's gap, plus the follower's gap, plus the violations."


def _log_error(axes: Axes, result: Comparison, unit: str) -> str:
    curves = {name: runs.iloc[:, 1:] for name, runs in _gathered(result, "curve").items()}
    _curves(axes, curves, "generation", "mean log10 error")
    return ""


# By source and scoring. Each draws its curves, and gives a sentence for the caption.
_DRAW = {
    ("replay", "outcomes"): _cumulative_regret,
    ("replay", "regret"): _recommendation_regret,
    ("simulation", "outcomes"): _mean_so_far,
    ("simulation", "regret"): _recommendation_regret,
    ("simulation", "log_error"): _log_error,
}


def _gathered(result: Comparison, key: str) -> dict[str, pd.DataFrame]:
    """Each method's (runs, steps). NaN marks a run that has no value yet."""
    methods = result["methods"].items()
    return {name: pd.DataFrame([run.get(key, []) for run in own["runs"]], dtype=float) for name, own in methods}


def _ends(result: Comparison) -> str:
    key = scores_shown(result["methods"][result["paired_with"]])[1]
    return f"{SCORES[key][0]} " + ", ".join(f"{name} {written(own[key], 3)}" for name, own in result["methods"].items())


def _curves(axes: Axes, methods: Mapping[str, pd.DataFrame], step: str, label: str) -> None:
    axes.set_ylabel(label)
    drawing.whole_numbers(axes, step)
    for i, (name, runs) in enumerate((name, runs.to_numpy()) for name, runs in methods.items() if runs.size):
        steps = np.unique(np.linspace(0, runs.shape[1] - 1, MAX_POINTS).round().astype(int))
        columns = [column[~np.isnan(column)] for column in runs.T[steps]]
        means = [column.mean() if len(column) else np.nan for column in columns]
        low, high = np.array([interval(column) or [np.nan] * 2 for column in columns]).T
        style = drawing.series(i)
        axes.fill_between(steps + 1, low, high, color=style["color"], alpha=0.13, linewidth=0)
        axes.plot(steps + 1, means, label=name, markersize=4.5, markevery=1 + len(steps) // 16, **style)


def _scores(inputs: ReportInputs, result: Comparison, changed: bool) -> Table:
    title = f"{subject(result, inputs.heading(result['objective']))} {extent(result)}; {seeds_behind(result)}"
    headers, rows = score_table(result)
    title += ". The campaign file or its model has changed since" * changed
    return Table(title, [header[0].upper() + header[1:] for header in headers], rows)
