"""Turns a trace into one number: the time of an event, or an early mean."""

import math

import numpy as np

from experiments_db.problem import Outcome
from experiments_db.records import Array, Trace


def _samples(trace: Trace) -> tuple[Array, Array]:
    if trace.values.ndim > 1 or trace.values.dtype.kind != "f":
        return np.empty(0), np.empty(0)
    present = ~np.isnan(trace.values)
    return trace.time[present], trace.values[present]


def time_to_event(trace: Trace, start: float, outcome: Outcome) -> tuple[float, bool]:
    """The time from `start` to the outcome's event, and whether that is only a lower bound.

    Each sample holds until the next one, and the last holds for one step.
    """
    event = outcome.event
    time, values = _samples(trace)
    if event is None or not len(time):
        return math.nan, False
    step = float(np.median(np.diff(trace.time))) if len(trace.time) > 1 else 0.0
    slack = 1e-3 * step  # files round their times
    edges = np.append(time, time[-1] + step) - start
    past = values > event.above if event.above is not None else values < (event.below or 0.0)
    begins, ends = edges[np.flatnonzero(np.diff(past, prepend=False, append=False))].reshape(-1, 2).T
    held = begins[ends - begins >= event.hold - slack]
    value = float(held[0] if len(held) else edges[-1]) * outcome.per_second
    if outcome.ceiling is not None and abs(value - outcome.ceiling) <= slack * outcome.per_second:
        value = outcome.ceiling
    return float(f"{value:.12g}"), not len(held)


def early_mean(trace: Trace, start: float, window: float) -> float:
    """The mean over a fixed window. One that ended at the event would leak the outcome."""
    time, values = _samples(trace)
    early = values[time - start < window * (1 - 1e-9)]
    if not len(early):
        return math.nan
    return float(early[0] if (early == early[0]).all() else early.mean())
