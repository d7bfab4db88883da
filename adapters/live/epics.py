"""A machine behind EPICS: set, read back, check the permit, trigger, wait, and read the result."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from adapters.live.channels import ChannelError, Channels
from adapters.protocols import Setup, Unknown
from adapters.replies import from_reply
from experiments_db.entries import require_known
from experiments_db.errors import ControlboError, InputError, warn
from experiments_db.problem import Settings, as_number
from experiments_db.records import Origin, Result, Trial

DEFAULT_TOLERANCE = 1e-3  # of a parameter's range, or of its value on a log scale


class Setpoint(Settings):
    write: str
    readback: str | None = None  # by default the setpoint itself
    tolerance: float | None = Field(default=None, ge=0)


class EpicsSettings(Settings):
    """All texts but `prefix` name process variables."""

    kind: Literal["epics"] = "epics"
    prefix: str = ""
    setpoints: dict[str, Setpoint]
    context: dict[str, str] = {}
    permit: str | None = None
    trigger: str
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
        derived = [name for name, o in problem.outcomes.items() if o.event and o.event.signal in self.traces]
        for key, needed, allowed in (
            ("setpoints", problem.parameters, problem.parameters),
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
        names += [
            name for table in (s.context, s.outcomes, s.measured, s.at_least, s.traces) for name in table.values()
        ]
        self._channels = Channels(s.prefix, filter(None, names), s.settle)

    def close(self) -> None:
        self._channels.close()

    def observe(self) -> dict[str, Any]:
        try:
            self._channels.connect()
            if not self._channels.wait_for(self._permitted, self._pv.settle):
                raise ControlboError(f"The permit {self._pv.permit} is off, so nothing was fired.")
            return {name: self._input(name, pv) for name, pv in self._pv.context.items()}
        except ChannelError as error:
            raise ControlboError(f"Nothing was fired: {error}.") from error

    def run(self, trial: Trial) -> Result:
        pv, channels, stage = self._pv, self._channels, "before the trigger"
        try:
            if refusal := self._arm(trial):
                return Result(failed=f"not fired: {refusal}")
            before = channels.read(pv.counter)
            if not self._permitted():
                return Result(failed=f"not fired: the permit {pv.permit} dropped")
            stage = "after the trigger"
            channels.send_once(pv.trigger, 1)
            if not channels.wait_for(lambda: channels.read(pv.counter) != before, pv.timeout):
                raise Unknown(f"{pv.counter} did not rise within the timeout of {pv.timeout:g} s")
            result = self._result()
            if (after := channels.read(pv.counter)) != before + 1 or (pv.tag and not self._finished(trial)):
                raise Unknown(f"the IOC restarted or someone else fired: {pv.counter} went from {before} to {after}")
            return result
        except ChannelError as error:
            raise Unknown(f"{stage}, controlbo {error}") from error

    def recover(self, trial: Trial) -> Result | None:
        if not self._pv.tag:
            return None
        try:
            self._channels.connect()
            if self._channels.read(self._pv.tag) == self._setup.tag(trial):
                self._channels.wait_for(lambda: self._finished(trial), self._pv.settle)
            result = self._result() if self._finished(trial) else None
            return result if self._finished(trial) else None
        except ChannelError as error:
            raise Unknown(f"controlbo {error}") from error

    def _finished(self, trial: Trial) -> bool:
        return bool(self._channels.read(self._pv.finished_tag or "") == self._setup.tag(trial))

    def _permitted(self) -> bool:
        return self._pv.permit is None or as_number(self._channels.read(self._pv.permit)) == 1

    def _input(self, name: str, pv: str) -> Any:
        choices = self._setup.problem.inputs[name].choices
        return self._channels.read(pv, text=any(isinstance(choice, str) for choice in choices or ()))

    def _arm(self, trial: Trial) -> str | None:
        """Writes the setting, and says why the machine did not take it. A clamped write reports success."""
        if not self._permitted():
            return f"the permit {self._pv.permit} dropped"
        for name, value in trial.parameters.items():
            self._channels.write(self._pv.setpoints[name].write, value)
        if self._pv.tag:
            self._channels.write(self._pv.tag, self._setup.tag(trial))
        misses: list[str] = []

        def arrived() -> bool:
            misses[:] = filter(None, (self._miss(name, value) for name, value in trial.parameters.items()))
            return not misses

        return None if self._channels.wait_for(arrived, self._pv.settle) else misses[0]

    def _miss(self, name: str, wanted: Any) -> str | None:
        setpoint, parameter = self._pv.setpoints[name], self._setup.problem.parameters[name]
        actual = self._input(name, setpoint.readback or setpoint.write)
        if parameter.numeric:
            usual = DEFAULT_TOLERANCE * (wanted if parameter.log else parameter.bounds[1] - parameter.bounds[0])
            near = abs(as_number(actual) - wanted) <= (usual if setpoint.tolerance is None else setpoint.tolerance)
        else:
            near = parameter.choice(actual) == wanted
        return None if near else f"{name} was set to {wanted!r}, but reads back {actual!r}"

    def _result(self) -> Result:
        pv, channels = self._pv, self._channels
        if pv.fault and (fault := channels.read(pv.fault)) not in (0, ""):
            return from_reply({"failed": f"{pv.fault} is {channels.read(pv.fault, text=True) or fault}"})
        reply: dict[str, Any] = {
            "outcomes": {name: channels.read(own) for name, own in pv.outcomes.items()},
            "measured": {name: self._input(name, own) for name, own in pv.measured.items()},
            "at_least": [name for name, own in pv.at_least.items() if channels.read(own)],
        }
        try:
            time: Any = channels.read_array(pv.time) if pv.time else []
            # A waveform may be longer than the samples that it holds.
            reply["traces"] = {
                name: {"time": time, "values": channels.read_array(own)[: len(time)]} for name, own in pv.traces.items()
            }
        except ChannelError as error:
            if not set(self._setup.problem.goals) <= reply["outcomes"].keys():
                raise
            warn(f"The result was kept without its traces: {error}.")
        return from_reply(reply)
