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
    readback: str | None = None  # by default the setpoint itself
    tolerance: float | None = Field(default=None, ge=0)


class EpicsTable(Settings):
    """All texts but `prefix`, `trigger_on` and `way_back` name process variables."""

    kind: Literal["epics"] = "epics"
    prefix: str = ""
    setpoints: dict[str, SetpointKeys] = {}
    waveforms: dict[str, WaveformArrays] | None = None
    context: dict[str, str] = {}
    permit: str | None = None
    way_back: Literal["with_permit", "without_permit"] | None = None  # after a violation
    trigger: str | None = None
    trigger_on: ActsOn | None = None  # what fires a trigger that stays at 1
    counter: str | None = None  # rises by one once a shot's results are ready
    dwell: float | None = Field(default=None, ge=0)  # s, from the readbacks to the readings. Only without a trigger
    reads: int | None = Field(default=None, ge=1)  # of each outcome, by default 1. Only without a trigger
    fault: str | None = None  # other than 0 or empty after a shot without a result
    outcomes: dict[str, str] = {}
    measured: dict[str, str] = {}
    at_least: dict[str, str] = {}
    time: str | None = None
    traces: dict[str, str] = {}
    tag: str | None = None  # takes a number that stands for the trial
    finished_tag: str | None = None  # gives the tag of the last finished shot
    settle: float = Field(default=5, gt=0)  # s, for each connection, write, readback, permit and late result
    timeout: float = Field(default=600, gt=0)  # s, for a shot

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
