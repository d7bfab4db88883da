"""The one gate. Each setting that is fired, moved to or offered as the next shot passes it at that moment.

It fails closed: whatever keeps it from judging a setting is a reason against that setting.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from controlbo.results import Reason, Verdict
from controlbo.safety.risk import NOTABLE_RISK, Risk
from controlbo.safety.rules import Setting, broken_rules, same_setting
from controlbo.safety.state import MachineState
from controlbo.safety.violations import SafetyRecord
from experiments_db.vocabulary.errors import ControlboError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial

if TYPE_CHECKING:
    import pandas as pd

HOW_TO_GET_INSIDE = (
    "Widen the bounds for a moment, and `apply` a setting inside the new ones. Or move the machine by hand, and say "
    "where it is with `moved`."
)

Firer = Literal["person", "driver"]


@dataclass(frozen=True)
class Gate:
    """The campaign file, the history and the machine's state at one moment. What is slow to get is a function."""

    problem: Problem
    machine: MachineState
    record: SafetyRecord
    history: Callable[[], pd.DataFrame]  # the shots that count, of every dataset that is learned from
    listed: Callable[[], Container[Setting] | None]  # the candidates, if the campaign has any
    used_up: Callable[[], Container[Setting]]  # the settings that may not be repeated
    risks: Callable[[Setting], Callable[[Setting], Risk]] | None  # by context, then by setting. None in a comparison
    declared_at: Callable[[int], Setting]  # by trial, the campaign file that it was proposed under
    logged: Callable[[], Mapping[int, str]]  # by waiting trial, the imported shot which shows that it was fired

    def at(self, machine: MachineState) -> Gate:
        return replace(self, machine=machine)

    def under(self, problem: Problem) -> Gate:
        return replace(self, problem=problem)

    def shot(self, setting: Setting, context: Setting, firer: Firer) -> Verdict:
        """Judges a setting as the next shot."""
        if broken := broken_rules(self.problem, setting, context):
            return Verdict([Reason("declaration", text) for text in broken])
        reasons = [*self._too_far(setting), *self.position_unknown(firer), *self._not_on_offer(setting)]
        if firer == "driver" and self.risks and (unseen := self.record.unacknowledged()):
            trials = listing(shot.trial for shot in unseen)
            reasons.append(Reason("acknowledgement", f"nobody has acknowledged the violation in trial {trials}"))
        for trial, shot in self.logged().items() if firer == "driver" and self.problem.critical else ():
            text = f"trial {trial} was fired as {shot}, and its result was never told. `tell` or `abandon` it"
            reasons.append(Reason("acknowledgement", text))
        risk = self._risk(setting, context)
        return Verdict(reasons + self._against(risk, unattended=firer == "driver"), risk.probability)

    def proposal(self, trial: Trial, firer: Firer, context: Setting | None = None) -> Verdict:
        """Judges a stored proposal as the next shot, in its own context or in one that was observed since."""
        context = trial.context if context is None else context
        if context.keys() != self.problem.context.keys():
            return Verdict([Reason("declaration", "it does not have today's context")])
        verdict = self.shot(trial.parameters, context, firer)
        if any(reason.rule == "declaration" for reason in verdict.reasons):
            return verdict
        reasons = [*verdict.reasons, *self._outdated(trial)]
        if shot := self.logged().get(trial.id):
            reasons.append(Reason("repeats", f"it has been fired already, as {shot}"))
        return replace(verdict, reasons=reasons)

    def replan(self, trial: Trial, setting: Setting, frozen: float, firer: Firer) -> Verdict:
        """Judges a setting as the new plan of a shot under way, whose first `frozen` seconds must stay as they are."""
        problem, old = self.problem, trial.parameters | trial.context
        whole = trial.context.keys() == problem.context.keys() and problem.conditions.is_whole(trial.parameters)
        if not whole or trial.waveforms != problem.waveform_points(old):
            return Verdict([Reason("outdated", "its inputs or [waveforms] have changed since it was proposed")])
        verdict = self.shot(setting, trial.context, firer)
        if any(reason.rule == "declaration" for reason in verdict.reasons):
            return verdict
        shaping, new = problem.inputs_of(problem.curves), {**old, **setting}
        past = [name for name, value in setting.items() if value != old.get(name) and name not in shaping]
        past += [name for name, waveform in problem.curves.items() if not waveform.keeps_past(old, new, frozen)]
        text = f"it would change {listing(past)} in the first {problem.time_in_words(frozen)}, which are over"
        return replace(verdict, reasons=verdict.reasons + [Reason("past", text)] * bool(past))

    def destination(self, setting: Setting, context: Setting) -> Verdict:
        """Judges a setting as one to leave the machine at. Each step of the way is judged by `step`."""
        if broken := broken_rules(self.problem, setting, context):
            return Verdict([Reason("declaration", text) for text in broken])
        if self.record.known_safe(setting, context):
            return Verdict([])
        if same_setting(self.problem, setting, self.problem.start):  # the user's word holds until a shot refutes it
            return Verdict(self._against(self._risk(setting, context, modelled=False), unattended=True))
        risk = self._risk(setting, context)
        return Verdict(self._against(risk, unattended=True), risk.probability)

    def step(self, setting: Setting) -> Verdict:
        """Judges a setting as the next step of a move. It asks nothing of the database."""
        if broken := broken_rules(self.problem, setting, self.machine.context):
            return Verdict([Reason("declaration", text) for text in broken])
        reasons = [*self._too_far(setting), *self.position_unknown(None)]
        if objection := self._measured_violation(setting, self.machine.context):
            reasons.append(Reason("risk", objection))
        return Verdict(reasons)

    def position_unknown(self, firer: Firer | None) -> list[Reason]:
        """Objects to any shot, or without a `firer` to any move, if `max_change` has nothing to count from.

        The first shot on a machine without a past may go anywhere. A person, who can see the machine, may go by the
        last imported shot.
        """
        evidence = self.machine.evidence
        if (firer and evidence == "none") or (firer == "person" and evidence == "import"):
            return []
        known = {} if evidence == "import" else self.machine.setting
        lacking = [name for name, one in self.problem.parameters.items() if one.max_change and name not in known]
        if not lacking:
            return []
        text = f"max_change cannot be kept, since nothing says where {listing(lacking)} is now."
        if evidence == "import":
            text += f" The last imported shot had {self.machine.values()}."
        return [Reason("position", f"{text} Say where the machine is with `moved`, or give a `start`")]

    @property
    def _critical(self) -> str:
        return f"the critical constraint on {listing(self.problem.critical)}"

    def _too_far(self, setting: Setting) -> list[Reason]:
        return [Reason("max_change", text) for text in self.machine.too_far(self.problem, setting)]

    def _not_on_offer(self, setting: Setting) -> list[Reason]:
        try:
            listed = self.listed()
        except ControlboError as error:
            return [Reason("candidates", str(error).rstrip("."))]
        if listed is not None and setting not in listed:
            return [Reason("candidates", "it is not among the candidates")]
        if setting in self.used_up():
            return [Reason("repeats", "it has a result already, and repeats are not allowed")]
        return []

    def _against(self, risk: Risk, unattended: bool) -> list[Reason]:
        """A search may propose a shot with a notable risk, where no setting is safer. A person must decide on that."""
        if unattended and not risk.objections and (risk.probability or 0) > NOTABLE_RISK:
            text = f"it has a probability of {risk.probability:.0%} to break {self._critical}, and no setting is safer"
            return [Reason("notable risk", text)]
        return [Reason("risk", text) for text in risk.objections]

    def _measured_violation(self, setting: Setting, context: Setting) -> str | None:
        shot = self.record.violation_at(setting, context)
        return f"trial {shot.trial} broke a critical constraint there" if shot else None

    def _risk(self, setting: Setting, context: Setting, modelled: bool = True) -> Risk:
        if not (self.problem.critical and self.risks):
            return Risk()
        from controlbo.safety.working_point import require_sound, wants_measuring, working_point

        if objection := self._measured_violation(setting, context):
            return Risk(None, [objection])
        try:
            # No model knows the working point before it has been measured, so the user's word counts.
            history = self.history()
            point = working_point(self.problem, history)
            if point and same_setting(self.problem, setting, point):
                require_sound(self.problem, history, point)
                if not modelled or wants_measuring(self.problem, history[history["state"] != "proposed"], point):
                    return Risk()
            return self.risks(context)(setting)
        except ControlboError as error:
            return Risk(None, [f"its risk cannot be judged. {str(error).rstrip('.')}"])

    def _outdated(self, trial: Trial) -> Iterator[Reason]:
        """What was said of a proposal must still hold: its waveforms, and its probability to meet the constraints."""
        try:
            waveforms = self.problem.waveform_points(trial.parameters | trial.context)
        except ControlboError:
            waveforms = None
        if trial.waveforms != waveforms:
            yield Reason("outdated", "[waveforms] has changed since it was proposed")
        if "feasible" not in trial.prediction and "outcomes" not in trial.prediction:
            return
        if (then := self.declared_at(trial.id).get("outcomes")) is None:
            return
        for name, outcome in self.problem.outcomes.items():
            for side, bound in outcome.edges:
                earlier = then.get(name, {}).get("at_least" if side > 0 else "at_most")
                if earlier is None or side * (bound - earlier) > 0:
                    yield Reason("outdated", f"the constraint on {name} has been tightened since it was proposed")
