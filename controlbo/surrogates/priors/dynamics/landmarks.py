"""Forecasts the archive's shots from some of their steps, the landmarks, by members that have not seen them.

The errors set the widths of later forecasts. Those of the latest period also score the warnings.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr, ndtri

from controlbo.surrogates.priors.dynamics.archive import Archive
from controlbo.surrogates.priors.dynamics.carry_over import AT_MOST, ENOUGH, LEVEL, CarryOver, scores_of
from controlbo.surrogates.priors.dynamics.continuation import Continuation
from controlbo.surrogates.priors.dynamics.heads import FOLDS, MEMBERS
from controlbo.surrogates.priors.dynamics.precursors import WINDOW, paces
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.training import dynamics_folds
from controlbo.surrogates.priors.dynamics.validation import Hindcast
from experiments_db.vocabulary.records import Array

LANDMARKS = np.arange(0.05, 1, 0.1)  # in horizons
SPREADS = np.arange(0, 1.6, 0.1)  # of a hazard's log pace
RESOLUTION = 0.02  # horizons, to which the time of an event is scored
THRESHOLDS = (0.2, 0.5, 0.8)
PREMATURE = 3  # windows: an alarm that comes earlier before its event is a false one


@dataclass(frozen=True)
class Widths:
    """By target and landmark, the factor on its standard deviation. A hazard has the spread of its log pace."""

    outcomes: dict[str, list[float]]

    def of_outcome(self, name: str, now: float) -> float:
        return float(np.interp(now, LANDMARKS, self.outcomes[name]))


def tested(
    model: ShotModel, archive: Archive, followed: Hindcast, hindcasts: list[Array]
) -> tuple[Array, Widths, dict[str, Any]]:
    """Gives the latest shots' scores beside their `followed` rollouts, the widths, and each event's warnings."""
    layout, shots = model.layout, archive.sequences
    fold = dynamics_folds(model, len(shots))
    rows = np.flatnonzero(followed.unseen)[-AT_MOST:]
    recorded = archive.recorded[rows]
    rollouts = Continuation(followed.shots.states[rows], followed.deviation[rows], shots.actuators[rows])
    scores = scores_of(recorded, rollouts.mean, rollouts.deviation)
    lengths = (~np.isnan(recorded).all(axis=2) * np.arange(layout.steps)).max(axis=1)
    steps = (LANDMARKS * layout.steps).astype(int)

    hazards = [i for i, target in enumerate(model.targets) if target.way == "hazard"]
    values = {i: np.full((2, len(rows), len(steps)), np.nan) for i in range(len(model.targets)) if i not in hazards}
    for mark, step in enumerate(steps if values else ()):
        carry_over = CarryOver.fitted(scores, step)
        ahead = rollouts.after(recorded[:, : step + 1], carry_over.left_out, carry_over.width)
        for i, found in values.items():
            found[..., mark] = np.where(lengths > step, ahead.value(model, i), np.nan)

    widths = Widths({})
    warnings = {}
    for i in hazards:
        name = model.targets[i].name
        widths.outcomes[name], warnings[name] = _of_hazard(model, archive, i, hindcasts[i], fold == 0)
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
    return scores, widths, {name: own for name, own in warnings.items() if own["shots"]}


def _factors(groups: Any) -> list[float]:
    """Gives a factor for each group of standard scores. One with too few has that of its neighbours."""
    sizes = [np.abs(scores[np.isfinite(scores)]) for scores in groups]
    known = [k for k, own in enumerate(sizes) if len(own) >= ENOUGH]
    factors = [np.quantile(sizes[k], LEVEL) / ndtri((1 + LEVEL) / 2) for k in known]
    return list(np.interp(range(len(sizes)), known or [0], factors or [1.0]).tolist())


def _of_hazard(
    model: ShotModel, archive: Archive, index: int, planned: Array, forward: Array
) -> tuple[list[float], dict[str, Any]]:
    """Gives the likeliest spread of the pace at each landmark, and the warnings' figures, of the latest period."""
    head, shots = model.precursors[str(index)], archive.sequences
    rows = np.flatnonzero(forward & np.isfinite(shots.values[:, index]))[-AT_MOST:]
    if not len(rows):
        return [0.0] * len(LANDMARKS), {"shots": 0}
    features, planned = head.features(archive.recorded[rows], shots.actuators[rows]), planned[rows]
    lasted, happened = shots.values[rows, index], ~shots.at_least[rows, index]

    def lasting(step: int, edges: Array, spread: float) -> Array:
        members = head.lasting(features[:, step], step / head.steps, edges, planned, spread)
        return members[np.arange(MEMBERS) % FOLDS == 0].mean(axis=0)

    # A curve without a spread gives those with one, by stretching it.
    edges, spreads = 2 * np.linspace(0, 1, 40) ** 2, {}
    stretches = np.array([paces(torch.tensor(spread))[:, 0] for spread in SPREADS])
    for mark, step in enumerate((LANDMARKS * head.steps).astype(int).tolist()):
        if (happened & (lasted > step)).sum() < ENOUGH:
            continue
        scores, curves = np.zeros(len(SPREADS)), lasting(step, edges, 0.0)
        for row in np.flatnonzero(lasted > step):
            lags = (lasted[row] - step) / head.steps + RESOLUTION * np.array([-1, 1]) * happened[row]
            before, after = np.interp(lags[:, None, None] * stretches, edges, curves[row]).mean(axis=2)
            scores += np.log(before - after * happened[row] + 1e-4)
        spreads[mark] = SPREADS[scores.argmax()]
    by_mark = np.interp(range(len(LANDMARKS)), list(spreads) or [0], list(spreads.values()) or [0.0])

    steps = np.arange(model.layout.start_steps, head.steps, 1 + head.steps // 50)
    window, at_steps = np.linspace(0, WINDOW, 7), np.interp(steps / head.steps, LANDMARKS, by_mark)
    chances = [1 - lasting(step, window, spread)[:, -1] for step, spread in zip(steps, at_steps, strict=True)]
    figures = _alarms(np.transpose(chances), lasted, happened, steps, WINDOW * head.steps, model.layout.step)
    return by_mark.tolist(), figures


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
