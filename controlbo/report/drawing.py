"""The look that all figures share, and their way into a page."""

import base64
import io
import re
import textwrap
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

from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.records import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart. Each series also has a shape and a dash.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK, GREY = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#22282E", "#7A838C",
)  # fmt: skip
_COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, INK, SKY, GREY)
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", ":")

SMALL = (4.0, 3.2)  # inches
WIDE = (10.0, 3.3)
VECTOR_UP_TO = 600  # points in a series; more are drawn as pixels, which keeps the page small
JUNK_BEYOND = 30  # usual distances from the median
TOO_LARGE = 1e300  # for matplotlib to lay out an axis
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

Side = Literal["x", "y"]


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are made and saved inside this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def series(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % 8], "marker": _MARKERS[index % 8], "linestyle": _DASHES[index % 4]}


def short(text: object, width: int = 30) -> str:
    """A user's text on one line. matplotlib drops a legend's entry that starts with _, so that gets a prefix."""
    line = " ".join(_NOT_XML.sub(" ", str(text)).split())
    line = (
        line if len(line) <= width else f"{line[: width // 2]}…{line[width // 2 + 1 - width :]}"
    )  # names differ at either end
    return "\u200b" * line.startswith("_") + line


def label(name: str, unit: str = "", before: str = "") -> str:
    whole = before + short(name, 44) + (f" ({short(unit, 16)})" if unit else "")
    return "\n".join(textwrap.wrap(whole, 30, break_on_hyphens=False))


def canvas(origin: str = "", title: str = "", size: tuple[float, float] = SMALL) -> tuple[Figure, Axes]:
    """`origin` is written into the figure, so that a copy of it still says that its data is simulated."""
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(short(title, 22 if origin else 36), loc="left", fontsize=9.5, fontweight="bold")
    axes.set_title(origin, loc="right", fontsize=8.5, color="#9A4200", style="italic")
    return figure, axes


def legend(figure: Figure) -> None:
    """Below the axes, where it hides no data."""
    for old in list(figure.legends):
        old.remove()
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        columns = int(figure.get_figwidth() / (0.45 + 0.068 * max(map(len, labels))))
        made = figure.legend(handles, labels, loc="outside lower center", ncols=max(columns, 1))
        for handle in made.legend_handles:
            if isinstance(handle, Line2D):
                handle.set(alpha=1, markersize=float(np.clip(handle.get_markersize(), 5, 9)))


def dots(axes: Axes, x: Array, y: Array, name: str, crowd: int = 0, **style: Any) -> None:
    """One series of markers, smaller and fainter in a `crowd`. An empty one stays out of the legend."""
    if len(x):
        crowd = max(crowd, len(x))
        size, alpha = (5.5, 0.9) if crowd <= 150 else (3.5, 0.6) if crowd <= 1500 else (2.2, 0.4)
        usual = {"markersize": size, "alpha": alpha, "markeredgewidth": 0, "marker": "o", "color": BLUE}
        drawn: dict[str, Any] = {**usual, **style, "linestyle": "none"}
        axes.plot(x, y, label=name, rasterized=len(x) > VECTOR_UP_TO, **drawn)


class _LogTicks(ticker.LogLocator):
    """A few round ticks, whether the axis spans many decades or a small part of one."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        decades = abs(np.log10(vmax / vmin))
        if decades < 0.8:
            return [tick for tick in ticker.MaxNLocator(4).tick_values(vmin, vmax) if tick > 0]
        self.set_params(subs=(1.0, 2.0, 5.0) if decades < 1.4 else (1.0, 3.0) if decades < 2.4 else (1.0,), numticks=6)
        return super().tick_values(vmin, vmax)


def scale(axes: Axes, side: Side, name: str, declared: Variable | Outcome, before: str = "") -> None:
    """Names an axis with its unit, and gives it its choices or its log scale. Call it after drawing."""
    axis = axes.xaxis if side == "x" else axes.yaxis
    axis.set_label_text(label(name, declared.unit, before))
    if isinstance(declared, Variable) and not declared.numeric:
        choices = declared.choices or []
        places = range(0, len(choices), -(-len(choices) // MAX_TICKS))
        names = [short(str(choices[i]).lower() if isinstance(choices[i], bool) else choices[i], 14) for i in places]
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(places, names, **(slanted if side == "x" and len(names) * max(map(len, names)) > 30 else {}))
        axes.set(**{f"{side}lim": (-0.6, len(choices) - 0.4)})
    elif declared.log and axis.get_data_interval()[0] > 0:
        axes.set(**{f"{side}scale": "log"})
        axis.set_major_locator(_LogTicks())
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(ticker.NullLocator())
    elif side == "x":
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def whole_numbers(axes: Axes, name: str) -> None:
    axes.set_xlabel(name)
    axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.0f}"))


def thresholds(axes: Axes, outcome: Outcome) -> None:
    lines = (
        ("ceiling", outcome.ceiling, ":"),
        ("at most", outcome.at_most, "--"),
        ("at least", outcome.at_least, "-."),
    )
    for name, level, dashes in lines:
        if level is not None:
            axes.axhline(level, color=INK, linewidth=0.9, linestyle=dashes, label=f"{name} {level:g}")


def pinned(values: Array, log: bool) -> tuple[Array, Array]:
    """The values with junk moved to the edge of the rest, and where that was. One 1e35 would flatten a figure."""
    known = np.abs(values) < TOO_LARGE
    log = log and bool((values > 0).any())
    sane = known & (values > 0) if log else known.copy()
    if sane.sum() >= 5:
        spread = np.log(values[sane]) if log else values[sane]
        distance = np.abs(spread - np.median(spread))
        if (distance > 0).sum() >= 3:
            sane[sane] = distance <= JUNK_BEYOND * np.quantile(distance[distance > 0], 0.8, method="lower")
    if not sane.any():
        return np.full(len(values), np.nan), sane
    return np.clip(values, values[sane].min(), values[sane].max()), ~np.isnan(values) & ~sane


def pictures(figure: Figure) -> tuple[str, str | None]:
    """The figure as an SVG in a data URL, where no script can run. A wide one also comes in a form for phones."""
    usual = _data_url(figure)
    if figure.get_figwidth() <= SMALL[0]:
        return usual, None
    figure.set_size_inches(SMALL[0], figure.get_figheight() + 0.3)
    legend(figure)
    return usual, _data_url(figure)


def _data_url(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=170, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = text.getvalue()
    return "data:image/svg+xml;base64," + base64.b64encode(_NOT_XML.sub("", svg[svg.index("<svg") :]).encode()).decode()
