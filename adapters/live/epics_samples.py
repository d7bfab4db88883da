"""Turns readings that were taken together into a sample of the outcomes, and several samples into one result."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from adapters.live.epics_result import cut_trace, numbers, outcome_value
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_values import decode
from adapters.live.readings import Reading, Unusable
from adapters.replies import from_reply
from experiments_db.queries.derived import derived_from
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result


@dataclass(frozen=True)
class Sampler:
    table: EpicsTable
    problem: Problem

    def source(self, name: str) -> str:
        """Gives the process variable of an outcome, or else that of the trace that it comes from."""
        return self.table.outcomes.get(name) or self.table.traces.get(self.problem.outcomes[name].signal or "", "")

    def require_usable(self, pv: str, reading: Reading) -> None:
        reading.valid()
        for name, own in self.table.outcomes.items():
            if own == pv:
                outcome_value(self.problem, name, reading)
        if pv in self.table.traces.values():
            numbers(reading)

    def sample(self, readings: Mapping[str, Reading], time: Reading | None) -> Result:
        """Gives what some readings, by process variable, say of the outcomes. That includes those of traces."""
        outcomes = {name: decode(readings[pv]) for name, pv in self.table.outcomes.items() if pv in readings}
        traces = {}
        for name, pv in self.table.traces.items():
            if time and pv in readings:
                with suppress(Unusable):
                    traces[name] = cut_trace(numbers(time.valid()).astype(float), readings[pv])
        sample = from_reply({"outcomes": outcomes, "traces": traces})
        found = derived_from(self.problem, sample.traces) if sample.traces else {}
        derived = {name: one for name, one in found.items() if name not in outcomes and not math.isnan(one.value)}
        values = {name: one.value for name, one in derived.items()}
        bounds = [name for name, one in derived.items() if one.at_least]
        return replace(sample, outcomes={**sample.outcomes, **values}, at_least=bounds)

    def pooled(self, samples: Sequence[Result]) -> Result:
        """Gives each declared outcome as the list of its readings, and the last reading of each trace."""
        readings: dict[str, list[Any]] = {}
        for sample in samples:
            for name, value in sample.outcomes.items():
                readings.setdefault(name, []).append(value)
        outcomes = {name: own if name in self.problem.outcomes else _one_value(own) for name, own in readings.items()}
        bounds = sorted({name for sample in samples for name in sample.at_least})
        traces = {name: trace for sample in samples for name, trace in sample.traces.items()}
        return Result(outcomes, at_least=bounds, traces=traces)


def _one_value(readings: list[Any]) -> Any:
    """An outcome that is not declared may be a text or a state, which has no mean."""
    are_floats = all(isinstance(value, float) and math.isfinite(value) for value in readings)
    return fmean(readings) if are_floats else readings[-1]
