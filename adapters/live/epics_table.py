"""The keys of the [adapter] table for EPICS."""

from typing import Literal, Self

from pydantic import Field, model_validator

from adapters.live.epics_trigger import ActsOn
from adapters.live.epics_waveforms import WaveformArrays
from experiments_db.vocabulary.tables import Settings

SHOT_KEYS = ("counter", "trigger_on", "tag", "finished_tag", "timeout")
DWELL_KEYS = ("dwell", "reads")


class SetpointKeys(Settings):
    write: str
    """The process variable that takes the value."""
    readback: str | None = None
    """The one that shows that it has arrived, by default the same."""
    tolerance: float | None = Field(default=None, ge=0)
    """How far the readback may be off. By default it is 0.1% of the range, or of the value on a log scale, and at most
    half the gap between two choices.
    """


class EpicsTable(Settings):
    """Process variables, over Channel Access. It needs the extra `epics`.

    Give `trigger` and `counter` for a machine that fires shots, or `dwell` for one that runs all the time. With a
    `trigger`, `dwell` and `reads` are refused. Without one, so are `counter`, `trigger_on`, `tag`, `finished_tag` and
    `timeout`. All texts but `prefix`, `trigger_on` and `way_back` name process variables.
    """

    kind: Literal["epics"] = "epics"
    prefix: str = ""
    """It is put before the name of each process variable."""
    setpoints: dict[str, SetpointKeys] = {}
    """One for each parameter. A parameter that shapes one of the `waveforms` needs none."""
    waveforms: dict[str, WaveformArrays] | None = None
    """The arrays that each waveform is written to. They must read back as written."""
    context: dict[str, str] = {}
    """One for each context."""
    permit: str | None = None
    """It must be 1 before the setpoints are written, and again before the trigger. Without a trigger, it must stay 1
    until the last reading.
    """
    way_back: Literal["with_permit", "without_permit"] | None = None
    """Whether the way back from a violation needs the permit. A run with a `permit` and a critical constraint requires
    this key.
    """
    trigger: str | None = None
    """It is sent 1, once per shot. It goes together with `counter`."""
    trigger_on: ActsOn | None = None
    """What fires a trigger that stays at 1. Such a trigger requires this key."""
    counter: str | None = None
    """It must rise by one when a shot's results are ready. It may wrap at 8, 16 or 32 bits, with or without a sign."""
    dwell: float | None = Field(default=None, ge=0)
    """Seconds from the readbacks to the readings. A machine without a trigger requires it, and it may be 0."""
    reads: int | None = Field(default=None, ge=1)
    """How many readings of each outcome a machine without a trigger takes, by default 1."""
    fault: str | None = None
    """It is 0 or empty after a good shot. Any other value marks the shot as failed."""
    outcomes: dict[str, str] = {}
    """One for each outcome."""
    measured: dict[str, str] = {}
    """By input, what it really was."""
    at_least: dict[str, str] = {}
    """By outcome, whether its value is a lower bound."""
    time: str | None = None
    """The array of the traces' times, in seconds."""
    traces: dict[str, str] = {}
    """An array for each signal. They need `time`."""
    tag: str | None = None
    """It takes an integer of 32 bits that stands for the trial. Recovery needs it, with `finished_tag`."""
    finished_tag: str | None = None
    """The IOC gives the tag back here when that shot is done."""
    settle: float = Field(default=5, gt=0)
    """Seconds to wait for each connection, write, readback, ramp, permit and late value."""
    timeout: float = Field(default=600, gt=0)
    """Seconds to wait for a shot. Make it longer than any shot."""

    @model_validator(mode="after")
    def _with_or_without_trigger(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if self.trigger is None:
            for key in filter(given.__contains__, SHOT_KEYS):
                raise ValueError(f"{key} is for a machine with a `trigger`. Name the trigger, or leave {key} out")
            if self.dwell is None:
                raise ValueError(
                    "give `trigger` and `counter` for a machine with shots, or else `dwell`: the seconds to wait "
                    "between setting and reading"
                )
            return self
        for key in filter(given.__contains__, DWELL_KEYS):
            raise ValueError(f"{key} is for a machine without a `trigger`. A shot is read once, when it is over")
        if not (self.trigger and self.counter):
            raise ValueError("trigger and counter go together, and each names a process variable")
        return self

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        if (self.tag is None) != (self.finished_tag is None):
            raise ValueError("tag and finished_tag go together")
        if self.traces and not self.time:
            raise ValueError("traces need `time`, the waveform of their times in seconds")
        return self

    @property
    def setting_names(self) -> list[str]:
        """The process variables that hold the machine's setting."""
        names = [name for keys in self.setpoints.values() for name in (keys.write, keys.readback)]
        names += [name for arrays in (self.waveforms or {}).values() for name in (arrays.write, arrays.times)]
        return list(filter(None, names))

    @property
    def result_names(self) -> list[str]:
        """The process variables that hold a shot's result."""
        tables = (self.outcomes, self.measured, self.at_least, self.traces)
        names = [name for table in tables for name in table.values()]
        return list(dict.fromkeys(filter(None, (*names, self.fault, self.time))))

    @property
    def names(self) -> list[str]:
        """All process variables."""
        single = filter(None, (self.permit, self.trigger, self.counter, self.tag, self.finished_tag))
        return [*single, *self.setting_names, *self.context.values(), *self.result_names]
