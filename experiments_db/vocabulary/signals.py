"""Turns a trace into one number: the time of an event, or an early mean."""

import math

import numpy as np

from experiments_db.vocabulary.problem import Outcome
from experiments_db.vocabulary.records import Array, Trace


def _samples(trace: Trace) -> tuple[Array, Array]:
    if trace.values.ndim > 1 or trace.values.dtype.kind != "f":
        return np.empty(0), np.empty(0)
    present = ~np.isnan(trace.values)
    return trace.time[present], trace.values[present]


def time_to_event(trace: Trace, zero: float, outcome: Outcome) -> tuple[float, bool]:
    """The time from `zero` to the outcome's event, and whether that is only a lower bound.

    Each sample holds until the next one, and the last holds for one step. What was over by `zero` does not count.
    """
    event = outcome.event
    time, values = _samples(trace)
    if event is None or not len(time):
        return math.nan, False
    step = float(np.median(np.diff(trace.time))) if len(trace.time) > 1 else 0.0
    slack = 1e-3 * step  # files round their times
    edges = np.append(time, time[-1] + step) - zero
    over = int(((edges[:-1] < 0) & (edges[1:] <= slack)).sum())
    edges, values = np.maximum(edges[over:], 0), values[over:]
    if not len(values):
        return math.nan, False
    past = values > event.above if event.above is not None else values < (event.below or 0.0)
    begins, ends = edges[np.flatnonzero(np.diff(past, prepend=False, append=False))].reshape(-1, 2).T
    held = begins[ends - begins >= event.hold - slack]
    value = float(held[0] if len(held) else edges[-1]) * outcome.per_second
    if outcome.ceiling is not None and abs(value - outcome.ceiling) <= slack * outcome.per_second:
        value = outcome.ceiling
    return float(f"{value:.12g}"), not len(held)


def first_value_time(trace: Trace) -> float:
    """When a plain signal has its first value, or NaN."""
    time, _ = _samples(trace)
    return float(time[0]) if len(time) else math.nan


def early_mean(trace: Trace, zero: float, window: float) -> float:
    """The mean over a fixed window from `zero`. One that ended at the event would leak the outcome.

    A signal that starts after the window has one of its own, from its first sample. In a window without samples, the
    last one before it holds.
    """
    time, values = _samples(trace)
    if not len(time):
        return math.nan
    slack = 1e-9 * window
    since = time - (zero if time[0] - zero < window - slack else time[0])
    first, end = np.searchsorted(since, [-slack, window - slack])
    early = values[min(first, end - 1) : end]
    return float(early[0] if (early == early[0]).all() else early.mean())
