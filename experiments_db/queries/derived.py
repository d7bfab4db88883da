"""Works out, before anything is stored, the outcomes that the history would find in a result's traces."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from experiments_db.storage.clock import shot_zero
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result, Trace
from experiments_db.vocabulary.signals import shot_end, time_to_event, window_mean


def with_derived(problem: Problem, result: Result) -> Result:
    """Adds the times of events and the means that only the traces give, so that they can outlive them."""
    names = [name for name, outcome in problem.outcomes.items() if outcome.signal and name not in result.outcomes]
    if not (names and result.traces and result.failed is None):
        return result
    outcomes, at_least = {}, list(result.at_least)
    try:
        for name, value, lower_bound in _derived(problem, result, names):
            if math.isfinite(value):
                outcomes[name] = value
                at_least += [name] * lower_bound
    except MemoryError:
        warn(f"There was not enough memory to work out {listing([n for n in names if n not in outcomes])}.")
    return replace(result, outcomes={**result.outcomes, **outcomes}, at_least=sorted(at_least), derived=list(outcomes))


def _derived(problem: Problem, result: Result, names: list[str]) -> Iterator[tuple[str, float, bool]]:
    headers = declared_headers(problem, list(result.traces))

    def as_stored(name: str) -> Trace:
        trace = result.traces[headers[name]]
        return Trace(trace.time, np.asarray(trace.values, float))

    first = min(float(trace.time[0]) for trace in result.traces.values())
    zero, end = shot_zero(problem.recorded, first, first), problem.recorded.end
    over = shot_end(as_stored(end.signal), zero, end) if end and end.signal in headers else math.inf
    for name in names:
        outcome = problem.outcomes[name]
        if outcome.signal not in headers:
            continue
        if outcome.mean:
            yield name, window_mean(as_stored(outcome.signal), zero, outcome.mean, over), False
        else:
            yield name, *time_to_event(as_stored(outcome.signal), zero, outcome, over)
