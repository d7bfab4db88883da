"""Reads a cell for a declared name: in a file, a sheet or a DataFrame, typed by a person, or sent by a machine."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.numerals import decimal_marks, number, split_number
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import MEASURED, SEM, Problem
from experiments_db.vocabulary.tables import as_number
from experiments_db.vocabulary.units import is_unit, same_unit

GAPS = frozenset(
    {"", "-", "--", "---", "\u2013", "\u2014", "?", ".", "nan", "-nan", "+nan", "nat", "na", "n/a", "n.a.", "<na>"}
    | {"null", "none", "nil", "missing", "\\n", "1.#qnan", "-1.#ind", "-nan(ind)"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
LARGEST_SHARE = 1.5  # a name without a unit whose values go past this may well be counted in percent

_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "false": False, "f": False, "no": False, "n": False}
_SHOWN_AS_PERCENT = "\u202f%"  # the narrow space tells a spreadsheet's number from a label such as "10%"


class Percent(float):
    """A share that was written as a percentage, or that a spreadsheet shows as one."""

    def text(self) -> str:
        """Gives the form in which it is stored, since the declared unit decides its value."""
        return f"{Decimal(repr(float(self))).scaleb(2):f}{_SHOWN_AS_PERCENT}"


class Reading(NamedTuple):
    """What a cell says."""

    value: Any  # a number, a declared choice, or None for a gap
    at_least: bool = False
    percentage: str = ""  # with a decimal point, if the cell was one


class NotANumberError(InputError):
    """A cell holds no number at all. The remedy depends on the way in, so the caller adds it."""


@dataclass
class Notation:
    """What a table shows of how it writes numbers. A lone value shows nothing."""

    stated: str | None = None  # the decimal mark, where nothing else settles it
    point_in_doubt: bool = False  # whether 1.234 may be a thousand and more
    shown: dict[str, set[str]] = field(default_factory=dict)  # by column, the marks that its cells cannot do without
    truths: dict[str, bool] = field(default_factory=dict)  # by column, whether it holds only truth values
    large: set[str] = field(default_factory=set)  # the columns that have plain numbers too large for a share

    @property
    def marks(self) -> set[str]:
        return set().union(*self.shown.values())

    def learn(self, name: str, cells: Iterable[Any]) -> None:
        """Takes the evidence from the filled cells of a declared numeric column."""
        cells = list(cells)
        parts = [split_number(tidy(text)) for text in {cell for cell in cells if isinstance(cell, str)}]
        self.shown.setdefault(name, set()).update(decimal_marks(one.digits for one in parts if one))
        letters = any(isinstance(cell, str) and tidy(cell).lower() in ("t", "f", "y", "n") for cell in cells)
        digits = any(parts) or any(type(cell) in (int, float) for cell in cells)
        self.truths[name] = not (letters and digits) and all(as_truth(cell) is not None for cell in cells)
        plain = [number(one.digits, ",") or number(one.digits, ".") or 0 for one in parts if one and not one.unit]
        if any(abs(value) > LARGEST_SHARE for value in (*plain, *(c for c in cells if type(c) in (int, float)))):
            self.large.add(name)

    def mark(self, name: str) -> str | None:
        """Gives the decimal mark of a column, or else of the table, if the cells agree on one."""
        return next((min(marks) for marks in (self.shown.get(name, ()), self.marks) if len(marks) == 1), None)

    def number(self, name: str, digits: str) -> int | float | None:
        """Gives the number that some digits spell. Only the likes of 1,234 need the table's evidence."""
        point = number(digits, ".")
        comma = number(digits, ",")
        if point is None or comma is None or point == comma:
            return comma if point is None else point
        plain = "." in digits and not self.point_in_doubt and "," not in self.marks
        if mark := self.mark(name) or ("." if plain else self.stated):
            return point if mark == "." else comma
        raise InputError(
            f"{name} is {digits!r}, which may be {point} or {comma}. Add a 0 to a decimal, or set "
            'decimal = "." or decimal = "," in [recorded].'
        )


def read_cell(problem: Problem, name: str, cell: object, notation: Notation | None = None) -> Reading:
    """Reads a cell of a declared name, or of its measured value. It may be infinite, or outside the bounds."""
    declared = declaration(problem, name)
    if isinstance(cell, np.generic):
        cell = cell.item()
    if is_gap(problem, name, cell):
        return Reading(None)
    notation = notation or Notation(problem.recorded.decimal)
    if isinstance(declared, Variable) and not declared.numeric:
        if (choice := read_choice(declared, cell)) is None:
            advice = nearest(str(cell), map(str, declared.choices or ()))
            raise InputError(f"{name} cannot be {shown(cell)}. {advice}")
        return Reading(choice)
    reading = read_number(name, declared, cell, notation)
    if reading.percentage and not declared.unit and name in problem.readings(problem.critical):
        raise _unclear_percentage(name, reading.percentage, reading.value)
    return Reading(None) if is_gap(problem, name, reading.value) else reading


def declaration(problem: Problem, name: str) -> Variable | Outcome:
    name = name.removesuffix(MEASURED).removesuffix(SEM)
    return problem.outcomes.get(name) or problem.inputs[name]


def is_gap(problem: Problem, name: str, cell: object) -> bool:
    """Says whether a cell is empty, in any spelling that is not a value which an input may be set to."""
    empty = problem.recorded.empty
    if isinstance(cell, str):
        word = tidy(cell).lower()
        for filler in (number(word, mark) for mark in ".," if empty):
            if filler in empty:
                return is_gap(problem, name, filler)
        gap = word in GAPS or any(word == other.strip().lower() for other in empty if isinstance(other, str))
    elif isinstance(cell, int | float):
        gap = cell != cell or (not isinstance(cell, bool) and cell in empty)
    else:
        return cell is None or str(cell) in ("<NA>", "NaT")
    variable = problem.inputs.get(name.removesuffix(MEASURED))
    if not gap or variable is None:
        return gap
    if variable.choices:
        return read_choice(variable, cell) is None
    return isinstance(cell, str) or not variable.bounds[0] <= cell <= variable.bounds[1]


def is_listed_gap(problem: Problem, name: str, cell: object) -> bool:
    """Says whether a cell is empty only because `[recorded] empty` lists it."""
    return is_gap(problem, name, cell) and tidy(str(cell)).lower() not in GAPS


def read_choice(variable: Variable, cell: object) -> Any:
    """Gives the choice that a cell spells, or None. Case and spacing count only where they tell choices apart."""
    if (choice := variable.choice(cell)) is not None:
        return choice
    text = cell.text() if isinstance(cell, Percent) else str(cell)
    choices = variable.choices or ()
    alike: list[Any] = [one for one in choices if isinstance(one, str) and _loose(one) == _loose(text)]
    alike = alike or [one for one in choices if isinstance(one, bool) and one is as_truth(cell)]
    if not alike and split_number(tidy(text)):
        with suppress(InputError):
            return variable.choice(read_number("", variable, text, Notation()).value)
    return alike[0] if len(alike) == 1 else None


def read_number(name: str, declared: Variable | Outcome, cell: object, notation: Notation) -> Reading:
    """Reads a filled cell as a number in the declared unit. True and false count as 1 and 0."""
    text = cell.text() if isinstance(cell, Percent) else tidy(cell) if isinstance(cell, str) else None
    if isinstance(cell, bool) or (text and text.lower() in _TRUTHS):
        # A stray "n" or "no" among numbers is a mistake.
        if notation.truths.get(name, not text or len(text) > 1):
            return Reading(int(bool(as_truth(cell))))
    elif text is None:
        if not math.isnan(value := as_number(cell)):
            return Reading(cell if type(cell) is int else value)
    elif parts := split_number(text, declared.unit):
        known = Notation() if isinstance(cell, Percent) else notation
        found = known.number(name, parts.digits)
        assert found is not None
        if parts.bound and (parts.bound == "<" or isinstance(declared, Variable)):
            kind = "an upper bound, and only lower ones" if parts.bound == "<" else "a bound, and only an outcome's"
            raise InputError(f"{name} is {shown(cell)}, which is {kind} can be kept. Give a number.")
        if parts.unit == "%":
            value = _from_percent(name, declared, found, notation)
            return Reading(value, bool(parts.bound), f"{found}%")
        if not parts.unit or same_unit(parts.unit, declared.unit):
            return Reading(found, bool(parts.bound))
        if is_unit(parts.unit):
            raise _other_unit(name, shown(cell), declared.unit)
    raise NotANumberError(f"{name} must be a finite number, not {shown(cell)}.")


def _from_percent(name: str, declared: Variable | Outcome, percent: float, notation: Notation) -> float:
    """85% is 85 where the unit is % or one such as mol%, and 0.85 where there is none."""
    if "%" in declared.unit or same_unit("%", declared.unit):
        return percent
    if declared.unit not in ("", "1", "-", "fraction"):
        raise _other_unit(name, f"{percent}%", declared.unit)
    share = float(Decimal(repr(percent)).scaleb(-2))
    if isinstance(declared, Variable):
        edges = list(declared.bounds) if declared.numeric else []
    else:
        edges = [declared.at_least or 0, declared.at_most or 0, declared.ceiling or 0]
    if not declared.unit and (name in notation.large or any(abs(edge) > LARGEST_SHARE for edge in edges)):
        raise _unclear_percentage(name, f"{percent}%", share)
    return share


def _unclear_percentage(name: str, written: str, share: float) -> InputError:
    return InputError(
        f'{name} is {written}, which may be {written.removesuffix("%")} or {share}. Declare unit = "%" or '
        'unit = "fraction", or give a plain number.'
    )


def _other_unit(name: str, text: str, unit: str) -> InputError:
    if unit:
        return InputError(f"{name} is {text}, in another unit than the campaign's, which is {unit}. Give it in {unit}.")
    return InputError(f"{name} is {text}, but it has no declared unit. Declare its unit, or give a plain number.")


def read_stored(name: str, declared: Variable | Outcome, cell: object) -> Reading:
    """Reads a stored cell as a number, under the present declaration. What is none gives NaN, and never an error."""
    if not math.isnan(value := as_number(cell)) or cell is None:
        return Reading(value)
    try:
        return read_number(name, declared, cell, Notation(truths={name: True}))
    except InputError:
        return Reading(math.nan)


def as_share(cell: Any) -> Any:
    """Turns the stored form of a `Percent` back into its share, and leaves any other cell as it is."""
    if isinstance(cell, str) and cell.endswith(_SHOWN_AS_PERCENT):
        with suppress(ArithmeticError):
            return float(Decimal(cell.removesuffix(_SHOWN_AS_PERCENT)).scaleb(-2))
    return cell


def to_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Gives some values with each `Percent` as it was written, so that a unit which is declared later applies."""
    return {name: value.text() if isinstance(value, Percent) else value for name, value in values.items()}


def from_stored(problem: Problem, name: str, cell: Any) -> Any:
    """Reads a value of a trial back. A percentage that today's declaration leaves in doubt gives None."""
    if name not in problem.outcomes or not (isinstance(cell, str) and cell.endswith(_SHOWN_AS_PERCENT)):
        return as_share(cell)
    value = read_stored(name, problem.outcomes[name], cell).value
    return None if math.isnan(value) else float(value)


def in_one_unit(cells: Iterable[Any]) -> tuple[list[float | None], str] | None:
    """Gives the numbers of a stored column such as ["2.3 mg", ">5"], and its unit. One with words gives None."""
    cells = list(cells)
    parts = [split_number(tidy(cell)) for cell in cells if isinstance(cell, str)]
    units = {one.unit for one in parts if one and one.unit}
    if not any(one and (one.unit or one.bound) for one in parts) or not all(map(is_unit, units)):
        return None
    declared = Outcome(unit=min(units, default=""))
    numbers = [None if cell is None else read_stored("", declared, cell).value for cell in cells]
    return None if any(value != value for value in numbers) else (numbers, declared.unit)


def as_truth(cell: object) -> bool | None:
    """Gives what a cell of a true/false column says, or None."""
    value = as_number(cell)
    return bool(value) if value in (0, 1) else _TRUTHS.get(str(cell).strip().lower())


def tidy(text: str) -> str:
    """Drops the blanks and the invisible characters around a text."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\ufeff\u200b")
    return text.replace("\0", "").strip()


def shown(cell: object) -> str:
    """Quotes a cell for a message."""
    cell = cell.text().replace(_SHOWN_AS_PERCENT, "%") if isinstance(cell, Percent) else cell
    text = repr(cell.item() if isinstance(cell, np.generic) else cell.strip() if isinstance(cell, str) else cell)
    return text if len(text) <= 60 else f"{text[:60]}..."


def _loose(text: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", tidy(text))).casefold()
