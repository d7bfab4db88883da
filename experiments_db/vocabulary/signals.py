"""Turns a trace into one number: the time of an event or of the shot's end, or a summary of a window."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.junk import FILLERS
from experiments_db.vocabulary.outcomes import SECONDS, Event, Outcome
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Trace

FLICKER = 0.1  # of a signal's longest stretch clear of its threshold: a shorter one is noise, and starts no shot
COVERED = 0.9  # the least share of a mean's window that its trace must cover
COVERED_OF_SHOT = 0.5  # likewise for a window without an end, since many signals start late and stop early
LONGEST_HOLD = 5  # usual steps for which a sample covers the empty ones that follow it
AT_ZERO = 1e-3  # s: a countdown's threshold up to this stands for 0
_COUNTDOWN = re.compile(r"timeuntil|countdown")  # in a folded name, such as disruption-py's time_until_disrupt


class Derived(NamedTuple):
    """The value that a shot's traces give an outcome."""

    value: float
    at_least: bool = False
    why_none: str = ""  # where the value is NaN


def derived_outcomes(
    problem: Problem, traces: Mapping[str, Trace], headers: Mapping[str, str], zero: float
) -> dict[str, Derived]:
    """Gives each event and mean whose signal a shot has. `headers` gives the stored name of each declared one."""
    own = {name: traces[header] for name in problem.signals if (header := headers.get(name, "")) in traces}
    ending = problem.recorded.end
    end = shot_end(own[ending.signal], zero, ending) if ending and ending.signal in own else math.inf
    found = {}
    for name, outcome in problem.outcomes.items():
        if not outcome.signal or (trace := own.get(outcome.signal)) is None:
            continue
        if trace.values.ndim > 1 or trace.values.dtype.kind != "f":
            found[name] = Derived(math.nan, why_none=f"{outcome.signal} is a profile or holds text")
        elif outcome.window:
            found[name] = summary(problem, trace, zero, outcome, end)
        else:
            countdown = bool(_COUNTDOWN.search(fold(outcome.signal + headers[outcome.signal])))
            found[name] = time_to_event(trace, zero, outcome, end, countdown)
    return found


def without_fillers(trace: Trace) -> Trace:
    """Gives a trace of numbers with gaps in place of fillers such as -999."""
    return Trace(trace.time, np.where(np.isin(trace.values, FILLERS), np.nan, trace.values))


def _samples(trace: Trace) -> tuple[Array, Array]:
    """Gives the times and the values that are neither gaps nor fillers. Of two at one time, the later wins."""
    if trace.values.ndim > 1 or trace.values.dtype.kind != "f":
        return np.empty(0), np.empty(0)
    present = ~np.isnan(without_fillers(trace).values)
    time, values = trace.time[present], trace.values[present]
    last = np.diff(time, append=math.inf) > 0
    return time[last], values[last]


def _step(time: Array) -> float:
    steps = np.diff(time)
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _stretches(trace: Trace, zero: float, event: Event) -> tuple[Array, Array, float]:
    """When each sample from `zero` on begins and the last one ends, which are past the threshold, and the slack.

    Each sample holds until the next one, and the last holds for one step. What was over by `zero` does not count.
    """
    time, values = _samples(trace)
    step = _step(trace.time)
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


def time_to_event(trace: Trace, zero: float, outcome: Outcome, end: float, countdown: bool) -> Derived:
    """Gives the time from `zero` to the outcome's event, or a lower bound, as at the trace's or the shot's `end`."""
    event = outcome.event
    assert event
    edges, past, slack = _stretches(trace, zero, event)
    step, countdown = _step(trace.time), countdown and event.below is not None
    if countdown and (onset := _counted_down(trace, event.threshold) - zero) >= (event.after or 0.0):
        censored = onset > end + step  # the event may be what ends the shot, a sample earlier
        seconds = end if censored else onset
    elif len(past):
        onset = _onset(edges, past, slack, event.hold, event.after or 0.0)
        seconds, censored = min(onset, end, float(edges[-1])), onset >= end - slack
    elif len(_samples(trace)[0]) or trace.time[-1] < zero:
        return Derived(math.nan, why_none=f"{event.signal} ends before the shot's zero. See [recorded] start")
    elif countdown:
        seconds, censored = min(end, float(trace.time[-1]) + step - zero), True
    else:
        return Derived(math.nan, why_none=f"{event.signal} is empty")
    value = seconds * outcome.per_second
    if outcome.ceiling is not None and abs(value - outcome.ceiling) <= slack * outcome.per_second:
        value = outcome.ceiling
    return Derived(float(f"{value:.12g}"), bool(censored))


def _counted_down(trace: Trace, threshold: float) -> float:
    """Gives the time at which a countdown reaches a threshold, or NaN if it does not fall as time goes by."""
    time, values = _samples(trace)
    time, values = time[values > 0], values[values > 0]
    if not len(time):
        return math.nan
    falls = -np.diff(values) / np.diff(time)
    rate = np.median(falls[falls > 0]) if (falls > 0).any() else 1.0 if len(time) == 1 else 0.0
    per_second = next((unit for unit in SECONDS.values() if abs(rate / unit - 1) < 0.05), math.nan)
    lead = threshold / per_second
    return float(time[-1] + values[-1] / per_second - (lead if lead > AT_ZERO else 0.0))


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


def summary(problem: Problem, trace: Trace, zero: float, outcome: Outcome, end: float) -> Derived:
    """Sums a signal up over its window, up to the shot's `end`, if the trace covers that.

    For a mean, each sample holds until the next. An integral follows the trapezoid rule. Where the trace covers too
    little, its maximum is still a lower bound, and a minimum that breaks its constraint still does.
    """
    window, words = outcome.window, problem.time_in_words
    assert window
    time, values = _samples(trace)
    if not len(time):
        return Derived(math.nan, why_none=f"{window.signal} is empty")
    if end <= window.start:
        return Derived(
            math.nan, why_none=f"the shot ends at {words(end)}, before the window from {words(window.start)}"
        )
    step = _step(time)
    edges, slack = np.append(time, time[-1] + step) - zero, 1e-3 * step
    last = min(end, math.inf if window.end is None else window.end)
    if last == math.inf:
        last = max(edges[-1], trace.time[-1] - zero, window.start, 0 if outcome.mean else problem.programme_end)
    weights = np.diff(np.clip(edges, window.start, last))
    counts = weights > slack if outcome.mean else (edges[:-1] >= window.start - slack) & (edges[:-1] <= last + slack)
    counts &= edges[:-1] < end - slack
    # A logger may stamp each sample at the end of its step, so the first one also covers the step before it.
    begins = np.append(edges[0] - step, edges[1:-1])
    empty_follows = np.diff(np.searchsorted(trace.time, time, "right"), append=0) > 1
    ends = np.where(empty_follows, np.minimum(edges[1:], edges[:-1] + LONGEST_HOLD * step), edges[1:])
    covered = float((np.clip(ends, window.start, last) - np.clip(begins, window.start, last)).sum())
    least = COVERED_OF_SHOT if window.end is None and outcome.mean else COVERED
    whole = covered >= least * (last - window.start) * (1 - 1e-9)
    why = f"{window.signal} runs from {words(edges[0])} to {words(edges[-2])}, and "
    if not counts.any():
        why += f"has no sample in the window from {words(window.start)}"
        return Derived(math.nan, why_none=f"{why}. A window is on the `clock`, whatever [recorded] time_unit is")
    if outcome.final and ends[counts][-1] >= last - slack:
        return Derived(float(values[counts][-1]))
    if outcome.max:
        return Derived(float(values[counts].max()), at_least=not whole)
    if outcome.min and outcome.at_least is not None and values[counts].min() < outcome.at_least:
        return Derived(float(values[counts].min()))
    if outcome.final or not whole:
        share = covered / (last - window.start)
        why += f"covers only {share:.0%} of the window from {words(window.start)} to {words(last)}"
        return Derived(math.nan, why_none=f"{why}. If the shot ended early, declare [recorded] end")
    if outcome.integral:
        stop = min(last, edges[-2]) if window.end is None else last
        times = np.unique(np.clip(np.append(edges[:-1][counts], [window.start, stop]), window.start, stop))
        return Derived(float(np.trapezoid(np.interp(times, edges[:-1], values), times)) / problem.tick)
    return Derived(float(values[counts].min() if outcome.min else np.average(values[counts], weights=weights[counts])))


def words_held(trace: Trace, zero: float, variable: Variable) -> list[Any]:
    """Gives the values of a trace of text from `zero` on, each once, and in a declared spelling if it has one."""
    filled = np.flatnonzero(np.not_equal(trace.values, np.array(None)))
    first = max(int(np.searchsorted(trace.time[filled], zero, "right")) - 1, 0)
    words: dict[str, Any] = {}
    for cell in dict.fromkeys(trace.values[filled[first:]].tolist()):
        word = variable.spelled(cell)
        key = fold(str(word))
        if key not in words or (variable.choice(words[key]) is None and variable.choice(word) is not None):
            words[key] = word
    return list(words.values())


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
