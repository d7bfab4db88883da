"""Turns a trace into one number: the time of an event or of the shot's end, or a mean."""

import math

import numpy as np

from experiments_db.vocabulary.outcomes import Event, Mean, Outcome
from experiments_db.vocabulary.records import Array, Trace

FLICKER = 0.1  # of a signal's longest stretch clear of its threshold: a shorter one is noise, and starts no shot


def _samples(trace: Trace) -> tuple[Array, Array]:
    if trace.values.ndim > 1 or trace.values.dtype.kind != "f":
        return np.empty(0), np.empty(0)
    present = ~np.isnan(trace.values)
    return trace.time[present], trace.values[present]


def _stretches(trace: Trace, zero: float, event: Event) -> tuple[Array, Array, float]:
    """When each sample from `zero` on begins and the last one ends, which are past the threshold, and the slack.

    Each sample holds until the next one, and the last holds for one step. What was over by `zero` does not count.
    """
    time, values = _samples(trace)
    step = float(np.median(np.diff(trace.time))) if len(trace.time) > 1 else 0.0
    slack = 1e-3 * step  # files round their times
    edges = np.append(time, time[-1:] + step) - zero
    over = int(((edges[:-1] < 0) & (edges[1:] <= slack)).sum())
    return np.maximum(edges[over:], 0), event.side * (values[over:] - event.threshold) > 0, slack


def _runs(edges: Array, marked: Array) -> Array:
    """(2, runs): when each run of marked samples begins and ends."""
    return edges[np.flatnonzero(np.diff(marked, prepend=False, append=False))].reshape(-1, 2).T


def _onset(edges: Array, past: Array, slack: float, hold: float, after: float) -> float:
    begins, ends = _runs(edges, past)
    begins = np.maximum(begins, after)
    counts = (ends - begins >= hold - slack) & ((ends > after + slack) | (after == 0))
    return float(begins[counts].min(initial=math.inf))


def time_to_event(trace: Trace, zero: float, outcome: Outcome, end: float = math.inf) -> tuple[float, bool]:
    """The time from `zero` to the outcome's event, and whether that is only a lower bound, as at the shot's `end`."""
    event = outcome.event
    assert event
    edges, past, slack = _stretches(trace, zero, event)
    if not len(past):
        return math.nan, False
    onset = _onset(edges, past, slack, event.hold, event.after or 0.0)
    value = min(onset, end, float(edges[-1])) * outcome.per_second
    if outcome.ceiling is not None and abs(value - outcome.ceiling) <= slack * outcome.per_second:
        value = outcome.ceiling
    return float(f"{value:.12g}"), onset >= end - slack


def shot_end(trace: Trace, zero: float, end: Event) -> float:
    """From `zero`. Infinite if the signal stays clear of its threshold, and 0 if it never was."""
    edges, past, slack = _stretches(trace, zero, end)
    if not len(past):
        return math.inf
    begins, ends = _runs(edges, ~past)
    if not len(begins):
        return 0.0
    began = float(begins[ends - begins >= FLICKER * (ends - begins).max()][0])
    return _onset(edges, past, slack, end.hold, max(began, end.after or 0.0))


def window_mean(trace: Trace, zero: float, window: Mean, end: float = math.inf) -> float:
    """Over the time in the window before the shot's `end`, with each sample held until the next. NaN without any."""
    time, values = _samples(trace)
    step = float(np.median(np.diff(time))) if len(time) > 1 else 0.0
    last = min(end, math.inf if window.end is None else window.end)
    weights = np.diff(np.clip(np.append(time, time[-1:] + step) - zero, window.start, max(last, window.start)))
    counts = weights > 1e-3 * step
    return float(np.average(values[counts], weights=weights[counts])) if counts.any() else math.nan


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
