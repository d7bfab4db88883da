"""A machine with shots: set, read back, check the permit, trigger, wait, and read the result."""

from collections.abc import Mapping
from dataclasses import replace

from adapters.live.channels import insist, wait_for
from adapters.live.epics_freshness import Age, Freshness
from adapters.live.epics_machine import Machine
from adapters.live.epics_result import ResultReader
from adapters.live.epics_setpoint import clamped
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_trigger import Counter, Trigger
from adapters.live.readings import ChannelError, Reading, Unusable
from adapters.protocols import NotFired, Setup, Unknown
from experiments_db.vocabulary.records import Result, Trial, in_order_of_time
from experiments_db.vocabulary.tables import as_number


class Triggered(Machine):
    def __init__(self, table: EpicsTable, setup: Setup, trigger: str, counter: str) -> None:
        super().__init__(table, setup)
        self._trigger = Trigger(self._channels, trigger, table.trigger_on, table.settle)
        self._counter = counter
        expected = {*table.outcomes.values(), *table.traces.values()}
        self._freshness = Freshness(self._channels, table.result_names, expected, table.settle)

    def run(self, trial: Trial) -> Result | NotFired:
        table = self._table
        try:
            self._channels.connect()
            connections = self._channels.connections()
            self._first_checks(trial)
            change = self._change(trial.parameters | trial.context, trial.waveforms)
            before_setting = self._freshness.before_setting(self._counter)
            self._make(change)
            self._write_tag(trial)
            self._trigger.prepare()
            insist(change.require_made, table.settle)
            altered = self._altered(trial)
            before_trigger = self._freshness.snapshot()
            counter = self._last_checks(trial, connections)
        except ChannelError as error:
            return NotFired(str(error))
        try:
            self._trigger.fire()
            count = counter.wait(table.timeout)
            counter.require_one_shot()
            ages = self._freshness.after_shot(before_setting, before_trigger, count)
            finished = not table.finished_tag or wait_for(lambda: self._finished(trial), table.settle)
            result = self._result(trial, ages, change.moved)
            counter.require_one_shot()
            if not finished or (table.finished_tag and not self._finished(trial)):
                raise Unknown(f"the IOC restarted or someone else fired: {table.finished_tag} is not this trial's")
        except ChannelError as error:
            raise Unknown(f"after the trigger, {error}") from error
        self._trigger.release()
        return replace(result, measured={**altered, **result.measured})

    def recover(self, trial: Trial) -> Result | None:
        table = self._table
        if not table.tag:
            return None
        try:
            self._channels.connect()
            tag = self._channels.read(table.tag)
            is_latest = as_number(tag.value) == self._setup.tag(trial)
            if not wait_for(lambda: self._finished(trial), table.settle if is_latest else 0):
                return None
            ages = self._freshness.after_recovery(tag if is_latest else None)
            result = self._result(trial, ages, self._moved_before(trial, tag) if is_latest else set())
            return result if self._finished(trial) else None
        except ChannelError as error:
            raise Unknown(str(error)) from error

    def _require_ready(self) -> None:
        self._trigger.require_understood()

    def _first_checks(self, trial: Trial) -> None:
        """Raises, before anything is written, if the shot is known to be impossible or blind."""
        table = self._table
        self._require_permit()
        for name in filter(None, (table.trigger, table.tag)):
            self._channels.require_writable(name)
        self._trigger.require_understood()
        self._channels.read(self._counter).working()
        self._require_measurable()
        if table.tag:
            self._require_tag(clamped(self._channels, table.tag, self._setup.tag(trial)), trial)

    def _write_tag(self, trial: Trial) -> None:
        if pv := self._table.tag:
            tag = self._setup.tag(trial)
            self._channels.write(pv, str(tag) if self._channels.read(pv).holds_text else tag)

    def _require_tag(self, held: object, trial: Trial) -> None:
        if as_number(held) != (tag := self._setup.tag(trial)):
            raise Unusable(f"{self._table.tag} does not hold the tag {tag}. It needs an integer of 32 bits")

    def _last_checks(self, trial: Trial, connections: Mapping[str, object]) -> Counter:
        """Raises unless the trigger may be sent now. Gives the count."""
        table = self._table
        if table.tag:
            self._require_tag(self._channels.read(table.tag).working().value, trial)
        self._channels.require_writable(self._trigger.name)
        counter = Counter(self._channels, self._counter)
        self._require_permit()
        if broken := self._channels.broken_since(connections):
            raise ChannelError(f"the connection to {broken[0]} broke while the shot was being set up")
        return counter

    def _moved_before(self, trial: Trial, tag: Reading) -> set[str]:
        """Gives the parameters that differ from the shot before, if the tag can date the result: on its own server."""
        earlier = in_order_of_time(self._setup.fired())
        if not earlier or any(reading.server != tag.server for reading in self._freshness.snapshot().values()):
            return set()
        return {name for name, value in trial.parameters.items() if earlier[-1].parameters.get(name) != value}

    def _finished(self, trial: Trial) -> bool:
        reading = self._channels.read(self._table.finished_tag or "")
        return as_number(reading.working().value) == self._setup.tag(trial) and bool(reading.valid())

    def _result(self, trial: Trial, ages: Mapping[str, Age], moved: set[str]) -> Result:
        problem = self._setup.problem
        return ResultReader(self._channels, self._table, problem, trial, ages, moved, self._freshness.followed).result()
