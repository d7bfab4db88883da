"""What is known of a shot that has not run to its end, because it is under way or was stopped."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from experiments_db.queries.derived import derived_from, shot_clock
from experiments_db.vocabulary.columns import as_column, interpret
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.junk import as_overload
from experiments_db.vocabulary.problem import SEM, Problem
from experiments_db.vocabulary.records import Array, Result, Trace, Trial
from experiments_db.vocabulary.signals import Derived, without_fillers
from experiments_db.vocabulary.verdicts import constraint_verdicts

STOPPED = ".stopped"  # ends the column of a value that a stopped shot gave, and that a whole one might not have


def so_far(problem: Problem, traces: Mapping[str, Trace], now: float) -> dict[str, Derived]:
    """Gives the outcomes that the traces up to `now` settle, and lower bounds of those that can only grow."""
    found, guarded = {}, problem.readings(problem.critical)
    # An infinite sample is a gap, unless it may be an overload that breaks a critical constraint.
    derived = derived_from(problem, {name: _finite(trace) for name, trace in traces.items()})
    derived |= {name: one for name, one in derived_from(problem, traces).items() if name in guarded} if guarded else {}
    for name, one in derived.items():
        outcome = problem.outcomes[name]
        one = one._replace(value=as_overload(outcome, one.value))
        if math.isnan(one.value):
            continue
        if outcome.event and one.value > now * outcome.per_second:  # as a countdown's is
            found[name] = Derived(now * outcome.per_second, at_least=True)
        elif not outcome.window or (outcome.window.end is not None and outcome.window.end <= now):
            found[name] = one
        elif outcome.max:
            found[name] = Derived(one.value, at_least=True)
        elif outcome.min and outcome.at_least is not None and one.value < outcome.at_least:
            found[name] = one
    return found


def _finite(trace: Trace) -> Trace:
    if trace.values.dtype.kind != "f":
        return trace
    return Trace(trace.time, np.where(np.isinf(trace.values), np.nan, trace.values))


def last_sample(problem: Problem, traces: Mapping[str, Trace]) -> float:
    """Gives the time of a shot's last reading. A file may have the rows of its future already, with the actuators."""
    planned = declared_headers(problem, list(traces), list(problem.curves))
    planned = {name: header for name, header in planned.items() if name in problem.curves or name in problem.inputs}
    ends = {
        header: float(times[-1])
        for header, trace in shot_clock(problem, traces).items()
        if trace.values.dtype.kind in "biuf" and len(times := sampled_times(trace))
    }
    return max([end for header, end in ends.items() if header not in planned.values()] or ends.values(), default=0.0)


def sampled_times(trace: Trace) -> Array:
    """Gives those of the samples that have a value."""
    return trace.time[np.isfinite(without_fillers(trace).values).reshape(len(trace.time), -1).any(axis=1)]


def as_stopped(problem: Problem, trial: Trial, result: Result) -> Result:
    """Gives what is stored of a stopped shot. No value counts as final unless the rest could not have mended it."""
    now = last_sample(problem, result.traces)
    known = so_far(problem, result.traces, now) if result.traces else {}
    outcomes = dict(result.outcomes)
    for name, outcome in problem.outcomes.items():
        life = bool(outcome.event) or problem.is_a_life(name)
        lasted = now * outcome.per_second if now and (outcome.event or outcome.unit) else None
        bound = name in result.at_least
        if name not in outcomes:
            if life and lasted and not outcome.event:
                known[name] = Derived(lasted, at_least=True)
        elif name in known and not known[name].at_least:
            known[name] = Derived(outcomes[name], bound)
        elif life and lasted:  # exact only if the traces go on after it
            known[name] = Derived(min(outcomes[name], lasted), bound or outcomes[name] >= lasted)
        elif bound or outcome.max or (life and not outcome.event):
            known[name] = Derived(outcomes[name], at_least=True)
        elif name in _of_violations(problem, trial, result):
            known[name] = Derived(outcomes[name])
        elif life:
            known[name] = Derived(outcomes[name], at_least=True)
        else:
            outcomes[name + STOPPED] = outcomes.pop(name)
            outcomes.pop(name + SEM, None)
    outcomes |= {name: one.value for name, one in known.items()}
    outcomes = {name: value for name, value in outcomes.items() if name not in known or math.isfinite(value)}
    at_least = sorted(name for name, one in known.items() if one.at_least and name in outcomes)
    return replace(result, outcomes=outcomes, at_least=at_least)


def _of_violations(problem: Problem, trial: Trial, result: Result) -> list[str]:
    """Lists the readings of the critical constraints that a result breaks, at face value."""
    row = {"dataset": "", **trial.parameters, **trial.context, **result.outcomes}
    columns = interpret({name: as_column([cell]) for name, cell in row.items()}, problem)
    return problem.readings(
        [name for name in problem.critical if constraint_verdicts(problem, columns, [name]).broke[0]]
    )
