"""Starts one shot through an EPICS trigger, and tells from the counter when it is over.

A trigger that still reads 1 from the last shot may be of two kinds, which look alike from outside. One acts on a rising
edge, and needs a 0 before its next 1. The other acts on any write, so a 0 and a 1 would fire it twice. Unless the
campaign file says which it is, the 0 is therefore treated as the shot's trigger, and given the whole timeout.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from adapters.live.channels import ChannelError, Channels, Unusable, insist, wait_for
from adapters.protocols import Unknown
from experiments_db.vocabulary.errors import warn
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
        reading = channels.read(name)
        # Until the IOC's first shot, nothing need have processed the counter.
        self._before = as_number((reading if reading.undefined else reading.valid()).value)
        if not math.isfinite(self._before):
            raise Unusable(f"the counter {reading.name} reads {reading.value!r}, which is no count")
        self.complaint = ""  # why its latest value could not be used

    def moved(self) -> bool:
        reading, self.complaint = self._channels.read(self._name), ""
        try:
            if reading.undefined and as_number(reading.value) == self._before:
                return False
            return as_number(reading.valid().value) != self._before
        except Unusable as error:
            self.complaint = str(error)
            return False

    def wait(self, seconds: float) -> None:
        if not wait_for(self.moved, seconds):
            why = f": {self.complaint}" if self.complaint else ""
            raise Unknown(f"{self._name} did not rise within the timeout of {seconds:g} s{why}")

    def require_one_shot(self) -> None:
        before, after = self._before, as_number(self._channels.read(self._name).value)
        # A restarted IOC counts from 0 too, but it breaks the connection.
        unbroken = self._channels.connections()[self._name] is self._connection
        wrapped = unbroken and before + 1 in WRAPS and after in (0, -(before + 1))
        if after != before + 1 and not wrapped:
            raise Unknown(
                f"the IOC restarted or someone else fired: {self._name} went from {before:.15g} to {after:.15g}"
            )


class Trigger:
    def __init__(self, channels: Channels, name: str, acts_on: ActsOn | None, settle: float, timeout: float) -> None:
        self._channels, self._name, self._settle, self._timeout = channels, name, settle, timeout
        self._acts_on = acts_on or ("write" if name.endswith(".PROC") else None)
        self._reset_at = -math.inf

    def prepare(self) -> bool:
        """Whether a 1 can follow. If not, `try_zero` must come first. This fires nothing."""
        if self._acts_on == "edge":
            self._reset()
            time.sleep(max(0.0, self._reset_at + RESET_HOLD - time.monotonic()))
        return self._acts_on is not None or wait_for(lambda: not self._set(), self._settle)  # it may reset itself

    def try_zero(self, counter: Counter, require_permit: Callable[[], None]) -> bool:
        """Sends 0, and says whether that fired the shot. Raises `Unknown` at any sign of a shot that is not over."""
        connections = self._channels.connections()
        done = self._channels.send_once_and_listen(self._name, 0, self._timeout)
        warn(
            f"The trigger {self._name} stays at 1, so it was sent 0. That may fire the shot, so no 1 follows for "
            f'{self._timeout:g} s. To skip this test, set [adapter] trigger_on = "edge" if a 0 fires nothing, '
            'or "write" if each 1 fires.'
        )
        doubts = []

        def fired() -> bool:
            try:
                require_permit()
            except Unusable as error:
                doubts.append(str(error))
            return counter.moved()

        if wait_for(fired, self._timeout):
            self._acts_on = "write"
            return True
        if counter.complaint:
            doubts.append(counter.complaint)
        if not done.is_set():
            doubts.append("the IOC has not completed that write")
        if self._channels.connections() != connections:
            doubts.append("a connection broke")
        if doubts:
            raise Unknown(f"the 0 sent to {self._name} may have started a shot that outlasts the timeout: {doubts[0]}")
        self._acts_on = "edge"
        return False

    def fire(self) -> None:
        self._channels.send_once(self._name, 1)

    def release(self) -> None:
        """After a shot. If this fails, the result must still be stored, and the next `prepare` tries again."""
        if self._acts_on == "edge":
            with suppress(ChannelError):
                self._reset()

    def _set(self) -> bool:
        return as_number(self._channels.read(self._name).value) == 1

    def _reset(self) -> None:
        def require_reset() -> None:
            if self._set():
                raise Unusable(f"the trigger {self._name} does not return to 0")

        if self._set():
            self._channels.send_once(self._name, 0)
            insist(require_reset, self._settle)
            self._reset_at = time.monotonic()
