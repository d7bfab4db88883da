"""Reads a finished shot's result from its process variables, and leaves out what cannot be used."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from adapters.live.channels import Channels
from adapters.live.epics_freshness import Age
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_values import decode
from adapters.live.readings import ChannelError, Reading, Unusable
from adapters.replies import from_reply
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array, Result, Trial
from experiments_db.vocabulary.tables import as_number


def critical_names(table: EpicsTable, problem: Problem) -> set[str]:
    """Gives the process variables whose values a critical constraint is judged on."""
    names = set()
    for name in problem.readings(problem.critical):
        names |= {table.outcomes.get(name) or table.traces.get(problem.outcomes[name].signal or "", "")}
    return names - {""}


@dataclass(frozen=True)
class ResultReader:
    channels: Channels
    table: EpicsTable
    problem: Problem
    trial: Trial
    ages: Mapping[str, Age]
    moved: Collection[str]  # the parameters, and the arrays, that are known to differ from the setting before
    followed: Collection[str]  # the process variables that shots are known to process

    def result(self) -> Result:
        table = self.table
        failures = []
        if table.fault:
            fault = self.channels.read(table.fault)
            try:
                self._scanned(table.fault, fault.working())  # many IOCs process it only when there is a fault
            except Unusable as error:
                failures.append(f"a fault cannot be ruled out, because {error}")
            if fault.raised:
                return from_reply({"failed": f"{table.fault} is {fault.text or fault.value}", **self._critical()})
        needed = self.problem.required(self.trial.wanted)
        events = {name: signal for name in needed if (signal := self.problem.outcomes[name].signal)}

        def gather(names: Mapping[str, str], what: str, read: Callable[[str, str], Any], vital: list[str]) -> Any:
            """Gives all that can be read. Without one of the `vital` names, the shot has no result."""
            values = {}
            for name, pv in names.items():
                try:
                    values[name] = read(name, pv)
                except ChannelError as error:
                    if name in vital and not isinstance(error, Unusable):
                        raise  # the value may yet be there, for `recover` or for a person to fetch
                    warn(f"Trial {self.trial.id} was kept without {what} {name}: {error}.")
                    if name in vital:
                        failures.append(f"{what} {name} is missing: {error}")
            return values

        # A time to an event can come from its own process variable or from a trace, and either will do.
        untraced = [name for name in needed if events.get(name) not in table.traces]
        outcomes = gather(table.outcomes, "the outcome", self._outcome, untraced)
        signals = [signal for name, signal in events.items() if name not in outcomes]
        reply = {
            "outcomes": outcomes,
            "measured": gather(table.measured, "the measured", self._measured, []),
            "at_least": [name for name in table.at_least if name in outcomes and self._is_lower_bound(name)],
            "traces": gather(table.traces, "the trace", self._trace, signals),
        }
        return from_reply(reply | {"failed": "; ".join(failures)})

    def _critical(self) -> dict[str, Any]:
        """Reads what it can of the critical constraints, for a shot whose fault may be just that it broke one."""
        wanted = critical_names(self.table, self.problem)
        reply: dict[str, Any] = {"outcomes": {}, "traces": {}}
        for part, read in (("outcomes", self._outcome), ("traces", self._trace)):
            for name, pv in getattr(self.table, part).items():
                if pv in wanted:
                    with suppress(ChannelError):
                        reply[part][name] = read(name, pv)
        return reply

    def _scanned(self, pv: str, reading: Reading) -> Reading:
        if self.ages.get(pv) is Age.OVERDUE:
            raise Unusable(f"{reading.name} is on a periodic scan, and has no time stamp after the end of the shot")
        return reading

    def _read(self, pv: str) -> Reading:
        return self._scanned(pv, self.channels.read(pv).valid())

    def _fresh(self, pv: str, critical: bool, varies: bool, ceiling: float | None = None) -> Reading:
        """Reads a record that the shot should have processed.

        One that is written only on change may rightly be older. That is not believed of a `critical` one. Nor is it of
        a float that `varies` from shot to shot, at another setting, unless it rests at 0 or at its `ceiling`.
        """
        reading = self._read(pv)
        age = self.ages.get(pv, Age.EARLIER)
        analog = reading.type in ("FLOAT", "DOUBLE") and not np.isin(reading.data, (0, ceiling or 0)).all()
        if (critical and age is not Age.SHOT) or (age is Age.EARLIER and varies and analog and self.moved):
            held = f"its value {reading.value!r}" if len(reading.data) == 1 else "it"
            raise Unusable(
                f"{reading.name} has no time stamp after the trigger, so {held} may be left over from an earlier "
                "shot. Have each shot process that record"
            )
        return reading

    def _outcome(self, name: str, pv: str) -> Any:
        problem = self.problem
        declared = problem.outcomes.get(name)
        critical = name in problem.readings(problem.critical)
        varies = pv in self.followed or name in problem.required(self.trial.wanted)
        reading = self._fresh(pv, critical, varies, declared.ceiling if declared else None)
        return outcome_value(problem, name, reading)

    def _measured(self, name: str, pv: str) -> Any:
        varies = pv in self.followed and name in self.moved
        return decode(self._fresh(pv, critical=False, varies=varies), self.problem.inputs[name])

    def _is_lower_bound(self, name: str) -> bool:
        try:
            return self._read(self.table.at_least[name]).raised
        except ChannelError as error:
            warn(f"{name} was kept as a lower bound, which it is in either case: {error}.")
            return True

    @cached_property
    def _times(self) -> Array:
        return np.asarray(numbers(self._read(self.table.time or "")), float)

    def _trace(self, name: str, pv: str) -> dict[str, Array]:
        problem = self.problem
        critical = name in [problem.outcomes[own].signal for own in problem.readings(problem.critical)]
        return cut_trace(self._times, self._fresh(pv, critical, varies=pv in self.followed))


def outcome_value(problem: Problem, name: str, reading: Reading) -> Any:
    """Gives an outcome's value. That of a declared one must be a finite number."""
    value = decode(reading)
    if name in problem.outcomes and not math.isfinite(as_number(value)):
        raise Unusable(f"{reading.name} reads {value!r}, which is no finite number")
    return value


def cut_trace(time: Array, reading: Reading) -> dict[str, Array]:
    """Gives a trace and its times, both cut to the shorter of the two."""
    values = numbers(reading)
    return {"time": time if len(time) <= len(values) else time[: len(values)], "values": values[: len(time)]}


def numbers(reading: Reading) -> Array:
    if reading.type == "STRING" or not len(reading.data):
        raise Unusable(f"{reading.name} holds no numbers")
    return np.asarray(reading.data)
