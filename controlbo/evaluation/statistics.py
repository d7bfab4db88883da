"""Intervals over independent runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import success_rate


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


def outcome_scores(runs: Sequence[Mapping[str, Any]], goal: Outcome) -> dict[str, Array]:
    """Over the shots that gave a result. NaN marks a run that has none."""
    outcomes = pd.DataFrame([run["outcomes"] for run in runs], dtype=float)
    feasible = np.array([run.get("feasible", [True] * outcomes.shape[1]) for run in runs])
    scores: dict[str, Any] = {
        "mean_outcome": outcomes.mean(axis=1),
        "best_outcome": goal.sign * (goal.sign * outcomes.where(feasible)).max(axis=1),
    }
    if goal.success_at is not None:
        scores["success_rate"] = success_rate(goal, outcomes.to_numpy())
    if "feasible" in runs[0]:
        scores["feasible_rate"] = (outcomes.notna() & feasible).sum(axis=1) / outcomes.count(axis=1)
    return {key: np.asarray(values, float) for key, values in scores.items()}


def _mean(values: Array) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
