"""Draws a chart with matplotlib, for the report, the page and the notebook."""

import base64
import io
import re
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from controlbo.presentation.charts import Axis, Chart, Series

# Okabe and Ito's colours, which colour-blind readers can tell apart. Each series also has a shape or a dash.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK, GREY = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#22282E", "#7A838C",
)  # fmt: skip
_ON_DARK = {INK: "#F3F6F9", BLUE: SKY, RED: "#FF8A50"}
_COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, INK, SKY, GREY)
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", ":")
_HOLLOW = {"markerfacecolor": "none", "markeredgewidth": 1.1, "alpha": 1}
_DOTS: dict[str, dict[str, Any]] = {
    "result": {"marker": "o", "color": BLUE},
    "faint": {"marker": "o", "color": GREY, "markersize": 4, "markeredgewidth": 0.4, "markeredgecolor": "white"},
    "lower bound": {"marker": "^", "color": GREEN},
    "broke a constraint": {"marker": "s", "color": ORANGE},
    "VIOLATION": {"marker": "X", "color": RED, "markersize": 10, "alpha": 1},
    "off the scale": {"marker": "*", "color": PURPLE, "markersize": 9, **_HOLLOW},
    "excluded": {"marker": "o", "color": GREY, "markersize": 6, **_HOLLOW},
    "amended": {"marker": "D", "color": INK, "markersize": 8, **_HOLLOW},
    "failed": {"marker": "x", "color": RED, "markeredgewidth": 1.5},  # at a share of the height
    "infeasible": {"marker": "X", "color": GREY, "markersize": 7},
    "prior": {"marker": "s", "color": ORANGE, "markersize": 7, **_HOLLOW},
    "front": {"marker": "D", "color": BLUE},
    "next": {"marker": "D", "color": ORANGE, "markersize": 9, "markeredgewidth": 1, "markeredgecolor": "white"},
    "best": {"marker": "*", "color": INK, "markersize": 14, "markeredgewidth": 0.8, "markeredgecolor": "white"},
}
_LINES: dict[str, dict[str, Any]] = {
    "line": {"color": BLUE},
    "marked line": {"color": BLUE, "marker": "o", "markersize": 4},
    "dashed": {"color": ORANGE, "linestyle": "--", "zorder": 2.1},
    "trend": {"color": INK, "linewidth": 1.3},
    "steps": {"color": INK, "linewidth": 1, "drawstyle": "steps-post"},
    "diagonal": {"color": GREY, "linewidth": 1, "linestyle": "--", "zorder": 1},
}
STYLES = (*_DOTS, *_LINES, "band", "intervals", "barred", "bars")

SMALL = (4.0, 3.2)  # inches
WIDE = (10.0, 3.3)
VECTOR_UP_TO = 600  # points in a series; more are drawn as pixels, which keeps the page small
MAX_TICKS = 12
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_STYLE = {
    "text.parse_math": False,  # a user's $ is a dollar
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.size": 9.5,
    "svg.fonttype": "none",  # the browser sets the text, and has glyphs that matplotlib's font lacks
    "svg.hashsalt": "controlbo",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#E8EBEE",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
}
_DARK = dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _ON_DARK[INK])
_DARK |= {"grid.color": "#34404D", "figure.facecolor": "none", "axes.facecolor": "none"}
_turn = threading.RLock()  # matplotlib has one set of settings for all threads


@contextmanager
def house_style(dark: bool = False) -> Iterator[None]:
    """Figures are made and saved inside this, whatever the user's own matplotlib settings are."""
    with _turn, matplotlib.style.context(["default", _STYLE, _DARK if dark else {}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "constrained_layout not applied")
        yield


def draw(chart: Chart, size: tuple[float, float] | None = None, dark: bool = False) -> Figure:
    with house_style(dark):
        figure = Figure(figsize=size or (WIDE if chart.wide else SMALL), layout="constrained")
        axes = figure.add_subplot()
        axes.set_title(_short(chart.title, 22 if chart.origin else 36), loc="left", fontsize=9.5, fontweight="bold")
        axes.set_title(chart.origin, loc="right", fontsize=8.5, color=ORANGE if dark else "#9A4200", style="italic")
        if chart.surface:
            name, x, y, z = chart.surface
            smooth = min(len(x), len(y)) > 16 and not (chart.x.choices or chart.y.choices or chart.x.scale == "count")
            mesh = axes.contourf(x, y, z, 12) if smooth else axes.pcolormesh(x, y, z, rasterized=True)
            mesh.set_cmap("cividis")
            figure.colorbar(mesh, label=_short(name))
            axes.grid(False)
        colours = _ON_DARK if dark else {}
        crowd = max((len(one.x) for one in chart.series if one.style in _DOTS), default=0)
        for series in chart.series:
            _add(axes, series, crowd, colours)
        for (name, level), dashes in zip(chart.levels.items(), ("--", "-.", ":"), strict=False):
            colour = RED if name.startswith("critical") else INK
            axes.axhline(level, color=colours.get(colour, colour), linewidth=1, linestyle=dashes, label=_short(name))
        _scale(axes, "x", chart.x)
        _scale(axes, "y", chart.y)
        _legend(figure)
    return figure


def _add(axes: Axes, series: Series, crowd: int, colours: dict[str, str]) -> None:
    x, y, style = series.x, series.y, series.style
    look: dict[str, Any] = {"color": BLUE, "label": _short(series.name) or "_", **(_DOTS | _LINES).get(style, {})}
    if series.shade is not None:
        look["color"] = _COLOURS[series.shade % 8]
        if "marker" in look:
            look |= {"marker": _MARKERS[series.shade % 8], "linestyle": _DASHES[series.shade % 4]}
    look["color"] = colours.get(look["color"], look["color"])
    if style == "band":
        axes.fill_between(x, y, series.high or y, alpha=0.16, linewidth=0, **look)
    elif style == "intervals":
        axes.vlines(x, y, series.high or y, alpha=0.25, linewidth=5, **look)
    elif style == "barred":
        look |= {"color": GREY, "alpha": 0.18, "linewidth": 0, "transform": axes.get_xaxis_transform()}
        axes.fill_between(x, 0, 1, where=(~np.isnan(y)).tolist(), **look)
    elif style == "bars":
        bars = axes.barh(y, x, 0.65, hatch="//" * (series.shade or 0), edgecolor="white", **look)
        axes.bar_label(bars, [f"{share:.0%}" for share in x], padding=3, fontsize=8.5)
    elif style in _LINES:
        axes.plot(x, y, markevery=1 + len(x) // 16, **look)
    else:
        size, alpha = (5.5, 0.9) if crowd <= 150 else (3.5, 0.6) if crowd <= 1500 else (2.2, 0.4)
        look = {"markersize": size, "alpha": alpha if len(x) > 1 else 1, "markeredgewidth": 0, **look}
        look["linestyle"] = "none"
        if style == "failed":
            look["transform"] = axes.get_xaxis_transform()
            axes.set_ymargin(0.14)
        axes.plot(x, y, rasterized=len(x) > VECTOR_UP_TO, clip_on=False, **look)
        axes.lines[-1].set_in_layout(False)


def _short(text: object, width: int = 30) -> str:
    """Gives a user's text on one line. matplotlib drops a legend's entry that starts with _, so that gets a prefix."""
    line = " ".join(_NOT_XML.sub(" ", str(text)).split())
    if len(line) > width:  # names differ at either end
        line = f"{line[: width // 2]}…{line[width // 2 + 1 - width :]}"
    return "\u200b" * line.startswith("_") + line


def _legend(figure: Figure) -> None:
    """Puts it below the axes, where it hides no data."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        columns = int(figure.get_figwidth() / (0.45 + 0.068 * max(map(len, labels))))
        made = figure.legend(handles, labels, loc="outside lower center", ncols=max(columns, 1))
        for handle in made.legend_handles:
            if isinstance(handle, Line2D):
                handle.set(alpha=1, markersize=float(np.clip(handle.get_markersize(), 5, 9)))


class _LogTicks(ticker.LogLocator):
    """A few round ticks, whether the axis spans many decades or a small part of one."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        decades = abs(np.log10(vmax / vmin))
        if decades < 0.8:
            return [tick for tick in ticker.MaxNLocator(4).tick_values(vmin, vmax) if tick > 0]
        self.set_params(subs=(1.0, 2.0, 5.0) if decades < 1.4 else (1.0, 3.0) if decades < 2.4 else (1.0,), numticks=6)
        return super().tick_values(vmin, vmax)


def _scale(axes: Axes, side: Literal["x", "y"], declared: Axis) -> None:
    axis = axes.xaxis if side == "x" else axes.yaxis
    title = _short(declared.name, 54) + (f" ({_short(declared.unit, 16)})" if declared.unit else "")
    axis.set_label_text("\n".join(textwrap.wrap(title, 30, break_on_hyphens=False, break_long_words=False)))
    if declared.spans:
        axes.update_datalim([(end, end) for end in declared.spans], side == "x", side == "y")
        axes.autoscale(axis=side)
    if choices := declared.choices:
        places = range(0, len(choices), -(-len(choices) // MAX_TICKS))
        names = [_short(choices[i], 14 if side == "x" else 18) for i in places]
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(places, names, **(slanted if side == "x" and len(names) * max(map(len, names)) > 30 else {}))
        ends = (-0.6, len(choices) - 0.4)
        axes.set(**{f"{side}lim": ends if side == "x" else ends[::-1]})
    elif declared.scale == "log" and axis.get_data_interval()[0] > 0:
        axes.set(**{f"{side}scale": "log"})
        axis.set_major_locator(_LogTicks())
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())
    elif declared.scale == "symlog" and (top := axes.get_ylim()[1]) > 0:
        axes.set_yscale("symlog", linthresh=10.0 ** np.floor(np.log10(top) - 3), linscale=0.5)
        axes.set_ylim(0, top)
        axis.set_major_formatter("{x:g}")
    elif declared.scale == "count":
        axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:.0f}")
    elif side == "x":
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if declared.scale == "percent":
            axis.set_major_formatter(ticker.PercentFormatter(1))


def picture(figure: Figure, dark: bool = False) -> str:
    """Gives the figure as an SVG in a data URL, where no script can run."""
    text = io.StringIO()
    with house_style(dark):
        figure.savefig(text, format="svg", dpi=170, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = text.getvalue()
    return "data:image/svg+xml;base64," + base64.b64encode(_NOT_XML.sub("", svg[svg.index("<svg") :]).encode()).decode()


def linked_points(chart: Chart, figure: Figure) -> list[dict[str, Any]]:
    """Gives the points that have a link, as shares of a saved figure from its top left. In a crowd, the topmost."""
    axes, found = figure.axes[0], {}
    for series in chart.series:
        if series.links:
            drawn = axes.get_xaxis_transform() if series.style == "failed" else axes.transData
            places = figure.transFigure.inverted().transform(drawn.transform(np.column_stack([series.x, series.y])))
            for (x, y), link, label in zip(places.tolist(), series.links, series.labels, strict=True):
                point = {"x": round(x, 4), "y": round(1 - y, 4), "link": link, "kind": series.name, "label": label}
                if np.isfinite(x + y):
                    found[round(200 * x), round(100 * y)] = point
    return list(found.values())
