"""The one rule that says whether two records are of one shot.

A label alone is not enough, since counters are reset and rigs share numbers. Values alone are not enough, since a
repeat has the same setting and may have the same result.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from experiments_db.storage.corrections import Correction
from experiments_db.vocabulary.columns import KEY, MACHINE, VIOLATION, same_value
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, Problem
from experiments_db.vocabulary.records import Trial

Row = Mapping[str, Any]  # of the history, without its gaps

READBACK = 0.02  # of a range, by which a log may differ from the command
ROUNDING = 0.005  # relative: the most that fewer digits may change a value
SAME_SETTING = 1e-3  # of a range, for a shot that only its proposal identifies
PROPOSED_DIGITS = 3  # a setting with fewer is one that a person may also choose
TELLING_DIGITS = 2  # a result with fewer is one that another shot may also have


def equal(one: Any, other: Any) -> bool:
    """Says whether two values are equal to the digits that the shorter has."""
    if same_value(one, other):
        return True
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in (one, other)):
        return False
    last_digit = max(_digits(one)[1], _digits(other)[1])
    rounded = abs(one - other) <= 0.500001 * 10.0**last_digit and math.isclose(one, other, rel_tol=ROUNDING)
    return rounded or math.isclose(one, other, rel_tol=1e-6)  # or stored in 32 bits


def _digits(value: float) -> tuple[int, int]:
    """Gives the number of significant digits, and the power of ten of the last."""
    _, digits, exponent = Decimal(f"{value:.15g}").as_tuple()
    return len(digits), int(exponent)


def _significant_digits(value: object) -> int:
    """Counts no trailing zeros, so 100 has one digit. What is no finite number has none."""
    if not (isinstance(value, int | float) and math.isfinite(value)):
        return 0
    return len(Decimal(f"{value:.15g}").normalize().as_tuple().digits)


def continuous(problem: Problem) -> list[str]:
    return [name for name, one in problem.parameters.items() if not (one.choices or one.step)]


@dataclass(frozen=True)
class Told:
    """A trial that was fired, to be compared with another record."""

    problem: Problem
    trial: Trial
    row: Row
    corrections: Sequence[Correction] = ()

    @cached_property
    def corrected(self) -> dict[str, list[Any]]:
        """By column, the values that amendments have replaced."""
        found: dict[str, list[Any]] = {}
        for correction in self.corrections:
            for name, value in correction.old.items():
                found.setdefault(name, []).append(value)
        return found

    def is_same_shot(self, other: Row) -> bool:
        """Says whether a record with this trial's label is borne out by its setting, or else by its results.

        A result such as 0 or a ceiling comes at many settings, and a violation is never moved to another.
        """
        if not self.other_setting(other):
            return True
        exact = [other[name] for name in self._shared_outcomes(other) if not other.get(name + AT_LEAST)]
        telling = any(_significant_digits(value) >= TELLING_DIGITS for value in exact)
        return telling and self.same_results(other) and bool(other.get(VIOLATION)) == bool(self.row.get(VIOLATION))

    def shares_label(self, other: Row) -> bool:
        """Compares the keys where both have one, and otherwise the machine's shot numbers."""
        label = self._common_label(other)
        return label is not None and self.row[label] == other[label]

    def could_be(self, other: Row) -> bool:
        """Says whether a record has this trial's whole setting and its results, and no label that differs."""
        if self._common_label(other) is not None or not other.keys() >= self.trial.parameters.keys():
            return False
        return all(self.has(name, other[name]) for name in self.trial.parameters) and self.same_results(other)

    def is_exported_as(self, other: Row) -> bool:
        """Says whether a record is numbered as this trial, which has no other label, as in an export of the history."""
        return not self.row.keys() & {KEY, MACHINE} and other.get(MACHINE) == self.trial.id

    @property
    def is_unique(self) -> bool:
        """Whether the search chose a setting that nobody would have fired without the proposal."""
        values = [(self.problem.parameters[name], self.row.get(name)) for name in continuous(self.problem)]
        return self.trial._chooser == "search" and any(
            value is not None and value not in parameter.bounds and _digits(value)[0] >= PROPOSED_DIGITS
            for parameter, value in values
        )

    def has(self, name: str, value: Any) -> bool:
        """Says whether the trial has a value, as commanded or as measured, or had it before a correction."""
        known = [self.row.get(name), self.row.get(name + MEASURED), *self.corrected.get(name, ())]
        return any(equal(value, one) for one in known)

    def is_near(self, name: str, value: Any) -> bool:
        """Says whether a value could be the readback of one of the trial's inputs."""
        own, variable = self.row.get(name), self.problem.inputs.get(name)
        if not (isinstance(own, int | float) and isinstance(value, int | float)) or (variable and variable.choices):
            return False
        scale = variable.bounds[1] - variable.bounds[0] if variable and not variable.log else abs(own)
        return bool(abs(own - value) <= READBACK * scale)

    def other_setting(self, other: Row) -> list[str]:
        """Lists the parameters that a record has at another value."""
        shared = [name for name in self.trial.parameters if name in other]
        return [name for name in shared if not (self.has(name, other[name]) or self.is_near(name, other[name]))]

    def same_results(self, other: Row) -> bool:
        """Says whether a record shares some outcome with the trial, and agrees in all that it shares."""
        shared = self._shared_outcomes(other)
        return bool(shared) and all(self.has(name, other[name]) for name in shared)

    def _shared_outcomes(self, other: Row) -> list[str]:
        names = self.problem.outcomes or self.trial.outcomes
        return [name for name in names if name in self.row and name in other and name not in self.problem.computed]

    def _common_label(self, other: Row) -> str | None:
        return next((label for label in (KEY, MACHINE) if label in self.row and label in other), None)
