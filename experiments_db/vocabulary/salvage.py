"""Reads a machine's result. It cannot be given again, so all that is usable is kept, declared or not."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments_db.vocabulary.cells import is_gap, is_listed_gap
from experiments_db.vocabulary.columns import VIOLATION, as_column, interpret
from experiments_db.vocabulary.entries import (
    checked_error,
    checked_input,
    checked_measurement,
    checked_number,
    fault_of_reply,
    usable_readings,
    warn_of_no_value,
    with_declared_names,
    with_reply_as_measured,
    with_worst_readings,
)
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.junk import FILLERS, OVERLOAD
from experiments_db.vocabulary.problem import RESERVED, SEM, Problem
from experiments_db.vocabulary.records import Result, Trial, means_not_fired
from experiments_db.vocabulary.renaming import Renaming
from experiments_db.vocabulary.repeats import are_repeats
from experiments_db.vocabulary.tables import as_number


def salvaged_result(problem: Problem, trial: Trial, given: Result, renaming: Renaming) -> Result:
    """Gives what is stored of a reply. A shot without a value that it needs has failed."""
    given = with_reply_as_measured(problem, with_declared_names(problem, given, renaming))
    outcomes, bounds, unread = _outcomes(problem, given)
    measured = _measured(problem, given)
    outcomes = with_worst_readings(problem, trial, given.outcomes, Result(outcomes, measured))
    signals = declared_headers(problem, list(given.traces))
    derived = {name for name, outcome in problem.outcomes.items() if outcome.signal in signals}
    missing = [name for name in problem.required(trial.wanted) if name not in outcomes and name not in derived]
    failed = given.failed
    warn_of_no_value(problem, trial.parameters | trial.context | measured | outcomes)
    if missing and failed is None:
        others = f", only {listing(outcomes)}" if outcomes else ""
        failed = f"the machine gave no finite value of {listing(missing)}{others}"
        failed = ". ".join([failed, *(fault.rstrip(".") for fault in unread)])
    elif failed is None:
        for cause in unread:
            warn(f"An outcome was left out: {cause}")
    if failed is None and (fault := fault_of_reply(problem, measured)):
        failed = f"the follower's reply {fault}"
    # An infinite reading that meets its constraint shows nothing.
    if (overloads := _overloads(problem, given)) and _is_violation(problem, trial, outcomes | overloads):
        outcomes |= overloads
    if means_not_fired(failed) and outcomes and _is_violation(problem, trial, outcomes):
        failed = f"a critical constraint was broken, though the machine says: {failed}"
    return Result(outcomes, measured, sorted(bounds & outcomes.keys()), given.traces, failed)


def _outcomes(problem: Problem, given: Result) -> tuple[dict[str, Any], set[str], list[str]]:
    """Gives the usable outcomes, those that are lower bounds, and why others could not be read."""
    outcomes, bounds, unread = dict[str, Any](), set(given.at_least), []
    for name, value in given.outcomes.items():
        if name.endswith(SEM) and (of := name.removesuffix(SEM)) in problem.outcomes:
            try:
                outcomes |= {} if is_gap(problem, name, value) else {name: checked_error(problem, of, value)}
            except InputError as error:
                unread.append(str(error))
            continue
        if name.endswith(SEM) and name.removesuffix(SEM) not in given.outcomes:
            warn(f"{name} is kept, but there is no outcome of that name.")
        if name not in problem.outcomes:
            key = f"{name}.recorded" if name in RESERVED or name in problem.inputs else name
            if isinstance(value, str | int) or math.isfinite(as_number(value)):
                outcomes[key] = value if isinstance(value, str | int) else as_number(value)
            continue
        if math.isinf(as_number(value)):
            continue
        if name not in problem.readings(problem.critical):  # there, one reading in doubt leaves all in doubt
            value = _without_unusable(problem, name, value)
        try:
            reading, known_error = checked_measurement(problem, name, value)
        except InputError as error:
            is_text = isinstance(value, str) and not is_gap(problem, name, value)
            if is_text or are_repeats(value) or is_listed_gap(problem, name, value):
                unread.append(str(error))
            continue
        if name in problem.readings(problem.critical) and reading.value in FILLERS:
            unread.append(f"{name} is {reading.value:g}, which recorders write in place of nothing")
            continue
        outcomes[name] = reading.value
        if known_error is not None:
            outcomes.setdefault(name + SEM, known_error)
        bounds.update([name] if reading.at_least else [])
    return outcomes, bounds, unread


def _without_unusable(problem: Problem, name: str, value: Any) -> Any:
    """Leaves out those of repeated readings that say nothing, if others are left."""
    unusable = np.isnan(usable_readings(problem, name, value) if are_repeats(value) else [])
    if unusable.all() or not unusable.any():
        return value
    warn(f"{unusable.sum()} of the {len(unusable)} readings of {name} had no value, and were left out.")
    return list(np.asarray(value, dtype=object).ravel()[~unusable])


def _measured(problem: Problem, given: Result) -> dict[str, Any]:
    measured = {}
    for name, value in given.measured.items():
        try:
            measured[name] = (
                checked_input(problem, name, value) if name in problem.inputs else checked_number(name, value)
            )
        except InputError as error:
            warn(f"A measured value was left out: {error}")
    return measured


def _overloads(problem: Problem, given: Result) -> dict[str, float]:
    """Gives the infinite readings of critical constraints, as `OVERLOAD`."""
    values = {name: as_number(given.outcomes.get(name)) for name in problem.readings(problem.critical)}
    return {name: math.copysign(OVERLOAD, value) for name, value in values.items() if math.isinf(value)}


def _is_violation(problem: Problem, trial: Trial, outcomes: Mapping[str, Any]) -> bool:
    row = {"dataset": "", **trial.parameters, **trial.context, **outcomes}
    columns = interpret({name: as_column([cell]) for name, cell in row.items()}, problem)
    return bool(problem.critical and columns[VIOLATION][0])
