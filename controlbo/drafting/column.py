"""Describes how the values of a recorded column are distributed."""

from functools import cached_property

import numpy as np
import pandas as pd

from controlbo.drafting.guessing import MOST_LEVELS, central
from experiments_db.importing.findings import FEWEST, implausible
from experiments_db.vocabulary.records import Array

BELL = 4.2  # the range in standard deviations. An even spread has 3.5, and 50 normal values about 4.5


class Column:
    """The cells of one column, without fillers."""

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
            len(steps) > 8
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
    def evenly_spread(self) -> bool:
        """Whether it passes a Kolmogorov-Smirnov test for a uniform distribution, and a normal one fits far worse."""
        count = len(self.values)
        if not self.numeric or count < FEWEST or len(self.levels) < 2:
            return False
        width = np.ptp(self.values)
        distance = np.abs(np.sort(self.values - self.values.min()) / width - np.linspace(0, 1, count)).max()
        log_ratio = count * np.log(np.sqrt(2 * np.pi * np.e) * self.values.std() / width)
        return bool(distance < 1.63 / np.sqrt(count) and log_ratio > 5)

    @cached_property
    def changes(self) -> int:
        return int(np.count_nonzero(np.diff(self.codes[self.present])))
