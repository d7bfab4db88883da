"""The fitted model of a campaign: a GP per outcome, the hardware's gaps, and the failures.

`ask`, `best`, `predict` and the report all consult this.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr, logsumexp

from controlbo.models.gp import specification
from controlbo.models.gp.fitting import fit_gp
from controlbo.models.gp.model import GP, NormalMixture
from controlbo.models.hardware import Delivery
from controlbo.models.priors import Prior
from controlbo.models.training_data import TrainingData
from controlbo.space.coordinates import Space
from controlbo.threads import one_thread
from experiments_db.vocabulary.errors import ControlboError, warn
from experiments_db.vocabulary.records import Array

_FAILURES = "state"  # their key among the stored hyperparameters: a reserved name, so no outcome has it


class FitError(ControlboError):
    """The numbers broke down."""


@contextmanager
def numerics() -> Iterator[None]:
    """Work on a model runs inside this: on one thread, and with a numerical breakdown as a `FitError`."""
    try:
        with one_thread(), np.errstate(all="ignore"):
            yield
    except (np.linalg.LinAlgError, ArithmeticError) as error:
        raise FitError(f"The fit failed ({error}). Look for junk in `history`.") from error


@dataclass(frozen=True)
class Predictive:
    """What is expected of m settings."""

    outcomes: dict[str, NormalMixture]
    log_feasible: Array  # (m,) the log chance that every constraint holds
    chance_of_result: Array  # (m,) that the shot does not fail


@dataclass(frozen=True)
class FittedModel:
    data: TrainingData
    outcomes: Mapping[str, GP]  # of each goal and constraint that has shots or a prior
    failures: GP | None
    delivery: Delivery

    @property
    def space(self) -> Space:
        return self.data.space

    def predict(self, commanded: Array) -> Predictive:
        """Of commanding each of (m, inputs) in unit coordinates, whatever the hardware makes of it."""
        delivered = self.delivery.of(commanded)
        cases, count, inputs = delivered.shape
        outcomes, log_feasible = {}, np.zeros(count)
        for name, gp in self.outcomes.items():
            raw = gp.predict(delivered.reshape(cases * count, inputs))
            components = cases * len(raw.weight)
            mixture = outcomes[name] = NormalMixture(
                raw.mean.reshape(components, count),
                raw.variance.reshape(components, count),
                np.repeat(raw.noise, cases, axis=0),
                np.outer(raw.weight, self.delivery.weight).ravel(),
            )
            if edges := self.space.problem.outcomes[name].edges:
                margins = [side * (mixture.mean - gp.likelihood.latent(bound)) for side, bound in edges]
                inside = _log_chance_inside(np.array(margins) / np.sqrt(mixture.variance))
                log_feasible += logsumexp(inside, b=mixture.weight[:, None], axis=0)
        return Predictive(outcomes, log_feasible, self.chance_of_result(commanded))

    def chance_of_result(self, unit: Array) -> Array:
        if not self.failures:
            return np.ones(len(unit))
        latent = self.failures.predict(unit)
        return self.failures.likelihood.success(latent.mean, latent.variance + latent.noise)[0]

    def chance_of_success(self, name: str, mixture: NormalMixture) -> Array | None:
        """Of reaching the outcome's ceiling, under each component. None unless that is the goal."""
        likelihood = self.outcomes[name].likelihood
        if likelihood.ceiling is None or self.space.problem.outcomes[name].success_at is None:
            return None
        return likelihood.success(mixture.mean, mixture.variance + mixture.noise)

    def with_pending(self, unit: Array) -> "FittedModel":
        """The model once shots at (m, inputs) have come out as predicted."""
        return replace(self, outcomes={name: gp.with_pending(unit) for name, gp in self.outcomes.items()})

    def hyperparameters(self) -> dict[str, Any]:
        """What is stored with a trial, to start the next fit from."""
        models = {**self.outcomes, _FAILURES: self.failures}
        return {name: gp.hyperparameters() for name, gp in models.items() if gp}


def fit_model(
    data: TrainingData,
    priors: Mapping[str, Prior],
    parts: Collection[str],
    stored: Mapping[str, Any],
    rng: np.random.Generator,
    patience: float = 0.0,
) -> FittedModel:
    """`priors` and the `stored` hyperparameters are by outcome. `parts` are the optional ones that are switched on."""
    space = data.space

    @numerics()
    def fitted(tune: bool) -> FittedModel:
        wanted = {
            name: specification.of_outcome(space, shots, name, priors.get(name), parts)
            for name, shots in data.outcomes.items()
            if len(shots) or name in priors
        }
        if len(data.failed) and (data.gave_result.values < 0).any():
            wanted[_FAILURES] = specification.of_failures(space, data.gave_result)
        models = {name: fit_gp(one, stored.get(name), rng, tune, patience) for name, one in wanted.items()}
        failures = models.pop(_FAILURES, None)
        delivery = Delivery.learned(space, data.shots) if "hardware" in parts else Delivery.exact(space)
        return FittedModel(data, models, failures, delivery)

    try:
        return fitted(tune=True)
    except FitError as error:
        warn(f"{error} This answer uses default hyperparameters.")
        return fitted(tune=False)


def _log_chance_inside(margins: Array) -> Array:
    """Of a normal value, whose mean is `margins` (bounds, ...) standard deviations inside each of one or two bounds."""
    log_chance = log_ndtr(margins.min(axis=0))
    if len(margins) == 1:
        return log_chance
    # Phi(nearer) - Phi(-further), in a form that keeps its precision far out in either tail.
    return log_chance + np.log(np.maximum(-np.expm1(log_ndtr(-margins.max(axis=0)) - log_chance), 1e-300))
