"""What a view gives, and how it writes numbers. Every string here is plain text, which the page escapes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from controlbo.phrasing import rounded
from experiments_db.vocabulary.errors import ControlboError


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
        return "" if np.isnan(value) else rounded(value, digits)
    return str(value)


def with_unit(value: object, unit: str, digits: int = 4) -> str:
    return f"{written(value, digits)} {unit}".strip()


def some_of(shown: int, total: int, nouns: str) -> str:
    """A sentence for a caption, where a view shows only a part."""
    return f" Shown are {shown:,} of {total:,} {nouns}." if shown < total else ""
