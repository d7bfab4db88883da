"""What a campaign's own shots say of its critical constraints: which broke them, and where the machine is safe."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_

import numpy as np

from controlbo.phrasing import breaches
from controlbo.safety.rules import Setting, broken_rules, same_context, same_setting, todays_setting
from controlbo.safety.state import MachineState
from experiments_db.queries.trial_table import TrialTable
from experiments_db.vocabulary.columns import EXCLUDED, Columns
from experiments_db.vocabulary.problem import AT_LEAST, Problem
from experiments_db.vocabulary.records import Array, Trial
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


class Judgements:
    """Judges a campaign's shots, and keeps the verdicts of those that have not changed since."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._last: tuple[list[Trial], Array, list[JudgedShot]] = [], np.empty((0, 0)), []

    def of(self, table: TrialTable, columns: Columns) -> list[JudgedShot]:
        """Gives those that were fired, in order of time. `columns` is the history of the trials."""
        rows = table.in_time[table.facts["fired"][table.in_time]]
        if not len(rows):
            return []
        trials, problem = list(map(table.trials.__getitem__, rows.tolist())), self._problem
        # An imported log may change the readings of a trial that is itself the same.
        names = [
            name
            for name in (*problem.critical, *(name + AT_LEAST for name in problem.critical), EXCLUDED)
            if name in columns
        ]
        cells = np.array([columns[name][rows] for name in names], float).reshape(len(names), len(rows))
        earlier, earlier_cells, judged = self._last
        kept = [*map(is_, earlier, trials), False].index(False)
        if not np.array_equal(earlier_cells[:, :kept], cells[:, :kept], equal_nan=True):
            kept = 0
        new = {name: column[rows[kept:]] for name, column in columns.items()}
        judged = judged[:kept] + JudgedShot.of(problem, trials[kept:], new)
        self._last = trials, cells, judged
        return judged


@dataclass(frozen=True)
class SafetyRecord:
    """It is empty for a campaign without critical constraints."""

    problem: Problem
    shots: Sequence[JudgedShot] = ()  # those that were fired, in order of time
    acknowledged: Collection[int] = ()

    def with_shot(self, shot: JudgedShot) -> "SafetyRecord":
        return replace(self, shots=[*self.shots, shot])

    def violations(self) -> list[JudgedShot]:
        return list(self._violations)

    @cached_property
    def _violations(self) -> list[JudgedShot]:
        return [shot for shot in self.shots if shot.violation]

    def unacknowledged(self) -> list[JudgedShot]:
        return [shot for shot in self.violations() if shot.trial not in self.acknowledged]

    def violation_at(self, setting: Setting, context: Setting) -> JudgedShot | None:
        """Finds the latest violation at a setting, unless a shot there has since been safe in this context."""
        if not any(same_setting(self.problem, shot.setting, setting) for shot in self.violations()):
            return None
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
