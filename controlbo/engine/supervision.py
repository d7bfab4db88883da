"""What a run does between its shots and after them: it meets violations, knows when to stop, and leaves the machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from adapters.protocols import Interlocked
from controlbo.engine.driver import Watch
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.moving import HOW_TO_ENABLE, Mover
from controlbo.methods.protocols import GAIN
from controlbo.phrasing import counted
from controlbo.safety.gate import Gate
from controlbo.safety.retreat import Destination, not_back, way_back
from controlbo.safety.violations import JudgedShot
from experiments_db.storage.events import ACKNOWLEDGED
from experiments_db.storage.trials import event
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError, listing, warn
from experiments_db.vocabulary.records import Result, Trial

if TYPE_CHECKING:
    import pandas as pd

FINISHES = ("start", "best")
GAIN_COLUMN = "shot.expected_gain"  # for `until` alone
HOW_TO_GO_ON = "Check the machine, `acknowledge` the violation, and run again."


@dataclass
class Supervisor(Watch):
    mover: Mover
    destination: Callable[[str], Destination]  # of "start" or "best"
    finish: str | None
    max_violations: int
    until: str | None
    needs_way_back: bool  # False for a simulator, or where the campaign file does without one
    _violations: dict[int, JudgedShot] = field(default_factory=dict)  # that this run has announced, by trial
    _danger: JudgedShot | None = None  # the shot that the machine has not come back from
    _trouble: ControlboError | None = None  # on the way back. It ends the run once the result is stored

    def check(self, fires: bool) -> None:
        """Refuses, before the machine is touched, what could not be done after a shot."""
        if self.finish not in (None, *FINISHES):
            raise InputError(f"`finish=` must be start or best, not {self.finish!r:.60}.")
        if self.finish:
            self.mover.require_able("`finish=`")
        if self.finish == "start":
            self.destination("start")
        if fires:
            self._require_way_back()
        if self.until is not None:
            self._reached(None)

    def _require_way_back(self) -> None:
        critical = self.mover.keeper().problem.critical
        if critical and self.needs_way_back and not self.mover.able:
            raise InputError(
                f"This adapter cannot set the machine back after a violation of {listing(critical)}. {HOW_TO_ENABLE} "
                "If the machine keeps no setting between shots, put `way_back = false` at the top of the campaign file."
            )
        if critical and isinstance(self.mover.adapter, Interlocked):
            self.mover.adapter.require_way_back()

    def before_proposal(self) -> None:
        """Makes sure of where the machine is, and that no violation stands. Anyone may have changed either."""
        self._require_way_back()
        self._locate()
        gate = self.mover.keeper().gate()
        for shot in gate.record.unacknowledged():
            self._announce(shot)
        self._go_back(gate)
        if unseen := gate.record.unacknowledged():
            trials = listing(shot.trial for shot in unseen)
            raise InputError(f"Trial {trials} broke a critical constraint, so nothing more is fired. {HOW_TO_GO_ON}")
        if gate.machine.step_broke_off:
            self.mover.take_back()

    def before_firing(self) -> None:
        self._locate()

    def _locate(self) -> None:
        """Reads the machine, if any rule depends on where it is."""
        problem = self.mover.keeper().problem
        if problem.critical or any(parameter.max_change for parameter in problem.parameters.values()):
            self.mover.locate()

    def after_result(
        self,
        keeper: Gatekeeper,
        gate: Gate,
        trial: Trial,
        result: Result,
        journaled: bool,
        before_move: Callable[[], None],
    ) -> None:
        """Goes back before the database is asked to take the result, since that may be locked or away."""
        with suppress(ControlboError):  # then the machine cannot be moved, but the shot is still judged
            keeper = self.mover.keeper()
        if not (keeper.problem.critical and replace(trial, reason=result.failed).fired):
            return
        shot = keeper.judge(trial, result)
        self._announce(shot)
        self._danger = None if shot.safe else shot
        if shot.safe or not journaled:
            return
        try:
            gate = gate if gate.problem is keeper.problem else keeper.gate()
            gate = replace(gate, machine=gate.machine.after_shot(trial), record=gate.record.with_shot(shot))
            before_move()
            self._go_back(gate, at_once=True)
        except ControlboError as error:
            self._trouble = error

    def after_storing(self, trial: Trial) -> None:
        try:
            keeper = self.mover.keeper()
            if keeper.problem.critical and not self._trouble:
                gate = keeper.gate()
                for shot in gate.record.unacknowledged():
                    self._announce(shot)
                self._go_back(gate)
        except ControlboError as error:
            self._trouble = error

    def watch(self, shots: Iterable[Trial]) -> list[Trial]:
        """Takes `shots` from a driver until there is a reason to stop, and then leaves the machine as was asked."""
        ended: list[Trial] = []
        try:
            try:
                self._take(shots, ended)
            except BaseException as error:
                if not isinstance(error, StoreError):
                    self._look_again()
                changed = ended or self.mover.steps or not isinstance(error, InputError)
                if changed or (self._danger and self._danger.violation):
                    self._leave_after_trouble(finish=bool(changed))
                raise
            self._look_again()
            self._leave()
        except ControlboError as error:
            raise self._final(error, ended) from error.__cause__
        finally:
            if self._danger and self._danger.violation:
                warn(not_back(self._danger))
        return ended

    def _look_again(self) -> None:
        """Sees, as a run ends, whether an edit or an amendment has left the machine at a violation."""
        with suppress(ControlboError):
            keeper = self.mover.keeper()
            record = keeper.record()
            for shot in record.unacknowledged():
                self._announce(shot)
            self._danger = record.danger(keeper.machine())

    def _final(self, error: ControlboError, ended: list[Trial]) -> ControlboError:
        """Completes the error that ends a run, with what has become of the machine."""
        parts, kind = [str(error)], type(error)
        if isinstance(error, InputError) and (ended or self.mover.steps):  # which promises that nothing changed
            parts.insert(0, f"The run stopped after {counted(len(ended), 'shot')}.")
            kind = ControlboError
        if self._danger:
            parts.append(not_back(self._danger))
            self._danger = None
        elif self._violations and self.mover.steps:
            parts.append("The machine has been put back at a safe setting.")
        return error if len(parts) == 1 else kind(" ".join(parts))

    def _take(self, shots: Iterable[Trial], ended: list[Trial]) -> None:
        violations = 0
        for trial in shots:
            ended.append(trial)
            if self._trouble:
                raise self._trouble
            if trial.id in self._violations:
                violations += 1
                if violations == self.max_violations:
                    raise ControlboError(f"The run stopped at {counted(violations, 'violation')}. {HOW_TO_GO_ON}")
                # Whoever allowed more violations has accepted this one.
                self.mover.keeper().log.commit([event(ACKNOWLEDGED, trials=[trial.id])])
            if self.until is not None and self._reached(trial):
                break

    def _announce(self, shot: JudgedShot) -> None:
        if shot.violation and shot.trial not in self._violations:
            self._violations[shot.trial] = shot
            warn(shot.announcement())

    def _go_back(self, gate: Gate, at_once: bool = False) -> None:
        """Moves to the last safe setting, if the machine is still where a shot may not have been safe."""
        self._danger = gate.record.danger(gate.machine)
        if not (self._danger and self.mover.able):
            return
        if not self.mover.operator.may_move:
            raise InputError("Only an order moves the machine: start the run, or put it at the last safe setting.")
        if at_once:
            self.mover.go_back_at_once(way_back(gate), gate)
        else:
            self.mover.go(way_back(gate), way_back=True)
        self._danger = None

    def _reached(self, trial: Trial | None) -> bool:
        """Says whether the condition holds of this trial. Without one, it is only checked for mistakes."""
        from experiments_db.queries.filters import select

        if not (self.until or "").strip():
            raise InputError('`until=` needs a condition, such as "gain > 4".')
        keeper = self.mover.keeper()
        gains = keeper.log.memory(len(keeper.log.all())).get(GAIN) or {}
        shots: pd.DataFrame = keeper.stored.frame([keeper.log.campaign], own=keeper.log.campaign)
        latest = shots[shots["shot"] == (trial.id if trial else 0)]
        latest = latest.assign(**{GAIN_COLUMN: next(iter(gains.values()), math.nan)})
        return not select(latest, keeper.problem, self.until).empty

    def _leave_after_trouble(self, finish: bool) -> None:
        """Tries the way back once more, and then the finish. The first trouble is the one to raise."""
        try:
            if self._danger and self.mover.operator.may_move and not self.mover.operator.halted:
                self._go_back(self.mover.keeper().gate())
        except ControlboError as error:
            if str(error) != str(self._trouble):
                warn(f"The machine was not put at a safe setting. {error}")
        try:
            if finish:
                self._leave()
        except ControlboError as error:
            warn(f"The machine was not put at {self.finish}. {error}")

    def _leave(self) -> None:
        if not self.finish or self.mover.operator.halted or not self.mover.operator.may_move:
            return
        start = self.mover.keeper().problem.start  # which takes up any edit of the file
        try:
            destination = self.destination(self.finish)
        except InputError as error:
            if self.finish == "start" or not start:
                raise
            warn(f"There is no best setting, so the machine goes to the start. {error}")
            destination = self.destination("start")
        self.mover.go(destination)
        self._danger = None
