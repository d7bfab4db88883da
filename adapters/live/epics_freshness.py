"""Tells the records that hold this shot's result from those that still hold an earlier value.

Only time stamps are used, and only those of one server are compared, so no two clocks need agree.
"""

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum, auto

from adapters.live.channels import POLL, Channels
from adapters.live.readings import ChannelError, Reading

FIRST_PERIODIC = 3  # in the menu of SCAN, after Passive, Event and I/O Intr
DEVICE_TIME = -2  # in TSE: the stamp is that of the data, and does not change with each scan
UNITS = {"minute": 60, "hour": 3600}  # s

Readings = Mapping[str, Reading]


class Age(Enum):
    """When a record last processed."""

    SHOT = auto()  # after the trigger. One on a periodic scan, after the end of the shot
    SETTING = auto()  # while the setpoints were written
    EARLIER = auto()
    OVERDUE = auto()  # it is on a periodic scan, and has missed its turn


class Freshness:
    """Follows the records of the result through the shots of one run."""

    def __init__(self, channels: Channels, names: list[str], expected: Collection[str], settle: float) -> None:
        """Each shot is `expected` to process some records. The others, such as a fault, may well rest."""
        self._channels = channels
        self._names = names
        self._expected = expected
        self._settle = settle
        self._late: set[str] = set()  # those that were seen to process between shots
        self._last: Readings = {}  # as the last shot left them
        self.followed: set[str] = set()  # those that a shot has processed

    def snapshot(self) -> dict[str, Reading]:
        """Reads the time stamps of all that can be read. What cannot is reported when its value is wanted."""
        readings = {}
        for name in self._names:
            with suppress(ChannelError):
                readings[name] = self._channels.read(name, whole=False)
        return readings

    def before_setting(self, counter: str) -> dict[str, Reading]:
        """Takes a snapshot, and notes the records that have processed since the last shot ended."""
        readings = self.snapshot()
        count = self._channels.read(counter)
        marks_the_end = not count.undefined and not self._period(counter)
        for name, reading in readings.items():
            if name in self._last:
                rested = reading.stamp == self._last[name].stamp
            else:
                rested = reading.undefined or (marks_the_end and count.later_than(reading))
            if not rested:
                self._late.add(name)
        return readings

    def after_shot(self, before_setting: Readings, before_trigger: Readings, count: Reading) -> dict[str, Age]:
        """Waits for the records that have yet to process, once the counter has risen to `count`."""
        at_end = self.snapshot()
        ages = {}
        patience = {}
        done = set()  # those that have processed since the end
        for name, reading in at_end.items():
            ages[name] = _age(reading, before_setting.get(name), before_trigger.get(name))
            period = self._period(name)
            if period and self._channels.number(name, "TSE") != DEVICE_TIME:
                ages[name] = Age.OVERDUE  # a scan since the trigger may have come before the end
            if ages[name] is Age.SHOT and reading.later_than(count):
                done.add(name)
            elif period or name in self._late or (name in self._expected and ages[name] is not Age.SHOT):
                patience[name] = period + self._settle
        renewed = self._renewed(at_end, patience)
        ages |= dict.fromkeys(renewed, Age.SHOT)
        self._late = done | renewed.keys()
        self._last = at_end | renewed
        self.followed |= {name for name, age in ages.items() if age is Age.SHOT}
        return ages

    def after_recovery(self, tag: Reading | None) -> dict[str, Age]:
        """Dates the records by the `tag`, which was written just before the trigger, if it still is this trial's."""
        readings = self.snapshot()
        ages = {}
        patience = {}
        for name, reading in readings.items():
            ages[name] = Age.SHOT if tag and reading.later_than(tag) else Age.EARLIER
            period = self._period(name)
            if period and self._channels.number(name, "TSE") != DEVICE_TIME:
                ages[name] = Age.OVERDUE
            if period or (name in self._expected and ages[name] is not Age.SHOT):
                patience[name] = period + self._settle
        return ages | dict.fromkeys(self._renewed(readings, patience), Age.SHOT)

    def _renewed(self, readings: Readings, patience: Mapping[str, float]) -> dict[str, Reading]:
        """Waits, for so many seconds each, until records process again. Gives those that did."""
        start = time.monotonic()
        waiting = [name for name in patience if not readings[name].disabled]
        renewed = {}
        while waiting:
            waited = time.monotonic() - start
            for name in waiting:
                with suppress(ChannelError):
                    if (reading := self._channels.read(name, whole=False)).stamp != readings[name].stamp:
                        renewed[name] = reading
            waiting = [name for name in waiting if name not in renewed and waited < patience[name]]
            time.sleep(POLL if waiting else 0)
        return renewed

    def _period(self, name: str) -> float:
        return scan_period(self._channels, name, self._settle)


def scan_period(channels: Channels, name: str, unknown: float) -> float:
    """Gives the seconds between a record's scans, from a choice such as ".5 second" or "10 Hz". Else 0."""
    scan = channels.field(name, "SCAN")
    if not scan or scan.type != "ENUM" or scan.value < FIRST_PERIODIC:
        return 0
    found = re.match(r"\s*(\d*\.?\d+)\s*([a-z]*?)s?\s*$", scan.text.lower())
    if not found:
        return unknown
    number = float(found[1])
    return 1 / number if found[2] in ("hz", "hertz") else number * UNITS.get(found[2], 1)


def _age(reading: Reading, before_setting: Reading | None, before_trigger: Reading | None) -> Age:
    if before_trigger and reading.stamp != before_trigger.stamp:
        return Age.SHOT
    return Age.SETTING if before_setting and reading.stamp != before_setting.stamp else Age.EARLIER
