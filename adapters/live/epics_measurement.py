"""Measures one setting of a machine without shots: dwells, reads, and stops at the first sign of trouble."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from adapters.live.channels import POLL, Channels
from adapters.live.epics_change import Change
from adapters.live.epics_freshness import scan_period
from adapters.live.epics_result import critical_names
from adapters.live.epics_samples import Sampler
from adapters.live.epics_series import Series
from adapters.live.epics_states import States, state_names
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_watch import Violation, Watch
from adapters.live.readings import ChannelError, Reading, Unusable
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result, Trial


class Measurement:
    """It is built just before the first write, and notes what the records hold then."""

    def __init__(
        self,
        channels: Channels,
        table: EpicsTable,
        problem: Problem,
        trial: Trial,
        change: Change,
        require_permit: Callable[[], None],
    ) -> None:
        self._channels = channels
        self._table = table
        self._problem = problem
        self._trial = trial
        self._change = change
        self._require_permit = require_permit
        self._reads = table.reads or 1
        self._sampler = Sampler(table, problem)
        self._connections = channels.connections()
        self._critical = critical_names(table, problem)
        self._watched = sorted(self._critical)
        if table.time and self._critical & set(table.traces.values()):
            self._watched.append(table.time)
        self._all = list(dict.fromkeys((*self._watched, *table.result_names, *state_names(table))))
        self._latest: dict[str, Reading] = {}
        self._before = {pv: self._read(pv) for pv in self._all}
        self._watch = Watch(self._sampler, trial.parameters | trial.context, self._before)
        self._series: dict[str, Series] = {}
        self._samples: list[Result] = []
        self._states: States | None = None

    def take(self, altered: Mapping[str, float]) -> Result:
        """Gives the result of a setting that has read back. `altered` has the values that its records rounded."""
        self._watch.arrive(altered)
        try:
            self._dwell()
            states = self._read_samples()
        except Violation as violation:
            result = self.at_violation(violation)
        except ChannelError as error:
            result = self.last_look()
            result = replace(result, failed=f"the readings were cut short: {error}")
        else:
            result = self._complete(states.measured(self._problem, self._before, self._change.moved))
        return replace(result, measured={**altered, **result.measured})

    def glance(self) -> None:
        """Raises `Violation` if a critical outcome that can be read has broken its limit."""
        with suppress(ChannelError):
            self._look(self._watched)

    def last_look(self) -> Result:
        """Gives what is kept when things have gone wrong, which may be just because a critical limit was broken."""
        try:
            self.glance()
        except Violation as violation:
            return self.at_violation(violation)
        return self._unvouched(self._pooled())

    def at_violation(self, violation: Violation) -> Result:
        """Gives the readings that broke the limit, beside the means of the others so far."""
        so_far = self._pooled()
        outcomes = {**so_far.outcomes, **violation.sample.outcomes}
        bounds = [*so_far.at_least, *violation.sample.at_least]
        traces = {**so_far.traces, **violation.sample.traces}
        whole = outcomes.keys() >= set(self._problem.required(self._trial.wanted))
        return Result(outcomes, at_least=bounds, traces=traces, failed=None if whole else str(violation))

    def _dwell(self) -> None:
        end = time.monotonic() + (self._table.dwell or 0)
        while (left := end - time.monotonic()) > 0:
            self._look(self._watched)
            self._require_undisturbed()
            time.sleep(min(left, POLL))

    def _read_samples(self) -> States:
        """Each sample has one new reading of every outcome and trace that still gives any."""
        table = self._table
        after_dwell = self._look(self._all)
        states = States(self._channels, table, after_dwell)
        self._states = states
        for pv in {*table.outcomes.values(), *table.traces.values()}:
            patience = scan_period(self._channels, pv, table.settle) + table.settle
            self._series[pv] = Series(after_dwell[pv], patience, partial(self._sampler.require_usable, pv))
        self._change.require_made()
        for _ in range(self._reads):
            while any(series.waiting for series in self._series.values()):
                self._poll(states)
            self._change.require_made()
            readings = {pv: reading for pv, series in self._series.items() if (reading := series.take())}
            self._samples.append(self._sampler.sample(readings, self._latest.get(table.time or "")))
        states.await_scans()
        while states.waiting:
            self._poll(states)
        return states

    def _poll(self, states: States) -> None:
        time.sleep(POLL)
        asked_at = time.monotonic()
        readings = self._look(self._all)
        self._require_undisturbed()
        states.offer(readings, asked_at)
        if len(self._samples) == self._reads:
            return
        for pv, series in self._series.items():
            series.offer(readings[pv], asked_at)
            if series.trouble and pv in self._critical:
                raise Unusable(f"a critical constraint could not be measured: {series.trouble}")

    def _look(self, names: Iterable[str]) -> dict[str, Reading]:
        """Reads some records. The critical ones come first, and are judged whatever has become of the others."""
        broken = self._channels.broken_since(self._connections)
        readings = {}
        try:
            for pv in self._watched:
                if pv not in broken:
                    readings[pv] = self._read(pv)
        finally:
            self._watch.judge(readings)
        self._require_connected()
        readings |= {pv: self._read(pv) for pv in names if pv not in readings}
        return readings

    def _read(self, pv: str) -> Reading:
        """Reads a record. An array is fetched whole only when it has a new stamp."""
        reading = self._channels.read(pv, whole=False)
        if reading.capacity > 1:
            known = self._latest.get(pv)
            unchanged = known is not None and known.stamp == reading.stamp and not reading.holds_text
            reading = replace(reading, data=known.data) if known and unchanged else self._channels.read(pv)
        self._latest[pv] = reading
        return reading

    def _require_undisturbed(self) -> None:
        self._require_permit()
        self._change.require_held()
        self._require_connected()

    def _require_connected(self) -> None:
        if broken := self._channels.broken_since(self._connections):
            raise ChannelError(f"the connection to {broken[0]} broke")

    def _pooled(self) -> Result:
        result = self._sampler.pooled(self._samples)
        bounds = self._states.lower_bounds if self._states else set()
        return replace(result, at_least=sorted({*result.at_least, *bounds}))

    def _unvouched(self, result: Result) -> Result:
        """Leaves the critical outcomes out, so that a part of a series never shows a setting to be safe."""
        critical = self._problem.readings(self._problem.critical)
        signals = {self._problem.outcomes[name].signal for name in critical}
        outcomes = {name: value for name, value in result.outcomes.items() if name not in critical}
        traces = {name: trace for name, trace in result.traces.items() if name not in signals}
        return replace(result, outcomes=outcomes, traces=traces)

    def _complete(self, measured: Mapping[str, Any]) -> Result:
        """Gives the result of an undisturbed series. It has failed if an outcome that it needs lacks readings."""
        problem = self._problem
        result = replace(self._pooled(), measured=measured)
        needed = problem.required(self._trial.wanted)
        failures = []
        for name in dict.fromkeys((*needed, *self._table.outcomes)):
            count = sum(name in sample.outcomes for sample in self._samples)
            if count == self._reads:
                continue
            lack = f"{count} of {self._reads} readings of {name}: {self._why_short(self._sampler.source(name))}"
            if name in needed:
                failures.append(f"there are {lack}")
            else:
                warn(f"Trial {self._trial.id} was kept with {lack}.")
            if name in problem.readings(problem.critical):
                result = self._unvouched(result)
        for name, pv in self._table.traces.items():
            if not any(name in sample.traces for sample in self._samples):
                warn(f"Trial {self._trial.id} was kept without the trace {name}: {self._why_short(pv)}.")
        return replace(result, failed="; ".join(failures) or None)

    def _why_short(self, pv: str) -> str:
        trouble = self._series[pv].trouble if pv in self._series else None
        return trouble or f"the trace in {pv}, with the times in {self._table.time}, gives no value"
