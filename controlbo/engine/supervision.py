"""What a run does between its shots and after them: it meets violations, knows when to stop, and leaves the machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controlbo.engine.moving import HOW_TO_ENABLE, Destination, Mover
from controlbo.engine.position import standing_at
from controlbo.engine.violations import last_safe_trial, last_shot_in_doubt, warn_of_violation
from controlbo.phrasing import counted
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import ControlboError, InputError, listing, warn
from experiments_db.vocabulary.records import Trial
from experiments_db.vocabulary.verdicts import constraint_verdicts

if TYPE_CHECKING:
    import pandas as pd

FINISHES = ("start", "best")
GAIN = "shot.expected_gain"  # a column for `until` alone


@dataclass(frozen=True)
class Supervisor:
    mover: Mover
    own_shots: Callable[[], pd.DataFrame]
    destination: Callable[[str], Destination]  # of "start" or "best"
    finish: str | None
    max_violations: int
    until: str | None

    def check(self) -> None:
        """Refuses, before the first shot, what could not be done after it."""
        problem = self.mover.planner().problem
        if self.finish not in (None, *FINISHES):
            raise InputError(f"--finish must be start or best, not {self.finish!r:.60}.")
        if self.finish:
            self.mover.require_able("--finish")
        if self.finish == "start":
            self.destination("start")
        if problem.critical and not self.mover.able:
            warn(
                f"This adapter cannot set the machine back after a violation of {listing(problem.critical)}. "
                f"{HOW_TO_ENABLE}"
            )
        if self.until is not None:
            self._reached(None)

    def prepare(self) -> None:
        """Before the first shot. With a working point, `max_change` counts from where the machine really is."""
        planner = self.mover.planner()
        if planner.problem.start or planner.log.last_move():
            self.mover.find()

    def watch(self, shots: Iterable[Trial]) -> list[Trial]:
        """Takes `shots` from a driver until there is a reason to stop, and then leaves the machine as was asked."""
        ended: list[Trial] = []
        try:
            self._take_and_leave(shots, ended)
        except InputError as error:
            if ended:  # an InputError promises that nothing changed
                raise ControlboError(f"The run stopped after {counted(len(ended), 'shot')}. {error}") from error
            raise
        return ended

    def _take_and_leave(self, shots: Iterable[Trial], ended: list[Trial]) -> None:
        try:
            self._take(shots, ended)
        except BaseException:
            for move, where in ((self._go_back, "a safe setting"), (self._leave, self.finish)):
                try:
                    move()
                except ControlboError as error:  # the first trouble is the one to raise
                    warn(f"The machine was not put at {where}. {error}")
            raise
        self._leave()

    def _take(self, shots: Iterable[Trial], ended: list[Trial]) -> None:
        violations = 0
        for trial in shots:
            ended.append(trial)
            if trial.fired and self.mover.planner().problem.critical:
                violations += self._met_with_care(trial)
            if violations == self.max_violations:
                raise ControlboError(
                    f"The run stopped at {counted(violations, 'violation')}. "
                    "`status` says where the machine was left. Check it, and run again."
                )
            if self.until is not None and self._reached(trial):
                break

    def _met_with_care(self, trial: Trial) -> bool:
        """Goes back unless the shot is known to have been safe. Gives whether it is known to have been a violation."""
        from controlbo.safety.working_point import require_sound, working_point

        planner, shots = self.mover.planner(), self.own_shots()
        problem, latest = planner.problem, shots[shots["shot"] == trial.id]
        if constraint_verdicts(problem, latest, problem.critical).met.all():
            return False
        broke = warn_of_violation(problem, latest)
        self._go_back()
        history = usable(planner.history())
        require_sound(problem, history, working_point(problem, history))
        return broke

    def _go_back(self) -> None:
        """To the last safe setting, if the machine still stands at a shot that may not have been safe."""
        from controlbo.safety.working_point import working_point

        planner = self.mover.planner()
        if not (planner.problem.critical and self.mover.able):
            return
        problem, trials, history = planner.problem, planner.log.all(), usable(planner.history())
        if not (shot := standing_at(trials, planner.log.last_move())) or not last_shot_in_doubt(problem, history):
            return
        if safe := last_safe_trial(problem, self.own_shots(), trials):
            self.mover.go(safe.parameters, f"the setting of trial {safe.id}, the last that was safe")
        elif (point := working_point(problem, history)) and point != shot.parameters:
            self.mover.go(point, "the working point")

    def _reached(self, trial: Trial | None) -> bool:
        """Whether the condition holds of this trial. Without one, it is only checked for mistakes."""
        from experiments_db.queries.filters import select

        if not (self.until or "").strip():
            raise InputError('--until needs a condition, such as "gain > 4".')
        planner, shots = self.mover.planner(), self.own_shots()
        first_gain = next(iter((planner.expected_gain() or {}).values()), math.nan)
        latest = shots[shots["shot"] == (trial.id if trial else 0)].assign(**{GAIN: first_gain})
        return not select(latest, planner.problem, self.until).empty

    def _leave(self) -> None:
        if not self.finish:
            return
        try:
            destination = self.destination(self.finish)
        except InputError as error:
            if not self.mover.planner().problem.start:
                raise
            warn(f"There is no best setting, so the machine goes to the start. {error}")
            destination = self.destination("start")
        self.mover.go(*destination)
