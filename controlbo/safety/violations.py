"""What a campaign's own shots say of its critical constraints: which broke them, and where the machine is safe."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from controlbo.phrasing import breaches
from controlbo.safety.rules import Setting, broken_rules, same_context, same_setting, todays_setting
from controlbo.safety.state import MachineState
from experiments_db.vocabulary.columns import EXCLUDED, Columns
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial, in_order_of_time
from experiments_db.vocabulary.verdicts import constraint_verdicts


@dataclass(frozen=True)
class JudgedShot:
    """One that lacks a critical outcome, or that was excluded, is neither safe nor a violation: it is in doubt."""

    trial: int
    setting: Setting  # as commanded
    context: Setting
    safe: bool
    violation: str  # the bounds that it broke, in words, or else empty

    @classmethod
    def of(cls, problem: Problem, trials: Sequence[Trial], rows: Columns) -> list["JudgedShot"]:
        """Judges some trials, which `rows` has in the same order."""
        met, broke = constraint_verdicts(problem, rows, problem.critical)
        believed = rows[EXCLUDED] != 1 if EXCLUDED in rows else np.ones(len(trials), bool)
        judged = []
        for row, trial in enumerate(trials):
            violation = ""
            if broke[row] and believed[row]:
                cells = {name: column[[row]] for name, column in rows.items()}
                violation = breaches(problem, cells) or "a critical constraint was broken"
            safe = bool(met[row] and believed[row])
            judged.append(cls(trial.id, todays_setting(problem, trial.parameters), trial.context, safe, violation))
        return judged

    def announcement(self) -> str:
        return f"VIOLATION in trial {self.trial}: {self.violation}."


@dataclass(frozen=True)
class SafetyRecord:
    """It is empty for a campaign without critical constraints."""

    problem: Problem
    shots: Sequence[JudgedShot] = ()  # those that were fired, in order of time
    acknowledged: Collection[int] = ()

    @classmethod
    def of(
        cls, problem: Problem, trials: Sequence[Trial], columns: Columns, acknowledged: Collection[int]
    ) -> "SafetyRecord":
        """`columns` is the history of the trials."""
        fired = in_order_of_time([trial for trial in trials if trial.fired])
        if not fired:
            return cls(problem)
        rows = {name: column[[trial.id - 1 for trial in fired]] for name, column in columns.items()}
        return cls(problem, JudgedShot.of(problem, fired, rows), acknowledged)

    def with_shot(self, shot: JudgedShot) -> "SafetyRecord":
        return replace(self, shots=[*self.shots, shot])

    def violations(self) -> list[JudgedShot]:
        return [shot for shot in self.shots if shot.violation]

    def unacknowledged(self) -> list[JudgedShot]:
        return [shot for shot in self.violations() if shot.trial not in self.acknowledged]

    def violation_at(self, setting: Setting, context: Setting) -> JudgedShot | None:
        """Finds the latest violation at a setting, unless a shot there has since been safe in this context."""
        for shot in reversed(self.shots):
            if (shot.safe or shot.violation) and same_setting(self.problem, shot.setting, setting):
                if shot.violation:
                    return shot
                if same_context(self.problem, shot.context, context):
                    return None
        return None

    def known_safe(self, setting: Setting, context: Setting) -> bool:
        """Says whether a shot at a setting has been safe in this context, with no violation since."""
        there = [shot for shot in self.shots if shot.safe and same_setting(self.problem, shot.setting, setting)]
        in_context = any(same_context(self.problem, shot.context, context) for shot in there)
        return in_context and not self.violation_at(setting, context)

    def last_safe(self, context: Setting) -> JudgedShot | None:
        """Finds the latest safe shot at a setting that has no violation against it, and that the rules still allow.

        Shots in this context come first. Where the context never repeats, one in another is the best there is.
        """
        safe = [shot for shot in reversed(self.shots) if shot.safe]
        safe.sort(key=lambda shot: not same_context(self.problem, shot.context, context))
        for shot in safe:
            if not (self.violation_at(shot.setting, context) or broken_rules(self.problem, shot.setting, context)):
                return shot
        return None

    def danger(self, machine: MachineState) -> JudgedShot | None:
        """Finds the shot, a violation or one in doubt, that the machine has not come back from."""
        for setting in (machine.setting, *machine.alternatives):
            if shot := self.violation_at(setting, machine.context):
                return shot
        if not self.shots or self.shots[-1].safe or machine.moved_since_shot:
            return None
        # A shot without a verdict does not spoil a setting that was safe before, nor the start.
        at_start = same_setting(self.problem, machine.setting, self.problem.start)
        vouched_for = at_start or self.known_safe(machine.setting, machine.context)
        return None if machine.certain and vouched_for else self.shots[-1]
