"""Forecasts the archive's shots from some of their steps, the landmarks, by members that have not seen them.

The errors set the widths of later forecasts. Those of the latest period also score the warnings.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from controlbo.surrogates.priors.dynamics.archive import Archive
from controlbo.surrogates.priors.dynamics.continuation import Continuation
from controlbo.surrogates.priors.dynamics.heads import FOLDS, MEMBERS
from controlbo.surrogates.priors.dynamics.precursors import WINDOW
from controlbo.surrogates.priors.dynamics.sequences import first_steps
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.training import dynamics_folds
from experiments_db.vocabulary.records import Array

LEVEL = 0.9  # of a forecast's intervals
LANDMARKS = np.arange(0.05, 1, 0.1)  # in horizons
LAGS = np.array([0, 0.05, 0.15, 0.4, 1])  # likewise: the edges of the ranges that each have a width of their own
AT_MOST = 200  # the latest shots
ENOUGH = 10  # errors, to set a width by
THRESHOLDS = (0.2, 0.5, 0.8)
PREMATURE = 3  # windows: an alarm that comes earlier before its event is a false one


@dataclass(frozen=True)
class Widths:
    """The factors by which standard deviations must grow for the intervals to hold their `LEVEL`."""

    states: list[list[float]]  # by feature and range of lags
    outcomes: dict[str, list[float]]  # by target and landmark

    def of_states(self, lags: Array) -> Array:
        """Gives (T, S) at lags in horizons."""
        return np.column_stack([np.interp(lags, (LAGS[1:] + LAGS[:-1]) / 2, own) for own in self.states])

    def of_outcome(self, name: str, now: float) -> float:
        return float(np.interp(now, LANDMARKS, self.outcomes[name]))


def tested(
    model: ShotModel, archive: Archive, commanded: Array, hindcasts: list[Array]
) -> tuple[Widths, dict[str, Any]]:
    """Gives the widths, and the warnings' figures by event. After a landmark, actuators are as `commanded`."""
    layout, shots = model.layout, archive.sequences
    fold = dynamics_folds(model, len(shots))
    rows = np.flatnonzero(fold < len(model.dynamics))[-AT_MOST:]
    hazards = [i for i, target in enumerate(model.targets) if target.way == "hazard"]
    ends = np.where(shots.at_least, np.inf, shots.values)[rows][:, hazards].min(axis=1, initial=layout.steps)
    recorded = first_steps(archive.recorded[rows], ends)
    lengths = (~np.isnan(recorded).all(axis=2) * np.arange(layout.steps)).max(axis=1)
    steps = (LANDMARKS * layout.steps).astype(int)

    values = {i: np.full((2, len(rows), len(steps)), np.nan) for i in range(len(model.targets)) if i not in hazards}
    scores = np.full((len(steps), *recorded.shape), np.nan, np.float32)
    for mark, step in enumerate(steps):
        for member in range(len(model.dynamics)):
            if not len(own := np.flatnonzero((fold[rows] == member) & (lengths > step))):
                continue
            actuators = np.hstack([shots.actuators[rows[own], : step + 1], commanded[rows[own], step + 1 :]])
            ahead = Continuation.of(model, [member], recorded[own, : step + 1], actuators)
            errors = (recorded[own] - ahead.mean)[:, step + 1 :]
            scores[mark, own, : layout.steps - step - 1] = errors / ahead.deviation[:, step + 1 :]
            for i, found in values.items():
                found[:, own, mark] = ahead.value(model, i)

    ranges = np.searchsorted(LAGS, np.arange(1, layout.steps + 1) / layout.steps) - 1
    by_lag = [[own[..., ranges == k] for k in range(len(LAGS) - 1)] for own in np.moveaxis(scores, 3, 0)]
    widths = Widths([_factors(own) for own in by_lag], {})
    warnings = {model.targets[i].name: _of_hazard(model, archive, i, hindcasts[i], fold == 0) for i in hazards}
    for i, (centre, deviation) in values.items():
        target, truth, exact = model.targets[i], shots.values[rows, i], ~shots.at_least[rows, i]
        if target.way == "crossing":
            truth = np.where(exact, truth, target.read_off(layout, recorded))
            now = np.log(np.maximum(steps, 0.1) * layout.step * target.outcome.per_second)
            centre[truth[:, None] <= now] = np.nan
        else:
            truth = np.where(exact, truth, np.nan)
        settled = deviation <= 1e-3 * np.nanmax(deviation, initial=0)  # as a peak is that has passed
        widths.outcomes[target.name] = _factors(((truth[:, None] - centre) / np.where(settled, np.nan, deviation)).T)
        if target.way == "crossing":
            deviation = np.maximum(deviation * widths.outcomes[target.name], 1e-9)
            soon = np.log(np.exp(now) + WINDOW * layout.steps * layout.step * target.outcome.per_second)
            lasting, lasted = (ndtr((centre - time) / deviation) for time in (soon, now))
            ended = np.exp(shots.values[rows, i]) / target.outcome.per_second / layout.step
            forward = (fold[rows] == 0) & np.isfinite(ended)
            record = (1 - lasting / np.maximum(lasted, 1e-300))[forward], ended[forward], exact[forward]
            warnings[target.name] = _alarms(*record, steps, WINDOW * layout.steps, layout.step)
    return widths, {name: own for name, own in warnings.items() if own["shots"]}


def _factors(groups: Any) -> list[float]:
    """Gives a factor for each group of standard scores. One with too few has that of its neighbours."""
    sizes = [np.abs(scores[np.isfinite(scores)]) for scores in groups]
    known = [k for k, own in enumerate(sizes) if len(own) >= ENOUGH]
    factors = [np.quantile(sizes[k], LEVEL) / ndtri((1 + LEVEL) / 2) for k in known]
    return list(np.interp(range(len(sizes)), known or [0], factors or [1.0]).tolist())


def _of_hazard(model: ShotModel, archive: Archive, index: int, planned: Array, forward: Array) -> dict[str, Any]:
    head, shots = model.precursors[str(index)], archive.sequences
    rows = np.flatnonzero(forward & np.isfinite(shots.values[:, index]))[-AT_MOST:]
    steps = np.arange(model.layout.start_steps, head.steps, 1 + head.steps // 100)
    features, edges = head.features(archive.recorded[rows], shots.actuators[rows]), np.linspace(0, WINDOW, 7)
    chances = np.empty((len(rows), len(steps)))
    for mark, step in enumerate(steps if len(rows) else ()):
        hazards = head.hazards(features[:, step], np.full(len(rows), step / head.steps), edges, planned[rows])
        chances[:, mark] = 1 - np.exp(-hazards[np.arange(MEMBERS) % FOLDS == 0].sum(axis=2)).mean(axis=0)
    record = shots.values[rows, index], ~shots.at_least[rows, index]
    return _alarms(chances, *record, steps, WINDOW * head.steps, model.layout.step)


def _alarms(
    chances: Array, lasted: Array, happened: Array, steps: Array, window: float, seconds: float
) -> dict[str, Any]:
    """Scores each shot by its first alarm. `chances` (N, steps) are those of an event within the `window`."""
    alarms = []
    for threshold in THRESHOLDS:
        first = np.where((chances >= threshold) & (steps < lasted[:, None]), steps, np.inf).min(axis=1)
        warning = lasted - first
        caught = happened & np.isfinite(first) & (warning <= PREMATURE * window)
        alarms.append(
            {
                "threshold": threshold,
                "caught": float(caught.sum() / happened.sum()) if happened.any() else None,
                "warning_time": float(np.median(warning[caught]) * seconds) if caught.any() else None,
                "false_alarms": float((np.isfinite(first) & ~caught).sum() / max(len(first), 1)),
            }
        )
    return {"shots": len(lasted), "events": int(happened.sum()), "within": window * seconds, "alarms": alarms}
