"""Finds how recorded columns depend on each other: as parts of a recipe or a mixture, or by arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations, permutations

import numpy as np
import pandas as pd

from controlbo.drafting.column import Column
from experiments_db.vocabulary.records import Array

MOST_ROWS = 5000
MOST_COLUMNS = 200
MOST_PARTS = 20
FEWEST_RECIPES = 8
ROUNDING = 0.1  # of a column's standard deviation
TWIN = 0.98  # the correlation of a setting with its readback


@dataclass(frozen=True)
class Mixture:
    parts: list[str]
    total: float
    exact: bool  # else the recorded shares are rounded


@dataclass(frozen=True)
class Recipes:
    """Groups of rows that share their settings, such as a mix that was tested at several ages."""

    held: list[Column]  # the columns that keep their value within each group
    rows: Array  # the first row of each group


def correlation(one: Array, other: Array) -> float:
    """Gives Pearson's r over the rows that have both, or 0 where one is constant."""
    pairs = np.array([one, other], dtype=float)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    return float(np.corrcoef(pairs)[0, 1]) if pairs.size and np.ptp(pairs, axis=1).all() else 0.0


def explained(column: Column, settings: Sequence[Column]) -> float:
    """The adjusted R² of a quadratic in the numeric settings, without cross terms."""
    inputs = np.column_stack([one.cells for one in settings if one.numeric])
    rows = column.present & np.isfinite(inputs).all(axis=1)
    if rows.sum() < 2 * (2 * inputs.shape[1] + 1) or not np.ptp(target := column.cells[rows]):
        return 0.0
    scaled = (inputs[rows] - inputs[rows].mean(axis=0)) / (inputs[rows].std(axis=0) + 1e-300)
    terms = np.column_stack([np.ones(len(scaled)), scaled, scaled**2])
    residual = target - terms @ np.linalg.lstsq(terms, target)[0]
    return float(1 - (residual**2).sum() / (len(target) - terms.shape[1]) / target.var(ddof=1))


def affects(column: Column, goal: Column) -> bool:
    """Whether the goal differs between a column's levels, by a one-way analysis of variance."""
    both = column.present & goal.present
    groups = pd.Series(goal.cells[both], dtype=float).groupby(column.codes[both])
    if not 1 < groups.ngroups < both.sum():
        return False
    means = groups.transform("mean").to_numpy()
    between = ((means - means.mean()) ** 2).sum() / (groups.ngroups - 1)
    within = ((goal.cells[both] - means) ** 2).sum() / (both.sum() - groups.ngroups)
    return bool(between > 7 * within)


def recipes(columns: Sequence[Column]) -> Recipes | None:
    """Finds groups of rows over which several unrelated columns of many values all repeat. Readings would not."""
    repeating = [column for column in columns if len(column.levels) <= 0.6 * len(column.values)]
    repeating = sorted(repeating, key=lambda column: -len(column.levels))[:MOST_COLUMNS]
    found = []
    for first in repeating[:10]:
        groups = first.codes + 1
        held = [first]
        for column in repeating:
            finer = pd.factorize(groups * (len(column.levels) + 1) + column.codes + 1)[0]
            count = len(np.unique(groups[first.present]))
            finer_count = len(np.unique(finer[first.present]))
            if column is not first and finer_count <= min(1.75 * count, 0.6 * len(first.values)):
                groups = finer
                held.append(column)
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        if len(firsts) < FEWEST_RECIPES or np.median(sizes) < 2:
            continue
        rows = np.sort(firsts)
        rich = [c.cells[rows] for c in held if c.numeric and len(c.levels) >= max(len(rows) / 4, FEWEST_RECIPES - 2)]
        if any(abs(correlation(*pair)) < TWIN for pair in combinations(rich, 2)):
            found.append(Recipes([column for column in columns if column in held], rows))
    return max(found, key=lambda one: len(one.held), default=None)


def derived(columns: Sequence[Column]) -> dict[str, str]:
    """Finds the columns that are, but for rounding, a sum or a ratio of others. Gives each with that expression."""
    numeric = [c for c in columns if c.numeric and c.present.all() and len(c.levels) > 2][:MOST_PARTS]
    found: dict[str, str] = {}
    if len(numeric) < 3 or len(numeric[0].cells) < FEWEST_RECIPES:
        return found
    means = {column: float(column.cells.mean()) for column in numeric}
    for column in numeric:
        slack = ROUNDING * column.cells.std()
        smaller = [other for other in numeric if slack < means[other] < means[column]]
        for parts in chain.from_iterable(combinations(smaller, size) for size in range(2, 6)):
            likely = abs(sum(means[part] for part in parts) - means[column]) < slack
            if likely and _equal(column, np.sum([part.cells for part in parts], axis=0)):
                found[column.header] = " + ".join(part.header for part in parts)
                break
    for column in reversed(numeric):
        for above, below in permutations([other for other in numeric if other is not column], 2):
            circular = any(column.header in found.get(other.header, "").split(" / ") for other in (above, below))
            if column.header in found or circular or not below.cells.all():
                continue
            if _equal(column, above.cells / below.cells):
                found[column.header] = f"{above.header} / {below.header}"
    return found


def _equal(column: Column, values: Array) -> bool:
    """A few rows may be slips."""
    return bool(np.quantile(np.abs(column.cells - values), 0.95) < ROUNDING * column.cells.std())


def mixtures(columns: dict[str, Array]) -> list[Mixture]:
    """The groups of columns that have the same sum in every row: neighbours, or those that a fit of the sum picks."""
    shares = {
        header: cells[:MOST_ROWS].astype(float)
        for header, cells in columns.items()
        if cells.dtype != object and not (cells < 0).any() and np.isfinite(cells).mean() > 0.5
    }
    found, names = list[Mixture](), list(shares)[:MOST_COLUMNS]
    while len(names) > 1:
        groups = (names[i : i + size] for size in range(2, MOST_PARTS + 1) for i in range(len(names) - size + 1))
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
    if len(table) < len(parts) + 2:
        return None
    sums = table.sum(axis=1)
    total = float(f"{np.median(sums):.3g}")
    # A few rows may be slips. The rest may be off by their rounding, which is small beside each part's spread.
    off = float(np.quantile(np.abs(sums - total), 0.95))
    if not off <= min(0.025 * total, 0.2 * table.std(axis=0).min()) or not table.std(axis=0).all():
        return None
    if len(np.unique(table, axis=0)) < len(parts) + 2:
        return None
    return Mixture(parts, total, off <= 1e-9 * total) if len(parts) > 2 or total in (1, 100) else None
