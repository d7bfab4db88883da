"""Turns the stored history into stored trials, and records how they end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.waiting import Review, asked_of_people, review, withdrawal
from controlbo.methods.protocols import GAIN, Situation
from controlbo.results import Verdict
from controlbo.safety.gate import HOW_TO_GET_INSIDE, Firer
from controlbo.safety.rules import Setting, broken_by_part
from controlbo.safety.state import MachineState
from controlbo.safety.violations import SafetyRecord
from experiments_db.storage.trials import TrialLog
from experiments_db.vocabulary.columns import not_fired, shots_since, usable
from experiments_db.vocabulary.entries import by_name, checked_context, with_errors
from experiments_db.vocabulary.errors import ControlboError, InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import ENDED, OPEN, Origin, Result, State, Trial

if TYPE_CHECKING:
    import pandas as pd


SKIPPED = "skipped by the operator"


class AlreadySettled(InputError):
    """The trial's state does not allow this ending."""

    differing: str | None = None  # the value that was told otherwise before


@dataclass(frozen=True)
class Planner:
    keeper: Gatekeeper
    seed: int
    settings: Callable[[], str] = lambda: "{}"  # JSON, stored with each trial

    @property
    def problem(self) -> Problem:
        return self.keeper.problem

    @property
    def log(self) -> TrialLog:
        return self.keeper.log

    def context(self, given: Mapping[str, Any] | None, but: Collection[str] = ()) -> dict[str, Any]:
        """The checked context, with the counts that the campaign keeps itself, and without the names in `but`."""
        given, counted = by_name(given), {}
        for name, variable in self.problem.context.items():
            if variable.since and name not in given:
                history = self.keeper.history()
                ended = (history["dataset"] == self.log.campaign) & history["state"].isin(ENDED)
                fired = history[ended & ~not_fired(history)]
                counted[name] = shots_since(fired[variable.since].to_numpy(float), variable)[-1]
        return checked_context(self.problem, counted | given, but)

    def batch(self, count: int, context: dict[str, Any], fix: Setting, new: bool) -> list[Trial]:
        """Gives `count` trials for a person, with the values in `fix`. Waiting ones come first, unless `new`.

        The driver's are never handed out. A fit runs outside the write lock, and again if another trial came first.
        """
        made: list[int] = []
        while True:
            trials = self.log.all()
            batch = self._waiting(trials, context, fix, made if new else None)
            for number, verdict in batch.refused.items():
                warn(withdrawal(number, verdict))
            while len(batch.passed) < count:
                held = self._held(batch, fix)
                try:
                    wanted = count - len(batch.passed)
                    trial, memory = self.draft(trials, context, batch.end, "person", None, held, wanted, batch.refused)
                    self.require_passed(trial, memory, batch.end, "person")
                except InputError as error:
                    raise _batch_stopped(error, made, batch, held != fix) from error
                if not self.log.add(trial, memory, self.settings(), "measured"):
                    break
                made.append(trial.id)
                batch.add(trial)
                trials = [*trials, trial]
            else:
                return deepcopy(batch.passed[:count])

    def _waiting(self, trials: Sequence[Trial], context: dict[str, Any], fix: Setting, new: list[int] | None) -> Review:
        """Judges the waiting trials, and gives those that a batch begins with. A new batch has only the `new` ones."""
        gate, asked = self.keeper.gate(), asked_of_people(trials)
        if new is not None:  # it follows all that people have been asked to fire
            every = review(gate, asked)
            return replace(every, passed=[trial for trial in every.passed if trial.id in new])

        def fits(trial: Trial, so_far: Review) -> bool:
            return trial.context == context and self._held(so_far, fix).items() <= trial.parameters.items()

        batch = review(gate, asked, fits)
        judged = {trial.id for trial in batch.passed} | batch.refused.keys()
        others = review(gate, [trial for trial in asked if trial.id not in judged])
        batch.refused |= others.refused
        if others.passed and not batch.passed:  # which may be fired first, or never
            batch.end = batch.end.or_at(others.end.setting) if batch.end.setting else others.end
        return batch

    def _held(self, batch: Review, fix: Setting) -> dict[str, Any]:
        """Gives the values that a batch's trials share: those of `fix` and of `per_batch`."""
        first = {name: value for trial in reversed(batch.passed) for name, value in trial.parameters.items()}
        return {name: value for name, value in first.items() if self.problem.parameters[name].per_batch} | dict(fix)

    def propose(self, context: dict[str, Any], candidates: pd.DataFrame | None, origin: Origin) -> Trial:
        """Makes and stores a trial for the driver. `candidates` are those that the machine offers.

        The gate's rules are applied at once. The risk is left until it is fired, since a person may override that.
        """
        while True:
            gate = replace(self.keeper.gate(), risks=None, record=SafetyRecord(self.problem))
            if candidates is not None:  # recorded shots are on offer as they are, off the steps or not
                gate = gate.at(MachineState({}))
            else:
                _require(Verdict(gate.position_unknown("driver")))
            trial, memory = self.draft(self.log.all(), context, gate.machine, "driver", candidates)
            if self.log.add(trial, memory, self.settings(), origin):
                break
        if candidates is None and not (verdict := gate.proposal(trial, "driver")).passed:
            self.log.move(trial, "abandoned", Result(failed=f"refused: {verdict}"))
            raise ControlboError(f"Trial {trial.id} was not fired: {verdict}. Check the campaign file's rules.")
        return deepcopy(trial)

    def require_passed(self, trial: Trial, memory: Mapping[str, Any], machine: MachineState, firer: Firer) -> None:
        """Refuses a draft that the gate does not pass."""
        _require(self.keeper.gate(memory).at(machine).proposal(trial, firer))

    def draft(
        self,
        trials: Sequence[Trial],
        context: dict[str, Any],
        machine: MachineState,
        firer: Firer,
        candidates: pd.DataFrame | None = None,
        fixed: Mapping[str, Any] = {},
        batch: int = 1,
        withdrawn: Collection[int] = (),
    ) -> tuple[Trial, dict[str, Any]]:
        """Gives the trial that would follow `trials`, and what the method wants to remember. Nothing is stored.

        `batch` trials are still to be made, this one included. The `withdrawn` ones are open, but will not be fired.
        """
        from controlbo.engine.offers import first_shot, narrowed, tried_settings
        from controlbo.space.coordinates import Space
        from controlbo.space.region import NoStep

        if broken := broken_by_part(self.problem, fixed, context) or machine.too_far(self.problem, fixed):
            raise InputError(f"The fixed values are not allowed: {listing(broken)}.")
        number = len(trials) + 1
        space = Space(self.problem)
        # What the operator has just skipped counts as pending, so that something else comes next.
        skipped = [trial.id for trial in takewhile(lambda trial: trial.reason == SKIPPED, reversed(trials))]
        history = usable(self.keeper.history())
        history = self._with_state(history, skipped, "proposed")
        history = self._with_state(history, withdrawn, "abandoned")
        awaited = [
            name for trial in trials if trial.state in OPEN and trial.id not in withdrawn for name in trial.wanted
        ]
        barred = None if self.keeper.repeats else tried_settings(space, history, self.keeper.candidates())
        situation = Situation(
            context, machine.previous(), candidates, self.log.memory(number - 1), awaited, fixed, barred
        )
        method = self.keeper.method()  # one that cannot work is refused before the first shot
        listed = self.keeper.candidates()
        first = first_shot(space, history, situation, machine, listed, begun=any(trial.fired for trial in trials))
        try:
            situation = narrowed(space, situation, listed, batch)
            proposal = first or method.propose(history, situation, np.random.default_rng([self.seed, 0, number]))
        except NoStep as error:
            doubt = "If trials are waiting, `tell` or `abandon` them. Or say where the machine is with `moved`."
            raise InputError(f"{error} {HOW_TO_GET_INSIDE if machine.certain else doubt}") from None
        assert fixed.items() <= proposal.parameters.items(), "the method left its region"
        trial = Trial(
            number,
            proposal.parameters,
            context,
            proposal.wanted or self.problem.wanted,
            dict(proposal.prediction),
            _driven=firer == "driver",
            _chooser="working point" if first else "search",
        )
        return self._with_waveforms(trial), proposal.memory

    def _with_state(self, history: pd.DataFrame, numbers: Collection[int], state: State) -> pd.DataFrame:
        if not numbers:
            return history
        rows = (history["dataset"] == self.log.campaign) & history["shot"].isin(list(numbers))
        return history.assign(state=history["state"].mask(rows, state))

    def _with_waveforms(self, trial: Trial) -> Trial:
        return replace(trial, waveforms=self.problem.waveform_points(trial.parameters | trial.context))

    def expected_gain(self) -> dict[str, float] | None:
        """Gives it as the method saw it when it made the latest proposal."""
        return self.log.memory(len(self.log.all())).get(GAIN)

    def edited(self, original: Trial, setting: dict[str, Any], overridden: Verdict | None, origin: Origin) -> Trial:
        """Stores a new trial for an operator's order: one with another setting, or one in spite of a verdict."""
        edited = replace(original, prediction=original.prediction | {"edited_from": original.id})
        if setting != original.parameters:  # the prediction for the original would not hold for it
            prediction = {"note": f"Edited by the operator from trial {original.id}.", "edited_from": original.id}
            edited = self._with_waveforms(
                replace(original, parameters=setting, prediction=prediction, _chooser="person")
            )
        if overridden:
            reasons = [reason.text for reason in overridden.reasons]
            edited.prediction["override"] = {"risk": overridden.risk, "reasons": reasons}
        while True:
            trial = replace(edited, id=len(self.log.all()) + 1)
            if self.log.add(trial, self.log.memory(original.id), self.settings(), origin):
                return trial

    def settle(self, asked: Trial, state: State, result: Result) -> Trial:
        """Ends a trial. Saying the same again changes nothing, and saying something else is refused."""
        number = asked.id

        def given(one: Trial | Result) -> tuple[object, ...]:
            told = with_errors(one.outcomes, one.sem if isinstance(one, Trial) else {})
            outcomes = {name: value for name, value in told.items() if name not in result.derived}
            return outcomes, dict(one.measured), [name for name in one.at_least if name not in result.derived]

        def agrees(one: Trial) -> bool:
            return one.state == state and (state != "completed" or given(one) == given(result))

        moved = self.log.move(asked, state, result)
        trial = self.log.get(number)
        if moved or agrees(trial) or agrees(self.log.unamended(number)):
            return trial
        raise already_settled(trial)


def _require(verdict: Verdict) -> None:
    if not verdict.passed:
        raise InputError(f"No shot can be proposed: {verdict}.")


def _batch_stopped(error: InputError, made: list[int], batch: Review, held: bool) -> ControlboError:
    """`held` says whether the batch's first trial has fixed some `per_batch` values."""
    if made:  # an InputError promises that nothing changed
        return ControlboError(f"The batch stopped at trial {made[-1]}: see `status`. {error}")
    if held:
        advice = f"Its per_batch values are those of trial {batch.passed[0].id}; `new=True` starts another batch."
        return InputError(f"The batch cannot be topped up. {error} {advice}")
    return InputError(str(error))


def already_settled(trial: Trial, differing: str | None = None) -> InputError:
    """Why a trial cannot take another ending. `differing` names a value that was told otherwise before."""
    number = trial.id
    if trial.state == "proposed":
        return AlreadySettled(f"Trial {number} is another one by now: the database was replaced. See `status`.")
    if trial.state == "running":
        return InputError(f"Trial {number} may have been fired, so it cannot be abandoned. Use `tell` or `fail`.")
    if trial.state == "abandoned":
        return AlreadySettled(f"Trial {number} was abandoned. If it ran after all, give its result with `amend`.")
    values = listing(f"{name}={value}" for name, value in trial.outcomes.items())
    other = f", with another {differing}" if differing and differing not in trial.outcomes else ""
    refusal = AlreadySettled(
        f"Trial {number} is already {trial.state} ({values or trial.reason}){other}. Correct it with `amend`."
    )
    refusal.differing = differing
    return refusal
