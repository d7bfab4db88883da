"""Turns a campaign's values into those of process variables, and back."""

import math
import re
from typing import Any

from adapters.live.readings import Reading, Unusable
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.tables import as_number

# What Channel Access can carry in each of its integer types.
INTEGER_RANGES = {"CHAR": (0, 2**8 - 1), "INT": (-(2**15), 2**15 - 1), "LONG": (-(2**31), 2**31 - 1)}
LAST_STATE = 15  # of an enumeration
TRUTH_WORDS = {"off": 0, "no": 0, "false": 0, "on": 1, "yes": 1, "true": 1}


def decode(reading: Reading, variable: Variable | None = None) -> Any:
    """The value of a parameter or a context, or without a `variable` that of an outcome."""
    if reading.type == "ENUM" and _goes_by_label(reading, variable):
        if not reading.text:
            raise Unusable(f"{reading.name} is in state {reading.value}, which has no label")
        value = reading.text
    else:
        value = reading.text if reading.holds_text and _has_text_choices(variable) else reading.value
    if variable and (choice := variable.choice(value)) is not None:
        return choice
    if reading.type == "ENUM" and not _has_text_choices(variable) and math.isfinite(as_number(value)):
        return as_number(value)
    return value


def encode(value: Any, target: Reading, variable: Variable) -> float | str:
    """What to write to `target`, so that it comes as near to `value` as it can."""
    if target.type == "ENUM":
        return _state(value, target, variable)
    if target.holds_text:
        return str(value).lower() if isinstance(value, bool) else str(value)
    if not math.isfinite(number := as_number(value)):
        raise Unusable(f"{target.name} takes numbers, and not {value!r}")
    if target.type not in INTEGER_RANGES:
        return number
    low, high = INTEGER_RANGES[target.type]
    if not low <= round(number) <= high:
        raise Unusable(f"{target.name} takes whole numbers from {low} to {high}, and not {value!r}")
    return round(number)  # Channel Access would cut 2.9999 down to 2


def _state(value: Any, target: Reading, variable: Variable) -> int:
    if _goes_by_label(target, variable):
        states = _states_labelled(value, target)
    else:
        last = max(len(target.labels) - 1, 1) if any(target.labels) else LAST_STATE
        states = [index for index in range(last + 1) if math.isclose(index, value, abs_tol=1e-9)]
    if len(states) != 1:
        how_many = "several states" if states else "no state"
        raise Unusable(f"{target.name} has {how_many} for {value!r}. Its labels are {_labels(target)}")
    return states[0]


def _goes_by_label(reading: Reading, variable: Variable | None) -> bool:
    """Whether values stand for an enumeration's labels, or else for the indices of its states."""
    if _has_text_choices(variable):
        return True
    if variable is None or variable.choices is None:
        low, high = variable.bounds if variable else (-math.inf, math.inf)
        return any(index != number and low <= number <= high for index, number in enumerate(_numbers(reading)))
    choices = variable.choices
    if all(_states_labelled(choice, reading) for choice in choices):
        return True
    # Only indices are left. They are in doubt if the labels suggest other states: one of them by spelling a choice, or
    # all of them by hinting at one, as "4 kV" does at 4 and "On" at true.
    hints = [_hint(label, isinstance(choices[0], bool)) for label in reading.labels]
    suggested = hints if all(choice in hints for choice in choices) else _numbers(reading)
    if any(choice in suggested and suggested.index(choice) != choice for choice in choices):
        raise Unusable(
            f"the choices {listing(choices)} are ambiguous for {reading.name}: they could be the indices of its "
            f"states, or stand for its labels, {_labels(reading)}. Give the labels as the choices"
        )
    return False


def _states_labelled(value: Any, reading: Reading) -> list[int]:
    labels = reading.labels
    if value in labels:
        return [index for index, label in enumerate(labels) if label == value]
    spelling = Variable(choices=[value])
    return [index for index, label in enumerate(labels) if spelling.choice(label) is not None]


def _hint(label: str, boolean: bool) -> float:
    if boolean and (word := label.strip().lower()) in TRUTH_WORDS:
        return TRUTH_WORDS[word]
    number = re.search(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", label)
    return float(number[0]) if number else math.nan


def _numbers(reading: Reading) -> list[float]:
    return [as_number(label) for label in reading.labels]


def _labels(reading: Reading) -> str:
    return listing((repr(label) for label in reading.labels if label), most=LAST_STATE + 1) or "empty"


def _has_text_choices(variable: Variable | None) -> bool:
    return variable is not None and any(isinstance(choice, str) for choice in variable.choices or ())
