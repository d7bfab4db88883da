"""One shot as one Bluesky run: its plan, and the result that its readings give."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from bluesky.preprocessors import run_wrapper, stage_wrapper, subs_wrapper
from bluesky.utils import Msg

from adapters.live.bluesky_devices import Source, plain
from adapters.live.bluesky_engine import Engine, Plan
from adapters.protocols import Setup
from adapters.replies import from_reply
from experiments_db.vocabulary.records import Result, Trial
from experiments_db.vocabulary.repeats import violating
from experiments_db.vocabulary.tables import as_number

UID = "bluesky_uid"  # the undeclared outcome that holds the run's uid
TRIGGERS = "controlbo-triggers"  # the group of their statuses


@dataclass(frozen=True)
class Measurement:
    """What each shot of a campaign triggers and reads."""

    triggered: Sequence[Any]
    recorded: Sequence[Any]
    outcomes: Mapping[str, Source]
    measured: Mapping[str, Source]
    at_least: Mapping[str, Source]
    reads: int
    dwell: float


@dataclass
class Shot:
    setup: Setup
    trial: Trial
    measurement: Measurement
    uid: str | None = None
    triggered: bool = False
    complete: bool = False  # it has all the readings that it is to take
    events: list[dict[str, Any]] = field(default_factory=list)  # values by data key

    def plan(self, engine: Engine, move: Plan, motors: Sequence[Any]) -> Plan:
        metadata = {
            "plan_name": "controlbo_shot",
            "controlbo": {"campaign": self.setup.name, "trial": self.trial.id},
            "detectors": [device.name for device in self.measurement.triggered],
            "motors": [device.name for device in motors],
            "num_points": self.measurement.reads,
        }
        run = run_wrapper(self._steps(engine, move), md=metadata)
        return subs_wrapper(stage_wrapper(run, self.measurement.recorded), {"start": self._started})

    def readings(self) -> dict[str, list[Any]]:
        return {name: self._values(source) for name, source in self.measurement.outcomes.items()}

    def result(self) -> Result:
        outcomes = {name: self._outcome(name, values) for name, values in self.readings().items()}
        bounds = [name for name, source in self.measurement.at_least.items() if any(self._values(source))]
        outcomes |= self._worst()
        return from_reply({"outcomes": outcomes | {UID: self.uid}, "measured": self._measured(), "at_least": bounds})

    def failure(self, reason: str) -> Result:
        return from_reply({"outcomes": {UID: self.uid} if self.uid else {}, "failed": reason})

    def violation(self, reason: str) -> Result | None:
        """Gives a failure with any readings that broke a critical constraint, so that the machine is taken back."""
        if not (self.events and (worst := self._worst())):
            return None
        return from_reply({"outcomes": worst | {UID: self.uid}, "failed": reason})

    def _started(self, name: str, document: Mapping[str, Any]) -> None:
        self.uid = self.uid or document["uid"]

    def _steps(self, engine: Engine, move: Plan) -> Plan:
        yield from move
        if self.measurement.dwell:
            yield Msg("sleep", None, self.measurement.dwell)
        while not self.complete:
            yield Msg("checkpoint")  # where a deferred pause takes effect
            yield from self._event(engine)
        yield from engine.proceed()

    def _event(self, engine: Engine) -> Plan:
        """Triggers and reads. Bluesky's `trigger_and_read` would let the RunEngine rewind, and so trigger again."""
        for device in self.measurement.triggered:
            yield from engine.proceed()
            self.triggered = True
            if hasattr(device, "trigger"):
                yield Msg("trigger", device, group=TRIGGERS)
        yield Msg("wait", None, group=TRIGGERS)
        yield from engine.proceed()
        event: dict[str, Any] = {}
        self.events.append(event)  # a violation counts even if a later device fails
        yield Msg("create", None, name="primary")
        for device in self.measurement.recorded:
            reading = yield Msg("read", device)
            event |= {key: plain(one["value"]) for key, one in reading.items()}
        self.complete = bool(self._worst()) or len(self.events) == self.measurement.reads
        yield Msg("save")

    def _values(self, source: Source) -> list[Any]:
        return [event.get(source.key) for event in self.events]

    def _outcome(self, name: str, values: list[Any]) -> Any:
        """Gives a declared outcome's repeated readings as a list, which is stored as a mean and its standard error."""
        if len(values) > 1 and name in self.setup.problem.outcomes:
            return values
        return _mean(values)

    def _worst(self) -> dict[str, float]:
        """Gives the readings that break a critical constraint the most, if any do."""
        numbers = {name: np.array([as_number(value) for value in values]) for name, values in self.readings().items()}
        return violating(self.setup.problem, numbers, self.trial.parameters | self.trial.context | self._measured())

    def _measured(self) -> dict[str, Any]:
        """Gives the mean readback of each input that the trial has, where that is not just its commanded value."""
        commanded = self.trial.parameters | self.trial.context
        inputs = self.setup.problem.inputs
        measured = {}
        for name, source in self.measurement.measured.items():
            if name not in commanded:
                continue
            values = self._values(source)
            value = values[-1] if inputs[name].choices else _mean(values)
            if value != commanded[name]:
                measured[name] = value
        return measured


def _mean(values: list[Any]) -> Any:
    """Gives the mean of the finite numbers among repeated readings, or else the last reading."""
    numbers = [number for number in map(as_number, values) if math.isfinite(number)]
    return statistics.mean(numbers) if numbers and len(values) > 1 else values[-1]
