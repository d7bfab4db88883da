"""All that the history says about the next shot: a model per outcome, the hardware's gaps, and the failures."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, logsumexp

from controlbo.methods.gp.hardware import Delivery
from controlbo.methods.gp.observations import Observations, Reading
from controlbo.methods.gp.surrogate import Belief, Surrogate
from controlbo.methods.protocols import Prior, Situation
from controlbo.methods.space import Space
from controlbo.methods.threads import one_thread
from experiments_db.errors import ControlboError, listing, warn
from experiments_db.records import OPEN, Array

_FAILURES = "state"  # a reserved name, so no outcome has it
T = TypeVar("T")


def guarded(work: Callable[[bool], T]) -> T | None:
    """Tries `work(tune)` on one thread with fitted hyperparameters, and then with the usual ones."""
    for tune, instead in ((True, "uses default hyperparameters"), (False, "is not based on a model")):
        try:
            with one_thread(), np.errstate(all="ignore"):
                return work(tune)
        except (np.linalg.LinAlgError, ArithmeticError) as error:
            warn(f"The fit failed ({error}), so this answer {instead}.")
    return None


def insisted(work: Callable[[bool], T]) -> T:
    """Like `guarded`, for an answer that is worth nothing without a model."""
    if (result := guarded(work)) is None:
        raise ControlboError("No model could be fitted to these shots. Look for junk in `history`.")
    return result


def _log_chance_inside(margins: Array) -> Array:
    """Of a normal value, whose mean is `margins` (bounds, ...) standard deviations inside each of one or two bounds."""
    log_chance = log_ndtr(margins.min(axis=0))
    if len(margins) == 1:
        return log_chance
    # Phi(nearer) - Phi(-further), in a form that keeps its precision far out in either tail.
    return log_chance + np.log(np.maximum(-np.expm1(log_ndtr(-margins.max(axis=0)) - log_chance), 1e-300))


@dataclass(frozen=True)
class Outlook:
    """What is expected of m settings."""

    beliefs: dict[str, Belief]
    log_feasible: Array  # (m,) the log chance that every constraint holds
    works: Array  # (m,) the chance that the shot gives a result


class Knowledge:
    def __init__(
        self, space: Space, history: pd.DataFrame, situation: Situation, prior: Prior | None, uses: frozenset[str]
    ) -> None:
        self.space, self.history, self.context, self.prior = space, history, situation.context, prior
        self._uses = uses
        self.unit = space.delivered(history)
        state = history["state"].to_numpy(object, na_value="")
        located = np.isfinite(self.unit).all(axis=1)
        self.pending = self.unit[np.isin(state, OPEN) & located]
        self.failed = self.unit[(state == "failed") & located] if "failures" in uses else self.unit[:0]
        self.shots = {name: Observations.of(name, history, self.unit) for name in space.problem.wanted}
        self._campaign_start = int(np.argmax(np.append(state, "next") != ""))  # imported shots have no state
        self._finished = (state == "completed") | (state == "")
        self._verdicts = Observations.of_failures(state, self.unit)
        self._delivery = Delivery.learned(space, history) if "hardware" in uses else Delivery.exact(space)
        self.models: dict[str, Surrogate] = {}
        self._failures: Surrogate | None = None
        self._warn_of_gaps()

    @property
    def results_in_a_row(self) -> int:
        return int(np.argmin(np.append(self._verdicts.values[::-1], -1) > 0))

    def _warn_of_gaps(self) -> None:
        """Most finished shots may lack a name, as after a renaming or a new parameter."""
        done = self._finished
        gaps = dict(zip(self.space.names, np.isnan(self.unit[done]).T, strict=True))
        if not self.space.problem.bilevel:  # there a shot need not give every goal
            gaps |= {name: self.history[name].isna().to_numpy()[done] for name in self.space.problem.goals}
        if lost := [name for name, missing in gaps.items() if missing.sum() > max(0.8 * done.sum(), 2)]:
            warn(f"Most past shots lack {listing(lost)}, so the model cannot use them.")

    @property
    def unmeasured(self) -> list[str]:
        """The constraints that no shot has given a value of."""
        outcomes = self.space.problem.outcomes
        return [name for name, shots in self.shots.items() if outcomes[name].constrained and not len(shots.values)]

    def fit(
        self, memory: Mapping[str, Any], rng: np.random.Generator, tune: bool, patience: float = 0.0
    ) -> dict[str, Any]:
        """Models each outcome that has shots or a prior. Gives the hyperparameters to start the next fit from."""
        problem, uses = self.space.problem, self._uses
        for name, shots in self.shots.items():
            prior = self.prior if name == problem.goals[0] else None
            if len(shots.values) or prior:
                reading = Reading.of_outcome(self.space, shots, name, prior, "censoring" in uses, "robustness" in uses)
                model = self.models[name] = Surrogate(self.space, shots, reading, "drift" in uses)
                if prior and "trust" in uses:
                    model.weigh_hypotheses(self._campaign_start, rng)
                model.fit(memory.get(name), rng, tune, patience)
        fitted = dict(self.models)
        if len(self.failed) and (self._verdicts.values < 0).any():
            self._failures = Surrogate(self.space, self._verdicts, Reading.of_failures(self._verdicts), drifts=False)
            self._failures.fit(memory.get(_FAILURES), rng, tune, patience)
            fitted[_FAILURES] = self._failures
        return {name: model.remembered() for name, model in fitted.items()}

    def after_pending(self, failures: bool = True) -> "Knowledge":
        """Pending shots will tell what is there, and with `failures`, failed ones show that asking tells nothing."""
        failed = self.failed[-100:] if failures else self.failed[:0]
        ahead, unit = copy(self), np.concatenate([failed, self.pending[-200:]])
        ahead.models = {name: model.expecting(unit) for name, model in self.models.items()}
        return ahead

    def outlook(self, values: Array) -> Outlook:
        """Of commanding each of `values`, whatever the hardware makes of it."""
        commanded = self.space.locate(values, self.context)
        delivered = self._delivery.of(commanded)
        cases, count, _ = delivered.shape
        beliefs, log_feasible = {}, np.zeros(count)
        for name, model in self.models.items():
            raw = model.predict(delivered.reshape(cases * count, len(self.space.names)))
            components = cases * len(raw.weight)
            belief = beliefs[name] = Belief(
                raw.mean.reshape(components, count),
                raw.variance.reshape(components, count),
                np.repeat(raw.noise, cases, axis=0),
                np.outer(raw.weight, self._delivery.weight).ravel(),
            )
            if edges := self.space.problem.outcomes[name].edges:
                margins = [side * (belief.mean - model.scale.latent(bound)) for side, bound in edges]
                inside = _log_chance_inside(np.array(margins) / np.sqrt(belief.variance))
                log_feasible += logsumexp(inside, b=belief.weight[:, None], axis=0)
        return Outlook(beliefs, log_feasible, self.works(commanded))

    def works(self, unit: Array) -> Array:
        """The chance that a shot at each of `unit` gives a result."""
        if not self._failures:
            return np.ones(len(unit))
        verdict = self._failures.predict(unit)
        return self._failures.scale.success(verdict.mean, verdict.variance + verdict.noise)[0]

    def success(self, name: str, belief: Belief) -> Array | None:
        """The chance of reaching the outcome's ceiling, under each component, where that is the goal."""
        scale = self.models[name].scale
        if scale.ceiling is None or self.space.problem.outcomes[name].goal != "maximize":
            return None
        return scale.success(belief.mean, belief.variance + belief.noise)

    def promising(self, count: int) -> Array:
        """The settings of the best and the latest shots, best first, as values."""
        rows = []
        for name in self.space.problem.goals:
            shots = self.shots[name]
            best = np.argsort(-self.space.problem.outcomes[name].sign * shots.values, kind="stable")
            rows += [shots.order[best[:count]], shots.order[::-1][:count]]
        unit = self.unit[list(dict.fromkeys(np.concatenate(rows).astype(int))), : self.space.size]
        return self.space.from_unit(np.where(self.space.numeric[: self.space.size], np.clip(unit, 0, 1), unit))
