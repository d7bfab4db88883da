"""The fitted model of a campaign: a GP per outcome, the hardware's gaps, and the failures.

`ask`, `best`, `predict` and the report all consult this.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr, logsumexp

from adapters.user_code import UserCode
from controlbo.results import DatasetTrust
from controlbo.space.coordinates import Commanded, Measured, Space
from controlbo.surrogates import composition
from controlbo.surrogates.composite import Composite, measured_parts
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.gp import specification
from controlbo.surrogates.gp.fitting import fit_gp
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.hardware import Delivery
from controlbo.surrogates.mixture import NormalMixture
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.priors.calibration import Calibration
from controlbo.surrogates.protocol import Surrogate
from controlbo.surrogates.training_data import Source, TrainingData
from controlbo.threads import one_thread
from experiments_db.vocabulary.errors import ControlboError, warn
from experiments_db.vocabulary.records import Array

LEAST_WIDTH = 0.05  # in ranges: how far even a single shot speaks for its surroundings
KNOWN_SLACK = 1e-7  # latent: a formula of the setting alone holds at its very bound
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

    commanded: Array  # (m, inputs)
    outcomes: dict[str, NormalMixture]
    log_holds: dict[str, Array]  # (m,) by constraint, the log probability that it holds
    log_feasible: Array  # (m,) and that all do
    log_within_risk: Array  # (m,) and that those with a `risk` do
    chance_of_result: Array  # (m,) that the shot does not fail


@dataclass(frozen=True)
class FittedModel:
    data: TrainingData
    outcomes: Mapping[str, Surrogate]  # of each goal and constraint that has shots or a prior
    failures: GP | None
    delivery: Delivery
    trust: Mapping[str, Mapping[Source, DatasetTrust]]  # by outcome
    priors: Mapping[str, Prior] = field(default_factory=dict)  # as they were given
    calibration: Calibration | None = None  # of their unknowns
    valid: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # the ranges to which it is confined, if any

    @property
    def space(self) -> Space:
        return self.data.space

    @property
    def unmeasured(self) -> list[str]:
        return self.data.unmeasured(self.outcomes)

    def gp(self, name: str) -> GP:
        """Gives an outcome's surrogate, to a method that takes only the built-in one."""
        surrogate = self.outcomes[name]
        assert isinstance(surrogate, GP)
        return surrogate

    def predict(self, commanded: Array) -> Predictive:
        """Of commanding each of (m, inputs) in unit coordinates, whatever the hardware makes of it."""
        delivered = self.delivery.of(commanded)
        cases, count, inputs = delivered.shape
        declared = self.space.problem.outcomes
        outcomes = {}
        log_holds = {}
        for name, raw in self.at(delivered.reshape(cases * count, inputs)).items():
            components = cases * len(raw.weight)
            outcomes[name] = NormalMixture(
                raw.mean.reshape(components, count),
                raw.variance.reshape(components, count),
                np.repeat(raw.noise, cases, axis=0)
                if raw.noise.shape[1] == 1
                else raw.noise.reshape(components, count),
                np.outer(raw.weight, self.delivery.weight).ravel(),
            )
            if declared[name].constrained:
                log_holds[name] = self._log_holds(name, outcomes[name], self.data.as_measured(Commanded(commanded)))
        log_feasible = sum(log_holds.values(), np.zeros(count))
        log_within_risk = sum((own for name, own in log_holds.items() if declared[name].risk), np.zeros(count))
        return Predictive(
            commanded, outcomes, log_holds, log_feasible, log_within_risk, self.chance_of_result(commanded)
        )

    def _log_holds(self, name: str, mixture: NormalMixture, unit: Measured) -> Array:
        """Gives the log probability that one constraint holds: log sum_c w_c Phi(margin_c / deviation_c)."""
        gp = self.outcomes[name]
        outcome = self.space.problem.outcomes[name]
        neighbourhood = self.space.neighbourhood
        stride = neighbourhood.stride if neighbourhood and name in neighbourhood.single_shot else None
        widths = _extrapolation(gp, unit)
        slack = KNOWN_SLACK if name in self.space.problem.known_constraints else 0.0

        def under(belief: NormalMixture) -> Array:
            edges = [
                (side, gp.likelihood.edge(side, bound, outcome.risk, belief.noise)) for side, bound in outcome.edges
            ]
            margins = np.array([side * (belief.mean - edge) + slack for side, edge in edges])
            unseen = np.maximum(margins.min(axis=0), 0) * widths
            variance = belief.variance + (belief.noise + (unseen / stride) ** 2 if stride else unseen**2)
            inside = _log_chance_inside(margins / np.sqrt(variance))
            return np.asarray(logsumexp(inside, b=belief.weight[:, None], axis=0))

        if not (stride and isinstance(gp, Composite) and gp.readings):
            return under(mixture)
        # A formula's samples do not go far into the tails, so the normal with their moments is asked too.
        mean, deviation = mixture.moments()
        normal = NormalMixture(mean[None], deviation[None] ** 2, mixture.average(mixture.noise)[None], np.ones(1))
        return np.minimum(under(mixture), under(normal))

    def only(self, names: list[str]) -> "FittedModel":
        """Gives the model of some outcomes and their readings, without the failures."""
        data = self.data.only(names)
        outcomes = {name: gp for name, gp in self.outcomes.items() if name in data.outcomes}
        return replace(self, data=data, outcomes=outcomes, failures=None)

    def at(self, unit: Array) -> dict[str, NormalMixture]:
        """Predicts at measured inputs. Each reading is predicted once, however many formulas use it."""
        found = {name: gp.predict(unit) for name, gp in self.outcomes.items() if not isinstance(gp, Composite)}
        return {
            name: gp.from_readings(unit, found) if isinstance(gp, Composite) else found[name]
            for name, gp in self.outcomes.items()
        }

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

    def foreign(self) -> Array:
        """Which rows of the data gave the first goal, but on what seems to be another machine."""
        goal = self.space.problem.lead
        foreign = np.zeros(len(self.data.unit), bool)
        foreign[self.data.outcomes[goal].row] = True
        foreign[self.outcomes[goal].specification.shots.row] = False
        return foreign

    def hyperparameters(self) -> dict[str, Any]:
        """What is stored with a trial, to start the next fit from."""
        models = {**self.outcomes, _FAILURES: self.failures}
        return {
            name: gp.tuning.to_json(gp.kernel.space) for name, gp in models.items() if isinstance(gp, GP) and gp.tuning
        }


def fit_model(
    data: TrainingData,
    priors: Mapping[str, Prior],
    options: FitOptions,
    stored: Mapping[str, Any],
    patience: float,
    quiet: bool = False,
    own_model: UserCode | None = None,
) -> FittedModel:
    """`priors` and the `stored` hyperparameters are by outcome. An `own_model` takes the place of the GP."""
    space = data.space

    @numerics()
    def fitted(tune: bool) -> FittedModel:
        outcomes, trust, calibration = composition.fit_outcomes(
            data, priors, options, stored, tune, patience, own_model
        )
        failures = None
        if len(data.failed) and (data.gave_result.values < 0).any():
            failures = fit_gp(
                specification.of_failures(space, data.gave_result, options), stored.get(_FAILURES), tune, patience
            )
        if "hardware" in options and data.scatters:
            delivery = Delivery.learned(space, data.shots, _of_this_machine(outcomes))
        else:
            delivery = Delivery.shifted(data.offset)
        return FittedModel(data, outcomes, failures, delivery, trust, priors, calibration)

    try:
        return fitted(tune=True)
    except FitError as error:
        if not quiet:
            warn(f"{error} This answer uses default hyperparameters.")
        return fitted(tune=False)


def _extrapolation(gp: Surrogate, unit: Measured) -> Array:
    """How far each of (m, inputs) lies outside the box around a constraint's shots, in widths of that box.

    A loss is flat until something is hit, so shots that keep well clear of a bound say nothing of how far that lasts.
    One width further out, the whole margin counts as one standard deviation.
    """
    space = gp.specification.space
    shots = gp.specification.shots
    # A period has no outside, but a safe search keeps to a small arc of it.
    ordered = np.flatnonzero((space.numeric & (~space.periodic | bool(space.neighbourhood)))[: space.size])
    if not len(shots) or all(part.specification.mean for part in measured_parts(gp)):
        return np.zeros(len(unit))
    low = shots.unit[:, ordered].min(axis=0)
    high = shots.unit[:, ordered].max(axis=0)
    width = np.maximum(high - low, space.extent[ordered]) if space.neighbourhood else high - low + LEAST_WIDTH
    return np.linalg.norm((unit[:, ordered] - np.clip(unit[:, ordered], low, high)) / width, axis=1)


def _of_this_machine(outcomes: Mapping[str, Surrogate]) -> Array:
    return np.unique(np.concatenate([gp.specification.shots.row for gp in outcomes.values()]))


def _log_chance_inside(margins: Array) -> Array:
    """Of a normal value, whose mean is `margins` (bounds, ...) standard deviations inside each of one or two bounds."""
    log_chance = log_ndtr(margins.min(axis=0))
    if len(margins) == 1:
        return log_chance
    # Phi(nearer) - Phi(-further), in a form that keeps its precision far out in either tail.
    return log_chance + np.log(np.maximum(-np.expm1(log_ndtr(-margins.max(axis=0)) - log_chance), 1e-300))
