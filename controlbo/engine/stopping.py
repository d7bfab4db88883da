"""The operator at a terminal. Of Ctrl-C and SIGTERM, the first finishes the shot, and the second stops at once."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from controlbo.engine.driver import Phase, Stopped
from experiments_db.vocabulary.records import Trial

Confirm = Callable[[Trial], Mapping[str, Any] | None]  # gives the setting to fire, or None to skip


class TerminalOperator:
    def __init__(self, confirm: Confirm | None, on_shot: Callable[[Trial], None]) -> None:
        self._confirm, self._on_shot = confirm, on_shot
        self._requests = 0
        self._phase: Phase = "firing"

    def decide(self, trial: Trial) -> Mapping[str, Any] | None:
        return self._confirm(trial) if self._confirm else trial.parameters

    def hear(self, trial: Trial) -> None:
        self._on_shot(trial)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can hear signals."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        """`idle` may be cut short by the first signal, and `recording` by none."""
        before, self._phase = self._phase, phase
        try:
            if phase == "idle" and self._requests:
                raise Stopped
            yield
        finally:
            self._phase = before

    def _on_signal(self, *_: object) -> None:
        self._requests += 1
        if self._phase == "idle":
            raise Stopped
        if self._requests == 1:
            os.write(2, b"\nStopping after this shot. Press Ctrl-C again to stop at once.\n")  # print may be in use
        elif self._phase == "firing":
            raise KeyboardInterrupt
