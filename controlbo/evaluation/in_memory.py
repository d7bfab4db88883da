"""A campaign that lives in memory, for replays and benchmarks. It runs the same loop as a stored one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import pandas as pd

from adapters.protocols import Adapter, Closable, Setup
from controlbo.engine.driver import Driver
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.pace import Pace
from controlbo.engine.planner import Planner
from controlbo.evaluation.runs import Contenders
from controlbo.methods.protocols import Situation
from experiments_db.queries.history import History
from experiments_db.storage.store import Store
from experiments_db.vocabulary.records import Trial

_NAME = "in memory"


class InMemoryCampaign:
    def __init__(self, contenders: Contenders, method: str, seed: int) -> None:
        problem, self._warm_start = contenders.config, contenders.warm_start
        self._history = History(Store.in_memory(), problem)
        self._open = ExitStack()
        self._open.callback(self._history.store.close)
        log = self._history.log(_NAME)
        keeper = Gatekeeper(
            problem,
            self._history,
            log,
            self._training_shots,
            lambda: contenders.methods[method],
            lambda: contenders.candidates,
            problem.method.allows_repeats,
            real=False,
            judges_risk=False,
        )
        self._planner = Planner(keeper, seed)
        self.setup = Setup(problem, _NAME, seed, contenders.folder, log.all, lambda _: self.shots())

    def shots(self) -> pd.DataFrame:
        return self._history.frame([_NAME], own=_NAME, origins=True)

    def run(self, machine: Callable[[Setup], Adapter], shots: int) -> Iterator[Trial]:
        adapter = machine(self.setup)
        if isinstance(adapter, Closable):
            self._open.callback(adapter.close)
        return Driver(lambda: self._planner, adapter).drive(Pace(shots))

    def next_question(
        self, candidates: pd.DataFrame | None = None, observed: Mapping[str, Any] = {}
    ) -> tuple[pd.DataFrame, Situation]:
        """What a method would be asked next, in the context that the machine has `observed`."""
        log = self._planner.log
        context = self._planner.context(
            {name: observed[name] for name in observed if name in self.setup.problem.context}
        )
        return self._training_shots(), Situation(context, candidates=candidates, memory=log.memory(len(log.all())))

    def close(self) -> None:
        self._open.close()

    def _training_shots(self) -> pd.DataFrame:
        own = self.shots()
        return pd.concat([self._warm_start, own], ignore_index=True) if len(self._warm_start) else own
