"""Finds what is missing, out of bounds, implausible or assumed in the shots of an import."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.storage.clock import shot_zero
from experiments_db.vocabulary.cells import declaration, read_choice
from experiments_db.vocabulary.columns import as_column, stored_numbers
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.junk import FILLERS, no_value, worst
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Batch
from experiments_db.vocabulary.signals import first_value_time

HUGE = 1e30  # above any density, and below NetCDF's own filler
FAR = 100  # times the range of the middle 90% of a column
FEWEST = 20  # values, for that range to mean something


def implausible(values: Array, by_spread: bool = True) -> Array:
    """Marks fillers, infinities and, with `by_spread`, values far from the rest."""
    marks = (np.abs(values) >= HUGE) | np.isin(values, FILLERS)
    rest = values[~marks & ~np.isnan(values)]
    if by_spread and len(rest) >= FEWEST:
        low, high = np.quantile(rest, [0.05, 0.95], method="nearest")
        if high > low:
            # Its size counts too, or a setting that hardly ever changes would be junk whenever it did.
            reach = FAR * max(high - low, min(abs(low), abs(high)))
            marks |= (values < low - reach) | (values > high + reach)
    return marks


class Findings:
    """Counts are of shots."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._missing: Counter[str] = Counter()
        self._outside: Counter[str] = Counter()
        self._no_value: Counter[str] = Counter()
        self._worst: Counter[str] = Counter()
        self._junk: dict[str, dict[str, Any]] = {}

    def add(self, batch: Batch, declared: Mapping[str, str]) -> None:
        """`declared` gives the header behind each name that the campaign uses."""
        columns = dict(zip(batch.headers, map(as_column, zip(*batch.rows, strict=True)), strict=False))
        for name, header in declared.items():
            if header in columns:
                gaps = pd.isna(columns[header])
                self._missing[name] += int(gaps.sum())
                if name in self._problem.numeric_names:
                    columns[header] = self._as_models_read(name, columns[header])
                if variable := self._problem.inputs.get(name):
                    self._outside[name] += _outside(columns[header][~gaps], variable)
            else:
                filled = [own for own in batch.traces if header in own and not pd.isna(own[header].values).all()]
                self._missing[name] += len(batch.traces) - len(filled)
        for header, column in columns.items():
            if column.dtype != object and (marks := implausible(column)).any():
                self._add_junk(header, int(marks.sum()), max(column[marks], key=abs))
        # A spike is what a signal is recorded for, so only fillers count in a trace.
        for signal in dict.fromkeys(name for own in batch.traces for name in own):
            parts = [own[signal].values.ravel() for own in batch.traces if signal in own]
            parts = [part for part in parts if part.dtype.kind == "f"]
            if parts and (marks := implausible(values := np.concatenate(parts), by_spread=False)).any():
                shots = np.searchsorted(np.cumsum([len(part) for part in parts]), np.flatnonzero(marks), "right")
                self._add_junk(signal, len(np.unique(shots)), max(values[marks], key=abs))

    def _as_models_read(self, name: str, column: Array) -> Array:
        declared = declaration(self._problem, name)
        values = stored_numbers(column, declared)[0]
        self._no_value[name] += int(no_value(declared, values).sum())
        self._worst[name] += 0 if isinstance(declared, Variable) else int(worst(declared, values).sum())
        return values

    def _add_junk(self, header: str, count: int, example: float) -> None:
        # As text, because strict JSON has no infinity.
        self._junk.setdefault(header, {"shots": 0, "example": f"{example:g}"})["shots"] += count

    def to_json(self) -> dict[str, Any]:
        counts = {
            "missing": self._missing,
            "out_of_bounds": self._outside,
            "no_value": self._no_value,
            "worst": self._worst,
        }
        return {key: {name: int(n) for name, n in found.items() if n} for key, found in counts.items()} | {
            "junk": self._junk
        }


class Starts:
    """When the shots of one file start, and the signals of their inputs."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._shots: list[tuple[float, dict[str, float]]] = []

    def add(self, batch: Batch, declared: Mapping[str, str]) -> None:
        inputs = {name: header for name, header in declared.items() if name in self._problem.inputs}
        for own in filter(None, batch.traces):
            values = {name: first_value_time(own[header]) for name, header in inputs.items() if header in own}
            self._shots.append((min(trace.time[0] for trace in own.values()), values))

    def notes(self) -> list[str]:
        recorded, notes = self._problem.recorded, []
        file_first = min((first for first, _ in self._shots), default=0.0)
        zeros = [shot_zero(recorded, first, file_first) for first, _ in self._shots]
        if recorded.start is None and any(zeros):
            notes.append(
                f"Its traces start as late as {max(zeros):g} s, not at 0. Times count from each shot's first sample, "
                "unless another file has an earlier one. Set [recorded] start = 0 to keep the file's own zero."
            )
        late: dict[str, float] = {}
        for zero, (_, values) in zip(zeros, self._shots, strict=True):
            for name, time in values.items():
                if time - zero >= late.get(name, recorded.early_window * (1 - 1e-9)):
                    late[name] = time - zero
        return notes + [
            f"{name} starts after early_window, up to {delay:g} s into a shot, so its first samples serve."
            for name, delay in late.items()
        ]


def _outside(cells: Array, variable: Variable) -> int:
    if variable.choices is not None:
        return sum(count for cell, count in Counter(cells.tolist()).items() if read_choice(variable, cell) is None)
    low, high = variable.bounds
    return int(((cells < low) | (cells > high)).sum())
