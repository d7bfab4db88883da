"""What is known of a shot that has not run to its end, because it is under way or was stopped."""

import math
from collections.abc import Mapping
from dataclasses import replace

from experiments_db.queries.derived import derived_from, shot_clock
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import SEM, Problem
from experiments_db.vocabulary.records import Result, Trace
from experiments_db.vocabulary.signals import Derived

STOPPED = ".stopped"  # ends the column of a value that a stopped shot gave, and that a whole one might not have


def so_far(problem: Problem, traces: Mapping[str, Trace], now: float) -> dict[str, Derived]:
    """Gives the outcomes that the traces up to `now` settle, and lower bounds of those that can only grow."""
    found = {}
    for name, one in derived_from(problem, traces).items():
        outcome = problem.outcomes[name]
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


def as_stopped(problem: Problem, result: Result) -> Result:
    """Gives what is stored of a stopped shot. No value counts as final unless the rest could not have mended it."""
    traces = shot_clock(problem, result.traces)
    now = max((float(trace.time[-1]) for trace in traces.values()), default=0.0)
    known = so_far(problem, result.traces, now) if traces else {}
    outcomes = dict(result.outcomes)
    for name, outcome in problem.outcomes.items():
        lasted = now * outcome.per_second
        if name not in outcomes:
            if problem.is_a_life(name) and outcome.unit and traces and not outcome.event:
                known[name] = Derived(lasted, at_least=True)
        elif outcome.event or problem.is_a_life(name):  # exact only if the traces go on after it
            comparable = bool(traces and (outcome.event or outcome.unit))
            exact = comparable and outcomes[name] < lasted and name not in result.at_least
            known[name] = Derived(min(outcomes[name], lasted) if comparable else outcomes[name], not exact)
        elif name in known and outcome.window and not known[name].at_least:
            known[name] = Derived(outcomes[name], name in result.at_least)
        elif name in result.at_least or outcome.max:
            known[name] = Derived(outcomes[name], at_least=True)
        elif name in problem.readings(problem.critical) and _may_be_a_violation(outcome, outcomes[name]):
            known[name] = Derived(outcomes[name])
        else:
            outcomes[name + STOPPED] = outcomes.pop(name)
            outcomes.pop(name + SEM, None)
    outcomes |= {name: one.value for name, one in known.items() if math.isfinite(one.value)}
    at_least = sorted(name for name, one in known.items() if one.at_least and name in outcomes)
    return replace(result, outcomes=outcomes, at_least=at_least)


def _may_be_a_violation(outcome: Outcome, value: float) -> bool:
    """A reading without a bound of its own enters a critical formula, which must judge it."""
    return not outcome.constrained or any(side * (value - bound) < 0 for side, bound in outcome.edges)
