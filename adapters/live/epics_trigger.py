"""Starts one shot through an EPICS trigger, and tells from the counter when it is over.

A trigger that still reads 1 from the last shot may be of two kinds, which look alike from outside. One acts on a rising
edge, and needs a 0 before its next 1. The other acts on any write, so a 0 and a 1 would fire it twice. No test tells
them apart without the risk of a shot, so nothing is sent to such a trigger unless the campaign file says which it is.
"""

import math
import time
from contextlib import suppress
from typing import Literal

from adapters.live.channels import POLL, Channels, insist, wait_for
from adapters.live.readings import ChannelError, Reading, Unusable
from adapters.protocols import Unknown
from experiments_db.vocabulary.tables import as_number

ActsOn = Literal["edge", "write"]

RESET_HOLD = 0.25  # s at 0, so that hardware which scans the trigger at 10 Hz sees the edge
# Where integers of 8, 16 and 32 bits overflow, with and without a sign.
WRAPS = {2**bits for width in (8, 16, 32) for bits in (width - 1, width)}


class Counter:
    """The count of finished shots, from just before a trigger."""

    def __init__(self, channels: Channels, name: str) -> None:
        self._channels, self._name = channels, name
        self._connection = channels.connections()[name]
        reading = channels.read(name).working()  # until the IOC's first shot, nothing need have processed it
        self._before = as_number(reading.value)
        if not math.isfinite(self._before):
            raise Unusable(f"the counter {reading.name} reads {reading.value!r}, which is no count")

    def wait(self, seconds: float) -> Reading:
        """Waits for the end of the shot, and gives the counter as it then is."""
        deadline = time.monotonic() + seconds
        while True:
            reading = self._channels.read(self._name)
            why = ""
            try:
                if as_number(reading.working().value) != self._before:
                    return reading.valid()
            except Unusable as error:
                why = f": {error}"
            if time.monotonic() >= deadline:
                raise Unknown(f"{self._name} did not rise within the timeout of {seconds:g} s{why}")
            time.sleep(POLL)

    def require_one_shot(self) -> None:
        before, after = self._before, as_number(self._channels.read(self._name).working().value)
        # A restarted IOC counts from 0 too, but it breaks the connection.
        unbroken = self._channels.connections()[self._name] is self._connection
        wrapped = unbroken and before + 1 in WRAPS and after in (0, -(before + 1))
        if after != before + 1 and not wrapped:
            raise Unknown(
                f"the IOC restarted or someone else fired: {self._name} went from {before:.15g} to {after:.15g}"
            )


class Trigger:
    def __init__(self, channels: Channels, name: str, acts_on: ActsOn | None, settle: float) -> None:
        self._channels = channels
        self.name = name
        self._settle = settle
        self._acts_on = acts_on or ("write" if name.endswith(".PROC") else None)
        self._reset_at = -math.inf

    def require_understood(self) -> None:
        """Raises if the trigger stays at 1, and the file does not say what fires it. This writes nothing."""
        if self._acts_on is None and not wait_for(lambda: not self._set(), self._settle):  # it may reset itself
            raise Unusable(
                f'the trigger {self.name} stays at 1 (set [adapter] trigger_on = "edge" if a 0 fires nothing, '
                'or "write" if each 1 fires)'
            )

    def prepare(self) -> None:
        """Makes sure that the next 1 fires one shot. This fires nothing."""
        self.require_understood()
        if self._acts_on == "edge":
            self._reset()
            time.sleep(max(0.0, self._reset_at + RESET_HOLD - time.monotonic()))

    def fire(self) -> None:
        self._channels.send_once(self.name, 1)

    def release(self) -> None:
        """After a shot. If this fails, the result must still be stored, and the next `prepare` tries again."""
        if self._acts_on == "edge":
            with suppress(ChannelError):
                self._reset()

    def _set(self) -> bool:
        return as_number(self._channels.read(self.name).value) == 1

    def _reset(self) -> None:
        def require_reset() -> None:
            if self._set():
                raise Unusable(f"the trigger {self.name} does not return to 0")

        if self._set():
            self._channels.send_once(self.name, 0)
            insist(require_reset, self._settle)
            self._reset_at = time.monotonic()
