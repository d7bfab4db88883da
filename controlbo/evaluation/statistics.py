"""Intervals over independent runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from experiments_db.records import Array


def interval(values: Sequence[float] | Array) -> list[float] | None:
    """The 95% Student interval of the mean, where there are at least two runs."""
    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))
    return [float(np.mean(values) - half), float(np.mean(values) + half)]


def paired_summaries(
    runs: Mapping[str, list[dict[str, Any]]], score: Callable[[list[dict[str, Any]]], dict[str, Array]]
) -> dict[str, Any]:
    """Each method's mean scores, and their differences from the first method's. A score of NaN is left out."""
    methods, first = {}, None
    for name, own in runs.items():
        scores = score(own)
        summary: dict[str, Any] = {key: _mean(values) for key, values in scores.items()}
        summary["intervals"] = {key: interval(values[~np.isnan(values)]) for key, values in scores.items()}
        if first:
            gaps = {key: values - first[key] for key, values in scores.items()}
            summary["paired"] = {
                key: {"difference": _mean(gap), "interval": interval(gap[~np.isnan(gap)])} for key, gap in gaps.items()
            }
        first = first or scores
        methods[name] = summary | {"runs": own}
    return methods


def _mean(values: Array) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
