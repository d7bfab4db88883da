"""Corrects and excludes stored shots. A correction is a new row, so the old value stays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from experiments_db.queries.history import History
from experiments_db.storage.corrections import with_headers
from experiments_db.storage.datasets import all_datasets, numbered_shots
from experiments_db.storage.schema import amendments, to_json
from experiments_db.storage.trials import Change, TrialLog, amended
from experiments_db.vocabulary.cells import read_cell, to_stored
from experiments_db.vocabulary.columns import EXCLUDED, KEY, LABELS, MACHINE, NOTE, REASON, VIOLATION
from experiments_db.vocabulary.entries import (
    checked_error,
    checked_input,
    checked_machine,
    checked_number,
    checked_outcome,
    checked_text,
    fault_of_reply,
    require_known,
)
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, SEM, TOLD, Problem
from experiments_db.vocabulary.records import OPEN, means_not_fired
from experiments_db.vocabulary.tables import as_number


def changes_to(
    shot: Mapping[str, Any],
    problem: Problem,
    values: Mapping[str, Any],
    measured: Mapping[str, Any],
    at_least: Sequence[str],
    exclude: bool | None,
) -> dict[str, Any]:
    """The new values by column of the history, less those that `shot` has already."""
    if shot["state"] in OPEN and (values.keys() - {NOTE} or measured or at_least or exclude is not None):
        raise InputError(f"Trial {shot['trial']} is still {shot['state']}. Use `tell`, `fail` or `abandon`.")
    if not (values or measured or at_least or exclude is not None):
        raise InputError("Say what to amend: a value, `measured=`, `at_least=`, `note=` or `exclude=`.")
    fixed = (*RESERVED, EXCLUDED, VIOLATION)
    errors = [name + SEM for name in problem.outcomes if name not in problem.computed]
    known = [name for name in (*shot, *LABELS, *errors) if name not in fixed and not name.endswith(AT_LEAST)]
    require_known(values, known, "a value")
    require_known(measured, problem.inputs, "a parameter or a context")
    require_known(at_least, problem.outcomes, "an outcome")
    for name in values.keys() & problem.computed.formulas.keys():
        if all(values.get(reading, shot[reading]) is not None for reading in problem.readings([name])):
            raise InputError(f"{name} is computed by its formula. Amend what it is computed from.")
    # A trial holds only a guess of an observed reply, so what is said of that is said of the measured value.
    guessed = problem.observed if shot.get("trial") else []
    given = {name + MEASURED * (name in guessed): value for name, value in values.items()}
    given |= {name + MEASURED: value for name, value in measured.items()}
    new = {name: _checked(problem, name, value) for name, value in given.items()}
    written = [name for name in given if name in problem.outcomes and read_cell(problem, name, given[name]).at_least]
    at_least = [*at_least, *written]
    for name, outcome in problem.outcomes.items():
        value = new.get(name, shot[name])
        if value is None and name in at_least:
            raise InputError(f"{name} has no value that could be a lower bound.")
        if name in at_least or (name in new and shot.get(name + AT_LEAST)):
            reached = None not in (value, outcome.ceiling) and value >= outcome.ceiling
            new[name + AT_LEAST] = (
                name in at_least if new.get(name, shot[name]) != shot[name] else name in at_least or reached
            )
    if exclude is not None and exclude != bool(shot.get(EXCLUDED)):
        new[EXCLUDED] = exclude
    if _completes(shot, problem, new):
        new["state"] = "completed"
        new |= {REASON: None} if shot["state"] == "stopped" else {}
    reply = {name: new.get(name + MEASURED, shot.get(name + MEASURED)) for name in problem.observed}
    touched = "state" in new or (shot["state"] == "completed" and any(name + MEASURED in new for name in reply))
    if touched and (fault := fault_of_reply(problem, reply, "with `measured=`")):
        raise InputError(f"The follower's reply {fault}.")
    # Where a log's violation counts, the trial's own value is still there to be corrected.
    overruled = {name for name in new if name + TOLD not in problem.names and shot.get(name + TOLD) is not None}
    return {name: value for name, value in new.items() if value != shot.get(name) or name in overruled}


def _completes(shot: Mapping[str, Any], problem: Problem, new: Mapping[str, Any]) -> bool:
    """Says whether new values complete a trial without a result. A failed shot's losses may be corrected alone."""
    needed = problem.required([name for name in problem.wanted if name in new])
    if shot["state"] not in ("failed", "stopped", "abandoned") or not (given := new.keys() & set(needed)):
        return False
    if shot["state"] == "stopped":  # which stays so while anything is missing, or only a lower bound
        values = {**shot, **new}
        return all(values[name] is not None and not values.get(name + AT_LEAST) for name in needed)
    if not (missing := [name for name in needed if new.get(name, shot[name]) is None]):
        return True
    if shot["state"] == "abandoned" or not given <= set(problem.readings(problem.critical)):
        raise InputError(f"To complete a trial that is {shot['state']}, give {listing(missing)} too.")
    if means_not_fired(shot.get(REASON)):
        raise InputError(f"Trial {shot['trial']} was not fired. If it was, `fail` it again with its reason and values.")
    return False


def _checked(problem: Problem, name: str, value: object) -> Any:
    if value is None or value == "":
        return None
    if name in (NOTE, KEY):
        return checked_text(LABELS[name], value)
    if name == MACHINE:
        return checked_machine(value)
    if name.removesuffix(MEASURED) in problem.inputs:
        return checked_input(problem, name, value)
    if name.endswith(SEM) and name.removesuffix(SEM) in problem.outcomes:
        return checked_error(problem, name.removesuffix(SEM), value)
    if name in problem.outcomes:
        return checked_outcome(problem, name, value, " To blank it, give nothing after the = sign.").value
    if not isinstance(value, str):
        return checked_number(name, value)
    return as_number(value) if math.isfinite(as_number(value)) else checked_text(f"value of {name}", value)


def mirrored(new: Mapping[str, Any], imported: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the part of a correction that changes the imported record of the same shot."""
    return {
        name: value
        for name, value in new.items()
        if name not in (*RESERVED, *LABELS) and imported.get(name) != value
        if name == EXCLUDED or imported.get(name) is not None
    }


def store_amendments(history: History, amended_shots: Sequence[Mapping[str, Any]]) -> None:
    """Each has `dataset`, `shot`, `old`, `new` and `reason`. Those of one dataset are stored all or none."""
    known = history.datasets()
    # Trials come first, since their journal may refuse.
    for name in sorted({one["dataset"] for one in amended_shots}, key=lambda name: (known[name].kind, name)):
        own = [one for one in amended_shots if one["dataset"] == name]
        if known[name].kind == "campaign":
            log = history.log(name)
            if not log.commit([amend_trial(log, history.problem, one) for one in own]):
                raise InputError("The trials changed meanwhile, so nothing was amended. Try again.")
            continue
        with history.store.writing(name) as connection:
            amend_imported(connection, history.problem, name, own)


def amend_trial(log: TrialLog, problem: Problem, amendment: Mapping[str, Any]) -> Change:
    old = with_headers(problem, amendment["old"], amendment["new"])
    return amended(log.unamended(amendment["shot"]), old, amendment["new"], amendment["reason"])


def amend_imported(
    connection: sa.Connection, problem: Problem, dataset: str, amended_shots: Sequence[Mapping[str, Any]]
) -> None:
    ids = {number: shot_id for shot_id, number in numbered_shots(connection, all_datasets(connection)[dataset].id)}
    rows = []
    for one in amended_shots:
        values = {"old": to_json(with_headers(problem, one["old"], one["new"])), "new": to_json(to_stored(one["new"]))}
        rows.append(values | {"shot_id": ids[one["shot"]], "reason": one["reason"]})
    connection.execute(amendments.insert(), rows)
