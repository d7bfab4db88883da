"""Tells the columns that were set from those that were read, counted or noted, and says where it cannot.

A person sets a few round values, or a design covers a range evenly. A reading has as many values as its instrument
resolves, scatters around a centre, follows the settings, and is missing when the shot failed. A counter follows the
order of the rows.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from controlbo.drafting.column import Column
from controlbo.drafting.guessing import bookkeeping, declaration, named, sounds_like_result, stray_words
from controlbo.drafting.relations import (
    MOST_COLUMNS,
    MOST_ROWS,
    TWIN,
    affects,
    correlation,
    derived,
    explained,
    mixtures,
    recipes,
)
from experiments_db.importing.findings import FEWEST
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.headers import fold

WIDE = 8  # columns that could be knobs. Beyond this, most are readings
MOST_KNOBS = 20
PARKED = 0.95  # the share of shots at one value
NARROW = 0.03  # the range of a parked setting, as a share of its size
FOLLOWS = 0.9  # the share of a column's variance that the settings explain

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


def find_knobs(found: Survey, goals: Sequence[str]) -> dict[str, Verdict]:
    """Gives a verdict on each column but the goals, in the file's order."""
    columns = {header: Column(header, cells[:MOST_ROWS]) for header, cells in found.columns.items()}
    goal = columns[goals[0]]
    columns = {header: column for header, column in columns.items() if header not in goals}
    verdicts = {header: verdict for header, column in columns.items() if (verdict := _by_itself(column, goal))}
    still = [header for header, column in columns.items() if len(column.levels) == 1 and not bookkeeping(header)]
    for header in found.varying.keys() & still:
        verdicts[header] = Verdict(False, "all shots start it alike, and it changes later", sure=False)
    candidates = [header for header in columns if header not in verdicts]
    if len(candidates) > max(2 * MOST_KNOBS, found.shots) and not found.signals:  # any relation may be chance
        why = f"the table has {len(candidates):,} such columns, and only {found.shots:,} rows"
        likeliest = sorted(candidates, key=lambda header: not columns[header].looks_set)[:WIDE]
        verdicts |= {header: Verdict(header in likeliest, why, sure=False) for header in candidates}
    else:
        verdicts |= _by_relations(found, columns, goal, verdicts)
    knobs = [header for header in columns if verdicts[header].knob]
    if len(knobs) > MOST_KNOBS:
        why = f"{len(knobs):,} columns look like settings, and a draft takes the first {MOST_KNOBS}"
        verdicts |= {header: Verdict(place < MOST_KNOBS, why, sure=False) for place, header in enumerate(knobs)}
    if not knobs:  # the least unlikely ones, then
        doubted = [header for header in columns if not verdicts[header].sure and header not in still]
        doubted = [header for header in doubted if declaration(found.columns[header])]
        verdicts |= dict.fromkeys((doubted or still)[:WIDE], Verdict(True, "no other column could be set", False))
    return {header: verdicts[header] for header in columns}


def _by_relations(
    found: Survey, columns: dict[str, Column], goal: Column, known: dict[str, Verdict]
) -> dict[str, Verdict]:
    """Judges the columns that their own values did not rule out."""
    shares = {header: c.cells for header, c in columns.items() if header not in known or not known[header].sure}
    mixed = {part for one in mixtures(shares) for part in one.parts}
    verdicts = dict.fromkeys(mixed, Verdict(True, "it is a share of a mixture"))
    left = [column for header, column in columns.items() if header in mixed or header not in known]
    verdicts = _in_recipes(left, mixed) | verdicts
    for test in (_by_order, _as_copy):
        left = [column for column in left if column.header not in verdicts or verdicts[column.header].knob]
        verdicts |= {c.header: verdict for c in left if c.header not in verdicts and (verdict := test(c, left))}
    left = [column for column in left if column.header not in verdicts or verdicts[column.header].knob]
    undecided = [column for column in left if column.header not in verdicts]
    return verdicts | dict(_set_or_read(undecided, left, found, goal.header))


def _in_recipes(columns: Sequence[Column], mixed: Collection[str]) -> dict[str, Verdict]:
    """Where each recipe has several rows, judges what they share on one row for each."""
    if not (found := recipes(columns)):
        return {}
    held = [Column(column.header, column.cells[found.rows]) for column in found.held]
    labels = [column for column in held if not column.numeric and len(column.levels) == len(found.rows)]
    if not all(re.search(r"\d\W?$", str(level)) for column in labels for level in column.levels):
        return {}  # names such as those of reagents, whose properties are listed beside them
    verdicts = {}
    for column in held:
        if column in labels or _as_counter(column):
            verdicts[column.header] = Verdict(False, "it labels the rows that belong together", sure=False)
    held = [column for column in held if column.header not in verdicts]
    for header, expression in derived([column for column in held if column.header not in mixed]).items():
        verdicts[header] = Verdict(False, f"it is {expression}", sure=False)
    held = [column for column in held if column.header not in verdicts]
    shared = Verdict(True, "the rows of a recipe share it, as they would a setting or a property", sure=False)
    varied = Verdict(True, "it varies over the rows of a recipe, as an age at testing does", sure=False)
    for column in held:
        result = column.numeric and sounds_like_result(column.header)
        if not result:
            verdicts[column.header] = _as_copy(column, held) or shared
    for column in columns:
        if column not in found.held and column.looks_set and column.header not in mixed:
            verdicts[column.header] = _as_copy(column, columns) or varied
    return verdicts


def _by_itself(column: Column, goal: Column) -> Verdict | None:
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
    if declaration(column.cells) is None:
        if words := stray_words(column.cells):
            return Verdict(False, f"it has {listing(words, 3)} among its numbers", sure=False)
        return Verdict(False, "neither numbers nor a few words", sure=len(column.levels) > len(values) / 3)
    if verdict := _as_counter(column) or _as_clock(column):
        return verdict
    if named(_SETPOINT, header):
        return None
    if named(_READING, header):
        return Verdict(False, "its name is that of a reading")
    lost = ~goal.present
    if 1 < lost.sum() < 0.8 * len(lost):
        if (~column.present[lost]).mean() > 0.8 > 4 * (~column.present[~lost]).mean():
            return Verdict(False, f"it is missing when {goal.header} is")
        if len(column.levels) == 2 and abs(correlation(column.codes == 0, lost)) > 0.9:
            return Verdict(False, f"it says whether there is a {goal.header}")
    if column.shares.max() >= (min(PARKED, 1 - 1.5 / len(values)) if len(values) >= 10 else 1):
        return Verdict(False, "it hardly ever changes", sure=False)
    narrow = column.numeric and len(values) >= FEWEST and np.ptp(values) < NARROW * np.abs(values).min()
    if narrow and column.looks_set and not affects(column, goal):
        return Verdict(False, f"it moves by under {NARROW:.0%}, with no effect on {goal.header}", sure=False)
    return None


def _as_counter(column: Column) -> Verdict | None:
    values = column.values
    if not column.numeric or len(values) <= 3 or (values != np.round(values)).any():
        return None
    if np.mean(np.diff(values) == 1) >= 0.8 and len(column.levels) > min(len(values) / 2, WIDE):
        return Verdict(False, "a counter", sure=values[0] in (0, 1) or len(values) >= FEWEST)
    if len(values) >= WIDE and values.min() in (0, 1) and (np.diff(np.sort(values)) == 1).all():
        return Verdict(False, "a counter, as of a shuffled order", sure=False)
    return None


def _as_clock(column: Column) -> Verdict | None:
    """A scan rises too, but in even steps or by an even factor."""
    values = column.values
    if not column.numeric or len(values) < WIDE:
        return None
    steps = np.diff(values)
    if (steps > 0).all():
        logs = np.diff(np.log(values)) if values[0] > 0 else steps
        if values[0] > 1e6 or all(np.ptp(own) > 0.1 * own.mean() for own in (steps, logs)):
            return Verdict(False, "it only rises, as a clock does", sure=values[0] > 1e6)
    elif len(values) >= 5 * FEWEST and np.mean(steps > 0) > 0.85 and not column.looks_set:
        return Verdict(False, "it rises and starts again, as the clock of each run does", sure=False)
    return None


def _by_order(column: Column, others: Sequence[Column]) -> Verdict | None:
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
    if not crossed and (rest.empty or rest.duplicated().mean() < 0.4):
        return Verdict(False, "it marks blocks of rows", sure=False)
    return None


def _as_copy(column: Column, others: Sequence[Column]) -> Verdict | None:
    """Of two columns that say the same, the knob is the fuller one, then that with fewer values, then the first."""

    def rank(one: Column) -> tuple[int, int, int]:
        return 0 if one.numeric else len(one.cells) - len(one.values), len(one.levels), others.index(one)

    for other in others[:MOST_COLUMNS]:
        both = column.present & other.present
        if other is column or both.sum() < 4:
            continue
        pairs = len(np.unique(column.codes[both] * len(other.levels) + other.codes[both]))
        own_levels = len(np.unique(column.codes[both]))
        other_levels = len(np.unique(other.codes[both]))
        words = not column.numeric and not other.numeric
        # Rows that repeat a level are the evidence, since any two columns of distinct values match one to one.
        repeats = both.sum() - pairs
        matched = pairs == other_levels and own_levels > 1 and repeats >= (3 if words else max(5, 2 * pairs))
        if matched and own_levels < pairs and words and repeats >= WIDE:
            return Verdict(False, f"it is a property of {other.header}", sure=False)
        if rank(other) > rank(column):
            continue
        if matched and own_levels == pairs:
            return Verdict(False, f"it is another form of {other.header}", sure=pairs > 2 and repeats >= 2 * pairs)
        comparable = column.numeric and other.numeric and both.sum() >= WIDE and len(other.levels) > 2
        if comparable and abs(correlation(column.cells, other.cells)) > TWIN:
            return Verdict(False, f"it follows {other.header}", sure=False)
    return None


def _set_or_read(
    columns: Sequence[Column], every: Sequence[Column], found: Survey, objective: str
) -> Iterator[tuple[str, Verdict]]:
    headers = list(found.columns)
    held = [column for column in every if column.header in found.signals and column.header not in found.varying]
    # One reading may happen to be spread evenly. Several show a design.
    designed = sum(column.evenly_spread and not column.looks_set for column in every) >= 3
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
        elif column in held:
            verdict = Verdict(True, "it is held through each shot", sure=False)
        elif held and column.header in found.varying:
            verdict = Verdict(False, "it changes within a shot, where others are held", sure=False)
        elif found.signals:
            verdict = Verdict(taken < WIDE, "signals do not show which were set", sure=False)
        elif column.looks_set:
            verdict = Verdict(True, "it has few different values", sure=not after or len(every) > WIDE)
        elif after:
            verdict = Verdict(False, f"it has many values, and stands after {objective}", sure=False)
        elif designed and not column.bell_shaped:
            verdict = Verdict(True, "it covers its range, as in a design", sure=not dialled and len(every) <= WIDE)
        elif len(every) > WIDE and dialled >= 2:
            verdict = Verdict(False, "it has many values, where settings have few", sure=False)
        elif dialled >= 2 and (column.bell_shaped or explained(column, settings) > FOLLOWS):
            verdict = Verdict(False, "it scatters or follows the settings, as a reading does", sure=False)
        elif column.bell_shaped and len(every) > WIDE and sum(not c.bell_shaped for c in every) >= 2:
            verdict = Verdict(False, "it scatters around a centre, where others cover their range", sure=False)
        else:
            verdict = Verdict(True, "it has many values", sure=not dialled and len(every) <= WIDE)
        taken += verdict.knob
        yield column.header, verdict
