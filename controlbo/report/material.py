"""All that the views draw on. Each costly part is made once, when a view first asks, and nothing is stored."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from controlbo.config import Config
from controlbo.methods.bilbo.optimiser import Bilbo
from controlbo.methods.bilbo.sets import Sets
from controlbo.methods.protocols import Prior, Proposal, Situation
from controlbo.methods.settings import DYNAMICS_ARTIFACT
from controlbo.methods.space import Space
from controlbo.planner import Planner
from controlbo.progress import Progress
from controlbo.report.parts import Unavailable
from controlbo.workshop import Workshop
from experiments_db.artifacts import artifact_details
from experiments_db.columns import usable
from experiments_db.datasets import simulated_datasets
from experiments_db.entries import by_name
from experiments_db.errors import ControlboError, warn
from experiments_db.history import History
from experiments_db.problem import Variable
from experiments_db.records import FIRED

if TYPE_CHECKING:
    from controlbo.methods.gp.optimiser import Optimiser
    from controlbo.methods.gp.portrait import Portrait

Family = Literal["gp", "bilevel", "episodic"]


class Material:
    def __init__(
        self,
        config: Config,
        history: History,
        workshop: Workshop,
        planner: Planner,
        context: Mapping[str, Any] | None,
        progress: Progress,
    ) -> None:
        self.config, self.history, self.workshop, self.progress = config, history, workshop, progress
        self.log = planner.log
        self.trials = self.log.all()
        self.shots = history.frame(own=config.name)  # of every dataset, with the excluded ones
        self.own = self.shots[self.shots["dataset"] == config.name]
        self.imported = self.shots[self.shots["dataset"].isin(history.imported())]
        with history.store.reading() as connection:
            self.simulated = simulated_datasets(connection)
        given = by_name(context)
        lacking = {name: own for name, own in config.context.items() if name not in given and not own.since}
        guesses = {name: self._usual(name, variable) for name, variable in lacking.items()}
        self.context = planner.context({name: value for name, (value, _) in guesses.items()} | given)
        self.assumed = {name: why for name, (_, why) in guesses.items()}
        self._importances: dict[str, dict[str, float]] = {}

    @property
    def family(self) -> Family:
        """Decides which views apply."""
        return "episodic" if self.config.episodic else "bilevel" if self.config.bilevel else "gp"

    @cached_property
    def space(self) -> Space:
        return Space(self.config)

    @cached_property
    def bilbo(self) -> Bilbo:
        return Bilbo(self.config, self.config.method.confidence)

    @cached_property
    def bilevel(self) -> tuple[Sets, Proposal]:
        """What `best` gives in a bilevel campaign, and the sets behind it."""
        return self.bilbo.examined(self.evidence, self._situation, np.random.default_rng(self.config.seed))

    @property
    def _situation(self) -> Situation:
        return Situation(self.context, memory=self.log.memory(len(self.trials)))

    def unit(self, name: str) -> str:
        declared = self.config.outcomes.get(name) or self.config.inputs.get(name)
        return declared.unit if declared else ""

    def heading(self, name: str) -> str:
        return f"{name} ({unit})" if (unit := self.unit(name)) else name

    def origin(self, datasets: Iterable[str]) -> str:
        """The label of a figure that draws on these datasets."""
        flags = {name in self.simulated for name in datasets}
        return "" if True not in flags else "partly simulated" if False in flags else "simulated data"

    @cached_property
    def model_origin(self) -> str:
        trained = self.training["shots"] if self.training and self.prior else ()
        return self.origin([*self.evidence["dataset"].unique(), *trained])

    @cached_property
    def training(self) -> dict[str, Any] | None:
        """The details of the stored dynamics model."""
        dynamics = self.config.method.dynamics
        return artifact_details(self.history.store, self.config.name, DYNAMICS_ARTIFACT) if dynamics else None

    @cached_property
    def evidence(self) -> pd.DataFrame:
        return usable(self.workshop.evidence())

    @cached_property
    def prior(self) -> Prior | None:
        method = self.config.method
        try:
            if method.needs_prior and not method.prior:
                return self.workshop.learner().prior(self.progress, keep=False)
            return self.workshop.prior(method)
        except ControlboError as error:
            warn(f"{error} Until then, this report goes by the shots alone.")
            return None

    @cached_property
    def optimiser(self) -> "Optimiser":
        method = self.config.method
        if method.needs_prior and self.prior is None:
            method = method.model_copy(update={"kind": "gp"})
        return method.optimiser(self.config, self.prior)

    @property
    def portrait(self) -> "Portrait":
        """The model behind `best`, fitted once."""
        if isinstance(self._fitted, str):
            raise Unavailable(self._fitted)
        return self._fitted

    def importance(self, outcome: str) -> dict[str, float]:
        if outcome not in self._importances:
            self._importances[outcome] = self.portrait.importance(outcome)
        return self._importances[outcome]

    @cached_property
    def _fitted(self) -> "Portrait | str":
        from controlbo.methods.gp.portrait import Portrait

        try:
            if self.prior is None and self.evidence.empty and len(usable(self.imported)):
                return "The model has nothing to go by: the campaign has no shots, and its warm start holds none."
            return Portrait(
                *self.optimiser.examined(self.evidence, self._situation, np.random.default_rng(self.config.seed))
            )
        except ControlboError as error:
            return str(error)

    def _usual(self, name: str, variable: Variable) -> tuple[Any, str]:
        """A value for a context that was not given, and where it comes from."""
        sources = (
            (self.own[self.own["state"].isin(FIRED)][name][-1:], "as in the latest shot"),
            (usable(self.shots)[name], "typical of the stored shots"),
        )
        for column, why in sources:
            column = column[column.isin(variable.choices) if variable.choices else column.between(*variable.bounds)]
            if len(column):
                typical = column.mode().iloc[0] if variable.choices else column.quantile(0.5, interpolation="lower")
                return variable.choice(typical) if variable.choices else float(typical), why
        if variable.choices:
            return variable.choices[0], "its first choice"
        low, high = variable.bounds
        return low**0.5 * high**0.5 if variable.log else low + (high - low) / 2, "the middle of its range"
