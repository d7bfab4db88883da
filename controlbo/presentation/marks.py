"""Tells the kinds of shot apart, in the same way on every chart and in every list."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from controlbo.presentation.charts import Axis, Chart
from controlbo.presentation.facts import written
from experiments_db.vocabulary.columns import EXCLUDED
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import constraint_verdicts

JUNK_BEYOND = 30  # usual distances from the median
JUNK_SIZE = 1e30
MARGIN = 0.08  # of the span of the other values, by which those that are off the scale lie beyond them


def excluded(shots: pd.DataFrame) -> Array:
    return shots[EXCLUDED].to_numpy(bool) if EXCLUDED in shots else np.zeros(len(shots), bool)


def on_scale(values: Array, log: bool, counts: Array) -> Array:
    """Marks the values that set a chart's scale: those that count, without junk. One 1e35 would flatten the rest."""
    sane = counts & (np.abs(values) < JUNK_SIZE)
    if log := log and bool((sane & (values > 0)).any()):
        sane &= values > 0
    if sane.sum() >= 5:
        spread = np.log(values[sane]) if log else values[sane]
        distance = np.abs(spread - np.median(spread))
        if (distance > 0).sum() >= 3:
            sane[sane] = distance <= JUNK_BEYOND * np.quantile(distance[distance > 0], 0.8, method="lower")
    return sane


def _placed(values: Array, axis: Axis, counts: Array, levels: Iterable[float], clip: bool) -> tuple[Array, Array]:
    """Gives where to draw each value, and which are off the scale. With `clip`, the scale is the axis's own span."""
    if axis.choices:
        return np.where(values >= 0, values, np.nan), np.zeros(len(values), bool)
    if axis.scale == "count":
        return values, np.zeros(len(values), bool)
    log = axis.scale == "log"
    shown = np.array([*axis.spans, *levels, *(() if clip else values[on_scale(values, log, counts)])])
    if not len(shown):  # nothing else is there to be flattened
        shown = values[np.abs(values) < JUNK_SIZE]
    low, high = (shown.min(), shown.max()) if len(shown) else (0.0, 0.0)
    if log and low > 0 and not clip:
        factor = max((high / low) ** MARGIN, 1.01)
        low, high = low / factor, high * factor
    elif not clip:
        margin = MARGIN * (high - low or abs(high) or 1)
        low, high = low - margin, high + margin
    return np.clip(values, low, high), (values < low) | (values > high)


def remarks(problem: Problem, shots: pd.DataFrame, off_scale: Array) -> dict[str, Array]:
    """Gives the shots to which each remark applies, the gravest first."""
    violated = constraint_verdicts(problem, shots, problem.critical).broke
    return {
        "VIOLATION": violated,
        "excluded": excluded(shots),
        "off the scale": off_scale & ~violated,
        "broke a constraint": constraint_verdicts(problem, shots).broke & ~violated,
    }


def links_to(shots: pd.DataFrame) -> list[tuple[str, int]]:
    return list(zip(shots["dataset"].tolist(), shots["shot"].tolist(), strict=True))


def add_shots(
    chart: Chart,
    problem: Problem,
    shots: pd.DataFrame,
    x: Array,
    y: Array,
    name: str = "result",
    bounds: Array | None = None,
    faint: bool = False,
) -> tuple[Array, Array]:
    """Adds a marker of its kind for each shot. `bounds` marks those whose y is a lower bound.

    Gives the height at which each is drawn, and which of them count.
    """
    counts, clip = ~excluded(shots), chart.surface is not None
    across, off_across = _placed(x, chart.x, counts, (), clip)
    # A violation shows how far past its limit it went, however little that leaves of the rest.
    grave = constraint_verdicts(problem, shots, problem.critical).broke & (np.abs(y) < JUNK_SIZE) & bool(chart.levels)
    up, off_up = _placed(y, chart.y, counts, [*chart.levels.values(), *y[grave]], clip)
    off_scale = off_across | off_up
    left = ~np.isnan(across + up)
    counts &= left & ~off_scale
    kinds = remarks(problem, shots, off_scale) | {"lower bound": left & False if bounds is None else bounds}
    drawn = []
    for kind, rows in (*kinds.items(), (name, left.copy())):
        drawn.append((kind, np.flatnonzero(rows & left)))
        left &= ~rows
    for kind, rows in reversed(drawn):  # so the gravest lie on top
        style = kind if kind in kinds else "faint" if faint else "result"
        labels = [chart.y.choices[int(value)] if chart.y.choices else written(value) for value in y[rows].tolist()]
        chart.add(style, kind, across[rows], up[rows], links=links_to(shots.iloc[rows]), labels=labels)
    return up, counts
