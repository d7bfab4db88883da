"""The server's two kinds of `Campaign`. Only this module of the server uses the private parts of that class."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import sqlalchemy as sa

from controlbo.campaign import Campaign
from controlbo.driving import Which
from controlbo.engine.moving import Mover
from controlbo.engine.openings import warn_of_imported_position
from controlbo.engine.operators import Glimpse, Operator
from controlbo.engine.pace import Pace
from controlbo.engine.planner import SKIPPED, Planner
from controlbo.kinds.base import Kind
from controlbo.opened import _Fitted
from controlbo.presentation.inputs import Inputs
from controlbo.results import Applied, Status, Verdict
from controlbo.safety.gate import Firer, Gate
from controlbo.safety.retreat import Destination
from controlbo.safety.rules import Setting
from controlbo.spec import Config
from controlbo.web.memo import Memo
from controlbo.web.notices import collected_warnings
from controlbo.web.replies import Conflict
from experiments_db.storage import schema
from experiments_db.storage.events import time_of_newest_event
from experiments_db.storage.trial_cache import proposed_at
from experiments_db.vocabulary.entries import checked_parameters
from experiments_db.vocabulary.errors import ControlboError, warn
from experiments_db.vocabulary.records import Result, Trial


class ServedCampaign(Campaign):
    """Is shared by threads. It keeps to one version of the campaign file, and fits once for each `revision`."""

    @property
    def file(self) -> Path:
        assert self._declaration.file
        return self._declaration.file

    @property
    def config(self) -> Config:
        return self._config

    @property
    def kind(self) -> Kind:
        return self._kind

    @property
    def planner(self) -> Planner:
        return self._planner

    def renewed(self) -> Self:
        """Itself, or a successor if the file has changed. Requests that are under way go on with the old rules."""
        successor = copy.copy(self)
        Campaign._follow_file(successor)
        return self if successor._config is self._config else successor

    def revision(self) -> str:
        """Changes whenever the rules, the candidates or anything that is stored for the campaign does."""
        with self._store.reading() as connection:
            stored = self._log.revision(connection)
        return _digest(self._rules, self._candidates_digest(), stored, self._kind.model_hash())

    def identity(self) -> str:
        """Tells this campaign from any other that is served at the same address."""
        return _digest(str(self.file), self.name)

    def trial_identity(self, number: int) -> str:
        """Tells a trial from any other of its number, as in another campaign or after a fresh start."""
        with self._store.reading() as connection:
            return _digest(self.identity(), number, proposed_at(connection, self.name, number))

    def remembered(self, name: str) -> Memo:
        return self._memos.setdefault(name, Memo(self.revision))

    def status(self) -> Status:
        self._catch_up()
        return self.remembered("status").get(super().status)

    def gate(self) -> Gate:
        """Gives the gate of this revision, which keeps the models that it fits."""
        self._reread(driving=False)
        return self.remembered("gate").get(self._keeper.gate)

    def edited(self, trial: Trial, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Gives a proposal's setting with some changes, in their declared spelling."""
        return self._config.conditions.present(trial.parameters | checked_parameters(self._config, changes))

    def judge(self, trial: Trial, setting: Setting | None = None) -> Verdict:
        """Gives the gate's verdict on a proposal, or on another `setting` in its place."""
        if setting not in (None, trial.parameters):
            return _judged(self._config, self.gate(), trial, setting)
        return self.remembered("verdict").get(lambda: _judged(self._config, self.gate(), trial), trial.id)

    def inputs(self, context: Mapping[str, Any]) -> Inputs:
        """Gives what the views draw on. They go through the next shot, unless a `context` is given."""
        self._reread(driving=False)
        upcoming = list if context else self._upcoming
        return self.remembered("inputs").get(
            lambda: Inputs(self._kind, self._planner, context, None, upcoming), context
        )

    def recorded(self) -> str:
        """Gives the time of the latest result, correction, move or acknowledgement."""
        with self._store.reading() as connection:
            known = self._log.read(connection)
            ended = [when for number, (_, when) in enumerate(known.versions, 1) if number not in known.open]
            amended = connection.scalar(sa.select(sa.func.max(schema.amendments.c.created_at)))
            times = [*ended, amended, time_of_newest_event(connection, self.name)]
        return max(filter(None, times), default=datetime.min).isoformat(timespec="microseconds")

    def advice(self) -> list[str]:
        """Gives the warnings that an `ask` would give now of the campaign as a whole."""
        with collected_warnings() as said, suppress(ControlboError):
            self._kind.warn_of_needs()
            warn_of_imported_position(self.gate().machine)
        return said

    def fit_ahead(self) -> None:
        """So that the first what-if need not wait for the model. Whoever asks later hears of any trouble."""
        with collected_warnings(), suppress(ControlboError):
            self._fitted("predict", None, varying=self._config.context)

    def glimpse(self, number: int, file: Path, within: float | None) -> Glimpse:
        """Gives a trial as its file so far shows it."""
        traces = self._read_traces(file)
        return Glimpse(self.trial(number), traces, self._forecast(traces, number, None, within))

    def skip(self, trial: int) -> Trial:
        """Abandons a proposal, such that the next one is another setting."""
        return self._planner.settle(self.trial(trial), "abandoned", Result(failed=SKIPPED))

    def _upcoming(self) -> list[Trial]:
        allowed = {one["id"] for one in self.status()["open"] if "refused" not in one}
        return sorted((one for one in self._log.all() if one.id in allowed), key=lambda one: not one._driven)

    def _candidates_digest(self) -> str | None:
        """Digests the candidates' file, whose time may be too coarse to show an edit."""
        if name := self._config.method.candidates:
            with suppress(OSError), (self._declaration.folder / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return None

    def _follow_file(self, driving: bool = False) -> None:
        """Threads share this one, so `renewed` follows the file in its place."""

    def _adopt(self, config: Config) -> None:
        super()._adopt(config)
        self._rules, self._memos = repr(config), dict[str, Memo]()

    def _fitted(self, verb: str, context: Mapping[str, Any] | None, varying: Collection[str] = ()) -> _Fitted:
        self._kind.require_settings(verb)
        checked, fit = self._planner.context(context, varying), super()._fitted
        fitted = self.remembered("fit").get(lambda: fit(verb, None, varying=self._config.context))
        situation = replace(fitted.situation, context=checked)
        return fitted._replace(situation=situation, rng=np.random.default_rng(self._config.seed))


class DrivenCampaign(Campaign):
    """Holds the machine for one run or one move, in one thread. It follows the campaign file."""

    _expected: Setting | None = None

    def drive(self, operator: Operator, **options: Any) -> None:
        """Runs until the operator stops. `options` are those of `run`."""
        self._drive(operator, Pace(None), **options)

    def move(self, operator: Operator, which: Which, context: Setting, expected: Setting | None) -> Applied:
        """Does as `apply`, and refuses a destination other than the `expected` one."""
        self._expected = expected
        return self._move(operator, which, context)

    def judge(self, trial: Trial) -> Verdict:
        """Gives the gate's verdict on a proposal."""
        gate = self._reread(driving=False).keeper.gate()
        return _judged(self._config, gate, trial)

    def withdraw(self, trial: Trial, why: str) -> None:
        """Abandons a proposal that may not be fired. Unlike a skipped one, its setting may be proposed again."""
        if self._log.move(trial, "abandoned", Result(failed=f"refused: {why}")):
            warn(f"Trial {trial.id} was not fired: {why}.")

    def was_refused(self, number: int) -> bool:
        """Says whether a run's proposal was abandoned, and nothing was fired in its place."""
        return all(trial.state == "abandoned" for trial in self._log.all()[number - 1 :] if trial._driven)

    def has_unacknowledged(self) -> bool:
        return bool(self._keeper_for_moves().record().unacknowledged())

    def _destination(self, which: Which, context: Setting | None, mover: Mover) -> Destination:
        destination = super()._destination(which, context, mover)
        if self._expected is not None and self._expected != destination.setting:
            raise Conflict("That setting has changed since you saw it, so the machine was not moved.")
        return destination


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _judged(config: Config, gate: Gate, trial: Trial, setting: Setting | None = None) -> Verdict:
    firer: Firer = "driver" if trial._driven else "person"
    if setting is not None and setting != trial.parameters:
        return gate.shot(setting, trial.context, firer)
    if config.adapter.kind == "replay":  # recorded shots are replayed as they are, off the steps or not
        return Verdict([])
    return gate.proposal(trial, firer)
