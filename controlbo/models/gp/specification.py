"""Composes the model of one outcome from its parts: a prior mean, hyperpriors, a likelihood and a warp."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from controlbo.models.gp import hyperpriors
from controlbo.models.gp.hyperpriors import Hyperpriors
from controlbo.models.gp.likelihoods import Likelihood, Normal, Survival
from controlbo.models.gp.prior_mean import PriorMean, hazard_shares
from controlbo.models.gp.warp import standardise
from controlbo.models.priors import Prior
from controlbo.models.training_data import Observations
from controlbo.space.coordinates import Space

MODEL_ERROR = 0.08  # the usual variance of a trusted model's log hazard around the truth
FRAILTY = 0.08  # and of one shot's log hazard around that of its setting
JUNK = 1e3  # usual distances from the median
JUNK_IF_NOT_ROBUST = 1e12


@dataclass(frozen=True)
class Specification:
    space: Space
    shots: Observations
    likelihood: Likelihood  # of all shots, with its warp
    hyperpriors: Hyperpriors
    mean: PriorMean | None = None
    parts: Collection[str] = ()  # the optional parts that are switched on, as [method] without names them
    better: float = 1.0  # 1 if higher is better, -1 if lower is, and 0 for neither
    edges: Sequence[tuple[int, float]] = ()  # of its constraint


def of_outcome(
    space: Space, shots: Observations, name: str, prior: Prior | None, parts: Collection[str]
) -> Specification:
    outcome, censoring = space.problem.outcomes[name], "censoring" in parts
    at_least, ceiling = (shots.at_least, outcome.ceiling) if censoring else (shots.at_least & False, None)
    overview = prior.forecast(space.spread_over(256)) if prior else None
    timed = prior.horizon is not None if prior else bool(outcome.event) and space.problem.goals == [name]
    likelihood: Likelihood
    if censoring and timed:
        horizon = (prior.horizon if prior else ceiling) or float(shots.values.max(initial=0)) or 1.0
        shape = np.ones(1) if overview is None else hazard_shares(overview).mean(axis=0)
        likelihood = Survival.of(shots.values, at_least, horizon, shape[None], shape, ceiling)
        beliefs = hyperpriors.for_events(MODEL_ERROR if prior else 2.0, FRAILTY)
    else:
        # A prior's own range sets the scale until the shots outnumber it.
        hint = np.empty(0) if overview is None else np.quantile(overview.value(), np.linspace(0.05, 0.95, 10))
        # Bilevel queries crowd around one optimum, so that sound values elsewhere lie very many spreads away.
        junk = JUNK_IF_NOT_ROBUST if len(space.problem.requests) > 1 else JUNK
        warp, values = standardise(shots.values, hint, outcome.log, junk, [bound for _, bound in outcome.edges])
        likelihood = Normal(values, at_least.astype(float), warp, ceiling)
        beliefs = hyperpriors.for_values(0.25 if prior else 1.0)
    mean = PriorMean.of(prior, likelihood, overview) if prior and overview else None
    better = outcome.sign if outcome.goal else float(sum(side for side, _ in outcome.edges))
    return Specification(space, shots, likelihood, beliefs, mean, parts, better, outcome.edges)


def of_values(space: Space, shots: Observations) -> Specification:
    """Plain values of something that is no declared outcome."""
    warp, values = standardise(shots.values, np.empty(0), False, JUNK, ())
    return Specification(space, shots, Normal(values, np.zeros(len(values)), warp), Hyperpriors())


def of_failures(space: Space, gave_result: Observations) -> Specification:
    """A probit model, in which a trial gives a result where the latent value is above -1: most trials do."""
    likelihood = Normal(np.full(len(gave_result), -1.0), gave_result.values, ceiling=-1.0)
    return Specification(space, gave_result, likelihood, hyperpriors.for_events(variance=3.0, noise=0.3))
