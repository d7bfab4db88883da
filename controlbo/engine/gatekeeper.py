"""Reads what the gate needs from a campaign's store."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from controlbo.methods.protocols import Cautious, Method, Situation
from controlbo.safety.gate import Gate
from controlbo.safety.risk import Risk
from controlbo.safety.rules import Setting
from controlbo.safety.state import MachineState, machine_state
from controlbo.safety.violations import JudgedShot, Judgements, SafetyRecord
from experiments_db.queries.history import History
from experiments_db.storage.corrections import Correction, is_trace
from experiments_db.storage.events import ACKNOWLEDGED, events, latest_moves
from experiments_db.storage.store import Store
from experiments_db.storage.trials import TrialLog, ended, proposed
from experiments_db.vocabulary.columns import ORIGIN, usable
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result, Trial

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Gatekeeper:
    problem: Problem
    stored: History
    log: TrialLog
    history: Callable[[], pd.DataFrame]  # all that the method may learn from, the campaign's own shots last
    method: Callable[[], Method]
    candidates: Callable[[], pd.DataFrame | None] = lambda: None  # the only settings that may be proposed
    repeats: bool = True
    real: bool = True  # False for a simulator, of which imported shots say nothing
    judges_risk: bool = True  # False in a comparison of methods, where a violation is only counted

    def machine(self) -> MachineState:
        with self.log.reading() as connection:
            table = self.stored.trial_table(self.log.campaign, connection)
            moves = latest_moves(connection, self.log.campaign, self.log.renaming(connection))
        state = machine_state(self.problem, (table.trials[row] for row in table.in_time[::-1]), moves)
        limited = [name for name, parameter in self.problem.parameters.items() if parameter.max_change]
        if self.real and limited and not state.setting and state.evidence == "none":
            return self._as_imported(limited) or state
        return state

    def record(self) -> SafetyRecord:
        if not self.problem.critical:
            return SafetyRecord(self.problem)
        with self.log.reading() as connection:
            known = self.log.read(connection)
            table = self.stored.trial_table(self.log.campaign, connection)
            seen = list(events(connection, self.log.campaign, ACKNOWLEDGED))
        # An acknowledgement is of the readings that the trial had then.
        acknowledged = {
            number
            for when, details in seen
            for number in details["trials"]
            if not any(one.when > when and self._changes_verdict(one) for one in known.corrections.get(number, ()))
        }
        shots = self._judgements.of(table, self.stored.columns(self.log.campaign))
        return SafetyRecord(self.problem, shots, acknowledged)

    @cached_property
    def _judgements(self) -> Judgements:
        return Judgements(self.problem)

    def gate(self, memory: Mapping[str, Any] | None = None) -> Gate:
        """Gives the gate as of now. `memory` is that of a proposal which is not stored yet."""
        history = cache(lambda: usable(self.history()))

        @cache
        def in_context(*context: tuple[str, Any]) -> Callable[[Setting], Risk]:
            method = self.method()
            if not isinstance(method, Cautious):
                raise InputError("This method does not keep critical constraints.")
            remembered = self.log.memory(len(self.log.all())) if memory is None else memory
            return method.risks(history(), Situation(dict(context), memory=remembered))

        def risks(context: Setting) -> Callable[[Setting], Risk]:
            return in_context(*context.items())

        return Gate(
            self.problem,
            self.machine(),
            self.record(),
            history,
            cache(self._listed),
            cache(lambda: () if self.repeats else self._answered(history())),
            risks if self.judges_risk else None,
            self.log.declared_at,
            cache(self._logged),
        )

    def judge(self, trial: Trial, result: Result) -> JudgedShot:
        """Judges a result without the database. A copy of its scalars in memory gives formulas their usual meaning.

        What its traces give must be among its outcomes, as `with_derived` puts it there.
        """
        result = replace(result, traces={})
        store = Store.in_memory()
        try:
            history, only = History(store, self.problem), replace(trial, id=1)
            history.log("shot").commit([proposed(only, {}, "{}", "measured"), ended(only, trial.state, result)])
            return JudgedShot.of(self.problem, [trial], history.columns("shot"))[0]
        finally:
            store.close()

    def _logged(self) -> dict[int, str]:
        waiting = [trial for trial in self.log.all() if trial.state == "proposed" and self.real]
        twins = self.stored.logged(self.log.campaign, waiting) if waiting else []
        return {twin.trial: f"shot {twin.shot} of {twin.dataset}" for twin in twins}

    def _changes_verdict(self, correction: Correction) -> bool:
        readings = self.problem.readings(self.problem.critical)
        touched = correction.new.keys() & set(readings) or any(is_trace(key, self.problem) for key in correction.new)
        return bool(touched) and not correction.is_conversion

    def _listed(self) -> Container[Setting] | None:
        if (candidates := self.candidates()) is None:
            return None
        from controlbo.safety.offers import listed_settings
        from controlbo.space.coordinates import Space

        return listed_settings(Space(self.problem), candidates)

    def _answered(self, history: pd.DataFrame) -> Container[Setting]:
        from controlbo.safety.offers import Settings, answered_settings
        from controlbo.space.coordinates import Space

        space = Space(self.problem)
        return Settings(space, answered_settings(space, history, self.candidates()))

    def _as_imported(self, limited: list[str]) -> MachineState | None:
        """Imported shots show that the machine has been in use. The last is the best guess of where it is."""
        if not (datasets := self.stored.imported()):
            return None
        shots = self.stored.frame(datasets, origins=True)
        shots = shots.loc[shots[ORIGIN] == "measured", limited].dropna(how="all")
        if shots.empty:
            return None
        return MachineState(
            {str(name): float(value) for name, value in shots.iloc[-1].dropna().items()}, evidence="import"
        )
