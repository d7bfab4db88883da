"""Guesses from a recorded column what its name means, which range it covers, and whether it is the objective."""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.importing.findings import FEWEST, implausible
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.headers import split_unit
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED
from experiments_db.vocabulary.records import Array

MOST_CHOICES = 30
FEW_LEVELS = 5

_MORE = (
    r"objective|target|yield|score|gain|life(time)?|duration|efficiency|reward|conversion|outcome|result|time to|^y$"
)
_LESS = r"loss|cost|regret|rmse"
_EVENT = r"disrupt|tearing|n1rms|mode|quench"
_RESULT = r"purity|selectivity|accuracy|response|output|turnover"
_ID = r"id|uuid|label|barcode|key|serial"
_LABEL = (
    rf"^(({_ID}|index|idx|entry|row|run|no|n[ro]|number|#|trial|exp(eriment|t)?|sample|batch|block|campaign|round|plate"
    r"|well|vial|lot|rep(licate|eat)?|iter(ation)?|step|seed|order|day|week|month|year|name|(std|run) ?order)"
    r"( ?(no|n[ro]|num|number|index|name|order|#)\.?)?"
    r"|notes?|comments?|remarks?|operator|user|author|initials|status|ok|valid|failed|aborted|success|column \d+)$"
    rf"| ({_ID}|#)$|^(xopt|unnamed)|date|datetime|time ?stamp|file ?name"
)


def named(pattern: str, header: str) -> bool:
    """Whether some words of a header, less its unit, fit the pattern."""
    words = re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z])", " ", split_unit(header)[0]).lower().strip()
    return bool(re.search(rf"(?:(?<![a-z])|(?= ))(?:{pattern})(?![a-z])", words))


def sounds_like_result(header: str) -> bool:
    """A word such as "duration", "gain" or "target" names a setting as often."""
    return named(f"{_RESULT}|objective|yield|score|efficiency|reward|conversion|outcome|result|{_LESS}", header)


def goal_by_name(header: str) -> str | None:
    return "minimize" if named(_LESS, header) else "maximize" if named(f"{_MORE}|{_RESULT}", header) else None


def identifies(header: str) -> bool:
    return named(rf"({_ID}|sample|experiment|run|name)$", header)


def plausible(column: Array) -> Array:
    values = column.astype(float)
    return values[~implausible(values) & ~np.isnan(values)]


def bookkeeping(header: str) -> bool:
    """A header with a unit names a quantity, as "Step (mm)" does."""
    return (named(_LABEL, header) and not split_unit(header)[1]) or header.endswith((AT_LEAST, MEASURED))


def numeric_headers(found: Survey) -> list[str]:
    return [h for h, column in found.columns.items() if column.dtype != object and not pd.isna(column).all()]


def guess_objective(found: Survey, taken: Sequence[str]) -> tuple[str, str] | None:
    """A column and its goal: one whose name sounds like an objective, or else the last that could be one."""
    headers = [h for h in numeric_headers(found) if h not in taken and not bookkeeping(h)]
    changing = [h for h in headers if h in found.varying or len(np.unique(plausible(found.columns[h]))) > 1]
    scalars = [h for h in changing if h not in found.varying]
    for pool, pattern in ((scalars, f"{_MORE}|{_LESS}"), (changing, _EVENT if found.varying else _MORE)):
        if fitting := [header for header in pool if named(pattern, header)]:
            return fitting[0], goal_by_name(fitting[0]) or "maximize"
    return ((scalars or changing or headers)[-1], "maximize") if headers else None


def guess_event(signal: str, samples: Array) -> dict[str, Any]:
    """A countdown ends near zero. Any other signal marks its event by rising to where it seldom is."""
    values = samples[~implausible(samples, by_spread=False) & ~np.isnan(samples)]
    values = values if len(values) else np.zeros(1)
    low, high = (float(end) for end in np.quantile(values, [0.05, 0.9]))
    if named("until", signal):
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
    values = values[central(np.log(values) if decades else values)]
    levels = np.unique(values)
    if len(levels) == 1:
        reach = abs(levels[0]) / 2 or 1.0
        return _range(levels[0] - reach, levels[0] + reach)
    steps = np.diff(levels)
    if len(levels) <= min(len(values) / 3, 20) and len(levels) > 2 and np.allclose(steps, steps[0], 1e-9, 0):
        return {"low": levels[0].item(), "high": levels[-1].item(), "step": float(f"{steps[0]:.12g}")}
    return span(levels, bool(decades))


def span(levels: Array, log: bool | None = None) -> dict[str, Any]:
    """A range over some rising values. By default it is on a log scale if they crowd at the low end of decades."""
    if log is None:
        log = bool(levels[0] > 0 and levels[-1] > 100 * levels[0] and np.median(levels) < levels[-1] / 10)
    if log:
        return {"low": _round(levels[0], levels[0], -1), "high": _round(levels[-1], levels[-1], 1), "log": True}
    return _range(levels[0], levels[-1])


def central(values: Array) -> Array:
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
