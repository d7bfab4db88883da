"""Draws the charts of docs/results.md from that page's own tables: `python -m tests.docs.figures.results`."""

import json
import re
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from tests.benchmarks.publishing import RESULTS, block_pattern, cells_of

IMAGES = RESULTS.with_name("images")
STYLES = [("#0072b2", "o"), ("#d55e00", "s"), ("#009e73", "D")]  # a colour and a marker for each series
GREY = "#666666"
INTERVAL = r"([-+]?[\d.]+) ± ([\d.]+)"


class Interval(NamedTuple):
    low: float
    mean: float
    high: float


def read(name):
    """Gives the rows of a block's table, each by its headers less their count of seeds."""
    headers, *rows = cells_of(block_pattern(name).search(RESULTS.read_text())[2])
    names = ["row", *(header.split(",")[0] for header in headers[1:])]
    return [dict(zip(names, row, strict=True)) for row in rows]


def level(cell):
    mean, half_width = map(float, re.search(INTERVAL, cell).groups())
    return Interval(mean - half_width, mean, mean + half_width)


def difference(cell):
    return level(cell.partition("(")[2])


def draw(title, label, rows, even=0):
    """Draws a point with its interval for each series of each row. `even` is where nobody is ahead."""
    series = list(dict.fromkeys(name for row in rows.values() for name in row))
    figure = Figure((8.5, 1.3 + len(rows) * (0.16 + 0.1 * len(series))), dpi=110, layout="constrained")
    figure.set_label(json.dumps(rows))  # it is saved in the picture, so that a test can tell a stale one
    axes = figure.subplots()
    axes.axvline(even, color=GREY, linewidth=1)
    for i, (name, (colour, marker)) in enumerate(zip(series, STYLES, strict=False)):
        shift = 0.26 * (i - (len(series) - 1) / 2)
        points = {y + shift: row[name] for y, row in enumerate(rows.values()) if name in row}
        low, mean, high = zip(*points.values(), strict=True)
        axes.hlines(list(points), low, high, color=colour)
        axes.plot(mean, list(points), marker, color=colour, markersize=5, label=name)
    axes.set(xlabel=label, yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=11)
    return figure


def recorded():
    groups = {"Average": "all 16 sets", "Average, held out": "8 held-out sets"}
    rows = {}
    for pick, block in (("Mean pick", "pools every_shot"), ("Best pick", "pools find_best")):
        table = {row["row"]: row for row in read(block)}
        for key, group in groups.items():
            rivals = [name for name in ("BoTorch", "BayBE") if name in table[key]]
            rows[f"{pick}, {group}"] = {f"over {name}": difference(table[key][name]) for name in rivals}
    label = "controlbo's lead, where chance scores 0 and the best shot 1"
    return draw("Real data: picking shots from recorded experiments", label, rows)


def traces():
    rows = {
        row["row"]: {"multiscale": level(row["`multiscale`"]), "gp": level(row["`gp` with the table"])}
        for row in read("multiscale real_sets")
    }
    label = "Rank correlation with the truth (higher is better)"
    return draw("Real data: predicting new runs, with traces (multiscale) and without (gp)", label, rows)


def functions():
    def ratio(cell):
        return Interval(*(round(10**-gap, 3) for gap in reversed(difference(cell))))

    table = {row["row"]: row for row in read("functions tried")}
    groups = {"Average": "All 8 functions", "Average, held out": "4 held-out functions"}
    rows = {
        group: {name: ratio(table[key][name]) for name in ("Ax", "Optuna", "Xopt")} for key, group in groups.items()
    }
    label = "The rival's regret as a multiple of controlbo's (above 1, controlbo is ahead)"
    figure = draw("Simulated: test functions, after 30 or 40 shots", label, rows, even=1)
    ticks = [1, 2, 5, 10, 20, 50]
    [axes] = figure.axes
    axes.set(xscale="log", xticks=ticks, xticklabels=ticks)
    axes.xaxis.set_minor_locator(NullLocator())
    return figure


def holding():
    rivals = {"over a dither": "Dither", "over extremum seeking": "Extremum seeking"}
    rows = {
        f"{row['Knobs']} knobs, {row['row']}": {name: difference(row[column]) for name, column in rivals.items()}
        for row in read("holding drifting")
    }
    return draw("Simulated: holding a beam against drift", "The lead of hold, in % of the full beam", rows)


CHARTS = {f"results-{chart.__name__}.png": chart for chart in (recorded, traces, functions, holding)}

if __name__ == "__main__":
    for name, chart in CHARTS.items():
        drawn = chart()
        drawn.savefig(IMAGES / name, metadata={"Description": drawn.get_label()})
