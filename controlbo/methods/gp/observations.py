"""The shots that inform one outcome, and how to read them against a prior model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from controlbo.methods.gp.hypotheses import Hypotheses
from controlbo.methods.gp.likelihoods import Likelihood, Normal, Survival
from controlbo.methods.protocols import Forecast, Prior
from controlbo.methods.space import Space
from experiments_db.problem import AT_LEAST
from experiments_db.records import Array

MODEL_ERROR = 0.08  # the usual variance of a trusted model's log hazard around the truth
FRAILTY = 0.08  # and of one shot's log hazard around that of its setting
FAILURES_FROM = 400  # the latest trials


@dataclass(frozen=True)
class Observations:
    unit: Array  # (n, inputs)
    order: Array  # (n,) the place in the history
    values: Array
    at_least: Array
    now: int  # the place of the next shot

    @classmethod
    def of(cls, name: str, history: pd.DataFrame, unit: Array) -> "Observations":
        """Every shot that has the outcome and all inputs. `unit` locates each row of the history."""
        values = history[name].to_numpy(float)
        marks = history.get(name + AT_LEAST)
        at_least = np.zeros(len(values), bool) if marks is None else marks.to_numpy(bool, na_value=False)
        rows = np.flatnonzero(np.isfinite(values) & np.isfinite(unit).all(axis=1))
        return cls(unit[rows], rows.astype(float), values[rows], at_least[rows], len(history))

    @classmethod
    def of_failures(cls, state: Array, unit: Array) -> "Observations":
        """1 for each trial that gave a result, and -1 for each that failed."""
        ran = (state == "completed") | (state == "failed")
        rows = np.flatnonzero(ran & np.isfinite(unit).all(axis=1))[-FAILURES_FROM:]
        values = np.where(state[rows] == "failed", -1.0, 1.0)
        return cls(unit[rows], rows.astype(float), values, np.zeros(len(rows), bool), len(state))


@dataclass(frozen=True)
class Reading:
    """Puts shots and a prior model on one latent scale."""

    shots: Observations
    scale: Likelihood  # of all shots
    sign: float  # which way is better; 0 for neither
    variance: float  # the usual size of the GP
    noise: float
    vague: bool = False  # shots reveal the latent value only roughly
    robust: bool = False  # shots may have noise of their own
    prior: Prior | None = None
    prior_mean: float = 0.0  # latent, over the whole space
    prior_variance: float = 0.0
    edges: Sequence[tuple[int, float]] = ()  # of its constraint

    @classmethod
    def of_outcome(
        cls, space: Space, shots: Observations, name: str, prior: Prior | None, censoring: bool, robust: bool
    ) -> "Reading":
        outcome = space.problem.outcomes[name]
        at_least, ceiling = (shots.at_least, outcome.ceiling) if censoring else (shots.at_least & False, None)
        overview = prior.forecast(space.spread_over(256)) if prior else None
        sign = outcome.sign if outcome.goal else float(sum(side for side, _ in outcome.edges))
        timed = prior.horizon is not None if prior else bool(outcome.event) and space.problem.goals == [name]
        if censoring and timed:
            horizon = (prior.horizon if prior else ceiling) or float(shots.values.max(initial=0)) or 1.0
            shape = np.ones(1) if overview is None else _shares(overview).mean(axis=0)
            scale = Survival.of(shots.values, at_least, horizon, shape[None], shape, ceiling)
            reading = cls(shots, scale, sign, variance=MODEL_ERROR if prior else 2.0, noise=FRAILTY, vague=True)
        else:
            # A prior's own range sets the scale until the shots outnumber it.
            hint = np.empty(0) if overview is None else np.quantile(overview.value(), np.linspace(0.05, 0.95, 10))
            # Bilevel queries crowd around one optimum, so that sound values elsewhere lie very many spreads away.
            absurd = 1e12 if space.problem.bilevel else 1e3
            bounds = [bound for _, bound in outcome.edges]
            normal = Normal.standardised(shots.values, at_least, ceiling, hint, outcome.log, absurd, bounds)
            reading = cls(shots, normal, sign, 0.25 if prior else 1.0, noise=0.02, robust=robust, edges=outcome.edges)
        if overview is None:
            return reading
        latent = reading._latent(overview)
        return replace(reading, prior=prior, prior_mean=latent.mean(), prior_variance=latent.var())

    @classmethod
    def of_values(cls, shots: Observations) -> "Reading":
        """Plain values of something that is no declared outcome."""
        normal = Normal.standardised(shots.values, shots.at_least, None, np.empty(0), log=False)
        return cls(shots, normal, sign=1.0, variance=1.0, noise=0.02)

    @classmethod
    def of_failures(cls, shots: Observations) -> "Reading":
        """A probit model, in which a trial gives a result where the latent value is above the ceiling."""
        verdicts = Normal(np.full(len(shots.values), -1.0), shots.values, ceiling=-1.0)
        return cls(shots, verdicts, sign=1.0, variance=3.0, noise=0.3, vague=True)

    def _latent(self, forecast: Forecast) -> Array:
        if isinstance(self.scale, Survival) and forecast.hazard is not None:
            # No model earns more certainty than one event in fifty shots.
            return -np.log(forecast.hazard.sum(axis=-1) + 0.02)
        return self.scale.latent(forecast.value())

    def expectation(self, hypotheses: Hypotheses, unit: Array, order: Array) -> tuple[Array, Array, Array | None]:
        """At (m, inputs): the prior mean (h, m), the variance that doubt in it adds, and its hazard's shares."""
        if self.prior is None:
            return np.zeros((1, len(unit))), np.zeros((1, len(unit))), None
        shift = hypotheses.shift[:, None] * (order >= hypotheses.onset[:, None])[..., None]
        # A shift does not lead outside the bounds, where a model may be undefined.
        forecast = self.prior.forecast(np.clip(unit + shift, np.minimum(unit, 0), np.maximum(unit, 1)))
        trust = hypotheses.trust[:, None]
        mean = self.prior_mean + trust * (self._latent(forecast) - self.prior_mean)
        doubt = (1 - trust) ** 2 * self.prior_variance + np.zeros_like(mean)
        if not isinstance(self.scale, Survival) or forecast.spread is None:
            return mean, doubt, None
        shares = self.scale.shape + 0.8 * trust[..., None] * (_shares(forecast) - self.scale.shape)
        return mean, doubt + (trust * forecast.spread) ** 2, shares

    def likelihood(self, rows: Array, shares: Array | None) -> Likelihood:
        scale = self.scale
        if shares is None or not isinstance(scale, Survival):
            return scale.take(rows)
        return Survival.of(
            self.shots.values[rows], ~scale.happened[rows], scale.horizon, shares, scale.shape, scale.ceiling
        )


def _shares(forecast: Forecast) -> Array:
    hazard = np.asarray(forecast.hazard) + 1e-9
    return hazard / hazard.sum(axis=-1, keepdims=True)
