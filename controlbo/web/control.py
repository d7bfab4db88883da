"""The server's own run. It is `Campaign.run` in a thread, and each proposal waits there for an operator's order.

An order names the trial that the operator saw, and is taken once. So it cannot be repeated, nor meet another trial.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from controlbo.campaign import Campaign
from controlbo.engine.operators import Stopped
from controlbo.results import Applied
from controlbo.web.notices import collected_warnings
from controlbo.web.replies import Conflict
from controlbo.web.served import ServedCampaign
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Trial

Phase = Literal["stopped", "starting", "proposing", "waiting", "firing"]
LOOK_AGAIN = 0.5  # s: how often a waiting run looks whether a shell has settled its proposal
MAX_WARNINGS = 10  # the latest are shown
PATIENCE = 10.0  # s: how long a request waits for the run, before it answers with how things stand


@dataclass
class Order:
    setting: Mapping[str, Any]
    done: threading.Event = field(default_factory=threading.Event)
    ended: Trial | None = None  # if it was fired


class RunControl:
    def __init__(self, file: Path, changed: Callable[[], None], log: Callable[..., object]) -> None:
        self._file, self._changed, self._log = file, changed, log
        self._turn = threading.Condition()  # guards all that follows, and is never held during slow work
        self._phase: Phase = "stopped"
        self._trial: int | None = None  # the proposal that waits, or is being fired
        self._order: Order | None = None
        self._left = 0  # shots that may follow without a confirmation
        self._paused = 0  # those that were left at a pause
        self._stopping = self._moving = self._closed = False
        self._settling: list[int] = []  # trials that a request is writing to
        self._options: dict[str, Any] = {}
        self._error: str | None = None
        self._warnings: list[str] = []  # since the last order

    def state(self) -> dict[str, Any]:
        with self._turn:
            return {
                "phase": "moving" if self._moving else self._phase,
                "trial": self._trial,
                "left": self._left,
                "paused": self._paused,
                "stopping": self._stopping,
                "error": self._error,
                "warnings": self._warnings[-MAX_WARNINGS:],
            }

    def start(self, **options: Any) -> None:
        """Takes the machine, recovers open shots, and proposes. It fires nothing. `options` are those of `run`."""
        with self._turn:
            if self._moving or self._stopping or self._closed:
                raise Conflict("The run is still stopping, or the machine is being moved. Wait for that.")
            if self._phase == "stopped":
                self._options, self._error = options, None
                self._enter("starting")
                threading.Thread(target=self._drive, name="run", daemon=True).start()
            elif options and options != self._options:
                raise Conflict("A run with other options is under way. Stop it first.")

    def require_started(self) -> None:
        with self._turn:
            self._turn.wait_for(lambda: self._phase != "starting", PATIENCE)
            if self._error:
                raise Conflict(self._error)

    def require_waiting(self, trial: Trial) -> None:
        with self._turn:
            if trial.state == "proposed" and self._phase in ("starting", "proposing"):  # it is stored a moment sooner
                self._turn.wait_for(lambda: self._phase not in ("starting", "proposing"), LOOK_AGAIN)
            if trial.state != "proposed":
                raise Conflict(f"Trial {trial.id} is already {trial.state}, so this request fired nothing.")
            if (self._phase, self._trial) != ("waiting", trial.id) or self._stopping or trial.id in self._settling:
                raise Conflict(
                    f"This server's run is not waiting with trial {trial.id}, so this request fired nothing."
                )

    def fire(self, trial: Trial, setting: Mapping[str, Any], shots: int) -> Trial | None:
        """Fires this proposal, and then `shots` - 1 more. Gives the trial that ended, or None if it is under way."""
        order = Order(setting)
        with self._turn:
            self.require_waiting(trial)
            self._order, self._left, self._paused = order, shots - 1, 0
            self._warnings.clear()
            self._enter("firing", trial.id)
        if order.done.wait(PATIENCE) and not order.ended:
            why = " ".join(self._warnings) or "The run was stopped, or someone settled it first."
            raise Conflict(self._error or f"Trial {trial.id} was not fired. {why}")
        return order.ended

    def pause(self) -> None:
        """The shot under way is finished, and the next one waits."""
        with self._turn:
            self._paused, self._left = self._left or self._paused, 0
        self._changed()

    def stop(self, wait: float | None = 0) -> None:
        """The shot under way is finished, and the machine is let go."""
        with self._turn:
            self._stopping, self._left, self._paused = self._phase != "stopped", 0, 0
            self._turn.notify_all()
            self._changed()
            self._turn.wait_for(lambda: not self._stopping, wait)

    def close(self) -> None:
        """Stops for good, once any shot or move is over."""
        with self._turn:
            self._closed = True
            self.stop(wait=None)
            self._turn.wait_for(lambda: not self._moving)

    def apply(self, which: str | int, context: Mapping[str, Any], expected: Mapping[str, Any] | None) -> Applied:
        """A waiting proposal counts from where the machine was, so the run starts anew after the move."""
        with self._turn:
            if self._moving or self._closed or self._phase not in ("stopped", "waiting"):
                raise Conflict("The machine is busy, so it was not moved. Pause the run, and try again.")
            self._moving, resume = True, self._phase == "waiting" and not self._stopping
            self.stop(wait=None)
        try:
            with ServedCampaign.open(self._file) as campaign:
                if expected is not None and expected != campaign.destination(which, context):
                    raise Conflict("That setting has changed since you saw it, so the machine was not moved.")
            with Campaign.open(self._file) as campaign:
                return campaign.apply(which, context)
        except BaseException as error:
            resume = resume and isinstance(error, InputError | Conflict)  # which leave the machine as it was
            raise
        finally:
            with self._turn:
                self._moving = False
                self._enter("stopped")
                if resume and not self._closed:
                    self.start(**self._options)

    @contextmanager
    def settling(self, trial: Trial) -> Iterator[None]:
        """Keeps a person's ending of a trial apart from its shot. Theirs would displace the machine's own result."""
        with self._turn:
            if self._phase == "firing" and (trial.id == self._trial or trial.state == "running"):
                raise Conflict(f"Trial {trial.id} is being fired. Wait for the machine's result.")
            self._settling.append(trial.id)
        try:
            yield
        finally:
            with self._turn:
                self._settling.remove(trial.id)
                self._turn.notify_all()

    def _drive(self) -> None:
        error = None
        with collected_warnings() as self._warnings:
            try:
                with Campaign.open(self._file) as campaign:
                    decide = partial(self._decide, campaign)
                    campaign.run(sys.maxsize, confirm=decide, on_shot=self._hear, **self._options)
            except ControlboError as trouble:
                error = str(trouble)
            except BaseException as fault:  # the page must not go on showing a run that is gone
                traceback.print_exc()
                error = f"The run broke off ({type(fault).__name__}: {fault})."
            self._log(run="stopped", error=error, warnings=self._warnings)
        with self._turn:
            self._error, self._stopping, self._left, self._paused = error, False, 0, 0
            self._enter("stopped")

    def _decide(self, campaign: Campaign, trial: Trial) -> Mapping[str, Any] | None:
        with self._turn:
            if self._stopping:
                raise Stopped
            # An order that is still there was not carried out, so the shots that were to follow it lapse too.
            if self._left and not self._order and trial.id not in self._settling:
                self._left -= 1
                self._enter("firing", trial.id)
                return trial.parameters
            self._left = 0
            self._enter("waiting", trial.id)
        while True:
            still_open = campaign.trial(trial.id).state == "proposed"
            with self._turn:
                if self._stopping:
                    raise Stopped
                if not still_open:
                    self._left = 0
                    self._enter("proposing")
                    return None
                if self._order:
                    return self._order.setting
                self._turn.wait(LOOK_AGAIN)

    def _hear(self, trial: Trial) -> None:
        self._log(run="shot", trial=trial.id, state=trial.state, warnings=self._warnings[-MAX_WARNINGS:])
        with self._turn:
            if self._order:
                self._order.ended = trial
            self._enter("starting" if self._phase == "starting" else "proposing")

    def _enter(self, phase: Phase, trial: int | None = None) -> None:
        if self._order and phase != "firing":
            self._order.done.set()
            self._order = None
        self._phase, self._trial = phase, trial
        self._turn.notify_all()
        self._changed()
