"""Records what people tell: results of trials, and shots that nobody asked for.

A person can say a thing again, so any doubt refuses it. Saying the same twice changes nothing, and saying more fills
what was missing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlbo.engine import interventions
from controlbo.engine.planner import AlreadySettled, Planner, already_settled
from controlbo.engine.retelling import REPLACED_BY, TOLD_LATER, Retelling
from controlbo.phrasing import spanned
from controlbo.results import FilePreview
from controlbo.safety.retreat import not_back
from controlbo.safety.rules import broken_by_part, todays_setting
from experiments_db.queries.history import History
from experiments_db.queries.identity import Told, equal
from experiments_db.queries.trial_table import trial_row
from experiments_db.queries.unfinished import as_stopped
from experiments_db.storage.trials import Change, amended, ended, proposed
from experiments_db.vocabulary.columns import NOTE, REASON, TRACE
from experiments_db.vocabulary.entries import (
    checked_failure,
    checked_parameters,
    checked_result,
    require_known,
    whole_setting,
    with_declared_names,
)
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import SEM, Problem
from experiments_db.vocabulary.records import ENDED, OPEN, Result, State, Trial, means_not_fired

if TYPE_CHECKING:
    from controlbo.engine.shot_files import ShotFile

ADDED = "Added by hand."
DOUBTS_SHOWN = 10
SLIP = 5  # widths of the 95% interval beyond it, which is about 20 standard deviations
AS_GUESSED = 0.1  # of a range: an observed reply that is further from the guess may lie past a jump


@dataclass(frozen=True)
class Recorder:
    planner: Planner
    history: History
    require_over: Callable[[Trial], None]  # refuses a running trial whose own result may still come
    when: datetime | None = None  # when the shots were fired, for those that do not say

    def tell(
        self, number: int, told: Result, partial: bool, file: ShotFile | None = None, replacing: bool = False
    ) -> Trial:
        """What is `told` wins over what the shot's `file` gives. That may be `replacing` the one that the trial has.

        A shot that was stopped has the reason for that as `told.failed`.
        """
        problem, log = self.planner.problem, self.planner.log
        if replacing and file is None:
            raise InputError("`replace=True` is for a file, which `file=` names. To correct a value, use `amend`.")
        asked, extras = log.get(number), dict[str, Any]()
        cut = bool(told.failed or (asked.state in OPEN and interventions.stop_reason(asked)))
        if replacing and told.failed:
            raise InputError("`replace=True` takes a whole shot's file. To correct a stopped one, use `amend`.")
        if file is not None:
            told, extras = self._with_file(asked, told, file, partial, cut)
        if asked.state in OPEN:
            told = replace(
                told, failed=interventions.stop_reason(interventions.settled(problem, asked, told)) or told.failed
            )
        if told.failed:
            result = as_stopped(problem, asked, checked_failure(problem, asked, told))
        else:
            result = checked_result(problem, asked, told, partial)
        result = replace(result, outcomes={**result.outcomes, **extras})
        state: State = "stopped" if told.failed else "completed"
        if replacing and asked.state in ENDED:
            self._replace(asked.id, result, REPLACED_BY + Path(_file_name(file)).name.encode(errors="replace").decode())
        else:
            self.commit(lambda trials: self.changes(trials[asked.id - 1], state, result))
        if file is not None:
            for doubt in _other_setting(
                problem, replace(asked, parameters=asked.parameters | dict(result.fired)), result
            ):
                warn(f"{doubt} If it is another shot's, tell the right one with `replace=True`.")
        self.warn_about([asked.id])
        return log.get(number)

    def preview(self, number: int, file: ShotFile, machine: int | None, fired: Mapping[str, Any]) -> FilePreview:
        """Gives what a file would tell of a trial, and what speaks against its being that trial's."""
        problem, log = self.planner.problem, self.planner.log
        trial = log.get(number)
        result, extras = self._with_file(trial, Result(machine=machine), file, partial=True)
        again = Retelling(problem, log, trial, replace(result, outcomes={**result.outcomes, **extras}))
        commanded = replace(trial, parameters=trial.parameters | checked_parameters(problem, fired))
        doubts = _other_setting(problem, commanded, result)
        if others := sorted({other.id for other in self._labelled(result)} - {trial.id}):
            doubts.append(f"Trial {listing(others)} has the file's shot number or key.")
        return {
            "trial": trial.id,
            "machine": result.machine,
            "key": result.key,
            "outcomes": dict(again.result.outcomes),
            "at_least": list(result.at_least),
            "measured": dict(result.measured),
            "traces": {
                name: {"samples": len(own.time), "start": float(own.time[0]), "end": float(own.time[-1])}
                for name, own in result.traces.items()
            },
            "missing": [name for name in problem.required(trial.wanted) if name not in result.outcomes],
            "differing": again.other_values() + [TRACE + name for name in again.other_traces()],
            "doubts": doubts,
        }

    def add(self, values: Mapping[str, Any], told: Result, partial: bool) -> Trial:
        """`values` holds parameters, context and outcomes. A shot that a trial has already stands for that trial."""
        problem, log, numbers = self.planner.problem, self.planner.log, list[int]()
        require_known(
            (str(name).removesuffix(SEM) for name in values), problem.names, "a parameter, a context or an outcome"
        )
        own = self.own_trial({name: value for name, value in values.items() if name in problem.inputs})
        told = replace(told, outcomes={name: value for name, value in values.items() if name not in problem.inputs})
        if problem.bilevel:
            own = replace(own, wanted=[name for name in told.outcomes if name in problem.outcomes])
        result = checked_result(problem, own, told, partial)

        def plan(trials: Sequence[Trial]) -> list[Change]:
            keyed = (trial for trial in trials if result.key and trial.key == result.key)
            known = next(keyed, None) or self.same_shot(own, result)
            numbers[:] = [known.id if known else len(trials) + 1]
            if known:
                other = {
                    key: cell for key, cell in own.parameters.items() if not equal(cell, known.parameters.get(key))
                }
                try:
                    return self.changes(known, "completed", replace(result, fired=other))
                except AlreadySettled as refusal:
                    refusal.args = (f"{refusal} If it is another shot, give it a number or a key of its own.",)
                    raise
            return self.addition(replace(own, id=numbers[0]), "completed", result)

        self.commit(plan)
        self.warn_about(numbers)
        return log.get(numbers[0])

    def fail(self, number: int, told: Result) -> Trial:
        """Records a shot without a result, with the setting that was fired and what it did give."""
        problem, log = self.planner.problem, self.planner.log
        asked = log.get(number)
        result = checked_failure(problem, asked, told)
        self.commit(lambda trials: self.changes(trials[asked.id - 1], "failed", result))
        self.warn_about([asked.id])
        return log.get(number)

    def own_trial(self, inputs: Mapping[str, Any]) -> Trial:
        """A trial, yet without a number, for a setting that a person chose."""
        problem = self.planner.problem
        setting = checked_parameters(problem, {name: inputs[name] for name in problem.parameters if name in inputs})
        setting = whole_setting(problem, setting)
        context = self.planner.context({name: inputs[name] for name in problem.context if name in inputs})
        reply = {name: setting[name] for name in problem.observed}
        return Trial(0, setting, context, problem.wanted, {"note": ADDED}, measured=reply, _chooser="person")

    def same_shot(self, trial: Trial, result: Result, *, agreeing: bool = False) -> Trial | None:
        """Finds another trial with the result's label and setting, and if it must be `agreeing` with its outcomes."""
        labelled = replace(trial, outcomes=dict(result.outcomes), machine=result.machine, key=result.key)
        row = trial_row(labelled) | dict(result.fired)
        for other in self._labelled(result):
            told = Told(self.planner.problem, other, trial_row(other))
            same = other.id != trial.id and told.shares_label(row) and not told.other_setting(row)
            if same and (told.same_results(row) or not agreeing):
                return other
        return None

    def addition(self, own: Trial, state: State, result: Result) -> list[Change]:
        planner = self.planner
        memory = planner.log.memory(len(planner.log.all()))
        return [proposed(own, memory, planner.settings(), "measured"), ended(own, state, self._dated(result))]

    def changes(self, trial: Trial, state: State, result: Result) -> list[Change]:
        """What it takes for the record to hold a checked result. Raises `AlreadySettled` if it holds another."""
        problem, log = self.planner.problem, self.planner.log
        original = log.unamended(trial.id)
        if trial.state in OPEN:
            if state == "abandoned" and trial.state == "running":
                raise already_settled(trial)
            self.require_over(trial)
            if trial.state == "proposed" and (known := self.same_shot(trial, result, agreeing=True)):
                raise InputError(
                    f"That shot is recorded already, as trial {known.id}. If trial {trial.id} stood for it, `abandon` "
                    "that. If it is another shot, give its own number or key."
                )
            # A note that the open trial was given is an amendment, and would hide the newer one.
            renewed = self.note(trial, result.note) if trial.note else []
            original = interventions.settled(problem, original, result)
            interventions.warn_of_doubt(original)
            return [ended(original, state, self._dated(result)), *renewed]
        if state not in (trial.state, original.state):
            raise already_settled(trial)
        changes = [] if state == "abandoned" else Retelling(problem, log, trial, result).additions()
        if state == trial.state == "failed" and not trial.fired and not means_not_fired(result.failed):
            changes.append(amended(original, {REASON: trial.reason}, {REASON: result.failed}, TOLD_LATER))
        return changes + (self.note(trial, result.note) if result.note != original.note else [])

    def note(self, trial: Trial, note: str | None) -> list[Change]:
        if note in (None, trial.note):
            return []
        return [amended(self.planner.log.unamended(trial.id), {NOTE: trial.note}, {NOTE: note}, TOLD_LATER)]

    def commit(self, plan: Callable[[Sequence[Trial]], list[Change]]) -> list[Change]:
        """Makes all the planned changes or none. It plans again if another process came first."""
        log = self.planner.log
        while (changes := plan(log.all())) and not log.commit(changes):
            log.catch_up()
        return changes

    def warn_about(self, numbers: Sequence[int]) -> None:
        """Of what is odd in trials that were just recorded. It has happened, so it is kept all the same."""
        problem, trials = self.planner.problem, self.planner.log.all()
        holders: dict[tuple[str, Any], list[int]] = {}
        for trial in trials:
            for own in ("machine", "key"):
                holders.setdefault((own, getattr(trial, own)), []).append(trial.id)
        for trial in (trials[number - 1] for number in numbers):
            if trial._chooser == "person" and (
                broken := broken_by_part(problem, todays_setting(problem, trial.parameters))
            ):
                warn(f"Trial {trial.id} is recorded as it was fired, though it breaks a rule: {listing(broken)}.")
            for label, own in (("the machine's shot", "machine"), ("the key", "key")):
                value = getattr(trial, own)
                if value is not None and (twins := [other for other in holders[own, value] if other != trial.id]):
                    warn(f"Trial {trial.id} has {label} {value}, and so has trial {listing(twins)}.")
            if (
                problem.bilevel
                and trial.state == "completed"
                and not trial.proposed
                and _replied_as_guessed(problem, trial)
            ):
                _warn_of_slips(trial)
        doubts = self.history.twins(self.planner.log.campaign).doubts
        warn_of_doubts([text for twin, text in doubts.items() if twin.trial in numbers])
        self.announce_violations(numbers)

    def announce_violations(self, numbers: Collection[int]) -> None:
        """Says which of some trials broke a critical constraint, and whether the machine is still there."""
        record = self.planner.keeper.record()
        for shot in record.violations():
            if shot.trial in numbers:
                still_there = record.danger(self.planner.keeper.machine()) == shot
                advice = f" {not_back(shot)} Put it back by hand, or with `apply('safe')`." if still_there else ""
                warn(shot.announcement() + advice)

    def _dated(self, result: Result) -> Result:
        return replace(result, when=result.when or self.when)

    def _labelled(self, result: Result) -> list[Trial]:
        """Lists the trials that have the result's key or its machine's number."""
        if not (labels := [label for label in (result.key, result.machine) if label is not None]):
            return []
        with self.planner.log.reading() as connection:
            labelled = self.planner.log.read(connection).labelled
        return [trial for label in labels for trial in labelled.get(label, ())]

    def _replace(self, number: int, result: Result, reason: str) -> None:
        kept = list[str]()

        def plan(trials: Sequence[Trial]) -> list[Change]:
            again = Retelling(self.planner.problem, self.planner.log, trials[number - 1], result)
            kept[:] = again.kept()
            return again.replacement(reason) + self.note(again.trial, result.note)

        if self.commit(plan) and kept:
            warn(f"Trial {number} keeps its {listing(kept)}, as told or corrected by hand. `amend` what was wrong.")

    def _with_file(
        self, asked: Trial, told: Result, file: ShotFile, partial: bool, cut: bool = False
    ) -> tuple[Result, dict[str, Any]]:
        """The result, and the file's undeclared values."""
        from controlbo.engine.shot_files import read_shot

        problem = self.planner.problem
        found = read_shot(file, told.machine, problem, whole=not cut)
        found = with_declared_names(problem, found, self.planner.log.last_renaming)
        outcomes = {name: value for name, value in found.outcomes.items() if name.removesuffix(SEM) in problem.outcomes}
        outcomes |= told.outcomes
        if not (partial or cut) and (
            missing := [name for name in problem.required(asked.wanted) if name not in outcomes]
        ):
            held = listing(dict.fromkeys([*found.measured, *found.outcomes, *found.traces])) or "nothing"
            raise InputError(
                f"{_file_name(file)}: it gives no {listing(missing)}. It has {held}. "
                f"Map names in [recorded] columns, give its value, or accept that with `partial=True`. "
                "A shot that was ended early takes `stopped=True`."
            )
        result = replace(
            told,
            outcomes=outcomes,
            measured={**found.measured, **told.measured},
            at_least=[
                *told.at_least,
                *(name for name in found.at_least if name in outcomes.keys() - told.outcomes.keys()),
            ],
            traces=found.traces,
            machine=found.machine,
            key=told.key or found.key,
            note=told.note or found.note,
        )
        return result, {name: value for name, value in found.outcomes.items() if name not in outcomes}


def warn_of_doubts(doubts: Sequence[str]) -> None:
    """Says where an imported shot and a trial disagree, or may be counted twice."""
    for doubt in doubts[:DOUBTS_SHOWN]:
        warn(doubt)
    if len(doubts) > DOUBTS_SHOWN:
        warn(f"There are {len(doubts) - DOUBTS_SHOWN:,} more such shots. `history` shows their values.")


def _file_name(file: ShotFile | None) -> str:
    return str(file) if isinstance(file, str | Path) else "a DataFrame"


def _other_setting(problem: Problem, trial: Trial, result: Result) -> list[str]:
    """Says where a file's setting is too far from the trial's to be its readback."""
    commanded = replace(trial, measured={})
    return [
        f"The file has {name} = {result.measured[name]}, and trial {trial.id} has {trial.parameters[name]}."
        for name in Told(problem, commanded, trial_row(commanded)).other_setting(result.measured)
    ]


def _replied_as_guessed(problem: Problem, trial: Trial) -> bool:
    """What a trial expected holds only for the reply that it guessed."""
    for name in problem.observed:
        parameter, guess, reply = problem.parameters[name], trial.parameters.get(name), trial.measured.get(name)
        if parameter.numeric and guess is not None and reply is not None:
            low, high = parameter.bounds
            if abs(reply - guess) > AS_GUESSED * (high - low):
                return False
        elif reply != guess:
            return False
    return True


def _warn_of_slips(trial: Trial) -> None:
    """The bilevel models take every value at its word."""
    for name, said in trial.prediction.get("outcomes", {}).items():
        value, low, high = trial.outcomes.get(name), said["low"], said["high"]
        if None not in (value, low, high) and max(low - value, value - high) > SLIP * (high - low):
            warn(
                f"Trial {trial.id} has {name} = {value:g}, where {spanned(said['mean'], (low, high))} was "
                "expected. It will count in full, so if it is a slip, `amend` it."
            )
