"""Judges each reading of the critical outcomes as it comes, whether or not it is fresh enough for their mean."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adapters.live.epics_result import critical_names
from adapters.live.epics_samples import Sampler
from adapters.live.readings import Reading, Unusable
from experiments_db.vocabulary.records import Result
from experiments_db.vocabulary.tables import as_number


class Violation(Exception):
    """A reading has broken a critical constraint."""

    def __init__(self, name: str, sample: Result) -> None:
        super().__init__(f"the readings were cut short, because one broke the critical constraint on {name}")
        self.sample = sample  # with just the outcomes that the constraint is judged on


class Watch:
    """Any reading since the first write counts against the setting, since it may be of that setting.

    But if the limit was broken beforehand, a record counts only from its second update after the readbacks.
    """

    def __init__(self, sampler: Sampler, inputs: Mapping[str, Any], before: Mapping[str, Reading]) -> None:
        """`before` has the readings from just before the first write."""
        self._sampler = sampler
        self._names = critical_names(sampler.table, sampler.problem)
        self._last = {pv: before[pv] for pv in self._names}
        self._skips = dict.fromkeys(self._names, 0)  # the updates that have yet to be passed over
        self._inherited: set[str] = set()  # the records that broke a limit, until they are read at the new setting
        self._counted: dict[str, Reading] = {}  # the latest reading that counts
        self._inputs = dict(inputs)  # for the formulas
        self._arrived = False
        sample = sampler.sample(self._last, before.get(sampler.table.time or ""))
        for name, margin in self._margins(sample).items():
            if margin < 0:
                self._inherited |= set(map(sampler.source, sampler.problem.readings([name])))

    def arrive(self, altered: Mapping[str, float]) -> None:
        """Notes that the setting has read back, with the values that its records have rounded."""
        self._inputs |= altered
        self._arrived = True

    def judge(self, readings: Mapping[str, Reading]) -> None:
        """Raises `Violation` if these readings break a critical constraint, or `Unusable` if they leave it in doubt."""
        news = [pv for pv in sorted(self._names & readings.keys()) if self._counts(pv, readings[pv])]
        doubts = []
        for pv in news:
            self._counted.pop(pv, None)
            try:
                self._counted[pv] = readings[pv].valid()
                self._sampler.require_usable(pv, readings[pv])  # an infinite reading may still break the limit
            except Unusable as error:
                doubts.append(str(error))
        if news:
            sample = self._sampler.sample(self._counted, readings.get(self._sampler.table.time or ""))
            for name, margin in self._margins(sample).items():
                if margin < 0:
                    raise Violation(name, self._part(sample, name))
                if math.isnan(margin):
                    doubts.append(f"a reading leaves {name} without a value")
        if doubts:
            raise Unusable(f"a critical constraint could not be measured: {doubts[0]}")

    def _counts(self, pv: str, reading: Reading) -> bool:
        """Notes a reading, and says whether it is news that counts. A value may change under one stamp."""
        last = self._last[pv]
        self._last[pv] = reading
        if pv in self._inherited:
            if self._arrived:
                self._inherited.remove(pv)
                self._skips[pv] = 1
            return False
        if _state(reading) == _state(last):
            return False
        self._skips[pv] -= 1
        return self._skips[pv] < 0

    def _margins(self, sample: Result) -> dict[str, float]:
        """Gives the margin of each critical constraint whose readings are all there."""
        problem = self._sampler.problem
        values = self._inputs | {name: as_number(value) for name, value in sample.outcomes.items()}
        margins = {}
        for name in problem.critical:
            needed = problem.readings([name])
            if needed and sample.outcomes.keys() >= set(needed):
                value = np.asarray(problem.computed.value(name, values))
                margins[name] = float(problem.outcomes[name].margin(value))
        return margins

    def _part(self, sample: Result, constraint: str) -> Result:
        names = self._sampler.problem.readings([constraint])
        outcomes = {name: sample.outcomes[name] for name in names}
        return Result(outcomes, at_least=[name for name in sample.at_least if name in names], traces=sample.traces)


def _state(reading: Reading) -> tuple[object, ...]:
    return reading.stamp, repr(reading.value), reading.status, reading.disabled, reading.simulated
