"""Says when a number that was written with few digits stands for a setting that has more."""

from decimal import Decimal

from experiments_db.vocabulary.inputs import Variable

# Of a range. Past these, a short number is more likely a person's choice than a program's rounding.
MOST_FOR_DECIMALS = 1e-2
MOST_FOR_WHOLE_NUMBERS = 1e-3
PLAIN_SIZES = 1e-4, 1e11  # outside these, spreadsheets and programs write an exponent
EXPONENT_DIGITS = 3  # as in a spreadsheet's 1.09E+19
FLOAT_NOISE = 1e-12  # of a range


def last_place(value: float, written: str = "") -> int:
    """Gives the power of ten of a number's last digit. Only the `written` digits can show its trailing zeros."""
    exact = Decimal(repr(float(value))).normalize()
    mantissa = written.lower().partition("e")[0]
    digits = len("".join(filter(str.isdigit, mantissa)).lstrip("0"))
    return exact.adjusted() + 1 - max(digits, len(exact.as_tuple().digits))


def is_rounded(variable: Variable, value: float, exact: float, place: int, exponent: bool = False) -> bool:
    """Says whether `value`, whose last digit is at 10**place, equals `exact` to the digits given.

    `exponent` says that it is known to have been written with one.
    """
    scale = abs(exact) if variable.log else variable.bounds[1] - variable.bounds[0]
    most = scale * (MOST_FOR_DECIMALS if place < 0 else MOST_FOR_WHOLE_NUMBERS)
    if value and (exponent or not PLAIN_SIZES[0] <= abs(value) < PLAIN_SIZES[1]):
        most = max(most, _half_unit(Decimal(value).adjusted() + 1 - EXPONENT_DIGITS))
    return abs(value - exact) <= max(min(_half_unit(place), most), FLOAT_NOISE * scale)


def _half_unit(place: int) -> float:
    """With a little more, as rounding may go either way at a 5."""
    return 0.5 * 10.0**place * (1 + 1e-6)
