"""Finds the settings of recorded shots that have an actuator's trace, but not the parameters of its waveform.

They minimise sum_t (waveform(t; setting) - trace(t))^2, for all shots at once: from the nearest of some drawn settings,
by Levenberg and Marquardt's method. Shapes: N shots, P parameters, G times of all the waveforms side by side.
"""

from collections.abc import Callable, Mapping

import numpy as np

from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trace
from experiments_db.vocabulary.signals import without_fillers
from experiments_db.vocabulary.waveforms import sampled

TIMES = 128  # for each waveform
DRAWS = 64
STEPS = 12
NUDGE = 0.02  # in ranges: wide enough to move an edge past one of the times
BEYOND = 0.5  # ranges, by which an old shot may lie outside today's bounds
WORST_FIT = 0.25  # rms, in the span of a waveform's values. A trace that is further off has another shape
NEAR = 1.5  # of a trace's own steps
LEAST_SEEN = 0.3  # of a parameter's effect
MOST_CUT = 0.1  # of the shots, which may be too short to show their settings
BLOCK = 256  # shots


def fitted_settings(
    problem: Problem, traces: list[Mapping[str, Trace]], known: Mapping[str, Array]
) -> dict[str, Array]:
    """Gives the parameters that shape the waveforms of which each shot has these `traces`, or NaN where none fits.

    `known` has the recorded values of the inputs that shape them, with NaN in gaps. Those stay as they are.
    """
    curves = list(traces[0])
    names = [name for name in problem.parameters if name in problem.inputs_of(curves)]
    low, high = np.array([problem.parameters[name].bounds for name in names]).T
    draws = np.random.default_rng(0).random((DRAWS, len(names)))
    ends = [np.quantile([own[name].time[-1] for own in traces], 0.9) for name in curves]
    grids = [np.linspace(0, max(end, problem.programme_end), TIMES) for end in ends]
    found, hidden = [], 0
    for first in range(0, len(traces), BLOCK):
        given = {name: values[first : first + BLOCK] for name, values in known.items()}

        def courses(unit: Array, given: Mapping[str, Array] = given) -> Array:
            """Gives (..., N, G) for (..., N, P)."""
            free = dict(zip(names, np.moveaxis(low + unit * (high - low), -1, 0), strict=True))
            setting = {name: np.where(np.isnan(x), free.get(name, np.nan), x) for name, x in given.items()}
            parts = [
                sampled(*problem.curves[name].numbers(setting), grid) for name, grid in zip(curves, grids, strict=True)
            ]
            return np.concatenate([np.broadcast_to(part, (*unit.shape[:-1], TIMES)) for part in parts], axis=-1)

        recorded = np.array(
            [
                np.concatenate([_on_grid(own[name], grid) for name, grid in zip(curves, grids, strict=True)])
                for own in traces[first : first + BLOCK]
            ]
        )
        with np.errstate(all="ignore"):
            unit, unseen = _least_squares(courses, recorded, draws)
        found.append(np.where(unseen, np.nan, unit))
        hidden += int(unseen.any(axis=1).sum())
    values = low + np.concatenate(found) * (high - low)
    # Without the shots that ended early, the table would be one of survivors.
    return dict(zip(names, np.where(hidden > max(MOST_CUT * len(traces), 1), np.nan, values).T, strict=True))


def _on_grid(trace: Trace, grid: Array) -> Array:
    """Gives NaN where no sample is near."""
    values = without_fillers(trace).values
    if not (present := np.isfinite(values)).any():
        return np.full(len(grid), np.nan)
    time = trace.time[present]
    after = np.minimum(np.searchsorted(time, grid), len(time) - 1)
    distance = np.minimum(np.abs(time[after] - grid), np.abs(time[np.maximum(after - 1, 0)] - grid))
    near = distance <= NEAR * (np.median(np.diff(time)) if len(time) > 1 else np.inf)
    return np.where(near, np.interp(grid, time, values[present]), np.nan)


def _least_squares(courses: Callable[[Array], Array], recorded: Array, draws: Array) -> tuple[Array, Array]:
    """Gives (N, P) in unit coordinates for `recorded` (N, G), and which of them act mostly where that has gaps."""
    count, size, seen = len(recorded), draws.shape[1], np.isfinite(recorded)
    drawn = courses(np.repeat(draws[:, None], count, axis=1))
    by_curve = drawn.reshape(-1, drawn.shape[-1] // TIMES, TIMES)
    spans = np.nan_to_num(np.fmax.reduce(by_curve, axis=(0, 2)) - np.fmin.reduce(by_curve, axis=(0, 2)))
    span = np.repeat(np.where(spans > 0, spans, np.inf), TIMES)

    def cost(course: Array) -> Array:
        return np.nan_to_num(np.where(seen, ((course - recorded) / span) ** 2, 0).sum(-1) / seen.sum(-1), nan=np.inf)

    unit, damping = draws[cost(drawn).argmin(axis=0)], np.full(count, 1e-3)
    nudges = NUDGE * np.eye(size)[:, None]
    for _ in range(STEPS):
        now = courses(unit)
        effects = np.nan_to_num((courses(unit + nudges) - courses(unit - nudges)) / (2 * NUDGE * span)).swapaxes(0, 1)
        slopes = effects * seen[:, None]
        normal = slopes @ slopes.swapaxes(1, 2) + damping[:, None, None] * np.eye(size)
        step = np.linalg.solve(normal, slopes @ np.nan_to_num((recorded - now) / span)[..., None])[..., 0]
        tried = np.clip(unit + step, -BEYOND, 1 + BEYOND)
        better = cost(courses(tried)) < cost(now)
        unit = np.where(better[:, None], tried, unit)
        damping = np.maximum(damping * np.where(better, 0.1, 10), 1e-9)
        if np.abs(step).max() < 1e-6:
            break
    # A parameter that changes nothing while the traces last is not known.
    shown = slopes.any(axis=(0, 2)) & (cost(courses(unit)) <= WORST_FIT**2)[:, None]
    return np.where(shown, unit.round(5), np.nan), (slopes**2).sum(axis=2) < LEAST_SEEN * (effects**2).sum(axis=2)
