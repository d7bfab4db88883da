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
    """The 95% Student interval of the mean, where the runs differ. That they agree does not make the mean sure."""
    if len(values) < 2 or np.ptp(values) <= 1e-12 * np.abs(values).max():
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
        for key, ends in summary["intervals"].items():
            if ends and key.endswith("_rate"):
                summary["intervals"][key] = np.clip(ends, 0, 1).tolist()
        if first:
            gaps = {key: values - first[key] for key, values in scores.items()}
            summary["paired"] = {
                key: {"difference": _mean(gap), "interval": interval(gap[~np.isnan(gap)])} for key, gap in gaps.items()
            }
        first = first or scores
        methods[name] = summary | {"runs": own}
    return methods


def with_intervals_of(methods: dict[str, Any], others: Mapping[str, Any]) -> None:
    """Gives each of some `paired_summaries` the widths of the intervals that it has among the `others`."""

    def around(centre: float | None, ends: list[float] | None) -> list[float] | None:
        return None if centre is None or ends is None else [centre + side * (ends[1] - ends[0]) / 2 for side in (-1, 1)]

    for name, own in methods.items():
        own["intervals"] = {key: around(own[key], ends) for key, ends in others[name]["intervals"].items()}
        for key, gap in own.get("paired", {}).items():
            gap["interval"] = around(gap["difference"], others[name]["paired"][key]["interval"])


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
