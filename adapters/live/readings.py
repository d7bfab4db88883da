"""What an EPICS process variable held at one moment, and whether that can be used."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.tables import as_number

# The statuses that say that a record could not do its work. The others judge its value, as HIGH does.
FAILURES = ("READ", "WRITE", "COMM", "TIMEOUT", "CALC", "SCAN", "LINK", "BAD_SUB", "READ_ACCESS", "WRITE_ACCESS")


class ChannelError(ControlboError):
    """A process variable gave no answer, or refused. After a write without an answer, it may still apply."""


class Unusable(ChannelError):
    """A process variable answered, but its value cannot be used, or it cannot take the one that is wanted."""


@dataclass(frozen=True)
class Reading:
    """A process variable's value, alarm and time stamp, at one moment."""

    name: str  # with its prefix
    type: str  # as Channel Access carries it: STRING, CHAR, ENUM, INT, LONG, FLOAT or DOUBLE
    capacity: int  # elements
    data: Any  # the elements that it holds, which may be none
    status: str  # the cause of its alarm, as in the record's STAT field
    invalid: bool  # whether the alarm's severity is INVALID
    labels: tuple[str, ...]  # of an enumeration's states
    stamp: tuple[int, int]  # seconds and nanoseconds, on its server's clock: when the record last processed
    server: object  # the address of that server
    disabled: bool = False  # by its DISA field, which shows in the status only once something tries to process it
    simulated: bool = False  # by its SIMM field, which by default never shows in the status

    @property
    def undefined(self) -> bool:
        """Whether the record was never processed. If the IOC's files give it a first value, it is not INVALID."""
        return self.status == "UDF"

    @property
    def holds_text(self) -> bool:
        return self.type == "STRING" or (self.type == "CHAR" and self.capacity > 1)

    @property
    def text(self) -> str:
        """The string, or the label of an enumeration's state. Empty where there is neither.

        Channel Access states no encoding, so a byte that is not UTF-8 is kept as an escape, such as \\xb0.
        """
        if not len(self.data):
            return ""
        if self.holds_text:
            raw = self.data[0] if self.type == "STRING" else bytes(self.data)
            return raw.split(b"\0")[0].decode(errors="backslashreplace")
        return self.labels[self.data[0]] if self.labels and self.data[0] < len(self.labels) else ""

    @property
    def value(self) -> Any:
        """A text, or else the first element. That of an enumeration is the index of its state."""
        if self.holds_text and not (self.type == "CHAR" and len(self.data) == 1):  # a lone byte is a number
            return self.text
        return np.asarray(self.data[0]).item() if len(self.data) else math.nan

    @property
    def raised(self) -> bool:
        """Whether it is other than 0 or empty."""
        return len(self.data) > 0 and self.value != "" and as_number(self.value) != 0

    def later_than(self, other: "Reading") -> bool:
        """Whether it is known to be stamped no earlier than `other`. The clocks of two servers are never compared."""
        return self.server == other.server and self.stamp >= other.stamp

    def valid(self) -> "Reading":
        """Gives itself, or raises unless the record has processed and works."""
        if self.working().undefined:
            raise Unusable(f"{self.name} was never processed, or is undefined (UDF)")
        return self

    def working(self) -> "Reading":
        """Gives itself, or raises if the record is out of order. One that has yet to process is not."""
        if self.invalid and not self.undefined:
            raise Unusable(f"{self.name} is INVALID (its alarm status is {self.status})")
        if self.status in FAILURES:
            raise Unusable(f"{self.name} has the alarm status {self.status}, so its value may be an old one")
        if self.status == "DISABLE" and not self.disabled:
            raise Unusable(f"{self.name} is disabled, or has not processed since it was (its alarm status is DISABLE)")
        return self.in_service()

    def in_service(self) -> "Reading":
        """Gives itself, or raises if the record has been cut off from its hardware."""
        if self.disabled:
            raise Unusable(f"{self.name} is disabled (DISABLE), because its DISA field equals DISV")
        if self.simulated:
            raise Unusable(f"{self.name} is in simulation mode, by its SIMM field")
        return self
