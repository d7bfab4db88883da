"""Checks the values that people and machines hand in, before anything is stored."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from numbers import Integral
from typing import Any

import numpy as np

from experiments_db.vocabulary.cells import (
    NotANumberError,
    Notation,
    Percent,
    Reading,
    is_gap,
    is_listed_gap,
    read_cell,
    read_number,
    shown,
)
from experiments_db.vocabulary.errors import InputError, listing, nearest, warn
from experiments_db.vocabulary.junk import FILLERS, as_overload, no_value
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import MEASURED, SEM, Problem
from experiments_db.vocabulary.records import Array, Result, Trial, means_not_fired
from experiments_db.vocabulary.renaming import Renaming
from experiments_db.vocabulary.repeats import are_repeats, pooled, violating
from experiments_db.vocabulary.tables import as_number

MAX_TEXT = 100_000  # characters, as in a cell of a file
HOW_TO_REPLY = f"as {{0}} beside the outcome, or in a sheet under {{0}}{MEASURED}"
REPLY_SLACK = 0.02  # in ranges: the reading of a reply that lies on a bound may scatter past it
DAYS_AGO = {"today": 0, "yesterday": 1}
CLOCK_SLACK = timedelta(minutes=2)  # by which a person's watch may be ahead


def require_known(names: Iterable[str], valid: Iterable[str], role: str) -> None:
    for name in names:
        if name not in valid:
            raise InputError(f"{name!r} is not {role} of this campaign. {nearest(str(name), valid)}")


def is_by_name(values: Any) -> bool:
    """Says whether values have names, as a dict's do. A pandas Series that is only numbered has none."""
    return isinstance(values, Mapping) or (
        hasattr(values, "items") and any(isinstance(key, str) for key in values.index)
    )


def by_name(values: Any) -> dict[str, Any]:
    """A dict from any mapping or pandas Series, or from None."""
    if values is not None and not hasattr(values, "items"):
        raise InputError(f'Give values by name, as in {{"gain": 4.2}}, and not {values!r:.60}.')
    return {} if values is None else dict(values.items())


def as_names(names: str | Iterable[str]) -> list[str]:
    """One name stands for a list of it."""
    return [names] if isinstance(names, str) else list(names)


def checked_count(name: str, value: int, least: int = 1) -> int:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def checked_number(name: str, value: object) -> float:
    """Reads a finite number that belongs to no declared name."""
    reading = read_number(name, Outcome(), value, Notation())
    if reading.at_least or not math.isfinite(reading.value):
        raise InputError(f"{name} must be a finite number, not {shown(value)}.")
    return float(reading.value)


def checked_outcome(
    problem: Problem, name: str, value: object, advice: str = "", notation: Notation | None = None
) -> Reading:
    """Reads a finite number, which may be a lower bound. `advice` follows the refusal of anything else."""
    with suppress(NotANumberError):
        reading = read_cell(problem, name, value, notation)
        outcome = problem.outcomes[name]
        if reading.value is not None and math.isfinite(number := as_overload(outcome, float(reading.value))):
            return reading._replace(value=Percent(number) if reading.percentage and not outcome.unit else number)
    if is_listed_gap(problem, name, value):
        raise InputError(f"{name} is {shown(value)}, which [recorded] empty lists as no value.{advice}")
    raise InputError(f"{name} must be a finite number, not {shown(value)}.{advice}")


def checked_error(problem: Problem, name: str, value: object, notation: Notation | None = None) -> float:
    """Reads the standard error of an outcome, in that outcome's unit."""
    with suppress(NotANumberError):
        reading = read_number(name + SEM, problem.outcomes[name], value, notation or Notation(problem.recorded.decimal))
        if reading.percentage and not problem.outcomes[name].unit:
            raise InputError(f"{name}{SEM} is {shown(value)}, which may be relative. Give a plain number.")
        if 0 <= reading.value < math.inf and not reading.at_least:
            return float(reading.value)
    raise InputError(f"{name}{SEM} must be a finite number from 0 up, not {shown(value)}.")


def checked_measurement(
    problem: Problem, name: str, value: Any, advice: str = "", notation: Notation | None = None
) -> tuple[Reading, float | None]:
    """Reads an outcome with its standard error, if it has one: a list of repeated readings, or "4.2 ± 0.1"."""
    if isinstance(value, str) and len(parts := re.split(r"±|\+/?-", value)) == 2:
        return checked_outcome(problem, name, parts[0], advice, notation), checked_error(
            problem, name, parts[1], notation
        )
    if not are_repeats(value):
        return checked_outcome(problem, name, value, advice, notation), None
    if isinstance(value, tuple) and len(value) == 2:
        raise InputError(f"{name} is {value}, which may be a mean and its error. Give `sem`, or readings as a list.")
    readings = [
        checked_outcome(problem, name, cell, advice, notation) for cell in value if not is_gap(problem, name, cell)
    ]
    if not readings:
        raise InputError(f"{name} has no reading.{advice}")
    values = np.array([reading.value for reading in readings])
    for filler in values[no_value(problem.outcomes[name], values)]:
        raise InputError(f"A reading of {name} is {filler:g}, which recorders write in place of nothing.")
    mean, error = pooled(values.tolist(), problem.outcomes[name])
    return Reading(mean, any(reading.at_least for reading in readings)), error


def usable_readings(problem: Problem, name: str, repeats: Any) -> Array:
    """Reads each of some repeated readings alone. One that cannot be read, or is a filler, gives NaN."""
    values = np.full(len(cells := np.asarray(repeats, dtype=object).ravel()), np.nan)
    for i, cell in enumerate(cells):
        with suppress(InputError):
            values[i] = checked_outcome(problem, name, cell).value
    return np.where(no_value(problem.outcomes[name], values), np.nan, values)


def with_worst_readings(problem: Problem, trial: Trial, given: Mapping[str, Any], read: Result) -> dict[str, Any]:
    """Gives the outcomes that were `read`, or those of the `given` repeats that break a critical constraint."""
    names = [name for name in problem.readings(problem.critical) if are_repeats(given.get(name))]
    readings = {name: usable_readings(problem, name, given[name]) for name in names}
    inputs = {**trial.parameters, **trial.context, **read.fired, **read.measured}
    worst = violating(problem, readings, {**inputs, **trial.outcomes, **read.outcomes})
    return {name: value for name, value in read.outcomes.items() if name.removesuffix(SEM) not in worst} | worst


def with_errors(outcomes: Mapping[str, Any], errors: Mapping[str, Any]) -> dict[str, Any]:
    """Puts known errors among the outcomes, as `y.sem`."""
    return {**outcomes, **{f"{name}{SEM}": error for name, error in errors.items() if error is not None}}


def checked_input(problem: Problem, name: str, value: object, notation: Notation | None = None) -> Any:
    """Reads a choice in its declared spelling, or a number, which may lie outside the bounds."""
    variable = problem.inputs[name.removesuffix(MEASURED)]
    found = read_cell(problem, name, value, notation).value
    if not variable.numeric and found is None:
        raise InputError(f"{name} cannot be {shown(value)}. {nearest(str(value), map(str, variable.choices or ()))}")
    if variable.numeric and (found is None or not math.isfinite(found)):
        raise InputError(f"{name} must be a finite number, not {shown(value)}.")
    return variable.spelled(float(found)) if variable.numeric else found


def checked_parameters(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
    """Any of the parameters. Whether they keep the rules is another matter."""
    require_known(given, problem.parameters, "a parameter")
    given = {
        name: value
        for name, value in given.items()
        if not (problem.parameters[name].when and is_gap(problem, name, value))
    }
    return {name: checked_input(problem, name, value) for name, value in given.items()}


def whole_setting(problem: Problem, setting: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses a checked setting that lacks a parameter, and leaves out those that are absent from it."""
    if missing := problem.conditions.lacking(setting):
        raise InputError(f"The parameter {listing(missing)} is missing. Give it a value.")
    return problem.conditions.present(setting)


def checked_context(problem: Problem, given: Mapping[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    require_known(given, problem.context, "a context")
    needed = {name: variable for name, variable in problem.context.items() if name not in but}
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"The context {listing(missing)} is missing. Give it with `context=`.")
    context = {name: checked_input(problem, name, given[name]) for name in needed}
    for name, variable in needed.items():
        if variable.numeric and not variable.bounds[0] <= context[name] <= variable.bounds[1]:
            low, high = variable.bounds
            warn(f"The context {name} = {context[name]:g} is outside its bounds, {low:g} to {high:g}.")
    return context


def checked_text(name: str, value: object) -> str | None:
    """A note or a key. An empty one is none."""
    text = "" if value is None else str(value).strip()
    if len(text) > MAX_TEXT or "\0" in text or text != text.encode(errors="replace").decode():
        raise InputError(f"The {name} must be valid text of at most {MAX_TEXT:,} characters.")
    return text or None


def checked_machine(value: object) -> int | None:
    number = as_number(value)
    if value is not None and (isinstance(value, bool) or not (number.is_integer() and 0 <= number < 2**53)):
        raise InputError(f"The machine's shot number must be a whole number from 0 up, not {value!r:.60}.")
    return None if value is None else int(number)


def checked_time(name: str, given: str | date) -> datetime:
    """A time with its zone, which is the local one unless another is given. A day starts at midnight."""
    try:
        if isinstance(given, str):
            word = given.strip()
            given = date.today() - timedelta(DAYS_AGO[word]) if word in DAYS_AGO else datetime.fromisoformat(word)
        moment = given if isinstance(given, datetime) else datetime.combine(given, time())
        moment = datetime.fromisoformat(moment.isoformat())  # a plain one, if it was a pandas Timestamp
        moment.astimezone(UTC)
        return moment if moment.tzinfo else moment.astimezone()
    except (ValueError, TypeError, OverflowError, OSError):
        raise InputError(f"{name} takes today, yesterday, 2026-03-14 or 2026-03-14T08:00, not {given!r:.60}.") from None


def checked_when(given: str | date | None) -> datetime | None:
    """When a shot was fired, as it is stored: in UTC, without a zone."""
    if given is None:
        return None
    when, present = checked_time("when", given).astimezone(UTC), datetime.now(UTC)
    if when > present + CLOCK_SLACK:
        raise InputError(f"when is {given}, which is in the future. Give a zone if it is not this computer's.")
    return min(when, present).replace(tzinfo=None)


def with_declared_names(problem: Problem, given: Result, renaming: Renaming) -> Result:
    """A machine or a file may give an outcome under its header in `[recorded] columns`, or under a former name."""
    names = {
        old: new for old, new in renaming.among(given.outcomes).items() if new.removesuffix(SEM) in problem.outcomes
    }
    outcomes = {names.get(name, name): value for name, value in given.outcomes.items()}
    return replace(given, outcomes=outcomes, at_least=[names.get(name, name) for name in given.at_least])


def with_reply_as_measured(problem: Problem, result: Result) -> Result:
    """An observed reply may come among the outcomes. It is stored as the measured values of its parameters."""
    reply = {name: value for name, value in result.outcomes.items() if name in problem.observed}
    outcomes = {name: value for name, value in result.outcomes.items() if name not in reply}
    return replace(result, outcomes=outcomes, measured={**reply, **result.measured})


def fault_of_reply(problem: Problem, measured: Mapping[str, Any], how: str = HOW_TO_REPLY) -> str | None:
    """What is wrong with the observed reply among some checked values, as the rest of a sentence."""
    if missing := [name for name in problem.observed if measured.get(name) is None]:
        return f"lacks {listing(missing)}. Give it {how.format(missing[0])}"
    for name in problem.observed:
        if (parameter := problem.parameters[name]).numeric:
            (low, high), value = parameter.bounds, measured[name]
            if not low - REPLY_SLACK * (high - low) <= value <= high + REPLY_SLACK * (high - low):
                return f"{name} = {value:g} is outside {low:g} to {high:g}. If it is right, widen the bounds"
    return None


def checked_result(problem: Problem, trial: Trial, told: Result, partial: bool = False) -> Result:
    """A person's result. Any doubt refuses it, since they can tell it again."""
    for name in told.outcomes.keys() & told.measured.keys() & set(problem.observed):
        raise InputError(f"The follower's reply {name} is given twice: among the outcomes, and as measured.")
    told = with_reply_as_measured(problem, told)
    _require_known_names(problem, told)
    advice = " If the shot gave no result, record that with `fail`."
    needed = () if partial else problem.required(trial.wanted)
    read = _read_result(problem, told, needed, advice)
    if read.fired and (
        lacking := problem.conditions.rules.keys() & problem.conditions.lacking(trial.parameters | dict(read.fired))
    ):
        raise InputError(f"The setting that was fired also has {listing(sorted(lacking))}. Give it a value.")
    outcomes = with_worst_readings(problem, trial, told.outcomes, read)
    # A result may come in parts, and each later one need only bring something.
    in_parts = (partial or trial.state == "completed") and (outcomes or told.traces)
    required = dict.fromkeys((*(() if in_parts else problem.required(trial.wanted)), *told.at_least))
    if missing := [name for name in required if name not in outcomes]:
        later = ", or later with `partial=True`" * bool(outcomes)
        raise InputError(f"The outcome {listing(missing)} is missing. Give its value{later}.{advice}")
    if missing := [name for name in trial.wanted if name in problem.outcomes and name not in outcomes | trial.outcomes]:
        warn(f"No value for {listing(missing)}. `tell` or `amend` can add it later.")
    measured = {name: trial.measured[name] for name in problem.observed if name in trial.measured} | {**read.measured}
    if fault := fault_of_reply(problem, measured):
        raise InputError(f"The follower's reply {fault}.")
    for name, value in measured.items():
        if (variable := problem.inputs[name]).numeric and variable.far_outside(value):
            warn(f"The measured {name} = {value:g} is far outside its bounds.")
    for name, value in outcomes.items():
        if name.endswith(SEM):
            if name.removesuffix(SEM) not in outcomes | trial.outcomes:
                raise InputError(f"{name} is given, and {name.removesuffix(SEM)} has no value.")
        elif (outcome := problem.outcomes[name]).event and not 0 <= value <= 10 * (outcome.ceiling or math.inf):
            warn(f"{name} = {value:g} is an odd time to an event. Check its unit.")
    warn_of_no_value(problem, trial.parameters | trial.context | measured | outcomes)
    return replace(read, outcomes=outcomes, measured=measured)


def checked_failure(problem: Problem, trial: Trial, told: Result) -> Result:
    """Checks what a person says of a shot without a result. No value is needed."""
    told = with_reply_as_measured(problem, told)
    _require_known_names(problem, told)
    read = _read_result(problem, told, needed=(), advice="")
    if means_not_fired(read.failed) and read.outcomes:
        raise InputError(f"A shot that was not fired has no {listing(read.outcomes)}. Give another reason.")
    if missing := [name for name in read.at_least if name not in read.outcomes]:
        raise InputError(f"{missing[0]} has no value that could be a lower bound.")
    return replace(read, outcomes=with_worst_readings(problem, trial, told.outcomes, read))


def _require_known_names(problem: Problem, told: Result) -> None:
    require_known((str(name).removesuffix(SEM) for name in told.outcomes), problem.outcomes, "an outcome")
    require_known(told.measured, problem.inputs, "a parameter or a context")
    require_known(told.at_least, problem.outcomes, "an outcome")
    for name in {name.removesuffix(SEM) for name in told.outcomes} & problem.computed.formulas.keys():
        readings = listing(problem.readings([name])) or "nothing"
        raise InputError(f"{name} is computed by its formula, so it is never told. Give its readings: {readings}.")


def _read_result(problem: Problem, told: Result, needed: Collection[str], advice: str) -> Result:
    """Reads each value of a result. An empty outcome is left out, unless it is `needed`."""
    given = {name: value for name, value in told.outcomes.items() if name in needed or not is_gap(problem, name, value)}
    cells = {}
    errors = {}
    for name in filter(problem.outcomes.__contains__, given):
        cells[name], errors[name] = checked_measurement(problem, name, given[name], advice)
    for name in problem.outcomes:
        if name + SEM in given:
            errors[name] = checked_error(problem, name, given[name + SEM])
    return replace(
        told,
        outcomes=with_errors({name: cell.value for name, cell in cells.items()}, errors),
        measured={name: checked_input(problem, name, value) for name, value in told.measured.items()},
        at_least=sorted({*told.at_least, *(name for name, cell in cells.items() if cell.at_least)}),
        fired=checked_parameters(problem, told.fired),
        key=checked_text("key", told.key),
        note=checked_text("note", told.note),
    )


def warn_of_no_value(problem: Problem, values: Mapping[str, Any]) -> None:
    """Names the fillers among a result's values, and the formulas that they leave undefined."""
    for name in problem.outcomes:
        if values.get(name) in FILLERS:
            warn(f"{name} = {values[name]:g} is kept, but models take it as no value, unless others lie near it.")
    computed = problem.computed
    for name in computed.formulas:
        whole = all(key in values or key in computed for key in computed.needed([name]))
        if whole and not math.isfinite(computed.value(name, values)):
            warn(f"The readings are kept, but {name} has no value: {computed.why_undefined(name, values)}.")
