"""The views of stored replays and simulated campaigns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from controlbo.evaluation.fingerprint import digest
from controlbo.evaluation.ledger import REPLAY_ARTIFACT, SIMULATION_ARTIFACT
from controlbo.evaluation.statistics import interval
from controlbo.report import drawing
from controlbo.report.material import Material
from controlbo.report.parts import Chart, Section, Table, Unavailable, counted, spanned, written
from experiments_db.artifacts import latest_details
from experiments_db.records import Array

LOOK_BACK = 20  # summaries
MAX_REPLAYS = 3
MAX_POINTS = 200
_SCORES = {
    "success_rate": "Success",
    "feasible_rate": "Feasible",
    "mean_outcome": "Mean",
    "best_outcome": "Best",
    "cumulative_regret": "Regret",
}


def regret(material: Material) -> Section | None:
    latest: dict[str, dict[str, Any]] = {}
    for stored in latest_details(material.history.store, material.config.name, REPLAY_ARTIFACT, LOOK_BACK):
        result = stored["result"]
        latest.setdefault(result["dataset"] + ", in time order" * result["chronological"], stored)
    if not latest and material.imported.empty:
        return None
    if not latest:
        raise Unavailable("No replay is stored. `controlbo replay` compares methods on the recorded shots.")
    charts, tables = [], []
    for pool, stored in list(latest.items())[:MAX_REPLAYS]:
        result = stored["result"]
        figure, axes = drawing.canvas(material.origin([result["dataset"]]), pool, drawing.WIDE)
        methods = result["methods"]
        _curves(
            axes, {name: np.cumsum([run["regrets"] for run in own["runs"]], axis=1) for name, own in methods.items()}
        )
        axes.set_ylabel(drawing.label("cumulative regret", material.unit(result["objective"])))
        drawing.whole_numbers(axes, "pick")
        drawing.legend(figure)
        ends = ", ".join(f"{name} {written(own['cumulative_regret'], 3)}" for name, own in methods.items())
        charts.append(Chart(figure, f"Cumulative regret after {result['steps']} picks from {pool}: {ends}.", pool))
        title = f"{counted(result['steps'], 'pick')} from {counted(result['pool'], 'shot')} of {pool}"
        tables.append(_scores(material, stored, title, "cumulative_regret"))
    caption = (
        "The latest replay of each pool. Regret is the gap to the best recorded shot on offer, so lower is better. "
        "Lines are means over seeds, and bands are their 95% intervals."
    )
    return Section(caption, charts, tables)


def simulated_campaigns(material: Material) -> Section | None:
    found = latest_details(material.history.store, material.config.name, SIMULATION_ARTIFACT, 1)
    if not found:
        return None
    result = found[0]["result"]
    goal, methods = result["objective"], result["methods"]
    figure, axes = drawing.canvas("simulated data", result["adapter"], drawing.WIDE)
    outcomes = {
        name: pd.DataFrame([run["outcomes"] for run in own["runs"]], dtype=float) for name, own in methods.items()
    }
    _curves(axes, {name: table.T.expanding().mean().T.to_numpy() for name, table in outcomes.items()})
    axes.set_ylabel(drawing.label(goal, material.unit(goal), "mean so far of "))
    drawing.whole_numbers(axes, "shot")
    drawing.legend(figure)
    ends = ", ".join(f"{name} {written(own['mean_outcome'], 3)}" for name, own in methods.items())
    chart = Chart(figure, f"Mean {goal} over {counted(result['shots'], 'simulated shot')}: {ends}.")
    key = "success_rate" if "success_rate" in methods[result["paired_with"]] else "mean_outcome"
    table = _scores(material, found[0], counted(result["shots"], "simulated shot"), key)
    caption = "The latest `controlbo simulate`. Lines are means over seeds, and bands are their 95% intervals."
    return Section(caption, [chart], [table])


def _curves(axes: Axes, methods: Mapping[str, Array]) -> None:
    """Each method's (runs, steps). NaN marks a run that has no value yet."""
    for i, (name, runs) in enumerate(methods.items()):
        steps = np.unique(np.linspace(0, runs.shape[1] - 1, MAX_POINTS).round().astype(int))
        columns = [column[~np.isnan(column)] for column in runs.T[steps]]
        means = [column.mean() if len(column) else np.nan for column in columns]
        low, high = np.array([interval(column) or [np.nan] * 2 for column in columns]).T
        style = drawing.series(i)
        axes.fill_between(steps + 1, low, high, color=style["color"], alpha=0.13, linewidth=0)
        axes.plot(steps + 1, means, label=name, markersize=4.5, markevery=1 + len(steps) // 16, **style)


def _scores(material: Material, stored: Mapping[str, Any], title: str, paired: str) -> Table:
    result = stored["result"]
    first = result["methods"][result["paired_with"]]
    keys = [key for key in _SCORES if key in first and not (key == "best_outcome" and "success_rate" in first)]
    rows = []
    for name, own in result["methods"].items():
        gap = own.get("paired", {}).get(paired, {})
        cells = [spanned(own[key], own["intervals"][key], key.endswith("_rate")) for key in keys]
        rows.append([name, *cells, spanned(gap.get("difference"), gap.get("interval"), paired.endswith("_rate"))])
    title = (
        f"{material.heading(result['objective'])} over {title}; {counted(len(first['runs']), 'seed')}, 95% intervals"
    )
    if stored["settings"] != digest(material.workshop.settings()):
        title += ". The campaign file or its model has changed since"
    headers = ["Method", *(_SCORES[key] for key in keys), f"{_SCORES[paired]} less that of {result['paired_with']}"]
    return Table(title, headers, rows)
