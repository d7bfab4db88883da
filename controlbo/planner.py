"""Turns the stored history into stored trials, and records how they end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from controlbo.methods.protocols import Method, Situation
from controlbo.safety import last_setting
from experiments_db.columns import shots_since, usable
from experiments_db.entries import by_name, checked_context
from experiments_db.errors import InputError
from experiments_db.problem import Problem
from experiments_db.records import FIRED, Origin, Result, State, Trial
from experiments_db.trials import TrialLog


@dataclass(frozen=True)
class Planner:
    problem: Problem
    log: TrialLog
    seed: int
    method: Callable[[], Method]
    history: Callable[[], pd.DataFrame]  # all that the method may learn from, the campaign's own shots last
    settings: Callable[[], str] = lambda: "{}"  # JSON, stored with each trial

    def context(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """The checked context, with the counts that the campaign keeps itself."""
        given, counted = by_name(given), {}
        for name, variable in self.problem.context.items():
            if variable.since and name not in given:
                history = self.history()
                fired = history[
                    (history["dataset"] == self.log.campaign) & history["state"].isin(["completed", "failed"])
                ]
                counted[name] = shots_since(fired[variable.since].to_numpy(float), variable)[-1]
        return checked_context(self.problem, counted | given)

    def waiting(self, context: Mapping[str, Any], driven: bool = False) -> list[Trial]:
        """The proposed trials with this context. A person's and the driver's are kept apart."""
        trials = self.log.all()
        return [t for t in trials if t.state == "proposed" and t._driven == driven and t.context == context]

    def propose(
        self,
        context: dict[str, Any],
        candidates: pd.DataFrame | None = None,
        driven: bool = False,
        origin: Origin = "measured",
        unless: Callable[[], bool] = lambda: False,
    ) -> Trial | None:
        """Makes and stores a trial. The fit runs outside the write lock, and again if another trial came first."""
        while True:
            trials = self.log.all()
            if unless():
                return None
            number = len(trials) + 1
            previous = last_setting(trials, FIRED if driven else (*FIRED, "proposed"))
            situation = Situation(context, previous, candidates, self.log.memory(number - 1))
            rng = np.random.default_rng([self.seed, 0, number])
            proposal = self.method().propose(usable(self.history()), situation, rng)
            trial = Trial(
                number, proposal.parameters, context, self.problem.wanted, proposal.prediction, _driven=driven
            )
            if self.log.add(trial, proposal.memory, self.settings(), origin):
                return trial

    def settle(self, number: int, state: State, result: Result) -> Trial:
        """Ends a trial. Saying the same again changes nothing, and saying something else is refused."""
        moved = self.log.move(number, state, result)
        trial = self.log.get(number)
        said = (state, dict(result.outcomes), dict(result.measured), list(result.at_least))
        if (
            moved
            or (trial.state == state != "completed")
            or said == (trial.state, trial.outcomes, trial.measured, trial.at_least)
        ):
            return trial
        if trial.state == "running":
            raise InputError(f"Trial {number} may have been fired, so it cannot be abandoned. Use `tell` or `fail`.")
        if trial.state == "abandoned":
            raise InputError(f"Trial {number} was abandoned. If it ran after all, give its result with `amend`.")
        values = ", ".join(f"{name}={value}" for name, value in trial.outcomes.items())
        raise InputError(
            f"Trial {number} is already {trial.state} ({values or trial.reason}). Correct it with `amend`."
        )
