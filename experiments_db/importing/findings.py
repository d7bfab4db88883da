"""Finds what is missing, out of bounds, implausible or assumed in the shots of an import."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.storage.clock import shot_zero
from experiments_db.vocabulary.cells import declaration, read_choice
from experiments_db.vocabulary.columns import as_column, stored_numbers, typed_inputs
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.junk import FILLERS, no_value, worst
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Batch, Trace
from experiments_db.vocabulary.signals import derived_outcomes, first_value_time, words_held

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
        deciding = {name: columns[declared[name]] for name in self._problem.parameters if declared.get(name) in columns}
        absent = (
            self._problem.conditions.absent(typed_inputs(deciding, self._problem))
            if self._problem.conditions.rules
            else {}
        )
        for name, header in declared.items():
            if header in columns:
                gaps = pd.isna(columns[header]) | absent.get(name, False)
                self._missing[name] += int((gaps & ~absent.get(name, np.False_)).sum())
                if name in self._problem.numeric_names:
                    columns[header] = self._as_models_read(name, columns[header])
                if variable := self._problem.inputs.get(name):
                    self._outside[name] += _outside(columns[header][~gaps], variable)
            else:
                filled = [own for own in batch.traces if header in own and not pd.isna(own[header].values).all()]
                self._missing[name] += len(batch.traces) - len(filled)
                if variable := self._problem.inputs.get(name):
                    texts = (own[header] for own in filled if own[header].values.dtype == object)
                    words = [words_held(trace, -math.inf, variable)[0] for trace in texts]
                    self._outside[name] += _outside(np.array(words, dtype=object), variable)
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


class Results:
    """Which outcomes the shots of one file give, and why they lack the others."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._file_first = math.inf
        self.given: set[str] = set()  # the outcomes that some shot has a value of
        self.why_none: dict[str, str] = {}  # by outcome, the cause in the first shot without a value
        self._underived: dict[str, list[int | None]] = {}  # by outcome, the shots whose signal gave it no value
        self._changing: dict[str, list[Any]] = {}  # by input, its words in the first shot that has several

    def add(self, batch: Batch, declared: Mapping[str, str]) -> None:
        for name in self._problem.outcomes.keys() & declared.keys():
            if declared[name] in batch.headers:
                place = batch.headers.index(declared[name])
                if any(row[place] is not None for row in batch.rows):
                    self.given.add(name)
                self.why_none.setdefault(name, f"the column {declared[name]} is empty")
        for name, outcome in self._problem.outcomes.items():
            if (signal := declared.get(outcome.signal or "")) in batch.headers and name not in declared:
                advice = "If the rows are samples, name their columns in [recorded] shot and time"
                self.why_none.setdefault(name, f"{signal} has one value per shot, and no trace. {advice}")
        firsts = [min((trace.time[0] for trace in own.values()), default=math.inf) for own in batch.traces]
        self._file_first = min([self._file_first, *firsts])
        for i, own in enumerate(batch.traces):
            zero = shot_zero(self._problem.recorded, firsts[i], self._file_first)
            self._add_shot(batch.numbers[i] if batch.numbers else None, own, declared, zero)

    def _add_shot(self, number: int | None, own: Mapping[str, Trace], declared: Mapping[str, str], zero: float) -> None:
        outcomes = self._problem.outcomes
        # Events are slow to find, and one shot that has them settles the matter. A mean may be cut in any shot.
        unsettled = any(one.window or (one.event and name not in self.given) for name, one in outcomes.items())
        for name, derived in derived_outcomes(self._problem, own, declared, zero).items() if unsettled else ():
            if not derived.why_none:
                self.given.add(name)
                continue
            if name not in self._underived:
                self.why_none[name] = derived.why_none
            self._underived.setdefault(name, []).append(number)
        for name, header in declared.items():
            if (trace := own.get(header)) is None:
                continue
            if name in self._problem.outcomes and name not in self.given:
                self._add_traced_outcome(name, trace)
            elif name in self._problem.inputs and trace.values.dtype == object and name not in self._changing:
                words = words_held(trace, zero, self._problem.inputs[name])
                self._changing |= {name: words} if len(words) > 1 else {}

    def _add_traced_outcome(self, name: str, trace: Trace) -> None:
        """A signal serves as an outcome only where it is constant."""
        values = pd.unique(trace.values[~pd.isna(trace.values)])
        if len(values) == 1 and trace.values.ndim == 1:
            self.given.add(name)
        elif len(values):
            advice = f'Say which value counts, as in mean = {{ signal = "{name}", start = 1, end = 2 }}, or an event'
            self.why_none.setdefault(name, f"it is a trace that changes within a shot. {advice}")
        else:
            self.why_none.setdefault(name, "its signal is empty")

    def notes(self) -> list[str]:
        notes = [
            f"{name} changes within a shot ({listing(map(repr, words), 4)}), and the first value counts."
            for name, words in self._changing.items()
        ]
        for name, numbers in self._underived.items():
            if self._problem.outcomes[name].event and name in self.given:
                continue
            shots = "" if numbers[0] is None else f" in shot {listing(numbers)}"
            first = f"in shot {numbers[0]}, " if len(numbers) > 1 else ""
            notes.append(f"The traces give no {name}{shots}: {first}{self.why_none[name]}.")
        return notes


def _outside(cells: Array, variable: Variable) -> int:
    if variable.choices is not None:
        return sum(count for cell, count in Counter(cells.tolist()).items() if read_choice(variable, cell) is None)
    low, high = variable.bounds
    return int(((cells < low) | (cells > high)).sum())
