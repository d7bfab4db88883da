"""Guesses from recorded columns what was set, over which range, and to what end."""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.importing.findings import FEWEST, implausible
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED
from experiments_db.vocabulary.records import Array

MOST_PARAMETERS = 8
MOST_CHOICES = 30
FEW_LEVELS = 5

_MORE = (
    r"objective|target|yield|score|gain|life(time)?|duration|efficiency|reward|conversion|outcome|result|time to|^y$"
)
_LESS = r"loss|cost|regret|rmse"
_EVENT = r"disrupt|tearing|n1rms|mode|quench"
_LABEL = r"^(index|idx|id|entry|row|run|no|n[ro]|#|trial|notes?|comments?|remarks?|date|day|operator|column \d+)$| id$"


def _named(pattern: str, header: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{pattern})(?![a-z])", re.sub(r"[_\s]+", " ", header.lower())))


def plausible(column: Array) -> Array:
    values = column.astype(float)
    return values[~implausible(values) & ~np.isnan(values)]


def _bookkeeping(header: str) -> bool:
    return _named(_LABEL, header) or header.endswith((AT_LEAST, MEASURED))


def numeric_headers(found: Survey) -> list[str]:
    return [h for h, column in found.columns.items() if column.dtype != object and not pd.isna(column).all()]


def guess_objective(found: Survey, taken: Sequence[str]) -> tuple[str, str] | None:
    """A column and its goal: one whose name sounds like an objective, or else the last that could be one."""
    headers = [h for h in numeric_headers(found) if h not in taken and not _bookkeeping(h)]
    changing = [h for h in headers if h in found.varying or len(np.unique(plausible(found.columns[h]))) > 1]
    scalars = [h for h in changing if h not in found.varying]
    for pool, pattern in ((scalars, f"{_MORE}|{_LESS}"), (changing, _EVENT if found.varying else _MORE)):
        if named := [header for header in pool if _named(pattern, header)]:
            return named[0], "minimize" if _named(_LESS, named[0]) else "maximize"
    return ((scalars or changing or headers)[-1], "maximize") if headers else None


def guess_event(signal: str, samples: Array) -> dict[str, Any]:
    """A countdown ends near zero. Any other signal marks its event by rising to where it seldom is."""
    values = samples[~implausible(samples, by_spread=False) & ~np.isnan(samples)]
    values = values if len(values) else np.zeros(1)
    low, high = (float(end) for end in np.quantile(values, [0.05, 0.9]))
    if _named("until", signal):
        return {"signal": signal, "below": float(f"{high / 1000:.1g}")}
    middle = high if low < high < values.max() else (values.min() + values.max()) / 2
    return {"signal": signal, "above": float(f"{middle:.3g}")}


def declaration(column: Array) -> dict[str, Any] | None:
    """A range or a list of choices that covers a column, or None where it has neither."""
    present = column[~pd.isna(column)]
    if column.dtype == object:
        choices = list(dict.fromkeys(present.tolist()))
        numbers = [cell for cell in choices if not isinstance(cell, str | bool)]
        words_among_numbers = len(numbers) > len(choices) - len(numbers)
        return {"choices": choices} if 0 < len(choices) <= MOST_CHOICES and not words_among_numbers else None
    if not len(values := plausible(present)):
        return None
    decades = values.min() > 0 and np.quantile(values, 0.9) > 100 * np.quantile(values, 0.1)
    values = values[_central(np.log(values) if decades else values)]
    levels = np.unique(values)
    if len(levels) == 1:
        reach = abs(levels[0]) / 2 or 1.0
        return _range(levels[0] - reach, levels[0] + reach)
    steps = np.diff(levels)
    if len(levels) <= min(len(values) / 3, 20) and len(levels) > 2 and np.allclose(steps, steps[0], 1e-9, 0):
        return {"low": levels[0].item(), "high": levels[-1].item(), "step": float(f"{steps[0]:.12g}")}
    if decades:
        return {"low": _round(levels[0], levels[0], -1), "high": _round(levels[-1], levels[-1], 1), "log": True}
    return _range(levels[0], levels[-1])


def _central(values: Array) -> Array:
    """Marks all but the outliers. A few values, or a few levels, have none."""
    if len(values) >= FEWEST and len(np.unique(values)) > FEW_LEVELS:
        for tail in (0.2, 0.05):  # the second is for a setting that most shots share
            low, high = np.quantile(values, [tail, 1 - tail], method="nearest")
            if reach := 3 * (high - low):
                return (values >= low - reach) & (values <= high + reach)
    return np.full(len(values), True)


def _range(low: float, high: float) -> dict[str, Any]:
    return {"low": _round(low, high - low, -1), "high": _round(high, high - low, 1)}


def _round(value: float, scale: float, direction: int) -> float:
    """Outwards, to three digits of `scale`."""
    unit = Decimal(1).scaleb(math.floor(math.log10(scale)) - 2)
    steps = (Decimal(repr(float(value))) / unit).to_integral_value(ROUND_CEILING if direction > 0 else ROUND_FLOOR)
    return float(steps * unit)


def guess_parameters(found: Survey, objective: str) -> list[str]:
    """The columns that look set by hand: well filled, changing, and in a wide table given to round values."""
    spread: dict[str, float] = {}
    repeating, constant = [], []
    for header, column in found.columns.items():
        present = pd.Series(column).dropna()
        if header == objective or _bookkeeping(header) or 2 * len(present) < found.shots or not declaration(column):
            continue
        shares = present.value_counts(normalize=True).to_numpy()
        is_date = column.dtype == object and re.match(r"\d{4}-\d\d-\d\d", str(present.iloc[0]))
        is_label = column.dtype == object and len(shares) > max(3, len(present) / 2)
        if len(shares) == 1:
            constant.append(header)
        elif not is_date and not is_label:
            spread[header] = float(-(shares * np.log(shares)).sum())
            repeating += [header] if 2 < len(shares) <= len(present) / 20 and shares[0] < 0.9 else []
    if len(spread) <= MOST_PARAMETERS:
        return list(spread) or constant[:MOST_PARAMETERS]
    chosen = sorted(repeating, key=lambda header: -spread[header]) or list(spread)
    return [header for header in spread if header in chosen[:MOST_PARAMETERS]]
