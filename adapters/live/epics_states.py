"""Follows, while the outcomes are read, the records that may rightly rest: `fault`, `at_least` and `measured`."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from adapters.live.channels import Channels
from adapters.live.epics_freshness import DEVICE_TIME, scan_period
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_values import decode
from adapters.live.readings import Reading, Unusable
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.problem import Problem


def state_names(table: EpicsTable) -> list[str]:
    """Gives their process variables, and the permit, which may also show a change only at its next scan."""
    names = (table.fault, table.permit, *table.at_least.values(), *table.measured.values())
    return list(dict.fromkeys(filter(None, names)))


class States:
    """One on a periodic scan counts from its first scan after the dwell. The others count as they are."""

    def __init__(self, channels: Channels, table: EpicsTable, after_dwell: Mapping[str, Reading]) -> None:
        self._table = table
        self._latest = {pv: after_dwell[pv] for pv in state_names(table)}
        self._periods = {}
        for pv in self._latest:
            period = scan_period(channels, pv, table.settle)
            if period and channels.number(pv, "TSE") != DEVICE_TIME:
                self._periods[pv] = period
        self._stale = set(self._periods)
        self._due: dict[str, float] = {}  # the deadlines of the scans that are awaited
        self._overdue: set[str] = set()
        self.lower_bounds: set[str] = set()

    @property
    def waiting(self) -> bool:
        return bool(self._due)

    def await_scans(self) -> None:
        """Starts to wait for one more scan of each, which shows what happened during the last reading."""
        now = time.monotonic()
        self._due = {pv: now + period + self._table.settle for pv, period in self._periods.items()}

    def offer(self, readings: Mapping[str, Reading], asked_at: float) -> None:
        """Takes what the records held at some time after `asked_at`. Raises if the outcomes cannot be trusted."""
        for pv, last in self._latest.items():
            if readings[pv].stamp != last.stamp:
                self._stale.discard(pv)
                self._due.pop(pv, None)
            elif pv in self._due and asked_at >= self._due[pv]:
                del self._due[pv]
                self._overdue.add(pv)
            self._latest[pv] = readings[pv]
        if self._table.permit:
            self._scanned(self._table.permit)
        if self._table.fault and self._counts(self._table.fault):
            self._require_no_fault(self._table.fault)
        for name, pv in self._table.at_least.items():
            if name not in self.lower_bounds and self._counts(pv) and self._is_lower_bound(name, pv):
                self.lower_bounds.add(name)

    def measured(self, problem: Problem, before: Mapping[str, Reading], moved: Collection[str]) -> dict[str, Any]:
        """Gives the latest values. That of a parameter that `moved` must have processed since `before` the writes."""
        values = {}
        for name, pv in self._table.measured.items():
            try:
                reading = self._scanned(pv).valid()
                if name in moved and reading.stamp == before[pv].stamp:
                    raise Unusable(f"{reading.name} has not processed since the setting was changed")
                values[name] = decode(reading, problem.inputs[name])
            except Unusable as error:
                warn(f"The result was kept without the measured {name}: {error}.")
        return values

    def _counts(self, pv: str) -> bool:
        return pv not in self._stale or pv in self._overdue

    def _scanned(self, pv: str) -> Reading:
        reading = self._latest[pv]
        if pv in self._overdue:
            raise Unusable(f"{reading.name} is on a periodic scan, and has no time stamp after the last reading")
        return reading

    def _require_no_fault(self, pv: str) -> None:
        fault = self._latest[pv]
        if fault.raised:
            raise Unusable(f"{pv} is {fault.text or fault.value}")
        try:
            self._scanned(pv).working()
        except Unusable as error:
            raise Unusable(f"a fault cannot be ruled out, because {error}") from error

    def _is_lower_bound(self, name: str, pv: str) -> bool:
        try:
            return self._scanned(pv).valid().raised
        except Unusable as error:
            warn(f"{name} was kept as a lower bound, which it is in either case: {error}.")
            return True
