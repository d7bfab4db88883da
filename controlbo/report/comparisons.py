"""The views of stored replays and simulated campaigns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from controlbo.evaluation.fingerprint import digest
from controlbo.evaluation.ledger import REPLAY_ARTIFACT, SIMULATION_ARTIFACT
from controlbo.evaluation.statistics import interval
from controlbo.phrasing import SCORES, counted, score_table, scores_shown, seeds_behind
from controlbo.report import drawing
from controlbo.report.material import Material
from controlbo.report.parts import Chart, Section, Table, Unavailable, written
from experiments_db.artifacts import latest_details
from experiments_db.records import Array

LOOK_BACK = 20  # summaries
MAX_REPLAYS = 3
MAX_POINTS = 200
_LINES = "Lines are means over seeds, and bands are their 95% intervals."
_BILEVEL_REGRET = "Regret is the leader's gap, plus the follower's gap, plus the violations."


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
        _draw(axes, material, result, "query" if "optimum" in result else "pick")
        drawing.legend(figure)
        charts.append(Chart(figure, f"After {result['steps']} picks from {pool}: {_ends(result)}.", pool))
        title = f"{counted(result['steps'], 'pick')} from {counted(result['pool'], 'shot')} of {pool}"
        tables.append(_scores(material, stored, title))
    meaning = _BILEVEL_REGRET if material.config.bilevel else "Regret is the gap to the best recorded shot on offer."
    return Section(f"The latest replay of each pool. {meaning} {_LINES}", charts, tables)


def simulated_campaigns(material: Material) -> Section | None:
    found = latest_details(material.history.store, material.config.name, SIMULATION_ARTIFACT, 1)
    if not found:
        return None
    result = found[0]["result"]
    figure, axes = drawing.canvas("simulated data", result["adapter"], drawing.WIDE)
    _draw(axes, material, result, "query" if "optimum" in result else "shot")
    drawing.legend(figure)
    title = (
        counted(result["episodes"], "episode") if "episodes" in result else counted(result["shots"], "simulated shot")
    )
    charts = [Chart(figure, f"Over {title}: {_ends(result)}.")] * bool(axes.lines)
    caption = f"The latest `controlbo simulate`. {_BILEVEL_REGRET * ('optimum' in result)} {_LINES * len(charts)}"
    caption += f" {result.get('note', '')}"
    return Section(caption, charts, [_scores(material, found[0], title)])


def _draw(axes: Axes, material: Material, result: Mapping[str, Any], step: str) -> None:
    """The curves that suit a comparison."""
    goal = result["objective"]

    def gathered(key: str) -> dict[str, pd.DataFrame]:
        methods = result["methods"].items()
        return {name: pd.DataFrame([run.get(key, []) for run in own["runs"]], dtype=float) for name, own in methods}

    if "episodes" in result:
        curves, label, step = (
            {name: runs.iloc[:, 1:] for name, runs in gathered("curve").items()},
            "mean log10 error",
            "generation",
        )
    elif "optimum" in result:
        curves, label = gathered("regrets"), "regret of the recommendation"
    elif "pool" in result:
        curves = {name: runs.cumsum(axis=1) for name, runs in gathered("regrets").items()}
        label = drawing.label("cumulative regret", material.unit(goal))
    else:
        curves = {name: runs.T.expanding().mean().T for name, runs in gathered("outcomes").items()}
        label = drawing.label(goal, material.unit(goal), "mean so far of ")
    _curves(axes, {name: runs.to_numpy() for name, runs in curves.items() if runs.size})
    if "optimum" in result and (top := axes.get_ylim()[1]) > 0:
        axes.set_yscale("symlog", linthresh=10.0 ** np.floor(np.log10(top) - 3), linscale=0.5)
        axes.set_ylim(0, top)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel(label)
    drawing.whole_numbers(axes, step)


def _ends(result: Mapping[str, Any]) -> str:
    key = scores_shown(result["methods"][result["paired_with"]])[1]
    return f"{SCORES[key][0]} " + ", ".join(f"{name} {written(own[key], 3)}" for name, own in result["methods"].items())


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


def _scores(material: Material, stored: Mapping[str, Any], title: str) -> Table:
    result = stored["result"]
    subject = "Regret" if "optimum" in result else material.heading(result["objective"])
    changed = ". The campaign file or its model has changed since" * (
        stored["settings"] != digest(material.workshop.settings())
    )
    headers, rows = score_table(result)
    return Table(
        f"{subject} over {title}; {seeds_behind(result)}{changed}", [h[0].upper() + h[1:] for h in headers], rows
    )
