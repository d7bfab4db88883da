"""Runs a plan on a RunEngine at most once: it is never rewound, and does not go on after an interruption."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bluesky.run_engine import RunEngine, TransitionError, get_bluesky_event_loop
from bluesky.utils import DuringTask, Msg, RequestAbort, RunEngineInterrupted, SigintHandler

Plan = Generator[Any, Any, Any]

INTERRUPTIONS = {
    "suspending": "suspended",
    "pausing": "paused",
    "aborting": "aborted",
    "stopping": "stopped",
    "halting": "halted",
}
CLEANUP = 5  # s, that an aborted plan gets to stop its motors and close its run
SUSPENSION_DELAY = 0.1  # s, within which a suspender that has tripped reaches the RunEngine


class Interrupted(Exception):
    """A plan was suspended, paused or aborted, or ran out of time."""


class Engine:
    def __init__(self, run_engine: Any = None) -> None:
        """Without a `run_engine`, it has a plain one on Bluesky's present event loop."""
        self._engine = run_engine or RunEngine(loop=get_bluesky_event_loop(), during_task=DuringTask())
        self._interruption: str | None = None
        self.loop = self._engine.loop

    @property
    def has_suspenders(self) -> bool:
        return bool(self._engine.suspenders)

    @property
    def idle(self) -> bool:
        return bool(self._engine.state == "idle")

    def obstacle(self) -> str | None:
        """Says why no plan may start now."""
        if not self.idle:
            return f"the RunEngine is {self._engine.state}"
        return self._tripped()

    def run(self, plan: Plan, timeout: float) -> None:
        """Raises `Interrupted`, or else whatever the plan raises.

        The RunEngine is called from a thread of its own, since it would swallow a KeyboardInterrupt.
        """
        self._interruption = None
        errors: list[BaseException] = []
        ended = threading.Event()
        threading.Thread(target=self._call, args=(plan, errors, ended), daemon=True).start()
        try:
            if not ended.wait(timeout):
                self._note(f"the plan did not end within the timeout of {timeout:g} s")
        finally:
            if not ended.is_set():
                self._note("the run was stopped at once")
                threading.Thread(target=self._abort, daemon=True).start()
                ended.wait(CLEANUP)
        if self._interruption:
            raise Interrupted(self._interruption)
        if errors:
            raise errors[0]

    def proceed(self) -> Plan:
        """Ends a plan that has been interrupted. A plan yields from this before each action, and after the last."""
        if not self._interruption and (tripped := self._tripped()):
            yield Msg("sleep", None, SUSPENSION_DELAY)  # so that the suspender's own plans still run
            self._note(tripped)
        if self._interruption:
            raise RequestAbort

    def _call(self, plan: Plan, errors: list[BaseException], ended: threading.Event) -> None:
        try:
            with self._borrowed():
                try:
                    self._engine(plan)
                except RunEngineInterrupted:
                    self._note("the plan was interrupted")
                    self._abort()  # a paused plan must not be left for someone to resume
        except BaseException as error:
            errors.append(error)
        finally:
            ended.set()

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Takes from the RunEngine its rewinding, and what needs the main thread: Ctrl-C and Qt's event loop."""
        engine = self._engine
        users_hook = engine.state_hook

        def state_hook(new: str, old: str) -> None:
            if new in INTERRUPTIONS:
                self._note(f"the plan was {INTERRUPTIONS[new]}")
            if users_hook:
                users_hook(new, old)

        changes = {
            "rewindable": False,
            "state_hook": state_hook,
            # Its own handler of Ctrl-C would pause the plan, where the first one must let the shot finish.
            "context_managers": [manager for manager in engine.context_managers if manager is not SigintHandler],
            "_during_task": DuringTask(),
        }
        before = {name: getattr(engine, name) for name in changes}
        for name, value in changes.items():
            setattr(engine, name, value)
        try:
            yield
        finally:
            for name, value in before.items():
                setattr(engine, name, value)

    def _tripped(self) -> str | None:
        tripped = [type(suspender).__name__ for suspender in self._engine.suspenders if suspender.tripped]
        return f"the suspender {min(tripped)} has tripped" if tripped else None

    def _note(self, interruption: str) -> None:
        self._interruption = self._interruption or interruption

    def _abort(self) -> None:
        with suppress(TransitionError):  # it has ended already
            self._engine.abort(f"controlbo: {self._interruption}")
