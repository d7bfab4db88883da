"""A campaign that is open: its store, its planner, its model, and how they follow its file when that is edited."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adapters.live.command import left_a_result, still_running
from controlbo.config import changed_identity
from controlbo.declaration import Declaration
from controlbo.descriptors import file_digest
from controlbo.engine.contexts import assumed_context
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.openings import warn_of_renaming
from controlbo.engine.planner import Planner
from controlbo.engine.recording import Recorder, warn_of_doubts
from controlbo.engine.units import note_declaration, require_comparable
from controlbo.kinds import kind_of
from controlbo.methods.protocols import GAIN, ModelBased, Situation
from controlbo.progress import Progress
from controlbo.results import Best
from controlbo.spec import Config
from experiments_db.database import Database
from experiments_db.importing.sources import Source
from experiments_db.queries.history import History
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import ControlboError, InputError, listing, warn
from experiments_db.vocabulary.records import Trial

if TYPE_CHECKING:
    from controlbo.surrogates.fitted import FittedModel


class _Fitted(NamedTuple):
    method: ModelBased
    model: FittedModel
    situation: Situation
    rng: np.random.Generator


def _descriptor_files(config: Config) -> list[Path]:
    sources = (getattr(variable.descriptors, "source", None) for variable in config.inputs.values())
    return [source for source in sources if isinstance(source, Path)]


def _digests(config: Config) -> list[str]:
    return list(map(file_digest, _descriptor_files(config)))


class Opened(Database):
    """What `Campaign` stands on. Every call reads the declaration again, so none goes by rules that no longer hold."""

    def _open(self, declaration: Declaration, progress: Progress) -> None:
        self._text = declaration.read()
        config = declaration.config(self._text)
        self._digests = _digests(config)
        self._declaration = declaration
        self._progress = progress
        self._journal = declaration.journal(config)
        Database.__init__(self, declaration.store(config), config, config.name)
        self._adopt(config)

    def _adopt(self, config: Config) -> None:
        # A simulator's shots cost nothing, so deleting its database is a fresh start.
        journaled = not (config.simulated or config.adapter.kind == "replay") or self._has_journal()
        history = History(self._store, config)
        log = history.log(config.name, self._journal if journaled else None)
        kind = kind_of(config)(config, self._declaration.folder, history, self._progress, kind_of)
        self._config = self._problem = config
        self._history, self._log, self._kind = history, log, kind
        self._comparable: int | None = None  # how many trials there were when their units last fitted this file
        self._keeper = Gatekeeper(
            config,
            history,
            log,
            kind.training_shots,
            kind.live_method,
            kind.candidates,
            config.method.allows_repeats,
            real=not config.repeatable,
        )
        self._planner = Planner(self._keeper, config.seed, kind.settings)

    def _follow_file(self, driving: bool = False) -> None:
        """Takes up the file as it is now. While `driving`, what the adapter was built from must stay."""
        refusal = ControlboError if driving else InputError
        try:
            text = self._declaration.read()
            digests = _digests(self._config)
            if (text, digests) == (self._text, self._digests):
                return
            config = self._declaration.config(text)
        except InputError as error:
            raise refusal(f"No shot is fired without the campaign file's rules. {error}") from None
        if changed := changed_identity(self._config, config, driving):
            raise refusal(f"{self._declaration} has changed in its {listing(changed)}. Open it and run again.")
        if repr(config) != repr(self._config):  # unlike ==, this takes a NaN for itself
            self._adopt(config)
        self._digests = digests
        self._text = text  # last, so that another thread does not take the old rules for these

    def _reread(self, driving: bool = True) -> Planner:
        """Gives the planner for the file as it is now, or refuses. All that leads to a shot or a move begins here."""
        self._follow_file(driving)
        if not driving:
            self._log.catch_up(insist=False)
        self._require_comparable()
        return self._planner

    def _follow_if_sound(self) -> None:
        """For what only reads or records: a result is not turned away because the file is being edited."""
        try:
            self._follow_file()
        except InputError as error:
            warn(f"The campaign file is taken as it was before. {error}")

    def _require_comparable(self) -> None:
        if self._comparable != self._log.last_count:
            require_comparable(self._keeper)
            self._comparable = self._log.last_count

    def _keeper_for_moves(self) -> Gatekeeper:
        """Gives the rules for a run's moves. An edit that ends the run must not also bar the way back."""
        with suppress(ControlboError):
            return self._reread().keeper
        try:
            config = self._declaration.config(self._declaration.read())
        except InputError:
            return self._keeper  # the last rules that could be read
        if config.parameters.keys() != self._config.parameters.keys() or changed_identity(self._config, config, False):
            raise ControlboError(f"{self._declaration} has changed in its parameters, its name or its database.")
        successor = copy.copy(self)
        successor._adopt(config)
        successor._require_comparable()
        return successor._keeper

    def _catch_up(self) -> None:
        """For those who only read, and may want to look into what stops the others."""
        self._follow_if_sound()
        self._log.catch_up(insist=False)

    def _before_storing(self) -> None:
        self._catch_up()
        self._require_comparable()

    def _recorder(self) -> Recorder:
        self._before_storing()
        self._log.catch_up()
        return Recorder(self._planner, self._history, self._require_over)

    def _require_over(self, trial: Trial) -> None:
        """Refuses to let a person settle a shot whose own result may still come, which theirs would displace."""
        if trial.state != "running":
            return
        if self._store.has_driver(self._config.name):
            raise InputError(f"Trial {trial.id} is being fired. Wait for the machine's result, or stop that run first.")
        if still_running(self._kind.setup(), trial):
            raise InputError(
                f"The program of trial {trial.id} is still running. Wait for it, or end it, and then look for its "
                "result with `run(0)`."
            )
        if self._config.adapter.kind == "command" and left_a_result(self._kind.setup(), trial):
            raise InputError(f"The program of trial {trial.id} has left its result. `run(0)` records it.")

    def _number(self, trial: int | Trial) -> int:
        """Gives a trial's number, unless that `Trial` is another campaign's."""
        if not isinstance(trial, Trial):
            return trial
        self._log.catch_up()
        known = self._log.get(trial.id)
        if known.interventions and known.proposed and trial.proposed == known.proposed:
            return trial.id  # as it was between two plans
        if (
            trial.parameters not in (known.parameters, known.proposed)
            and trial.parameters != self._log.unamended(trial.id).parameters
        ):
            raise InputError(
                f"Trial {trial.id} of this campaign has another setting than that Trial. If you fired another, give "
                "the trial's id, and that setting as `fired`."
            )
        return trial.id

    def _best(self, context: Mapping[str, Any] | None) -> Best:
        self._kind.warn_of_needs()
        method, model, situation, rng = self._fitted("best", context)
        found = method.best(model, replace(situation, candidates=self._kind.candidates()), rng)
        given, points = dict(situation.context), self._config.waveform_points
        front = [Best(one.parameters, given, one.prediction, waveforms=points(one.parameters | given)) for one in found]
        return replace(front[0], pareto=front if self._kind.has_front else [], expected_gain=found[0].memory.get(GAIN))

    def _usual_context(self) -> dict[str, Any]:
        if not self._config.context:
            return {}
        assumed = assumed_context(
            self._config, self._history.frame(own=self._config.name, origins=True), self._config.name, given=()
        )
        return {name: one.value for name, one in assumed.items()}

    def _warn_before_proposing(self) -> None:
        if self._declaration.file and not self._log.all() and not self._has_journal():
            warn_of_renaming(self._config, self._declaration.file, self._history)
        self._kind.warn_of_needs()

    def _fitted(self, verb: str, context: Mapping[str, Any] | None, varying: Collection[str] = ()) -> _Fitted:
        """The one model that answers every question. Contexts that are `varying` come with each setting instead."""
        self._kind.require_settings(verb)
        self._log.catch_up(insist=False)
        situation = Situation(self._planner.context(context, varying), memory=self._log.memory(len(self._log.all())))
        method, rng = self._kind.for_known_goals().model_based(), np.random.default_rng(self._config.seed)
        return _Fitted(method, method.fit(usable(self._kind.training_shots()), situation.memory), situation, rng)

    def _import(
        self, sources: Sequence[Source], dataset: str, dry_run: bool = False, replace: bool = False
    ) -> dict[str, Any]:
        known = {shot.trial for shot in self._keeper.record().violations()}
        report = super()._import(sources, dataset, dry_run, replace)
        if dry_run:
            return report
        note_declaration(self._keeper)
        twins = self._history.twins(self._config.name)
        warn_of_doubts([text for twin, text in twins.doubts.items() if twin.dataset == dataset])
        self._after_amending([twin.trial for twin in twins.pairs if twin.trial not in known])
        trials = [{"shot": twin.shot, "trial": twin.trial} for twin in twins.pairs if twin.dataset == dataset]
        return report | ({"trials": trials} if trials else {})

    def _own_files(self) -> list[Path | None]:
        candidates = self._config.method.candidates
        listed = self._declaration.folder / candidates if candidates else None
        journal = self._journal.path if self._journal else None
        return [self._store.path, self._declaration.file, journal, listed, *_descriptor_files(self._config)]

    def _has_journal(self) -> bool:
        return bool(self._journal and self._journal.path.exists())

    def _after_amending(self, trials: Sequence[int]) -> None:
        Recorder(self._planner, self._history, self._require_over).announce_violations(trials)

    def _signals(self) -> list[str]:
        return self._kind.signals()
