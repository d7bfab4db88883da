"""A campaign that lives in memory, for replays and benchmarks. It runs the same loop as a stored one."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from adapters.protocols import Adapter, Setup
from controlbo.loop import Driver
from controlbo.methods.protocols import Method, Situation
from controlbo.planner import Planner
from experiments_db.history import History
from experiments_db.problem import Problem
from experiments_db.records import Trial
from experiments_db.store import Store

_NAME = "rehearsal"


class Rehearsal:
    def __init__(self, problem: Problem, method: Method, seed: int, warm_start: pd.DataFrame | None = None) -> None:
        self._history = History(Store.in_memory(), problem)
        self._warm_start = warm_start if warm_start is not None and len(warm_start) else None
        log = self._history.log(_NAME)
        self._planner = Planner(problem, log, seed, lambda: method, self._evidence)
        self.setup = Setup(problem, _NAME, seed, Path(), log.all, lambda _: self.shots())

    def shots(self) -> pd.DataFrame:
        return self._history.frame([_NAME], own=_NAME)

    def run(self, machine: Callable[[Setup], Adapter], shots: int) -> Iterator[Trial]:
        return Driver(lambda: self._planner, machine(self.setup)).drive(shots)

    def outlook(self, candidates: pd.DataFrame | None) -> tuple[pd.DataFrame, Situation]:
        """What a method would be asked next, where there is no context."""
        log = self._planner.log
        return self._evidence(), Situation({}, candidates=candidates, memory=log.memory(len(log.all())))

    def close(self) -> None:
        self._history.store.close()

    def _evidence(self) -> pd.DataFrame:
        own = self.shots()
        return own if self._warm_start is None else pd.concat([self._warm_start, own], ignore_index=True)
