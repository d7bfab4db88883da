"""Reads and writes EPICS process variables through caproto, with each way of failing turned into one error."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from experiments_db.errors import ControlboError
from experiments_db.extras import needs_extra
from experiments_db.records import Array

POLL = 0.02  # s


class ChannelError(ControlboError):
    """A process variable did not answer. After a write, nobody knows whether it applied."""


class Channels:
    def __init__(self, prefix: str, names: Iterable[str], timeout: float) -> None:
        with needs_extra("epics", "The epics adapter"):
            # Not the synchronous client, which starts a repeater on every interface.
            from caproto import ChannelType
            from caproto.threading.client import Context

        self._prefix, self._timeout, self._types = prefix, timeout, ChannelType
        self._context = Context(timeout=timeout)
        unique = list(dict.fromkeys(names))
        self._pvs = dict(zip(unique, self._context.get_pvs(*(prefix + name for name in unique)), strict=True))

    def close(self) -> None:
        self._context.disconnect(wait=False)

    def connect(self) -> None:
        for name, pv in self._pvs.items():
            with self._trying("connect to", name):
                pv.wait_for_connection(timeout=self._timeout)

    def read(self, name: str, text: bool = False) -> Any:
        """One value. With `text`, an enumeration gives its label, and an array of characters its string."""
        with self._trying("read", name):
            pv = self._pvs[name]
            kind = pv.channel.native_data_type
            data = pv.read(data_type=self._types.STRING if text and kind == self._types.ENUM else None).data
            if text and kind == self._types.CHAR:
                return bytes(data).split(b"\0")[0].decode(errors="replace")
            value = data[0] if len(data) else math.nan
            return value.decode(errors="replace") if isinstance(value, bytes) else np.asarray(value).item()

    def read_array(self, name: str) -> Array:
        with self._trying("read", name):
            return np.array(self._pvs[name].read().data, dtype=float)

    def write(self, name: str, value: Any) -> None:
        """Waits until the write has been processed, or the readback would be stale."""
        with self._trying("write", name):
            kind = self._types.STRING if isinstance(value, str) else None
            answer = self._pvs[name].write([value.encode() if kind is not None else value], data_type=kind, wait=True)
            if not answer.status.success:
                raise ValueError(answer.status.description)

    def send_once(self, name: str, value: int) -> None:
        """A write that waits is sent again if its connection drops, which must never happen to a trigger."""
        with self._trying("write", name):
            self._pvs[name].write([value], wait=False)

    @staticmethod
    def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (met := condition()) and time.monotonic() < deadline:
            time.sleep(POLL)
        return met

    @contextmanager
    def _trying(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # an IOC that dies in mid-write shows as a bare KeyError
            lost = isinstance(error, TimeoutError | KeyError) or not self._pvs[name].connected
            cause = f"no answer within {self._timeout:g} s" if lost else f"{type(error).__name__}: {error}"
            raise ChannelError(f"could not {verb} {self._prefix}{name} ({cause})") from error
