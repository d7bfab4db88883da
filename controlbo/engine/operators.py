"""Whoever gives a driver its orders: nobody, or a person at a terminal."""

import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

from controlbo.results import Forecast
from experiments_db.vocabulary.records import Trace, Trial

Phase = Literal["idle", "firing", "recording", "moving"]
Wish = Literal["stop", "replan"]
Confirm = Callable[[Trial], Mapping[str, Any] | None]  # gives the setting to fire, or None to skip


class Stopped(BaseException):
    """The operator ends the run, while no shot is under way."""


class Order(NamedTuple):
    """What to fire for a proposal."""

    setting: Mapping[str, Any]  # an `Override` if the person knows of its risk, and takes it
    waited: bool = False  # the proposal waited for this order, so its context may have changed


class Glimpse(NamedTuple):
    """A shot under way."""

    trial: Trial
    traces: Mapping[str, Trace]  # so far
    forecast: Forecast | None  # the latest
    orders: Collection[str] = ()  # those that its machine takes


class Operator:
    """This one is nobody: it fires each proposal as it is, and never stops."""

    may_move = True  # False for a run that nobody has ordered yet
    halted = False  # a stop came during a move, so that ends at its step, and no other follows

    def decide(self, trial: Trial) -> Order | None:
        """Gives the order for a proposal, or None to skip it. May raise `Stopped`."""
        return Order(trial.parameters)

    def during(self, phase: Phase) -> AbstractContextManager[None]:
        """Surrounds a phase of the loop. To stop the run, raise `Stopped` in an idle one."""
        return nullcontext()

    def follow(self, glimpse: Glimpse | None) -> None:
        """Is shown a streamed shot whenever that has moved on, and None at its end."""

    def wish(self) -> Wish | None:
        """Gives an order for the streamed shot, once."""
        return None

    def hear(self, trial: Trial) -> None:
        """Is told of a shot that has ended and is stored."""


class TerminalOperator(Operator):
    """Of Ctrl-C and SIGTERM, the first finishes the shot or the step, and the second stops at once."""

    def __init__(self, confirm: Confirm | None = None, on_shot: Callable[[Trial], None] = lambda trial: None) -> None:
        self._confirm, self._on_shot = confirm, on_shot
        self._requests = 0
        self._phase: Phase = "firing"

    def decide(self, trial: Trial) -> Order | None:
        if self._confirm is None:
            return Order(trial.parameters)
        answer = self._confirm(trial)
        return None if answer is None else Order(answer, waited=True)

    def hear(self, trial: Trial) -> None:
        self._on_shot(trial)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Takes the signals over. Only the main thread can hear them."""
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
        if self._phase == "moving":
            self.halted = True
        if self._requests == 1:
            unit = b"step" if self._phase == "moving" else b"shot"
            os.write(
                2, b"\nStopping after this %s. Press Ctrl-C again to stop at once.\n" % unit
            )  # print may be in use
        elif self._phase != "recording":
            raise KeyboardInterrupt
