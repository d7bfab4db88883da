"""Ctrl-C and SIGTERM during a run: the first finishes the shot, and the second stops at once."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Mode = Literal["idle", "firing", "recording"]


class Stopped(BaseException):
    """The first signal came while no shot was under way."""


class Stop:
    def __init__(self) -> None:
        self.requests = 0
        self._mode: Mode = "firing"

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can hear signals."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._hear) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def during(self, mode: Mode) -> Iterator[None]:
        """`idle` may be cut short by the first signal, and `recording` by none."""
        before, self._mode = self._mode, mode
        try:
            if mode == "idle" and self.requests:
                raise Stopped
            yield
        finally:
            self._mode = before

    def _hear(self, *_: object) -> None:
        self.requests += 1
        if self._mode == "idle":
            raise Stopped
        if self.requests == 1:
            os.write(2, b"\nStopping after this shot. Press Ctrl-C again to stop at once.\n")  # print may be in use
        elif self._mode == "firing":
            raise KeyboardInterrupt
