"""What a view gives, and how it writes numbers. Every string here is plain text, which the page escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments_db.errors import ControlboError


class Unavailable(ControlboError):
    """A view applies to the campaign but cannot be made yet. The message says why, in one line."""


@dataclass(frozen=True)
class Chart:
    figure: Figure
    alt: str  # for a reader who cannot see it
    subject: str = ""  # tells the charts of one view apart


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Section:
    caption: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()


def written(value: object, digits: int = 4) -> str:
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return str(value)


def with_unit(value: object, unit: str, digits: int = 4) -> str:
    return f"{written(value, digits)} {unit}".strip()


def spanned(value: float | None, ends: Sequence[Any] | None, percent: bool = False) -> str:
    """A value with its interval, in as many digits as tell the ends apart."""
    if value is None:
        return ""
    digits = enough_digits(ends)
    middle, *both = (f"{x:.0%}" if percent else written(float(x), digits) for x in (value, *(ends or ())))
    return f"{middle} ({' to '.join(both)})" if both else middle


def enough_digits(ends: Sequence[Any] | None) -> int:
    return next((n for n in range(3, 15) if not ends or written(ends[0], n) != written(ends[1], n)), 3)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(shown: int, total: int, nouns: str) -> str:
    """A sentence for a caption, where a view shows only a part."""
    return f" Shown are {shown:,} of {total:,} {nouns}." if shown < total else ""
