"""Turns the stored history into stored trials, and records how they end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from controlbo.engine.position import last_setting
from controlbo.engine.safety import broken_by_part, broken_rules
from controlbo.methods.protocols import GAIN, Method, Situation
from experiments_db.storage.trials import TrialLog
from experiments_db.vocabulary.columns import not_fired, shots_since, usable
from experiments_db.vocabulary.entries import by_name, checked_context, checked_parameters
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import OPEN, Origin, Result, State, Trial

if TYPE_CHECKING:
    import pandas as pd


SKIPPED = "skipped by the operator"


class AlreadySettled(InputError):
    """The trial's state does not allow this ending."""

    differing: str | None = None  # the value that was told otherwise before


@dataclass(frozen=True)
class Planner:
    problem: Problem
    log: TrialLog
    seed: int
    method: Callable[[], Method]
    history: Callable[[], pd.DataFrame]  # all that the method may learn from, the campaign's own shots last
    settings: Callable[[], str] = lambda: "{}"  # JSON, stored with each trial
    candidates: Callable[[], pd.DataFrame | None] = lambda: None  # the only settings that may be proposed
    repeats: bool = True

    def context(self, given: Mapping[str, Any] | None, but: Collection[str] = ()) -> dict[str, Any]:
        """The checked context, with the counts that the campaign keeps itself, and without the names in `but`."""
        given, counted = by_name(given), {}
        for name, variable in self.problem.context.items():
            if variable.since and name not in given:
                history = self.history()
                ended = (history["dataset"] == self.log.campaign) & history["state"].isin(["completed", "failed"])
                fired = history[ended & ~not_fired(history)]
                counted[name] = shots_since(fired[variable.since].to_numpy(float), variable)[-1]
        return checked_context(self.problem, counted | given, but)

    def batch(self, count: int, context: dict[str, Any], fix: Mapping[str, Any], new: bool) -> list[Trial]:
        """`count` trials for a person, with the values in `fix`. Those that are waiting come first, unless `new`.

        The driver's are never handed out. A fit runs outside the write lock, and again if another trial came first.
        """
        made: list[Trial] = []
        while True:
            trials = self.log.all()
            waiting = [t for t in trials if t.state == "proposed" and not t._driven and t.context == context]
            batch, held = self._agreeing(made if new else waiting, fix)
            if len(batch) >= count:
                return deepcopy(batch[:count])
            try:
                trial, memory = self.draft(trials, context, None, False, held, count - len(batch))
            except InputError as error:
                if made:  # an InputError promises that nothing changed
                    raise ControlboError(f"The batch stopped at trial {made[-1].id}: see `status`. {error}") from error
                if held != fix:
                    advice = f"Its per_batch values are those of trial {batch[0].id}; --new starts another batch."
                    raise InputError(f"The batch cannot be topped up. {error} {advice}") from None
                raise
            if self.log.add(trial, memory, self.settings(), "measured"):
                made.append(trial)

    def _agreeing(self, trials: Sequence[Trial], fix: Mapping[str, Any]) -> tuple[list[Trial], dict[str, Any]]:
        """The trials that make one batch, and the values that they share: those of `fix` and of `per_batch`."""
        shared = [name for name, parameter in self.problem.parameters.items() if parameter.per_batch]
        batch, held = [], dict(fix)
        for trial in trials:
            if held.items() <= trial.parameters.items():
                batch.append(trial)
                held |= {name: trial.parameters[name] for name in shared if name in trial.parameters}
        return batch, held

    def propose(self, context: dict[str, Any], candidates: pd.DataFrame | None, origin: Origin) -> Trial:
        """Makes and stores a trial for the driver. `candidates` are those that the machine offers."""
        while True:
            trial, memory = self.draft(self.log.all(), context, candidates, driven=True)
            if self.log.add(trial, memory, self.settings(), origin):
                return deepcopy(trial)

    def draft(
        self,
        trials: Sequence[Trial],
        context: dict[str, Any],
        candidates: pd.DataFrame | None,
        driven: bool,
        fixed: Mapping[str, Any] = {},
        batch: int = 1,
    ) -> tuple[Trial, dict[str, Any]]:
        """The trial that would follow `trials`, and what the method wants to remember. Nothing is stored.

        `batch` trials are still to be made, this one included.
        """
        from controlbo.engine.offers import first_shot, narrowed, tried_settings
        from controlbo.space.coordinates import Space

        previous = self.previous(trials, planned=not driven)
        if broken := broken_by_part(self.problem, fixed, previous):
            raise InputError(f"The fixed values are not allowed: {listing(broken)}.")
        number, history, space = len(trials) + 1, usable(self.history()), Space(self.problem)
        if skipped := [trial.id for trial in takewhile(lambda trial: trial.reason == SKIPPED, reversed(trials))]:
            # What the operator has just skipped counts as pending, so that something else comes next.
            rows = (history["dataset"] == self.log.campaign) & history["shot"].isin(skipped)
            history = history.assign(state=history["state"].mask(rows, "proposed"))
        awaited = [name for trial in trials if trial.state in OPEN for name in trial.wanted]
        barred = None if self.repeats else tried_settings(space, history)
        situation = Situation(context, previous, candidates, self.log.memory(number - 1), awaited, fixed, barred)
        method = self.method()  # one that cannot work is refused before the first shot
        listed = self.candidates()
        first = first_shot(space, history, situation, listed, begun=any(t.fired for t in trials))
        situation = narrowed(space, situation, listed, batch)
        proposal = first or method.propose(history, situation, np.random.default_rng([self.seed, 0, number]))
        assert fixed.items() <= proposal.parameters.items(), "the method left its region"
        wanted = proposal.wanted or self.problem.wanted
        trial = Trial(number, proposal.parameters, context, wanted, dict(proposal.prediction), _driven=driven)
        trial = replace(trial, _chooser="working point" if first else "search")
        return self._with_waveforms(trial), proposal.memory

    def _with_waveforms(self, trial: Trial) -> Trial:
        return replace(trial, waveforms=self.problem.waveform_points(trial.parameters | trial.context))

    def previous(self, trials: Sequence[Trial] | None = None, planned: bool = False) -> Mapping[str, Any]:
        """The setting that `max_change` counts from, after these trials or after all."""
        return last_setting(self.problem, self.log.all() if trials is None else trials, self.log.last_move(), planned)

    def expected_gain(self) -> dict[str, float] | None:
        """As the method saw it when it made the latest proposal."""
        return self.log.memory(len(self.log.all())).get(GAIN)

    def allowed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A person's setting for the next shot, if it keeps every rule."""
        setting = checked_parameters(self.problem, given)
        if broken := broken_rules(self.problem, setting, self.previous()):
            raise InputError(f"That setting is not allowed: {listing(broken)}.")
        return setting

    def edited(self, original: Trial, given: Mapping[str, Any], origin: Origin) -> Trial:
        """A new trial with the operator's setting. The prediction for the original would not hold for it."""
        setting = self.allowed(original.parameters | by_name(given))
        prediction = {"note": f"Edited by the operator from trial {original.id}.", "edited_from": original.id}
        edited = self._with_waveforms(replace(original, parameters=setting, prediction=prediction, _chooser="person"))
        while True:
            trial = replace(edited, id=len(self.log.all()) + 1)
            if self.log.add(trial, self.log.memory(original.id), self.settings(), origin):
                return trial

    def settle(self, asked: Trial, state: State, result: Result) -> Trial:
        """Ends a trial. Saying the same again changes nothing, and saying something else is refused."""
        number, said = asked.id, (state, dict(result.outcomes), dict(result.measured), list(result.at_least))

        def agrees(one: Trial) -> bool:
            return one.state == state != "completed" or said == (one.state, one.outcomes, one.measured, one.at_least)

        moved = self.log.move(asked, state, result)
        trial = self.log.get(number)
        if moved or agrees(trial) or agrees(self.log.unamended(number)):
            return trial
        raise already_settled(trial)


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
