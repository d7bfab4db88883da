"""A machine behind EPICS: set, read back, check the permit, trigger, wait, and read the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from adapters.live.channels import Channels, insist, wait_for
from adapters.live.epics_change import Change
from adapters.live.epics_freshness import Age, Freshness
from adapters.live.epics_result import ResultReader, critical_names
from adapters.live.epics_setpoint import Setpoint, clamped
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_trigger import Counter, Trigger
from adapters.live.epics_values import decode
from adapters.live.readings import ChannelError, Reading, Unusable
from adapters.live.routes import known_rules
from adapters.protocols import NotFired, Setup, Unknown
from experiments_db.vocabulary.entries import require_known
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Array, Origin, Result, Trial, in_order_of_time
from experiments_db.vocabulary.tables import as_number
from experiments_db.vocabulary.waveforms import Points


class EpicsSettings(EpicsTable):
    def build(self, setup: Setup) -> "Epics":
        problem = setup.problem
        derived = [name for name, o in problem.outcomes.items() if o.signal in self.traces]
        written = self.waveforms or {}
        require_known(written, problem.curves, "a waveform")
        shaping = problem.inputs_of(written)
        for key, needed, allowed in (
            ("setpoints", [name for name in problem.parameters if name not in shaping], problem.parameters),
            ("context", setup.observed, problem.context),
            ("outcomes", [name for name in problem.wanted if name not in derived], self.outcomes),
            ("measured", (), problem.inputs),
            ("at_least", (), self.outcomes),
        ):
            require_known(getattr(self, key), allowed, f"a name for [adapter] {key}")
            if lacking := [name for name in needed if name not in getattr(self, key)]:
                raise InputError(f"[adapter] {key} needs a process variable for {lacking[0]}.")
        for rule in problem.rules:
            if optional := sorted(rule.names & problem.conditions.rules.keys()):
                raise InputError(
                    f"A setpoint keeps its last value while {optional[0]} is absent, so the epics adapter cannot keep "
                    f"the limit {rule.text!r}."
                )
        return Epics(self, setup)


class Epics:
    origin: Origin = "measured"

    def __init__(self, table: EpicsTable, setup: Setup) -> None:
        self._table = table
        self._setup = setup
        self._channels = Channels(table.prefix, table.names, table.settle)
        self._trigger = Trigger(self._channels, table.trigger, table.trigger_on, table.settle)
        expected = {*table.outcomes.values(), *table.traces.values()}
        self._freshness = Freshness(self._channels, table.result_names, expected, table.settle)
        self._last_context: dict[str, Any] = {}

    def close(self) -> None:
        self._channels.close()

    def observe(self) -> dict[str, Any]:
        try:
            self._channels.connect()
            insist(lambda: self._require_permit("is off"), self._table.settle)
            self._trigger.require_understood()
            self._last_context = {name: self._context(name) for name in self._table.context}
        except ChannelError as error:
            raise ControlboError(f"The run stopped: {error}, so nothing was fired.") from error
        return dict(self._last_context)

    def run(self, trial: Trial) -> Result | NotFired:
        table = self._table
        try:
            self._channels.connect()
            connections = self._channels.connections()
            self._first_checks(trial)
            change = self._change(trial.parameters | trial.context, trial.waveforms)
            before_setting = self._freshness.before_setting(table.counter)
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

    def setting(self) -> dict[str, Any]:
        """Gives what the setpoints put out, and not their readbacks, which jitter.

        It lacks a parameter that only shapes a waveform, and one whose setpoint was never written.
        """
        try:
            self._channels.connect(self._table.setting_names)
            found = {name: setpoint.position() for name, setpoint in self._setpoints().items()}
            for name in [name for name, value in found.items() if value is None]:
                self._require_dispensable(name)
        except ChannelError as error:
            raise ControlboError(f"The machine's setting is unknown: {error}.") from error
        return {name: value for name, value in found.items() if value is not None}

    def apply(self, parameters: Mapping[str, Any]) -> None:
        self._make(self._move(parameters, with_permit=True, stand_ins={}))

    def require_way_back(self) -> None:
        if self._table.permit and self._table.way_back is None:
            raise InputError(
                f"[adapter]: a violation may trip the permit {self._table.permit}, so say how the machine goes back "
                'after one. With way_back = "without_permit" the setpoints go back even then. With "with_permit" '
                "they stay at the violation while the permit is off."
            )

    def go_back(self, parameters: Mapping[str, Any]) -> None:
        """Makes a step of the way back. One that breaks off is not undone, since that would lead to the violation."""
        self._move(parameters, self._table.way_back != "without_permit", stand_ins=self._last_context).make()

    def _setpoints(self) -> dict[str, Setpoint]:
        parameters = self._setup.problem.parameters
        keys = self._table.setpoints
        return {
            name: Setpoint(self._channels, name, keys[name], parameters[name]) for name in parameters if name in keys
        }

    def _require_dispensable(self, name: str) -> None:
        """Without a value, `max_change` can count only from a `start`, and only until the first shot."""
        parameter = self._setup.problem.parameters[name]
        if parameter.max_change and (parameter.start is None or self._setup.fired()):
            raise Unusable(
                f"{self._table.prefix}{self._table.setpoints[name].write} was never processed, or is undefined (UDF), "
                f"so the max_change of {name} has nothing to count from. Write the present value to it"
            )

    def _context(self, name: str) -> Any:
        pv = self._table.context[name]
        self._channels.connect([pv])
        return decode(self._channels.read(pv).valid(), self._setup.problem.inputs[name])

    def _move(self, parameters: Mapping[str, Any], with_permit: bool, stand_ins: Mapping[str, Any]) -> Change:
        """Plans a change without a shot. `stand_ins` serve for contexts that cannot be read."""
        table = self._table
        problem = self._setup.problem
        self._channels.connect(table.setting_names)
        if with_permit and table.permit:
            self._channels.connect([table.permit])
            insist(lambda: self._require_permit("is off"), table.settle)
        shaping = problem.inputs_of(table.waveforms or ())
        inputs = {**stand_ins, **parameters}
        for name in sorted(table.context.keys() & shaping.union(*(rule.names for rule in known_rules(problem)))):
            try:
                inputs[name] = self._context(name)
            except ChannelError:
                if name not in stand_ins:
                    raise
        if unknown := shaping - inputs.keys():
            raise ControlboError(f"a waveform depends on {min(unknown)}, which is known only for a shot")
        return self._change(inputs, {name: problem.curves[name].points(inputs) for name in table.waveforms or ()})

    def _change(self, inputs: Mapping[str, Any], waveforms: Mapping[str, Points]) -> Change:
        arrays: dict[str, Array] = {}
        for name, keys in (self._table.waveforms or {}).items():
            arrays |= keys.encoded(waveforms[name], self._channels)
        rules = known_rules(self._setup.problem)
        return Change(self._channels, self._setpoints(), rules, inputs, arrays, self._table.settle)

    def _make(self, change: Change) -> None:
        try:
            change.make()
        except ChannelError as error:
            raise ChannelError(f"{error}{change.undo(lambda: self._require_permit('is off'))}") from error

    def _require_permit(self, otherwise: str = "dropped") -> None:
        if not self._table.permit:
            return
        reading = self._channels.read(self._table.permit)
        try:
            permitted = as_number(reading.valid().value) == 1
        except Unusable as error:
            raise Unusable(f"the permit {error}") from error
        if not permitted:
            raise Unusable(f"the permit {self._table.permit} {otherwise}")

    def _first_checks(self, trial: Trial) -> None:
        """Raises, before anything is written, if the shot is known to be impossible or blind."""
        table = self._table
        self._require_permit()
        for name in filter(None, (table.trigger, table.tag)):
            self._channels.require_writable(name)
        self._trigger.require_understood()
        self._channels.read(table.counter).working()
        for name in sorted(critical_names(table, self._setup.problem)):
            try:
                self._channels.read(name, whole=False).in_service()
            except Unusable as error:
                raise Unusable(f"a critical constraint could not be measured: {error}") from error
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
        self._channels.require_writable(table.trigger)
        counter = Counter(self._channels, table.counter)
        self._require_permit()
        for name, connection in self._channels.connections().items():
            if connection is not connections[name]:
                raise ChannelError(f"the connection to {name} broke while the shot was being set up")
        return counter

    def _altered(self, trial: Trial) -> dict[str, float]:
        setpoints = self._setpoints()
        held = {name: setpoints[name].altered(value) for name, value in trial.parameters.items() if name in setpoints}
        return {name: value for name, value in held.items() if value is not None}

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
