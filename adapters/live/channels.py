"""Reads and writes EPICS process variables through caproto, with each way of failing turned into one error."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from adapters.live.readings import ChannelError, Reading, Unusable
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.tables import as_number

POLL = 0.02  # s
SEARCH_AGAIN = 0.5  # s. Left to itself, caproto takes over 10 s to find an IOC that missed its first search
FIELD_SEARCH = 0.5  # s to wait for fields that a server need not have
LONGEST_STRING = 39  # bytes. Channel Access cuts a longer string short, unless it travels as characters

# The fields that the adapter reads: of every record, and by type of record.
COMMON_FIELDS = ("DISA", "DISV", "SDIS", "DISP", "SCAN", "TSE", "PACT")
OWN_FIELDS = dict.fromkeys(("calc", "calcout", "compress", "fanout", "dfanout", "sel", "seq", "sub", "aSub"), ()) | {
    "ao": ("SIMM", "DRVL", "DRVH", "OROC", "OVAL"),
    "longout": ("SIMM", "DRVL", "DRVH"),
    "int64out": ("SIMM", "DRVL", "DRVH"),
}
OTHER_FIELDS = ("SIMM",)


class Channels:
    def __init__(self, prefix: str, names: Iterable[str], timeout: float) -> None:
        with needs_extra("epics", "The epics adapter"):
            # Not the synchronous client, which starts a repeater on every interface.
            import caproto
            from caproto.threading.client import Batch, Context

        self._prefix = prefix
        self._timeout = timeout
        self._ca = caproto
        self._batch = Batch
        self._context = Context(timeout=timeout)
        self._names = list(dict.fromkeys(names))
        self._pvs: dict[str, Any] = {}  # empty until `connect`, so a run that is refused first opens no connection
        self._fields: dict[str, dict[str, Any]] = {}  # by record
        self._awaited: set[str] = set()  # the fields that have had their time to connect
        self._writes: dict[str, tuple[object, SimpleQueue[Any]]] = {}  # those that timed out, with their connections

    def close(self) -> None:
        """Searches stop at once. The rest waits for caproto's threads, which may sleep for seconds."""
        self._context.broadcaster.disconnect(wait=False)
        threading.Thread(target=self._context.disconnect, daemon=True).start()

    def connect(self, names: Iterable[str] | None = None) -> None:
        """Connects to some process variables, by default to all, and to the fields of those that are records."""
        if not self._pvs:
            self._search()
        names = list(self._pvs if names is None else names)
        for name in names:
            with self._trying("connect to", name):
                self._connected(self._pvs[name])
        self._await_fields(names)
        for name in names:
            record = self._record(name)
            if len(self._fields[record]) == 1 and (kind := self.field(name, "RTYP")):
                wanted = (*COMMON_FIELDS, *OWN_FIELDS.get(kind.text, OTHER_FIELDS))
                pvs = self._context.get_pvs(*(f"{record}.{field}" for field in wanted))
                self._fields[record].update(zip(wanted, pvs, strict=True))
        self._await_fields(names)

    def connections(self) -> dict[str, object]:
        """For each name, an object that is replaced when its connection breaks, as it does when an IOC restarts."""
        return {name: pv.channel if pv.connected else object() for name, pv in self._pvs.items()}

    def broken_since(self, connections: Mapping[str, object]) -> list[str]:
        """Gives the names whose connections have broken since these were taken. This waits for nothing."""
        return [name for name, connection in self.connections().items() if connection is not connections[name]]

    def require_writable(self, name: str) -> None:
        """Raises if a write is known to be refused, or to go no further than the record."""
        self.read(name).in_service()
        with self._trying("write", name):
            if not self._pvs[name].access_rights & self._ca.AccessRights.WRITE:
                raise Unusable(f"there is no write access to {self._prefix}{name}")
        if self.number(name, "DISP"):
            raise Unusable(f"{self._prefix}{name} refused: its DISP field is set, so it takes no writes")
        if self.writing(name):  # an IOC would hold a second write back, and all else on that connection behind it
            raise Unusable(f"{self._prefix}{name} has not yet completed an earlier write")

    def read(self, name: str, whole: bool = True) -> Reading:
        """Reads a process variable. Unless it is wanted `whole`, only the first element of an array is fetched."""
        with self._trying("read", name):
            reading = self._read(self._pvs[name], whole)
            if reading.type == "STRING" and len(reading.data) and len(reading.data[0]) >= LONGEST_STRING:
                with suppress(TimeoutError):  # only records offer the long form
                    reading = self._read(self._long_form(name))
        return replace(reading, disabled=self._disabled(name), simulated=bool(self.number(name, "SIMM")))

    def field(self, name: str, field: str) -> Reading | None:
        """Reads another field of a process variable's record. Gives None if the server has never offered it."""
        pv = self._fields[self._record(name)].get(field)
        if pv is None or pv.channel is None:
            return None
        with self._trying(f"read {field} of", name):
            return self._read(pv)

    def number(self, name: str, field: str, default: float = 0) -> float:
        """Reads a numeric field, or the index of a menu's choice."""
        reading = self.field(name, field)
        return as_number(reading.value) if reading else default

    def write(self, name: str, value: Any, *, wait: bool = True) -> None:
        """Writes once, and by default waits until that has been processed, or the readback would be stale."""
        with self._trying("write", name):
            pv, data = self._message(name, value)
            answers: SimpleQueue[Any] = SimpleQueue()
            with self._batch(timeout=None) as batch:  # it listens for a late answer too
                batch.write(pv, data, answers.put if wait else None)
            if not wait:
                return
            try:
                status = answers.get(timeout=self._timeout).status
            except Empty:
                self._writes[name] = (self._pvs[name].channel, answers)
                raise TimeoutError from None
            if not status.success:
                raise Unusable(f"{self._prefix}{name} refused {value!r:.200} ({status.description})")

    def writing(self, name: str) -> bool:
        """Whether a write that timed out is still under way."""
        if name not in self._writes:
            return False
        connection, answers = self._writes[name]
        return answers.empty() and connection is self._pvs[name].channel

    def send_once(self, name: str, value: int) -> None:
        """Sends a trigger. It is never sent again, and does not wait for a connection or for the shot."""
        with self._trying("write", name):
            self._pvs[name].write([value], data_type=self._ca.ChannelType.LONG, wait=False, timeout=0)

    def _search(self) -> None:
        """Only records have a type. It is asked for first, and so connects first."""
        records = list(dict.fromkeys(map(self._record, self._names)))
        types = [f"{record}.RTYP" for record in records]
        pvs = self._context.get_pvs(*types, *(self._prefix + name for name in self._names))
        self._fields = {record: {"RTYP": pv} for record, pv in zip(records, pvs, strict=False)}
        self._pvs = dict(zip(self._names, pvs[len(records) :], strict=True))

    def _record(self, name: str) -> str:
        return (self._prefix + name).partition(".")[0]

    def _await_fields(self, names: list[str]) -> None:
        pvs = [pv for name in names for pv in self._fields[self._record(name)].values() if pv.name not in self._awaited]
        wait_for(lambda: all(pv.connected for pv in pvs), FIELD_SEARCH)
        self._awaited.update(pv.name for pv in pvs)

    def _disabled(self, name: str) -> bool:
        """Whether DISA disables the record. A link in SDIS sets DISA anew at each processing, so the status tells."""
        if self.number(name, "DISA") != self.number(name, "DISV", default=1):
            return False
        link = self.field(name, "SDIS")
        return not link or not link.text or math.isfinite(as_number(link.text))

    def _message(self, name: str, value: Any) -> tuple[Any, list[Any]]:
        """Gives the channel that can carry a value, and the elements to send."""
        pv = self._connected(self._pvs[name])
        if not isinstance(value, str):
            return pv, value.tolist() if isinstance(value, np.ndarray) else [value]
        if pv.channel.native_data_type.name == "STRING" and len(value.encode()) > LONGEST_STRING:
            pv = self._connected(self._long_form(name))
        if pv.channel.native_data_type.name != "CHAR":
            return pv, [value.encode()]
        if len(value.encode()) >= (room := pv.channel.native_data_count):
            raise Unusable(f"{self._prefix}{name} holds {room - 1} bytes, too few for {value!r}")
        return pv, list(value.encode() + b"\0")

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

    def _read(self, pv: Any, whole: bool = True) -> Reading:
        self._connected(pv)
        kind = pv.channel.native_data_type.name
        if not pv.access_rights & self._ca.AccessRights.READ:
            raise Unusable(f"there is no read access to {pv.name}")
        answer = pv.read(data_type="time", data_count=None if whole else 1)
        if not answer.status.success:  # then the data are zeros
            raise Unusable(f"{pv.name} could not be read ({answer.status.description})")
        alarm = answer.metadata
        labels = pv.read(data_type="control").metadata.enum_strings if kind == "ENUM" else ()
        return Reading(
            name=pv.name,
            type=kind,
            capacity=pv.channel.native_data_count,
            data=answer.data,
            status=next((known.name for known in self._ca.AlarmStatus if known == alarm.status), str(alarm.status)),
            invalid=alarm.severity >= self._ca.AlarmSeverity.INVALID_ALARM,
            labels=tuple(label.decode(errors="backslashreplace") for label in labels),
            stamp=(alarm.stamp.secondsSinceEpoch, alarm.stamp.nanoSeconds),
            server=pv.channel.circuit.address,
        )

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
