"""All that the views draw on. Each costly part is made once, when a view first asks, and nothing is stored."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from controlbo.engine.contexts import assumed_context
from controlbo.engine.planner import Planner
from controlbo.kinds.base import Kind
from controlbo.methods.protocols import ModelBased, Proposal, Situation
from controlbo.presentation import day
from controlbo.presentation.facts import unit_of
from controlbo.presentation.parts import Unavailable
from controlbo.results import Prediction
from controlbo.space.coordinates import Space
from controlbo.spec import DYNAMICS_ARTIFACT
from controlbo.surrogates import inspection
from controlbo.surrogates.fitted import FittedModel
from experiments_db.queries.corrected import corrected_shots
from experiments_db.storage.artifacts import artifact_details
from experiments_db.storage.datasets import simulated_datasets
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.entries import checked_time
from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.headers import split_unit
from experiments_db.vocabulary.records import Array, Trial


class _Fit(NamedTuple):
    model: FittedModel
    best: list[Proposal]


class Centre(NamedTuple):
    """A setting that slices and maps go through."""

    parameters: dict[str, Any]
    context: dict[str, Any]
    name: str
    label: str  # of its marker
    style: str


def is_feasible(prediction: Prediction) -> bool:
    return prediction.get("feasible", 1) >= 0.5


class Inputs:
    def __init__(
        self,
        kind: Kind,
        planner: Planner,
        given: Mapping[str, Any],
        since: str | date | None = None,
        upcoming: Callable[[], list[Trial]] = list,
    ) -> None:
        """`given` is any part of the context. `upcoming` lists the trials that may be shown as next."""
        self._upcoming = upcoming
        self.since = None if since is None else checked_time("since", since)
        self.kind, self.config, self.history, self.progress = kind, kind.config, kind.history, kind.progress
        self.trials = planner.log.all()
        self.shots = self.history.frame(own=self.config.name)  # of every dataset, with the excluded ones
        self.own = self.shots[self.shots["dataset"] == self.config.name]
        self.imported = self.shots[self.shots["dataset"].isin(self.history.imported())]
        with self.history.store.reading() as connection:
            self.simulated = simulated_datasets(connection)
            self.corrected = corrected_shots(connection)
        assumed = assumed_context(self.config, self.shots, self.config.name, given)
        self.context = planner.context({name: one.value for name, one in assumed.items()} | dict(given))
        self.assumed = {name: one.why for name, one in assumed.items()}
        self._situation = Situation(self.context, memory=planner.log.memory(len(self.trials)))
        self._importances: dict[str, dict[str, float]] = {}

    @cached_property
    def space(self) -> Space:
        return Space(self.config)

    @cached_property
    def listed(self) -> pd.DataFrame:
        """The campaign's own shots, or without any the imported ones. Only those from `since` on, if it is given."""
        shots = self.own if len(self.own) else self.imported
        return day.shots_from(self.history, shots, self.since) if self.since else shots

    @cached_property
    def day(self) -> dict[str, Any] | None:
        return day.summary(self.history, self.config.name, self.listed, self.since) if self.since else None

    def heading(self, name: str) -> str:
        return f"{name} ({unit})" if (unit := unit_of(self.config, name)) and split_unit(name)[1] != unit else name

    def origin(self, datasets: Iterable[str]) -> str:
        """The label of a figure that draws on these datasets."""
        flags = {name in self.simulated for name in datasets}
        return "" if True not in flags else "partly simulated" if False in flags else "simulated data"

    @cached_property
    def model_origin(self) -> str:
        learned = self.has_prior and not self.config.method.prior
        training = artifact_details(self.history.store, self.config.name, DYNAMICS_ARTIFACT) if learned else None
        return self.origin([*self.training_shots["dataset"].unique(), *(training["shots"] if training else ())])

    @cached_property
    def training_shots(self) -> pd.DataFrame:
        return usable(self.kind.training_shots())

    @property
    def has_prior(self) -> bool:
        return self._answering.uses_prior

    @cached_property
    def method(self) -> ModelBased:
        return self._answering.model_based()

    @property
    def model(self) -> FittedModel:
        """Like `best`, it raises a `ControlboError` that says why there is none."""
        return self._fit().model

    @property
    def best(self) -> list[Proposal]:
        return self._fit().best

    @property
    def best_centre(self) -> Centre:
        best = self.best[0]
        label, style = ("best", "best") if is_feasible(best.prediction) else ("best, likely infeasible", "infeasible")
        return Centre(best.parameters, self.context, "the best setting", label, style)

    @cached_property
    def centre(self) -> Centre:
        """The next shot, or else the best setting."""
        for trial in self._upcoming():
            if self.config.conditions.is_whole(trial.parameters) and trial.context.keys() == self.config.context.keys():
                return Centre(trial.parameters, trial.context, f"trial {trial.id}", f"trial {trial.id}", "next")
        return self.best_centre

    def varied(self, setting: Mapping[str, Any], values: Mapping[str, Array]) -> Array:
        """Gives a setting with some parameters at each of their `values`, in the `values` coordinates of `Space`."""
        settings = np.tile(self.space.row(setting), (len(next(iter(values.values()))), 1))
        for name, column in values.items():
            settings[:, self.space.names.index(name)] = column
        return settings

    @property
    def past(self) -> pd.DataFrame:
        """The imported shots, without the datasets that the campaign's own shots show to be another machine's."""
        model = None if isinstance(self._fit_or_error, ControlboError) else self._fit_or_error.model
        trust = model.trust.get(self.config.lead, {}) if model else {}
        others = [source.dataset for source, said in trust.items() if said["account"] != "same"]
        return self.imported[~self.imported["dataset"].isin(others)]

    def importance(self, outcome: str) -> dict[str, float]:
        if outcome not in self._importances:
            self._importances[outcome] = inspection.importance(self.model, outcome)
        return self._importances[outcome]

    @cached_property
    def _answering(self) -> Kind:
        return self.kind.read_only()

    def _fit(self) -> _Fit:
        if isinstance(self._fit_or_error, ControlboError):
            raise self._fit_or_error
        return self._fit_or_error

    @cached_property
    def _fit_or_error(self) -> _Fit | ControlboError:
        try:
            if not self.has_prior and self.training_shots.empty and len(usable(self.imported)):
                raise Unavailable("The model has nothing to go by: no shot is in the campaign or its warm start.")
            rng = np.random.default_rng(self.config.seed)
            model = self.method.fit(self.training_shots, self._situation.memory)
            return _Fit(
                model, self.method.best(model, replace(self._situation, candidates=self.kind.candidates()), rng)
            )
        except ControlboError as error:
            return error
