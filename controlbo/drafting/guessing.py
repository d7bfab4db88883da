"""Guesses from a recorded column what its name means, which range it covers, and whether it is the objective."""

import math
import re
from collections import Counter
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
MOST_LEVELS = 25  # that a person uses with any frequency

_MORE = (
    r"objective|target|yield|score|gain|life(time)?|duration|efficiency|reward|conversion|outcome|result|time to|^y$"
)
_LESS = r"loss|cost|regret|rmse"
_EVENT = r"disrupt|tearing|n1rms|mode|quench"
_COUNTDOWN = r"until|time to|countdown"
_PENDING = r"(?i)pending|tbd|tba|to ?do|queued|planned|running|waiting|in progress"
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


def is_countdown(signal: str) -> bool:
    return named(_COUNTDOWN, signal)


def marks_event(signal: str) -> bool:
    return named(_EVENT, signal)


def identifies(header: str) -> bool:
    return named(rf"({_ID}|sample|experiment|run|name)$", header)


def plausible(column: Array) -> Array:
    values = column.astype(float)
    return values[~implausible(values) & ~np.isnan(values)]


def bookkeeping(header: str) -> bool:
    """A header with a unit names a quantity, as "Step (mm)" does."""
    return (named(_LABEL, header) and not split_unit(header)[1]) or header.endswith((AT_LEAST, MEASURED))


def stray_words(column: Array) -> list[str]:
    """Finds the words in a column of numbers, such as "failed". It has none if they are most of its values."""
    levels = list(dict.fromkeys(column[~pd.isna(column)].tolist())) if column.dtype == object else []
    words = [level for level in levels if isinstance(level, str)]
    return words if len(levels) >= 2 * len(words) else []


def pending_words(found: Survey) -> list[str]:
    """Finds the words that stand in a column of results for those that are not in yet."""
    pending = []
    for column in found.columns.values():
        words = {cell for cell in column if isinstance(cell, str)} if column.dtype == object else set()
        own = [word for word in sorted(words) if re.fullmatch(_PENDING, word)]
        if len(own) == len(words) or stray_words(column):
            pending += own
    return list(dict.fromkeys(pending))


def guess_objective(found: Survey, taken: Sequence[str]) -> tuple[str, str] | None:
    """Picks a column and its goal: one whose name sounds like an objective, or else the last that could be one."""
    headers = []
    changing = []
    for header, column in found.columns.items():
        if header in taken or bookkeeping(header):
            continue
        if column.dtype != object and not pd.isna(column).all():
            headers.append(header)
            changing += [header] * (header in found.varying or len(np.unique(plausible(column))) > 1)
        elif stray_words(column) and not declaration(column):
            headers.append(header)
            changing.append(header)
    scalars = [header for header in changing if header not in found.varying]
    goals = f"{_MORE}|{_LESS}"
    for pool, pattern in ((scalars, goals), (changing if found.varying else [], _EVENT), (changing, goals)):
        if fitting := [header for header in pool if named(pattern, header)]:
            return fitting[0], goal_by_name(fitting[0]) or "maximize"
    scalars = [header for header in scalars if header not in found.signals]  # one that is held was likely set
    return ((scalars or changing or headers)[-1], "maximize") if headers else None


def guess_event(signal: str, samples: Array) -> dict[str, Any]:
    """A countdown ends near zero. Any other signal marks its event by rising to where it seldom is."""
    values = samples[~implausible(samples, by_spread=False) & ~np.isnan(samples)]
    values = values if len(values) else np.zeros(1)
    low, high = (float(end) for end in np.quantile(values, [0.05, 0.9]))
    if is_countdown(signal):
        return {"signal": signal, "below": float(f"{high / 1000:.1g}")}
    middle = high if low < high < values.max() else (values.min() + values.max()) / 2
    return {"signal": signal, "above": float(f"{middle:.3g}")}


def choices_of(column: Array) -> dict[str, Any] | None:
    choices = list(dict.fromkeys(column[~pd.isna(column)].tolist()))
    return {"choices": choices} if 0 < len(choices) <= MOST_CHOICES else None


def declaration(column: Array) -> dict[str, Any] | None:
    """Gives a range or a list of choices that covers a column, or None where it has neither."""
    present = column[~pd.isna(column)]
    if column.dtype == object:
        counts = Counter(present.tolist())
        numbers = [cell for cell in counts if not isinstance(cell, str | bool)]
        # Among a few numbers that repeat, a word that repeats too is one more level, such as "auto".
        repeated = 2 * len(counts) <= len(present) and all(counts[word] > 1 for word in stray_words(column))
        return choices_of(column) if repeated or 2 * len(numbers) <= len(counts) else None
    if not len(values := plausible(present)):
        return None
    decades = values.min() > 0 and np.quantile(values, 0.9) > 100 * np.quantile(values, 0.1)
    values = values[central(np.log(values) if decades else values)]
    values = np.append(values, _set_levels(present, values))
    levels = np.unique(values)
    if len(levels) == 1:
        margin = abs(levels[0]) / 2 or 1.0
        return _range(levels[0] - margin, levels[0] + margin)
    steps = np.diff(levels)
    if len(levels) <= min(len(values) / 3, 20) and len(levels) > 2 and np.allclose(steps, steps[0], 1e-9, 0):
        return {"low": levels[0].item(), "high": levels[-1].item(), "step": float(f"{steps[0]:.12g}")}
    return span(levels, bool(decades))


def _set_levels(present: Array, usual: Array) -> Array:
    """Finds the far values that are no outliers: a column of few levels uses them about as often as the others."""
    values = present[~implausible(present.astype(float), by_spread=False)]
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > MOST_LEVELS:
        return np.empty(0)
    frequent = levels[counts >= max(2, np.median(counts) / 4)]
    return values[np.isin(values, frequent) & ~np.isin(values, usual)]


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
            if margin := 3 * (high - low):
                return (values >= low - margin) & (values <= high + margin)
    return np.full(len(values), True)


def _range(low: float, high: float) -> dict[str, Any]:
    return {"low": _round(low, high - low, -1), "high": _round(high, high - low, 1)}


def _round(value: float, scale: float, direction: int) -> float:
    """Outwards, to three digits of `scale`."""
    unit = Decimal(1).scaleb(math.floor(math.log10(scale)) - 2)
    steps = (Decimal(repr(float(value))) / unit).to_integral_value(ROUND_CEILING if direction > 0 else ROUND_FLOOR)
    return float(steps * unit)
