"""Plays batches of episodes under a policy, and gives them as shots with traces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adapters.evolution.search import FLOOR, Search
from adapters.protocols import Policy
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Array, Result, Trace

BEST = "best"  # the signal that holds the best value so far


def log_errors(best: Array, optimum: Array | float) -> Array:
    return np.log10(np.clip(best - optimum, FLOOR, 1e300))


@dataclass(frozen=True)
class Episodes:
    """e episodes of T generations."""

    search: Search
    states: Array  # (e, T + 1, features): before each generation, and at the end
    bins: Array  # (e, T, hyperparameters)
    best: Array  # (e, T + 1)

    @classmethod
    def played(cls, search: Search, policy: Policy, rng: np.random.Generator) -> "Episodes":
        policy.reset(len(search.targets), rng)
        states, bins, best = [search.state], [], [search.best]
        while search.generation < search.generations:
            bins.append(policy.step(search.state))
            search.step(bins[-1])
            states.append(search.state)
            best.append(search.best)
        for target, first, last in zip(search.targets, best[0], best[-1], strict=True):
            if target.optimum is not None and target.optimum - last > FLOOR + 1e-6 * min(first - last, abs(last)):
                raise InputError(
                    f"The function gave {last:.10g}, which is below its declared optimum of {target.optimum:g}."
                )
        return cls(search, *(np.stack(steps, axis=1) for steps in (states, bins, best)))

    def log_errors(self) -> Array:
        """(e, T + 1), where the optima are known."""
        return log_errors(self.best, np.array([[target.optimum] for target in self.search.targets]))

    def results(self) -> list[Result]:
        """A row of a trace holds a state, the setting that was chosen in it, and the best value before that acted."""
        results = []
        for i, target in enumerate(self.search.targets):
            lasted, evaluations = self.search.spent(i)
            states, bins, best = self.states[i, : lasted + 1], self.bins[i, :lasted], self.best[i, : lasted + 1]
            time = np.arange(lasted + 1, dtype=float)
            acting = time[:-1]
            traces = {name: Trace(time, column) for name, column in zip(self.search.features, states.T, strict=True)}
            traces |= {name: Trace(acting, values) for name, values in self.search.actions.values(bins).items()}
            traces[BEST] = Trace(time, np.where(np.isfinite(best), best, np.nan))
            outcomes = target.label | {"evaluations": evaluations}
            if np.isfinite(best[-1]):
                outcomes["lowest"] = float(best[-1])
            if target.optimum is not None and np.isfinite(best[0]):
                first, last = np.maximum(best[[0, -1]] - target.optimum, FLOOR)
                outcomes |= {
                    "optimum": target.optimum,
                    "log_error": float(np.log10(last)),
                    "return": float(1 - last / first),
                }
            results.append(Result(outcomes, traces=traces))
        return results


def relative_floor(first_error: Any) -> Any:
    """Stands in for `FLOOR` where the optimum is unknown, so that errors count from the lowest value seen."""
    return np.maximum(FLOOR * first_error, 1e-300)
