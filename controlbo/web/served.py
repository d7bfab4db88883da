"""A `Campaign` that stays open and is shared by threads. Only this module of the server uses its private parts."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from controlbo.campaign import Campaign, _Fitted
from controlbo.config import edit_config
from controlbo.engine.planner import SKIPPED, Planner
from controlbo.kinds.base import Kind
from controlbo.settings import Config
from controlbo.web.memo import Memo
from controlbo.web.notices import collected_warnings
from experiments_db.vocabulary.entries import checked_number, require_known
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Result, Trial

if TYPE_CHECKING:
    from controlbo.report.inputs import ReportInputs


class ServedCampaign(Campaign):
    """It keeps to one version of the campaign file, and fits its model once for each state of the database."""

    @property
    def file(self) -> Path:
        return self._file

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
        """Changes whenever the rules or anything that is stored for the campaign does, and is quick at any size."""
        with self._store.reading() as connection:
            stored = self._log.revision(connection)
        parts = (self._rules, stored, self._kind.model_hash())
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def remembered(self, name: str) -> Memo:
        return self._memos.setdefault(name, Memo(self.revision))

    def chart_inputs(self) -> ReportInputs:
        """The same that the report draws on."""
        return self.remembered("inputs").get(lambda: self._report_inputs(None))

    def fit_ahead(self) -> None:
        """So that the first what-if need not wait for the model. Whoever asks later hears of any trouble."""
        with collected_warnings(), suppress(ControlboError):
            self._fitted("predict", None, varying=self._config.context)

    def destination(self, which: str | int, context: Mapping[str, Any]) -> dict[str, Any]:
        """The setting that `apply` would go to."""
        return dict(self._destination(which, context).setting)

    def skip(self, trial: int) -> Trial:
        """Abandons a proposal, such that the next one is another setting."""
        return self._planner.settle(self.trial(trial), "abandoned", Result(failed=SKIPPED))

    def narrow(self, name: str, low: object, high: object) -> dict[str, Any]:
        """Edits the campaign file. Wider bounds could harm a machine, so they take an edit of the file itself."""
        require_known([name], self._config.parameters, "a parameter")
        if (parameter := self._config.parameters[name]).choices:
            raise InputError(f"{name} has choices, and no range. Edit them in the campaign file.")
        now = dict(zip(("low", "high"), parameter.bounds, strict=True))
        given = {end: value for end, value in (("low", low), ("high", high)) if value is not None}
        new = now | {end: checked_number(end, value) for end, value in given.items()}
        if new["low"] < now["low"] or new["high"] > now["high"]:
            raise InputError(
                f"The range of {name} is {now['low']:g} to {now['high']:g}, and can only be narrowed from here. "
                "To widen it, edit the campaign file."
            )
        if not parameter.on_step(new["low"]):
            raise InputError(f"low must be on the steps of {parameter.step:g} from {now['low']:g}, or they would move.")
        spelled = {end: int(x) if x.is_integer() and abs(x) < 2**53 else x for end, x in new.items() if x != now[end]}
        if changes := {("parameters", name, end): value for end, value in spelled.items()}:
            edit_config(self._path, changes, f"{name} cannot have that range")
        return {"parameter": name, **new}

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
