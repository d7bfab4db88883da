"""Tells the columns that were set from those that were read, counted or noted, and says where it cannot.

A person sets a few round values, or a design covers a range evenly. A reading has as many values as its instrument
resolves, scatters around a centre, follows the settings, and is missing when the shot failed. A counter follows the
order of the rows.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from controlbo.drafting.guessing import bookkeeping, central, declaration, named, sounds_like_result
from experiments_db.importing.findings import FEWEST, implausible
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.records import Array

WIDE = 8  # columns that could be knobs. Beyond this, most are readings
MOST_KNOBS = 20
MOST_LEVELS = 25  # that a person uses with any frequency
PARKED = 0.95  # the share of shots at one value
BELL = 4.2  # the range in standard deviations. An even spread has 3.5, and 50 normal values about 4.5
FOLLOWS = 0.9  # the share of a column's variance that the settings explain
TWIN = 0.98  # the correlation of a setting with its readback
MOST_ROWS = 5000

_READING = (
    r"measured|meas|actual|readback|rbv?|observed|ambient|humidity|std|stdev|sd|sem|stderr|err|error|uncertainty"
    r"|predicted|residual"
)
_SETPOINT = r"set ?point|set|sp|request(ed)?|demand|command(ed)?|nominal"


@dataclass(frozen=True)
class Verdict:
    knob: bool
    why: str
    sure: bool = True


@dataclass(frozen=True)
class Mixture:
    parts: list[str]
    total: float
    exact: bool  # else the recorded shares are rounded


class _Column:
    def __init__(self, header: str, cells: Array) -> None:
        self.header, self.numeric = header, cells.dtype != object
        if self.numeric:
            cells = cells.astype(float)
            cells[implausible(cells, by_spread=False)] = np.nan
        self.cells, self.present = cells, ~pd.isna(cells)
        self.values = cells[self.present]
        self.codes, self.levels = pd.factorize(cells)
        self.shares = np.bincount(self.codes[self.present]) / max(len(self.values), 1)

    @cached_property
    def looks_set(self) -> bool:
        """It has few values, counted as exp(entropy), or they are evenly spaced as in a scan."""
        if not self.numeric:
            return True
        steps = np.diff(np.sort(self.levels))
        # A rounded reading repeats too, but it takes most values that its last digit allows.
        if (
            len(steps) > WIDE
            and self.bell_shaped
            and np.isclose(np.median(steps), steps.min())
            and self.shares.max() < 0.2
        ):
            return False
        few = np.exp(-(self.shares * np.log(self.shares)).sum()) <= min(MOST_LEVELS, 1.3 * len(self.values) ** 0.6)
        return bool(few or (len(steps) > 3 and np.allclose(steps, steps[0], 1e-6, 0)))

    @cached_property
    def bell_shaped(self) -> bool:
        """On a log scale too, over which a knob may be spread evenly. Outliers do not count."""
        if not self.numeric or len(self.values) < FEWEST:
            return False
        scales = [self.values, np.log(self.values)] if self.values.min() > 0 else [self.values]
        return all(np.ptp(kept := values[central(values)]) > BELL * kept.std() for values in scales)

    @cached_property
    def changes(self) -> int:
        return int(np.count_nonzero(np.diff(self.codes[self.present])))


def find_knobs(found: Survey, objective: str) -> dict[str, Verdict]:
    """A verdict on each column but the objective, in the file's order."""
    full = {h: cells[:MOST_ROWS] for h, cells in found.columns.items()}
    columns = {header: _Column(header, cells) for header, cells in full.items()}
    goal, verdicts = columns.pop(objective), dict[str, Verdict]()
    for header, column in columns.items():
        if verdict := _by_itself(column, goal):
            verdicts[header] = verdict
    shares = {header: c.cells for header, c in columns.items() if header not in verdicts or not verdicts[header].sure}
    mixed = {part for one in mixtures(shares) for part in one.parts}
    left = [column for header, column in columns.items() if header in mixed or header not in verdicts]
    verdicts |= dict.fromkeys(mixed, Verdict(True, "it is a share of a mixture"))
    for test in (_by_order, _as_copy):
        verdicts |= {c.header: verdict for c in left if c.header not in verdicts and (verdict := test(c, left))}
        left = [column for column in left if column.header in mixed or column.header not in verdicts]
    verdicts |= dict(
        _set_or_read([c for c in left if c.header not in mixed], left, list(full), objective, bool(found.signals))
    )
    if not any(verdict.knob for verdict in verdicts.values()):  # the least unlikely ones, then
        doubted = [header for header, verdict in verdicts.items() if not verdict.sure]
        still = [h for h, c in columns.items() if len(c.levels) == 1 and not bookkeeping(h)]
        verdicts |= dict.fromkeys((doubted or still)[:WIDE], Verdict(True, "no other column could be set", False))
    return {header: verdicts[header] for header in columns}


def _by_itself(column: _Column, goal: _Column) -> Verdict | None:
    header, values = column.header, column.values
    if bookkeeping(header):
        return Verdict(False, "bookkeeping")
    if 2 * len(values) < len(column.cells):
        return Verdict(False, "mostly empty")
    if len(column.levels) == 1:
        return Verdict(False, "constant")
    if not column.numeric:
        is_time = re.match(r"\d{4}-\d\d-\d\d|\d\d?:\d\d", str(values[0]))
        if is_time or len(column.levels) > max(3, len(values) / 2):
            return Verdict(False, "bookkeeping")
    elif len(values) > 3:
        steps, whole = np.diff(values), (values == np.round(values)).all()
        if whole and np.mean(steps == 1) >= 0.8 and len(column.levels) > min(len(values) / 2, WIDE):
            return Verdict(False, "a counter", sure=values[0] in (0, 1) or len(values) >= FEWEST)
        if len(values) >= WIDE and whole and values.min() in (0, 1) and (np.diff(np.sort(values)) == 1).all():
            return Verdict(False, "a counter, as of a shuffled order", sure=False)
        if (steps > 0).all() and len(values) >= WIDE and (np.ptp(steps) > 0.1 * steps.mean() or values[0] > 1e6):
            logs = np.diff(np.log(values)) if values[0] > 0 else steps
            if np.ptp(logs) > 0.1 * logs.mean() or values[0] > 1e6:
                return Verdict(False, "it only rises, as a clock does", sure=values[0] > 1e6)
    if declaration(column.cells) is None:
        return Verdict(False, "neither numbers nor a few words")
    if named(_SETPOINT, header):
        return None
    if named(_READING, header):
        return Verdict(False, "its name is that of a reading")
    lost = ~goal.present
    if 1 < lost.sum() < 0.8 * len(lost):
        if (~column.present[lost]).mean() > 0.8 > 4 * (~column.present[~lost]).mean():
            return Verdict(False, f"it is missing when {goal.header} is")
        if len(column.levels) == 2 and abs(_correlation(column.codes == 0, lost)) > 0.9:
            return Verdict(False, f"it says whether there is a {goal.header}")
    if column.shares.max() >= (min(PARKED, 1 - 1.5 / len(values)) if len(values) >= 10 else 1):
        return Verdict(False, "it hardly ever changes", sure=False)
    return None


def _by_order(column: _Column, others: Sequence[_Column]) -> Verdict | None:
    """A column that changes a few times numbers blocks of work, unless a design repeats its rows at each level."""
    if column.changes > max(len(column.levels), len(column.values) / 20):
        return None
    if column.numeric:
        steps, first = np.diff(column.values), column.values[0]
        counts = first in (0, 1) and ((steps == 0) | (steps == 1) | (column.values[1:] == first)).all()
    else:
        counts = all(isinstance(level, bool) for level in column.levels)
    if not counts:
        return None
    rest = pd.DataFrame({i: other.codes for i, other in enumerate(others) if other is not column})
    design = [other.codes for other in others if other is not column and other.looks_set]
    blocks = [
        sorted(zip(*(codes[column.codes == i] for codes in design), strict=True)) for i in range(len(column.levels))
    ]
    crossed = len(design) > 0 and all(block == blocks[0] for block in blocks)
    if not crossed and not rest.empty and rest.duplicated().mean() < 0.4:
        return Verdict(False, "it marks blocks of rows", sure=False)
    return None


def _as_copy(column: _Column, others: Sequence[_Column]) -> Verdict | None:
    """Of two columns that say the same, the knob is the one with fewer values, or else the first."""
    for place, other in enumerate(others[: 10 * MOST_KNOBS]):
        if other is column or (len(other.levels), place) > (len(column.levels), others.index(column)):
            continue
        both = column.present & other.present
        if both.sum() < WIDE or len(other.levels) < 3:
            continue
        pairs = len(np.unique(column.codes[both] * len(other.levels) + other.codes[both]))
        if pairs == len(column.levels) == len(other.levels) <= both.sum() / 3:
            return Verdict(False, f"it is another form of {other.header}")
        if column.numeric and other.numeric and abs(_correlation(column.cells[both], other.cells[both])) > TWIN:
            return Verdict(False, f"it follows {other.header}", sure=False)
    return None


def _set_or_read(
    columns: Sequence[_Column], every: Sequence[_Column], headers: list[str], objective: str, traced: bool
) -> Iterator[tuple[str, Verdict]]:
    settings = [column for column in every if column.looks_set]
    dialled = sum(column.numeric and len(column.levels) > 2 for column in settings)
    # People put settings before results, but a program may have sorted the columns by name.
    end, by_name = headers.index(objective), headers in (sorted(headers), sorted(headers, key=fold))
    ordered = any(headers.index(column.header) < end for column in every) and not (by_name and len(headers) > 3)
    taken = 0
    for column in columns:
        after = ordered and headers.index(column.header) > end
        if named(_SETPOINT, column.header):
            verdict = Verdict(True, "its name is that of a setpoint")
        elif column.numeric and sounds_like_result(column.header) and not column.looks_set:
            verdict = Verdict(False, "its name is that of a result", sure=False)
        elif traced:
            verdict = Verdict(taken < WIDE, "signals do not show which were set", sure=False)
        elif column.looks_set:
            verdict = Verdict(True, "it has few different values", sure=not after or len(every) > WIDE)
        elif after:
            verdict = Verdict(False, f"it has many values, and stands after {objective}", sure=False)
        elif len(every) > WIDE and dialled >= 2:
            verdict = Verdict(False, "it has many values, where settings have few", sure=column.bell_shaped)
        elif dialled >= 2 and (column.bell_shaped or _explained(column, settings) > FOLLOWS):
            verdict = Verdict(False, "it scatters or follows the settings, as a reading does", sure=False)
        elif column.bell_shaped and len(every) > WIDE and sum(not c.bell_shaped for c in every) >= 2:
            verdict = Verdict(False, "it scatters around a centre, where others cover their range", sure=False)
        else:
            verdict = Verdict(taken < MOST_KNOBS, "it has many values", sure=not dialled and len(every) <= WIDE)
        taken += verdict.knob
        yield column.header, verdict


def _correlation(one: Array, other: Array) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one * 1.0) and np.ptp(other * 1.0) else 0.0


def _explained(column: _Column, settings: Sequence[_Column]) -> float:
    """The adjusted R² of a quadratic in the numeric settings, without cross terms."""
    inputs = np.column_stack([one.cells for one in settings if one.numeric])
    rows = column.present & np.isfinite(inputs).all(axis=1)
    if rows.sum() < 2 * (2 * inputs.shape[1] + 1) or not np.ptp(target := column.cells[rows]):
        return 0.0
    scaled = (inputs[rows] - inputs[rows].mean(axis=0)) / (inputs[rows].std(axis=0) + 1e-300)
    terms = np.column_stack([np.ones(len(scaled)), scaled, scaled**2])
    residual = target - terms @ np.linalg.lstsq(terms, target)[0]
    return float(1 - (residual**2).sum() / (len(target) - terms.shape[1]) / target.var(ddof=1))


def mixtures(columns: dict[str, Array]) -> list[Mixture]:
    """The groups of columns that have the same sum in every row: neighbours, or those that a fit of the sum picks."""
    shares = {
        header: cells[:MOST_ROWS].astype(float)
        for header, cells in columns.items()
        if cells.dtype != object and not (cells < 0).any() and np.isfinite(cells).mean() > 0.5
    }
    found, names = list[Mixture](), list(shares)[: 10 * MOST_KNOBS]
    while len(names) > 1:
        groups = (names[i : i + size] for size in range(2, MOST_KNOBS + 1) for i in range(len(names) - size + 1))
        table = np.column_stack([shares[name] for name in names])
        table = table[np.isfinite(table).all(axis=1)]
        weights = np.linalg.lstsq(table, np.ones(len(table)))[0] if len(table) else np.zeros(len(names))
        fitted = [name for name, weight in zip(names, weights, strict=True) if weight > weights.max() / 2]
        if not (one := next(filter(None, (_mixture(shares, group) for group in (*groups, fitted))), None)):
            break
        found.append(one)
        names = [name for name in names if name not in one.parts]
    return found


def _mixture(shares: dict[str, Array], parts: list[str]) -> Mixture | None:
    if len(parts) < 2:
        return None
    table = np.column_stack([shares[name] for name in parts])
    table = table[np.isfinite(table).all(axis=1)]
    if len(np.unique(table, axis=0)) < len(parts) + 2:
        return None
    sums = table.sum(axis=1)
    total = float(f"{np.median(sums):.3g}")
    # A few rows may be slips. The rest may be off by their rounding, which is small beside each part's spread.
    off = float(np.quantile(np.abs(sums - total), 0.95))
    if not off <= min(0.025 * total, 0.2 * table.std(axis=0).min()) or not table.std(axis=0).all():
        return None
    return Mixture(parts, total, off <= 1e-9 * total) if len(parts) > 2 or total in (1, 100) else None
