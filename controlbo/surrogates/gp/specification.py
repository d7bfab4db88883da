"""Composes the model of one outcome from its parts: a prior mean, hyperpriors, a likelihood and a warp."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from controlbo.space.coordinates import Space
from controlbo.surrogates.forecasts import Prior, TrackRecord
from controlbo.surrogates.gp import hyperpriors
from controlbo.surrogates.gp.hyperpriors import Hyperpriors
from controlbo.surrogates.gp.hypotheses import Hypotheses
from controlbo.surrogates.gp.kernel import LEVEL
from controlbo.surrogates.gp.likelihoods import Likelihood, Normal, Survival
from controlbo.surrogates.gp.prior_mean import PriorMean, hazard_shares
from controlbo.surrogates.gp.warp import standardise
from controlbo.surrogates.options import FitOptions
from controlbo.surrogates.training_data import Observations
from experiments_db.vocabulary.records import Array

MODEL_ERROR = 0.12  # the usual variance of a trusted model's log hazard around the truth
HAZARD_LEVEL = 0.4  # and of its error that is the same at every setting
FRAILTY = 0.08  # and of one shot's log hazard around that of its setting
# In standard deviations. Shots gather where results are good, so an untried region is likely worse than their mean.
PESSIMISM = 1.5
LOG_NORMAL_UP_TO = 0.2  # relative error. A larger one is that of a faint reading, and says nothing of bright ones
USELESS = 1e4  # the latent variance of a shot that says nothing
NO_VALUES = np.empty(0)


class Regressor(Protocol):
    """A known shape that enters the latent function times a gain, which has a normal prior."""

    @property
    def key(self) -> object:
        """Equal for two regressors only if they are the same."""

    def at(self, unit: Array) -> tuple[Array, Array, Array]:
        """At (m, inputs), each (m,): mean gain * shape, the gain's sd * shape, and the variance of its own error."""


@dataclass(frozen=True)
class Covariate:
    """A number for each shot, which enters its latent value times a gain with a normal prior around 1."""

    latent: Array  # (n,)
    shares: Array | None  # (n, bins) how each shot's hazard is spread over the horizon
    deviation: float  # of the gain

    @cached_property
    def centre(self) -> float:
        return float(self.latent.mean())


@dataclass(frozen=True, eq=False)
class Specification:
    """Two are equal if they give the same fit, so that a fit can be kept."""

    space: Space
    shots: Observations
    likelihood: Likelihood  # of all shots, before a tail is shortened
    hyperpriors: Hyperpriors
    mean: PriorMean | None = None
    regressors: Sequence[Regressor] = ()
    options: FitOptions = field(default_factory=FitOptions)
    better: float = 1.0  # 1 if higher is better, -1 if lower is, and 0 for neither
    edges: Sequence[tuple[int, float]] = ()  # of its constraint, and those that formulas imply
    junk: Any = False  # by shot, whether its value was pulled in
    level: float = 0.0  # the prior mean, where no model gives one
    level_variance: float = LEVEL
    hypotheses: Hypotheses | None = None  # where they were found together with other outcomes'
    covariate: Covariate | None = None  # in place of a prior model and regressors

    @property
    def weighs_prior(self) -> bool:
        return bool(self.mean) and "trust" in self.options

    @property
    def may_warp(self) -> bool:
        """A prior's values, and lower bounds, could not choose a warp. A constraint's bad tail is what it guards."""
        plain = not (self.mean or self.covariate or self.edges) and self.likelihood.exact.all()
        return "warping" in self.options and bool(self.better) and bool(plain)

    def known_variance(self, likelihood: Likelihood) -> Array:
        """Gives each shot's known error as a latent variance, (sem * d latent / d value)^2.

        A shot that states none gets the median of all shots, which is 0 unless most state one.
        The time to an event has its own scatter.
        """
        shots = self.shots
        if shots.errors is None or not isinstance(likelihood, Normal) or np.isnan(shots.errors).all():
            return np.zeros(len(shots))
        warp = likelihood.warp
        errors = shots.errors if warp.floor is None else shots.errors / np.maximum(shots.values, warp.floor)
        variances = np.minimum((errors * np.exp(warp.log_slope(shots.values))) ** 2, USELESS)
        return np.where(np.isnan(variances), np.median(np.nan_to_num(variances)), variances)

    def usual_variance(self, likelihood: Likelihood) -> float:
        """Gives the known variance that a new shot is expected to have: their mean, but for a few useless shots."""
        known = self.known_variance(likelihood)
        if not known.any():
            return 0.0
        assert isinstance(likelihood, Normal)
        most = 100 * np.median(known)
        if likelihood.warp.floor is not None:
            most = min(most, (LOG_NORMAL_UP_TO / likelihood.warp.scale) ** 2)
        return float(np.minimum(known, most).mean())

    def digest(self, count: int) -> str:
        """Of all that hyperparameters depend on, for the first `count` shots."""
        shots = self.shots.take(slice(count))
        arrays = b"".join(array.tobytes() for array in (shots.unit, shots.time, shots.values, shots.at_least))
        arrays += b"" if shots.errors is None else shots.errors.tobytes()
        arrays += self.space.extent[self.space.extent != 1].tobytes()
        arrays += b"" if self.space.shear is None else self.space.shear.tobytes()
        kinds = self.likelihood.kind, sorted(self.options.rules), self.better, bool(self.mean), len(self.regressors)
        return hashlib.sha256(arrays + repr(kinds).encode()).hexdigest()[:16]

    @cached_property
    def _key(self) -> object:
        settings = repr(self.space.problem.inputs), self.hyperpriors, tuple(self.edges), self.shots.now
        sources = self.mean and self.mean.prior, *(regressor.key for regressor in self.regressors)
        covariate = self.covariate and self.covariate.latent.tobytes()
        given = self.hypotheses and (self.hypotheses.unknowns.tobytes(), self.hypotheses.variance.tobytes())
        return self.digest(len(self.shots)), self.shots.row.tobytes(), settings, sources, covariate, given

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Specification) and self._key == other._key


def of_outcome(
    space: Space, shots: Observations, name: str, prior: Prior | None, options: FitOptions, hint: Array = NO_VALUES
) -> Specification:
    """`hint` holds values that are typical of the outcome, which help to set its scale."""
    outcome, censoring = space.problem.outcomes[name], "censoring" in options
    at_least, ceiling = (shots.at_least, outcome.ceiling) if censoring else (shots.at_least & False, None)
    overview = prior.forecast(space.spread_over(256)) if prior else None
    is_hazard = bool(outcome.event) and (space.problem.goals == [name] or bool(outcome.risk))
    timed, record = (prior.horizon is not None, prior.record) if prior else (is_hazard, TrackRecord())
    edges = [*outcome.edges, *shots.implied_edges]
    better = outcome.sign if outcome.goal else float(np.sign(sum(side for side, _ in edges)))
    likelihood: Likelihood
    if censoring and timed:
        horizon = (prior.horizon if prior else ceiling) or float(shots.values.max(initial=0)) or 1.0
        shape = np.ones(1) if overview is None else hazard_shares(overview).mean(axis=0)
        likelihood, junk = Survival.of(shots.values, at_least, horizon, shape[None], shape, ceiling), np.array(False)
        beliefs = hyperpriors.for_events(MODEL_ERROR, FRAILTY) if prior else hyperpriors.for_hazard(FRAILTY)
    else:
        # A prior's own range sets the scale until the shots outnumber it.
        hint = hint if overview is None else np.quantile(overview.value(), np.linspace(0.05, 0.95, 10))
        bounds = [bound for _, bound in edges]
        warp, values, junk = standardise(
            shots.values,
            space.features(shots.unit),
            hint,
            outcome.log or record.log,
            bounds,
            better,
            bool(outcome.goal),
        )
        likelihood = Normal(values, at_least.astype(float), warp, ceiling)
        beliefs = hyperpriors.for_values(0.25 if prior else 1.0)
        if record.error is not None:
            beliefs = hyperpriors.for_tested((record.error / warp.scale) ** 2)
        if space.neighbourhood and not prior:
            guarded = name in space.problem.computed.needed(space.neighbourhood.single_shot)
            margins = [abs(float(warp.latent(bound))) for bound in bounds if guarded]
            beliefs = hyperpriors.for_neighbourhood(min(margins, default=0.0))
    mean = PriorMean.of(prior, likelihood, overview) if prior and overview else None
    roams = not (prior or space.neighbourhood)  # else there is another reason to stay near the good shots
    expects_worse = "pessimism" in options and outcome.goal and roams and isinstance(likelihood, Normal)
    level = -PESSIMISM * better if expects_worse else 0.0
    level_variance = LEVEL + record.earned * (HAZARD_LEVEL - LEVEL) if prior and timed else LEVEL
    return Specification(
        space, shots, likelihood, beliefs, mean, (), options, better, edges, junk, level, level_variance
    )


def of_values(space: Space, shots: Observations) -> Specification:
    """Plain values of something that is no declared outcome."""
    warp, values, _ = standardise(shots.values, space.features(shots.unit), np.empty(0), False, ())
    return Specification(space, shots, Normal(values, np.zeros(len(values)), warp), Hyperpriors())


def of_failures(space: Space, gave_result: Observations, options: FitOptions) -> Specification:
    """A probit model, in which a trial gives a result where the latent value is above -1: most trials do."""
    likelihood = Normal(np.full(len(gave_result), -1.0), gave_result.values, ceiling=-1.0)
    return Specification(
        space, gave_result, likelihood, hyperpriors.for_events(variance=3.0, noise=0.3), options=options.only()
    )
