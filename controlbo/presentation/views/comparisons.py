"""The views of stored replays and simulated campaigns."""

from typing import Any

import numpy as np
import pandas as pd

from controlbo.evaluation.runs import summaries
from controlbo.evaluation.statistics import interval
from controlbo.phrasing import SCORES, extent, score_table, scores_shown, seeds_behind, subject
from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import unit_of, written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.parts import Section, Table
from controlbo.results import Comparison, Replay

LOOK_BACK = 20  # summaries
MAX_REPLAYS = 3
MAX_POINTS = 200
_LINES = "Lines are means over seeds, and bands are their 95% intervals."


def regret(inputs: Inputs) -> Section | None:
    latest: dict[str, tuple[Replay, bool]] = {}
    for stored, changed in _summaries(inputs, "replay", LOOK_BACK):
        latest.setdefault(stored["dataset"] + ", in time order" * stored["chronological"], (stored, changed))
    if not latest:
        return None
    charts, tables = [], []
    for pool, (result, changed) in list(latest.items())[:MAX_REPLAYS]:
        chart, meaning = _chart(inputs, result, pool, inputs.origin([result["dataset"]]))
        chart.subject = pool
        charts.append(chart)
        tables.append(_scores(inputs, result, changed))
    return Section(f"The latest replay of each pool. {meaning} {_LINES}", charts, tables)


def simulated_campaigns(inputs: Inputs) -> Section | None:
    if not (found := _summaries(inputs, "simulation", 1)):
        return None
    [(result, changed)] = found
    chart, meaning = _chart(inputs, result, result["adapter"], "simulated data")
    charts = [chart] * bool(chart.series)
    caption = f"The latest simulation. {meaning} {_LINES * len(charts)} {result.get('note', '')}"
    return Section(caption, charts, [_scores(inputs, result, changed)])


def _summaries(inputs: Inputs, source: str, count: int) -> list[tuple[Any, bool]]:
    return summaries(inputs.history.store, inputs.config.name, source, count, inputs.kind.settings())


def _chart(inputs: Inputs, result: Comparison, title: str, origin: str) -> tuple[Chart, str]:
    """Gives the chart of each method's score by step, and a sentence for the caption."""
    unit, meaning = unit_of(inputs.config, result["objective"]), ""
    if result["scoring"] == "log_error":
        curves = {name: runs.iloc[:, 1:] for name, runs in _gathered(result, "curve").items()}
        step, y = "generation", Axis("mean log10 error")
    elif result["scoring"] == "regret":
        curves = _gathered(result, "regrets")
        step, y = "query", Axis("regret of the recommendation", scale="symlog")
        meaning = "Regret is the leader's gap, plus the follower's gap, plus the violations."
    elif result["scoring"] == "leader_gets":
        curves = {}  # only the last recommendation is scored
        step, y = "query", Axis(result["objective"], unit)
    elif result["source"] == "replay":
        curves = {name: runs.cumsum(axis=1) for name, runs in _gathered(result, "regrets").items()}
        step, y = "pick", Axis("cumulative regret", unit)
        meaning = "Regret is the gap to the best recorded shot on offer."
    else:
        curves = {name: runs.T.expanding().mean().T for name, runs in _gathered(result, "outcomes").items()}
        step, y = "shot", Axis(f"mean so far of {result['objective']}", unit)
    chart = Chart("", Axis(step, scale="count"), y, title, origin, True, f"Over {extent(result)}: {_ends(result)}.")
    for shade, (name, runs) in enumerate((name, runs.to_numpy()) for name, runs in curves.items() if runs.size):
        steps = np.unique(np.linspace(0, runs.shape[1] - 1, MAX_POINTS).round().astype(int))
        columns = [column[~np.isnan(column)] for column in runs.T[steps]]
        low, high = np.array([interval(column) or [np.nan] * 2 for column in columns]).T
        chart.add("band", "", steps + 1, low, high, shade=shade)
        chart.add("marked line", name, steps + 1, [one.mean() if len(one) else np.nan for one in columns], shade=shade)
    return chart, meaning


def _gathered(result: Comparison, key: str) -> dict[str, pd.DataFrame]:
    """Each method's (runs, steps). NaN marks a run that has no value yet."""
    methods = result["methods"].items()
    return {name: pd.DataFrame([run.get(key, []) for run in own["runs"]], dtype=float) for name, own in methods}


def _ends(result: Comparison) -> str:
    key = scores_shown(result["methods"][result["paired_with"]])[1]
    return f"{SCORES[key][0]} " + ", ".join(f"{name} {written(own[key], 3)}" for name, own in result["methods"].items())


def _scores(inputs: Inputs, result: Comparison, changed: bool) -> Table:
    title = f"{subject(result, inputs.heading(result['objective']))} {extent(result)}; {seeds_behind(result)}"
    headers, rows = score_table(result)
    title += ". The campaign file or its model has changed since" * changed
    return Table(title, [header[0].upper() + header[1:] for header in headers], rows)
