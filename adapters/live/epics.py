"""A machine behind EPICS: set, read back, check the permit, trigger, wait, and read the result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from adapters.live.channels import ChannelError, Channels, Unusable, insist, wait_for
from adapters.live.epics_trigger import ActsOn, Counter, Trigger
from adapters.live.epics_values import decode, encode
from adapters.live.epics_waveforms import WaveformArrays, require_arrays
from adapters.protocols import NotFired, Setup, Unknown
from adapters.replies import from_reply
from experiments_db.vocabulary.entries import require_known
from experiments_db.vocabulary.errors import ControlboError, InputError, warn
from experiments_db.vocabulary.records import Array, Origin, Result, Trial
from experiments_db.vocabulary.tables import Settings, as_number
from experiments_db.vocabulary.waveforms import Points

DEFAULT_TOLERANCE = 1e-3  # of a parameter's range, or of its value on a log scale
ROUNDING = 1e-6  # relative: a little more than a float of 32 bits loses


class Setpoint(Settings):
    write: str
    readback: str | None = None  # by default the setpoint itself
    tolerance: float | None = Field(default=None, ge=0)


class EpicsSettings(Settings):
    """All texts but `prefix` and `trigger_on` name process variables."""

    kind: Literal["epics"] = "epics"
    prefix: str = ""
    setpoints: dict[str, Setpoint] = {}
    waveforms: dict[str, WaveformArrays] | None = None
    context: dict[str, str] = {}
    permit: str | None = None
    trigger: str
    trigger_on: ActsOn | None = None  # what fires it; by default this is found out
    counter: str  # rises by one once a shot's results are ready
    fault: str | None = None  # other than 0 or empty after a shot without a result
    outcomes: dict[str, str] = {}
    measured: dict[str, str] = {}
    at_least: dict[str, str] = {}
    time: str | None = None
    traces: dict[str, str] = {}
    tag: str | None = None  # takes a number that stands for the trial
    finished_tag: str | None = None  # gives the tag of the last finished shot
    settle: float = Field(default=5, gt=0)  # s, for each connection, write, readback and permit
    timeout: float = Field(default=600, gt=0)  # s, for a shot

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        if (self.tag is None) != (self.finished_tag is None):
            raise ValueError("tag and finished_tag go together")
        if self.traces and not self.time:
            raise ValueError("traces need `time`, the waveform of their times in seconds")
        return self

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
        return Epics(self, setup)


class Epics:
    origin: Origin = "measured"

    def __init__(self, settings: EpicsSettings, setup: Setup) -> None:
        self._pv, self._setup = settings, setup
        s = settings
        names = [s.permit, s.trigger, s.counter, s.fault, s.time, s.tag, s.finished_tag]
        names += [name for setpoint in s.setpoints.values() for name in (setpoint.write, setpoint.readback)]
        names += [name for arrays in (s.waveforms or {}).values() for name in (arrays.write, arrays.times)]
        names += [
            name for table in (s.context, s.outcomes, s.measured, s.at_least, s.traces) for name in table.values()
        ]
        self._channels = Channels(s.prefix, filter(None, names), s.settle, s.trigger)
        self._trigger = Trigger(self._channels, s.trigger, s.trigger_on, s.settle, s.timeout)

    def close(self) -> None:
        self._channels.close()

    def observe(self) -> dict[str, Any]:
        try:
            self._channels.connect()
            insist(lambda: self._require_permit("is off"), self._pv.settle)
            return {name: self._input(name, pv) for name, pv in self._pv.context.items()}
        except ChannelError as error:
            raise ControlboError(f"The run stopped: {error}, so nothing was fired.") from error

    def run(self, trial: Trial) -> Result | NotFired:
        channels, trigger, may_have_fired = self._channels, self._trigger, False
        try:
            channels.connect()
            connections = channels.connections()
            self._write_setting(trial)
            ready = trigger.prepare()
            held, counter = self._last_checks(trial, connections)
            may_have_fired = True
            if not ready and not trigger.try_zero(counter, self._require_permit):
                may_have_fired = False
                held, counter = self._last_checks(trial, connections)
                may_have_fired = ready = True
            if ready:
                trigger.fire()
            counter.wait(self._pv.timeout)
            result = self._result(trial)
            counter.require_one_shot()
            if self._pv.finished_tag and not self._finished(trial):
                raise Unknown(f"the IOC restarted or someone else fired: {self._pv.finished_tag} is not this trial's")
        except ChannelError as error:
            if may_have_fired:
                raise Unknown(f"after the trigger, {error}") from error
            return NotFired(str(error))
        trigger.release()
        return replace(result, measured={**held, **result.measured})

    def recover(self, trial: Trial) -> Result | None:
        if not self._pv.tag:
            return None
        try:
            self._channels.connect()
            if self._holds_tag(self._pv.tag, trial):
                wait_for(lambda: self._holds_tag(self._pv.finished_tag or "", trial), self._pv.settle)
            result = self._result(trial) if self._finished(trial) else None
            return result if self._finished(trial) else None
        except ChannelError as error:
            raise Unknown(str(error)) from error

    def setting(self) -> dict[str, Any]:
        """The setpoints, and not their readbacks, which jitter. It lacks a parameter that only shapes a waveform."""
        try:
            self._channels.connect()
            return {name: self._setpoint(name) for name in self._with_setpoints(self._setup.problem.parameters)}
        except ChannelError as error:
            raise ControlboError(f"The machine's setting is unknown: {error}.") from error

    def apply(self, parameters: Mapping[str, Any]) -> None:
        problem = self._setup.problem
        shaped = problem.inputs_of(self._pv.waveforms or ())
        context = self.observe() if shaped - parameters.keys() else {}
        if unknown := shaped - parameters.keys() - context.keys():
            raise ControlboError(f"a waveform depends on {min(unknown)}, which is known only for a shot")
        points = {name: problem.curves[name].points({**parameters, **context}) for name in self._pv.waveforms or ()}
        try:
            self._channels.connect()
            insist(lambda: self._require_permit("is off"), self._pv.settle)
            self._write(self._encoded(parameters) | self._arrays(points))
            insist(lambda: self._require_readbacks(parameters, points), self._pv.settle)
        except ChannelError as error:
            raise ControlboError(str(error)) from error

    def _setpoint(self, name: str) -> Any:
        reading, parameter = self._channels.read(self._pv.setpoints[name].write), self._setup.problem.parameters[name]
        if (
            reading.undefined and reading.invalid and (readback := self._pv.setpoints[name].readback)
        ):  # nobody has written it yet
            reading = self._channels.read(readback)
        value = decode(reading if reading.undefined and not reading.invalid else reading.valid(), parameter)
        if parameter.numeric and not math.isfinite(value := as_number(value)):
            raise Unusable(f"{reading.name} reads {reading.value!r}, which is no finite number")
        # A float of 32 bits stands for the shortest number that gives it: 0.1, and not 0.10000000149.
        return parameter.spelled(float(str(np.float32(value))) if reading.type == "FLOAT" else value)

    def _holds_tag(self, pv: str, trial: Trial) -> bool:
        return as_number(self._channels.read(pv).value) == self._setup.tag(trial)

    def _finished(self, trial: Trial) -> bool:
        reading = self._channels.read(self._pv.finished_tag or "")
        return as_number(reading.value) == self._setup.tag(trial) and bool(reading.valid())

    def _require_permit(self, otherwise: str = "dropped") -> None:
        if not self._pv.permit:
            return
        reading = self._channels.read(self._pv.permit)
        try:
            permitted = as_number(reading.valid().enabled().value) == 1
        except Unusable as error:
            raise Unusable(f"the permit {error}") from error
        if not permitted:
            raise Unusable(f"the permit {self._pv.permit} {otherwise}")

    def _input(self, name: str, pv: str) -> Any:
        return decode(self._channels.read(pv).valid(), self._setup.problem.inputs[name])

    def _write_setting(self, trial: Trial) -> None:
        """Nothing is written until all that can be known beforehand is in order."""
        pv, channels = self._pv, self._channels
        self._require_permit()
        for name in filter(None, (pv.trigger, pv.tag)):
            channels.require_writable(name)
        writes = self._encoded(trial.parameters) | self._arrays(trial.waveforms)
        if pv.tag:
            tag = self._setup.tag(trial)
            writes[pv.tag] = str(tag) if channels.read(pv.tag).holds_text else tag
        self._write(writes)

    def _with_setpoints(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in parameters.items() if name in self._pv.setpoints}

    def _arrays(self, waveforms: Mapping[str, Points]) -> dict[str, Array]:
        writes: dict[str, Array] = {}
        for name, arrays in (self._pv.waveforms or {}).items():
            writes |= arrays.encoded(waveforms[name], self._channels)
        return writes

    def _encoded(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """What to write to each setpoint. Raises if one of them could not take it."""
        pv, channels, writes = self._pv, self._channels, {}
        for name, wanted in self._with_setpoints(parameters).items():
            channels.require_writable(pv.setpoints[name].write)
            target = channels.read(pv.setpoints[name].write)
            value = writes[pv.setpoints[name].write] = encode(wanted, target, self._setup.problem.parameters[name])
            if target.type != "ENUM" and not self._near(name, value, wanted):
                raise Unusable(f"{target.name} takes whole numbers, and not {wanted!r}. Give {name} a whole `step`")
        return writes

    def _write(self, writes: Mapping[str, float | str | Array]) -> None:
        for name, value in writes.items():
            self._channels.write(name, value)

    def _last_checks(self, trial: Trial, connections: Mapping[str, object]) -> tuple[dict[str, float], Counter]:
        """Raises unless the trigger may be sent now. Gives the setpoints that the IOC altered, and the count."""
        pv, channels = self._pv, self._channels
        insist(lambda: self._require_readbacks(trial.parameters, trial.waveforms), pv.settle)
        altered = self._altered(trial)
        if pv.tag and not self._holds_tag(pv.tag, trial):
            raise Unusable(f"{pv.tag} does not hold the tag {self._setup.tag(trial)}. It needs an integer of 32 bits")
        channels.require_writable(pv.trigger)
        counter = Counter(channels, pv.counter)
        self._require_permit()
        for name, connection in channels.connections().items():
            if connection is not connections[name]:
                raise ChannelError(f"the connection to {name} broke while the shot was being set up")
        return altered, counter

    def _require_readbacks(self, parameters: Mapping[str, Any], waveforms: Mapping[str, Points]) -> None:
        """A write that was clamped, or never reached the hardware, reports success all the same."""
        require_arrays(self._channels, self._arrays(waveforms))
        for name, wanted in self._with_setpoints(parameters).items():
            setpoint = self._pv.setpoints[name]
            reading = self._channels.read(setpoint.readback or setpoint.write)
            its_own = setpoint.readback in (None, setpoint.write)
            # What was just written is defined, though a write to a field such as HOPR need not process the record.
            if not (its_own and reading.enabled().undefined):
                reading.valid()
            if not self._near(name, actual := decode(reading, self._setup.problem.parameters[name]), wanted):
                raise Unusable(f"{name} was set to {wanted!r}, but reads back {actual!r}")

    def _altered(self, trial: Trial) -> dict[str, float]:
        """The setpoints that were rounded or clamped, though by less than their tolerance."""
        altered = {}
        for name, wanted in self._with_setpoints(trial.parameters).items():
            if (parameter := self._setup.problem.parameters[name]).numeric:
                held = as_number(decode(self._channels.read(self._pv.setpoints[name].write), parameter))
                if self._near(name, held, wanted) and not math.isclose(held, wanted, rel_tol=ROUNDING):
                    altered[name] = held
        return altered

    def _near(self, name: str, actual: Any, wanted: Any) -> bool:
        parameter, tolerance = self._setup.problem.parameters[name], self._pv.setpoints[name].tolerance
        if not parameter.numeric:
            return bool(parameter.choice(actual) == wanted)
        if tolerance is None:
            tolerance = DEFAULT_TOLERANCE * (wanted if parameter.log else parameter.bounds[1] - parameter.bounds[0])
            gaps = [high - low for low, high in pairwise(sorted(parameter.choices or ()))]
            tolerance = min([tolerance, *(gap / 2 for gap in gaps)])  # another choice never passes for this one
        return bool(abs(as_number(actual) - wanted) <= tolerance)

    def _result(self, trial: Trial) -> Result:
        pv, channels, problem = self._pv, self._channels, self._setup.problem
        failures = []
        if pv.fault:
            fault = channels.read(pv.fault)
            if fault.raised:
                return from_reply({"failed": f"{pv.fault} is {fault.text or fault.value}"})
            if fault.invalid and not fault.undefined:  # many IOCs write it only when there is a fault
                failures.append(f"a fault cannot be ruled out, because {fault.name} is INVALID ({fault.status})")
        needed = problem.required(trial.wanted)
        events = {name: signal for name in needed if (signal := problem.outcomes[name].signal)}

        def gather(table: Mapping[str, str], what: str, read: Callable[[str, str], Any], vital: list[str]) -> Any:
            """All that can be read. Without one of the `vital` names, the shot has no result."""
            values = {}
            for name, own in table.items():
                try:
                    values[name] = read(name, own)
                except ChannelError as error:
                    if name in vital and not isinstance(error, Unusable):
                        raise  # the value may yet be there, for `recover` or for a person to fetch
                    warn(f"Trial {trial.id} was kept without {what} {name}: {error}.")
                    if name in vital:
                        failures.append(f"{what} {name} is missing: {error}")
            return values

        # A time to an event can come from its own process variable or from a trace, and either will do.
        untraced = [name for name in needed if events.get(name) not in pv.traces]
        outcomes = gather(pv.outcomes, "the outcome", self._outcome, untraced)
        signals = [signal for name, signal in events.items() if name not in outcomes]
        reply = {
            "outcomes": outcomes,
            "measured": gather(pv.measured, "the measured", self._input, []),
            "at_least": [name for name in pv.at_least if name in outcomes and self._is_lower_bound(name)],
            "traces": gather(pv.traces, "the trace", lambda _, own: self._trace(own), signals),
        }
        return from_reply(reply | {"failed": "; ".join(failures)})

    def _outcome(self, name: str, pv: str) -> Any:
        reading = self._channels.read(pv).valid()
        value = decode(reading)
        if name in self._setup.problem.outcomes and not math.isfinite(as_number(value)):
            raise Unusable(f"{reading.name} reads {value!r}, which is no finite number")
        return value

    def _is_lower_bound(self, name: str) -> bool:
        try:
            return self._channels.read(self._pv.at_least[name]).valid().raised
        except ChannelError as error:
            warn(f"{name} was kept as a lower bound, which it is in either case: {error}.")
            return True

    def _trace(self, pv: str) -> dict[str, Array]:
        time = self._waveform(self._pv.time or "")
        return {"time": time, "values": self._waveform(pv)[: len(time)]}  # it may be longer than its samples

    def _waveform(self, pv: str) -> Array:
        reading = self._channels.read(pv).valid()
        if reading.type == "STRING" or not len(reading.data):
            raise Unusable(f"{reading.name} holds no numbers")
        return np.array(reading.data, dtype=float)
