"""Works out, before anything is stored, the outcomes that the history would find in a result's traces."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from experiments_db.storage.clock import shot_zero
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.junk import as_overload
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result, Trace
from experiments_db.vocabulary.signals import Derived, derived_outcomes


def with_derived(problem: Problem, result: Result) -> Result:
    """Adds the times of events and the means that only the traces give, so that they can outlive them.

    A shot fails if its traces leave a critical constraint without a value.
    """
    names = [name for name, outcome in problem.outcomes.items() if outcome.signal and name not in result.outcomes]
    if not (names and result.traces and result.failed is None):
        return result
    try:
        found = {name: one for name, one in derived_from(problem, result.traces).items() if name in names}
    except MemoryError:
        warn(f"There was not enough memory to work out {listing(names)}.")
        return result
    failed = None
    for name, one in found.items():
        if one.why_none and name in problem.readings(problem.critical):
            failed = f"the traces give no {name}: {one.why_none}"
        elif one.why_none:
            warn(f"The traces give no {name}: {one.why_none}.")
    values = {name: as_overload(problem.outcomes[name], one.value) for name, one in found.items()}
    outcomes = {name: value for name, value in values.items() if np.isfinite(value)}
    at_least = sorted([*result.at_least, *(name for name in outcomes if found[name].at_least)])
    derived = [] if failed else list(outcomes)  # the history does not read a failed shot's traces
    return replace(result, outcomes={**result.outcomes, **outcomes}, at_least=at_least, derived=derived, failed=failed)


def derived_from(problem: Problem, traces: Mapping[str, Trace]) -> dict[str, Derived]:
    headers = declared_headers(problem, list(traces))
    needed = {headers[name]: traces[headers[name]] for name in problem.signals if name in headers}
    as_stored = {header: Trace(trace.time, np.asarray(trace.values, float)) for header, trace in needed.items()}
    return derived_outcomes(problem, as_stored, headers, _zero(problem, traces))


def shot_clock(problem: Problem, traces: Mapping[str, Trace]) -> dict[str, Trace]:
    """Gives one shot's traces with their times counted from its zero."""
    zero = _zero(problem, traces)
    return {name: Trace(trace.time - zero, trace.values) for name, trace in traces.items()}


def _zero(problem: Problem, traces: Mapping[str, Trace]) -> float:
    first = min((float(trace.time[0]) for trace in traces.values()), default=0.0)
    return shot_zero(problem.recorded, first, first)
