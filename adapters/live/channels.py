"""Reads and writes EPICS process variables through caproto, with each way of failing turned into one error."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.tables import as_number

POLL = 0.02  # s
SEARCH_AGAIN = 0.5  # s. Left to itself, caproto takes over 10 s to find an IOC that missed its first search
LONGEST_STRING = 39  # bytes. Channel Access cuts a longer string short, unless it travels as characters


class ChannelError(ControlboError):
    """A process variable gave no answer, or refused. After a write without an answer, it may still apply."""


class Unusable(ChannelError):
    """A process variable answered, but its value cannot be used, or it cannot take the one that is wanted."""


@dataclass(frozen=True)
class Reading:
    """A process variable's value and alarm, at one moment."""

    name: str  # with its prefix
    type: str  # as Channel Access carries it: STRING, CHAR, ENUM, INT, LONG, FLOAT or DOUBLE
    capacity: int  # elements
    data: Any  # the elements that it holds, which may be none
    status: str  # the cause of its alarm, as in the record's STAT field
    invalid: bool  # whether the alarm's severity is INVALID
    labels: tuple[str, ...] = ()  # of an enumeration's states

    @property
    def undefined(self) -> bool:
        """Whether the record was never processed. If the IOC's files give it a first value, it is not INVALID."""
        return self.status == "UDF"

    @property
    def holds_text(self) -> bool:
        return self.type == "STRING" or (self.type == "CHAR" and self.capacity > 1)

    @property
    def text(self) -> str:
        """The string, or the label of an enumeration's state. Empty where there is neither."""
        if not len(self.data):
            return ""
        if self.holds_text:
            raw = self.data[0] if self.type == "STRING" else bytes(self.data)
            return raw.split(b"\0")[0].decode(errors="replace")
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

    def valid(self) -> "Reading":
        """Itself, unless the IOC says that the value means nothing."""
        if self.undefined:
            raise Unusable(f"{self.name} was never processed, or is undefined (UDF)")
        if self.invalid:
            raise Unusable(f"{self.name} is INVALID (its alarm status is {self.status})")
        return self

    def enabled(self) -> "Reading":
        """Itself, unless the record is disabled. Then it keeps its value, acts on none, and by default has no alarm."""
        if self.status == "DISABLE":
            raise Unusable(f"{self.name} is disabled")
        return self


class Channels:
    def __init__(self, prefix: str, names: Iterable[str], timeout: float, trigger: str) -> None:
        with needs_extra("epics", "The epics adapter"):
            # Not the synchronous client, which starts a repeater on every interface.
            import caproto
            from caproto.threading.client import Context

        self._prefix, self._timeout, self._ca = prefix, timeout, caproto
        self._context = Context(timeout=timeout)
        unique = list(dict.fromkeys(names))
        # Nobody answers a write that does not wait, so the trigger's DISP field has to tell that it would be refused.
        # Only records have that field, so it is not waited for. It is asked for first, and so connects first.
        record = (prefix + trigger).partition(".")[0]
        disp, *pvs = self._context.get_pvs(f"{record}.DISP", *(prefix + name for name in unique))
        self._pvs, self._disp = dict(zip(unique, pvs, strict=True)), {trigger: disp}

    def close(self) -> None:
        """Searches stop at once. The rest waits for caproto's threads, which may sleep for seconds."""
        self._context.broadcaster.disconnect(wait=False)
        threading.Thread(target=self._context.disconnect, daemon=True).start()

    def connect(self) -> None:
        for name, pv in self._pvs.items():
            with self._trying("connect to", name):
                self._connected(pv)

    def connections(self) -> dict[str, object]:
        """For each name, an object that is replaced when its connection breaks, as it does when an IOC restarts."""
        return {name: pv.channel if pv.connected else object() for name, pv in self._pvs.items()}

    def require_writable(self, name: str) -> None:
        with self._trying("write", name):
            if not self._pvs[name].access_rights & self._ca.AccessRights.WRITE:
                raise Unusable(f"there is no write access to {self._prefix}{name}")
            if (disp := self._disp.get(name)) and disp.connected and disp.read().data[0]:
                raise Unusable(f"{self._prefix}{name} takes no writes, because its DISP field is set")

    def read(self, name: str) -> Reading:
        with self._trying("read", name):
            reading = self._read(self._pvs[name])
            if reading.type == "STRING" and len(reading.data) and len(reading.data[0]) >= LONGEST_STRING:
                with suppress(TimeoutError):  # only records offer the long form
                    return self._read(self._long_form(name))
            return reading

    def write(self, name: str, value: Any) -> None:
        """Waits until the write has been processed, or the readback would be stale."""
        with self._trying("write", name):
            pv, data = self._pvs[name], [value.encode() if isinstance(value, str) else value]
            if isinstance(value, np.ndarray):
                data = value.tolist()
            if isinstance(value, str):
                if pv.channel.native_data_type.name == "STRING" and len(value.encode()) > LONGEST_STRING:
                    pv = self._connected(self._long_form(name))
                if pv.channel.native_data_type.name == "CHAR":
                    data = list(value.encode() + b"\0")
                    if len(data) > (room := pv.channel.native_data_count):
                        raise Unusable(f"{self._prefix}{name} holds {room - 1} bytes, too few for {value!r}")
            if not (status := pv.write(data, wait=True).status).success:
                raise Unusable(f"{self._prefix}{name} refused {value!r:.200} ({status.description})")

    def send_once(self, name: str, value: int) -> None:
        """A write that waits is sent again if its connection drops, which must never happen to a trigger."""
        with self._trying("write", name):
            self._pvs[name].write([value], data_type=self._ca.ChannelType.LONG, wait=False, timeout=0)

    def send_once_and_listen(self, name: str, value: int, seconds: float) -> threading.Event:
        """Like `send_once`. The event is set if, within `seconds`, all the records that the write started are done."""
        done = threading.Event()
        with self._trying("write", name):
            self._pvs[name].write(
                [value],
                data_type=self._ca.ChannelType.LONG,
                wait=False,
                timeout=seconds,
                callback=lambda answer: done.set() if answer.status.success else None,
            )
        return done

    def _long_form(self, name: str) -> Any:
        """A record's string field as an array of characters."""
        full = self._prefix + name
        return self._context.get_pvs(full + ("$" if "." in full else ".VAL$"))[0]

    def _connected(self, pv: Any) -> Any:
        deadline = time.monotonic() + self._timeout
        while not pv.channel_ready.wait(min(SEARCH_AGAIN, self._timeout)):
            if time.monotonic() >= deadline:
                raise TimeoutError
            self._context.broadcaster.search_now()
        return pv

    def _read(self, pv: Any) -> Reading:
        self._connected(pv)
        kind, capacity = pv.channel.native_data_type.name, pv.channel.native_data_count
        if not pv.access_rights & self._ca.AccessRights.READ:
            raise Unusable(f"there is no read access to {pv.name}")
        answer = pv.read(data_type="control" if kind == "ENUM" else "time")  # both carry the alarm
        if not answer.status.success:  # then the data are zeros
            raise Unusable(f"{pv.name} could not be read ({answer.status.description})")
        alarm = answer.metadata
        labels = tuple(label.decode(errors="replace") for label in alarm.enum_strings) if kind == "ENUM" else ()
        status = next((known.name for known in self._ca.AlarmStatus if known == alarm.status), str(alarm.status))
        invalid = alarm.severity >= self._ca.AlarmSeverity.INVALID_ALARM
        return Reading(pv.name, kind, capacity, answer.data, status, invalid, labels)

    @contextmanager
    def _trying(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except Unusable:
            raise
        except Exception as error:  # an IOC that dies in mid-write shows as a bare KeyError
            lost = isinstance(error, TimeoutError | KeyError) or not self._pvs[name].connected
            cause = f"no answer within {self._timeout:g} s" if lost else f"{type(error).__name__}: {error}"
            raise ChannelError(f"could not {verb} {self._prefix}{name} ({cause})") from error


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(POLL)
    return met


def insist(check: Callable[[], object], seconds: float) -> None:
    """Repeats `check` until it stops raising `Unusable`. After `seconds`, its complaint stands."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Unusable):
            check()
            return
        time.sleep(POLL)
    check()
