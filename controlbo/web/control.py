"""The server's own run. It is the driver in a thread, and each proposal waits there for an operator's order.

An order names the trial that the operator saw, and is taken once. So it cannot be repeated, nor meet another trial.
"""

import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from controlbo.driving import Which
from controlbo.engine import operators
from controlbo.engine.driver import MOST_REFUSALS
from controlbo.engine.operators import Glimpse, Operator, Order, Stopped, Wish
from controlbo.results import Applied, Override, Verdict
from controlbo.web.notices import collected_warnings
from controlbo.web.replies import Conflict
from controlbo.web.served import DrivenCampaign
from controlbo.web.verdicts import needs_a_person
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Trial

Phase = Literal["stopped", "starting", "proposing", "waiting", "firing"]
LOOK_AGAIN = 0.5  # s: how often a waiting run looks whether a shell has settled its proposal
MAX_WARNINGS = 10  # the latest are shown
PATIENCE = 10.0  # s: how long a request waits for the run, before it answers with how things stand


@dataclass
class FireRequest:
    trial: int
    setting: Mapping[str, Any]
    overridden: Verdict | None  # what the person was shown, and takes the risk of
    done: threading.Event = field(default_factory=threading.Event)
    ended: Trial | None = None  # if it was fired


class RoomOperator(Operator):
    """Passes the driver's calls on to the run control. It serves one run, or one move."""

    def __init__(self, control: "RunControl") -> None:
        self._control = control
        self.campaign: DrivenCampaign  # once it is open

    def decide(self, trial: Trial) -> Order | None:
        return self._control.decide(self.campaign, trial)

    def during(self, phase: operators.Phase) -> AbstractContextManager[None]:
        return self._control.during(self, phase)

    def hear(self, trial: Trial) -> None:
        self._control.hear(trial)

    def follow(self, glimpse: Glimpse | None) -> None:
        self._control.follow(glimpse)

    def wish(self) -> Wish | None:
        return self._control.take_wish()


class RunControl:
    def __init__(self, file: Path, changed: Callable[[], None], log: Callable[..., object]) -> None:
        self._file, self._changed, self._log = file, changed, log
        self._turn = threading.Condition()  # guards all that follows, and is never held during slow work
        self._phase: Phase = "stopped"
        self._operator = RoomOperator(self)  # of the latest run
        self._mover: RoomOperator | None = None  # of the move that is under way, or that `apply` is preparing
        self._trial: int | None = None  # the proposal that waits, or is being fired
        self._request: FireRequest | None = None
        self._left = 0  # shots that may follow without a confirmation
        self._paused = 0  # those that were left at a pause
        self._stopping = False
        self._halt_next_move = False  # a stop came between shots, and the driver has not seen it yet
        self._held = False  # the run ended at a violation, and resumes once that has been dealt with
        self._closed = False
        self._refusal: Verdict | None = None  # for which the waiting proposal is to be replaced
        self._replaced = 0  # proposals in a row that the gate was never seen to pass
        self._passed: int | None = None  # the last one that it did pass
        self._settling: list[int] = []  # trials that a request is writing to
        self._turns = 0  # how often it has entered a phase
        self._options: dict[str, Any] = {}
        self._error: str | None = None
        self._failed_move: str | None = None  # the error of the last `apply`
        self._warnings: list[str] = []  # since the last order
        self.glimpse: Glimpse | None = None  # of the shot that streams
        self._wish: Wish | None = None  # for that shot

    def state(self) -> dict[str, Any]:
        with self._turn:
            halting = bool(self._mover and self._mover.halted)
            return {
                "phase": "moving" if self._mover else self._phase,
                "trial": self._trial,
                "left": self._left,
                "paused": self._paused,
                "stopping": self._stopping or halting,
                "halting": halting,
                "held": self._held,
                "turn": self._turns,
                "error": self._error,
                "warnings": self._warnings[-MAX_WARNINGS:],
            }

    def start(self, **options: Any) -> None:
        """Starts the run on a person's order, so it may move the machine. `options` are those of `run`."""
        with self._turn:
            self._turn.wait_for(lambda: self._phase != "starting" or self._operator.may_move, PATIENCE)
            if self._mover or self._stopping or self._closed:
                raise Conflict("The run is still stopping, or the machine is being moved. Wait for that.")
            if self._phase == "stopped":
                self._options = options
                self.resume()
            elif options and options != self._options:
                raise Conflict("A run with other options is under way. Stop it first.")
            self._operator.may_move = True

    def resume(self) -> None:
        """Takes the machine, recovers open shots, and proposes. It fires nothing and moves nothing."""
        with self._turn:
            if self._phase != "stopped" or self._mover or self._closed:
                return
            self._operator = RoomOperator(self)
            self._operator.may_move = False
            self._error = None
            self._held = False
            self._replaced = 0
            self._enter("starting")
            threading.Thread(target=self._drive, args=[self._operator], name="run", daemon=True).start()

    def release(self) -> None:
        """Resumes a run that was held by a violation, unless someone has stopped it since."""
        with self._turn:
            if self._held:
                self.resume()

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
                why = f" It was not fired: {trial.reason}." if trial.state == "abandoned" and trial.reason else ""
                raise Conflict(f"Trial {trial.id} is already {trial.state}, so this request fired nothing.{why}")
            if not self._waits_with(trial.id):
                raise Conflict(
                    f"This server's run is not waiting with trial {trial.id}, so this request fired nothing."
                )

    def require_still(self) -> None:
        with self._turn:
            if self._mover or self._phase == "firing":
                raise Conflict("The server is moving or firing the machine. Stop that first, or wait for it.")

    def fire(self, trial: Trial, setting: Mapping[str, Any], shots: int, overridden: Verdict | None) -> Trial | None:
        """Fires this proposal, and then `shots` - 1 more. Gives the trial that ended, or None if it is under way."""
        request = FireRequest(trial.id, setting, overridden)
        with self._turn:
            self.require_waiting(trial)
            self._request = request
            self._left = shots - 1
            self._paused = 0
            self._operator.may_move = True
            self._warnings.clear()
            said = self._warnings  # a later run has another list
            self._enter("firing", trial.id)
        if request.done.wait(PATIENCE) and not request.ended:
            why = " ".join(said) or f"Trial {trial.id} was not fired. The run was stopped, or someone settled it first."
            raise Conflict(self._error or why)
        return request.ended

    def review(self, trial: int, verdict: Verdict) -> None:
        """Takes the gate's present verdict on the waiting proposal, and has it replaced if that may help."""
        with self._turn:
            if not self._waits_with(trial):
                return
            if verdict.passed:
                self._passed = trial
                self._replaced = 0
            elif trial == self._passed or (self._replaced < MOST_REFUSALS and not needs_a_person(verdict)):
                self._refusal = verdict
                self._replaced += 1
                self._enter("proposing")

    def forget(self, turn: int, position_known: bool) -> None:
        """Drops what the run said at a `turn`, once the campaign has changed. The log keeps it."""
        with self._turn:
            lost = self._failed_move and self._error == self._failed_move and not position_known
            if turn == self._turns and (self._error or self._warnings) and not lost:
                self._error = None
                self._warnings.clear()
                self._announce()

    def pause(self) -> None:
        """Lets the shot under way finish, and makes the next one wait."""
        with self._turn:
            self._paused = self._left or self._paused
            self._left = 0
        self._changed()

    def stop(self) -> None:
        """Ends a move at its step, or lets a shot finish with its way back and the finish. The machine is let go."""
        with self._turn:
            if self._mover:
                self._mover.halted = True
            self._halt_next_move = self._phase in ("starting", "proposing")
            self._held = False
            self._end_run()

    def await_stop(self) -> None:
        """Waits for a run that is stopping, unless it has a shot or a move to end."""
        with self._turn:
            self._turn.wait_for(lambda: not self._stopping or self._mover or self._phase == "firing", PATIENCE)

    def close(self) -> None:
        """Stops for good, and waits until any shot or step is over."""
        with self._turn:
            self._closed = True
            self.stop()
            self._turn.wait_for(lambda: self._phase == "stopped" and not self._mover)

    def apply(self, which: Which, context: Mapping[str, Any], expected: Mapping[str, Any] | None) -> Applied:
        """Moves the machine. A waiting proposal counts from where that was, so the run starts anew after the move."""
        with self._turn:
            if self._mover or self._stopping or self._closed or self._phase not in ("stopped", "waiting"):
                raise Conflict("The machine is busy, so it was not moved. Pause the run, and try again.")
            mover = self._mover = RoomOperator(self)
            resume = self._phase == "waiting"
            self._operator.may_move = False
            self._end_run()
            self._turn.wait_for(lambda: self._phase == "stopped")
        try:
            with DrivenCampaign.open(self._file) as campaign:
                applied = campaign.move(mover, which, context, expected)
            self._report(None)
            return applied
        except (InputError, Conflict):  # which leave the machine as it was
            raise
        except BaseException as error:
            resume = False
            self._report(str(error))
            self._log(run="stopped", error=str(error), warnings=[])
            if mover.halted and isinstance(error, ControlboError):
                raise Conflict(str(error)) from error
            raise
        finally:
            with self._turn:
                self._mover = None
                self._enter("stopped")
                if resume and not mover.halted:
                    self.resume()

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

    def decide(self, campaign: DrivenCampaign, trial: Trial) -> Order | None:
        """Gives the driver the next order of a series, or else waits for a person's."""
        if self._left and needs_a_person(campaign.judge(trial)):
            self.pause()
        with self._turn:
            self._require_running()
            # A request that is still there was not carried out, so the shots that were to follow it lapse too.
            if self._left and not self._request and trial.id not in self._settling:
                self._left -= 1
                self._enter("firing", trial.id)
                return Order(trial.parameters)
            self._left = 0
            self._refusal = None
            self._enter("waiting", trial.id)
        while True:
            still_open = campaign.trial(trial.id).state == "proposed"
            with self._turn:
                self._require_running()
                if not still_open:
                    self._left = 0
                    self._enter("proposing")
                    return None
                request = self._request
                refusal = self._refusal
                if not (request or refusal):
                    self._turn.wait(LOOK_AGAIN)
            if request:
                overrides = request.overridden is not None
                setting = Override(request.setting, request.overridden) if overrides else request.setting
                return Order(setting, waited=True)
            if refusal:
                campaign.withdraw(trial, str(refusal))
                return None

    @contextmanager
    def during(self, operator: RoomOperator, phase: operators.Phase) -> Iterator[None]:
        """Lets a stop end the driver's idle phases, and shows its moves."""
        with self._turn:
            if phase == "idle":
                self._require_running()
            begins_move = phase == "moving" and not self._mover
            if begins_move:
                self._mover = operator
                operator.halted |= self._halt_next_move
                self._announce()
        try:
            yield
        finally:
            if begins_move:
                with self._turn:
                    self._mover = None
                    self._announce()

    def request(self, trial: int, wish: Wish) -> None:
        """Takes an order for the shot that streams. A stop is not displaced by a later one."""
        with self._turn:
            if not (self.glimpse and self.glimpse.trial.id == trial):
                raise Conflict(f"This server is not following trial {trial}, or no longer, so it was not changed.")
            if ("abort" if wish == "stop" else "steer") not in self.glimpse.orders:
                raise Conflict(f"This machine cannot {wish} a shot.")
            self._wish = "stop" if self._wish == "stop" else wish

    def take_wish(self) -> Wish | None:
        with self._turn:
            wish, self._wish = self._wish, None
            return wish

    def follow(self, glimpse: Glimpse | None) -> None:
        with self._turn:
            self.glimpse = glimpse
            self._wish = self._wish if glimpse else None

    def hear(self, trial: Trial) -> None:
        self._log(run="shot", trial=trial.id, state=trial.state, warnings=self._warnings[-MAX_WARNINGS:])
        with self._turn:
            if self._request:
                self._request.ended = trial
            self._enter("starting" if self._phase == "starting" else "proposing")

    def _drive(self, operator: RoomOperator) -> None:
        error = None
        refused = held = False
        with collected_warnings() as self._warnings:
            try:
                with DrivenCampaign.open(self._file) as operator.campaign:
                    try:
                        operator.campaign.drive(operator, **self._options)
                    except ControlboError as trouble:
                        error = str(trouble)
                        with suppress(ControlboError):
                            held = operator.campaign.has_unacknowledged()
                            refused = bool(self._request and operator.campaign.was_refused(self._request.trial))
            except ControlboError as trouble:
                error = str(trouble)
            except BaseException as fault:  # the page must not go on showing a run that is gone
                traceback.print_exc()
                error = f"The run broke off ({type(fault).__name__}: {fault})."
            self._log(run="stopped", error=error, warnings=self._warnings)
        with self._turn:
            goes_on = not self._stopping
            self._error = error
            self._held = held and goes_on
            self._stopping = self._halt_next_move = False
            self._left = self._paused = 0
            if refused:
                self._warnings.append(f"That order fired nothing. {error}")
            self._enter("stopped")
            if refused and goes_on:  # the driver ends at an order that its own look at the gate refuses
                self.resume()

    def _waits_with(self, trial: int) -> bool:
        return (self._phase, self._trial) == ("waiting", trial) and not self._stopping and trial not in self._settling

    def _require_running(self) -> None:
        if self._stopping:
            self._halt_next_move = False
            raise Stopped

    def _end_run(self) -> None:
        self._stopping = self._phase != "stopped"
        self._left = self._paused = 0
        self._announce()

    def _report(self, error: str | None) -> None:
        """Replaces what was said of the machine before a move."""
        with self._turn:
            self._error = self._failed_move = error
            self._warnings = []

    def _enter(self, phase: Phase, trial: int | None = None) -> None:
        if self._request and phase != "firing":
            self._request.done.set()
            self._request = None
        self._turns += 1
        self._phase = phase
        self._trial = trial
        self._announce()

    def _announce(self) -> None:
        self._turn.notify_all()
        self._changed()
