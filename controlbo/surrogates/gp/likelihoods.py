"""How shots reveal a latent function: as values, as lower bounds, as survival times, or as yes and no.

A likelihood sees the latent value plus the kernel's noise. Arrays are (hypotheses, shots) or (shots,).
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from controlbo.surrogates.forecasts import mean_time
from controlbo.surrogates.gp.warp import Warp
from controlbo.surrogates.mixture import NormalMixture
from experiments_db.vocabulary.records import Array

Moments = tuple[Array, Array, Array]  # log normaliser, mean and variance of a normal times a likelihood

HUGE = 1e305  # keeps sums of predictions finite
_NODES = np.linspace(-4.5, 4.5, 25)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_LOG_HAZARDS = np.linspace(-8, 12, 161)


@dataclass(frozen=True)
class Normal:
    """Values, some of which are only bounds. Yes and no are bounds at 0, from either side."""

    values: Array  # latent
    side: Array  # 0 for a value, 1 for a lower bound, -1 for an upper bound
    warp: Warp = field(default_factory=Warp)
    ceiling: float | None = None

    @property
    def exact(self) -> Array:
        return self.side == 0

    @property
    def censored(self) -> Array:
        return self.side > 0

    @property
    def kind(self) -> object:
        """All but the shots that decides it."""
        return self.warp.floor is None, self.ceiling

    def with_tail(self, better: float, knee: float, power: int) -> Self:
        if not np.ptp(self.values):
            return self
        warp = self.warp.with_tail(self.values, better, knee, power)
        return replace(self, warp=warp, values=replace(warp, centre=0, scale=1, floor=None).latent(self.values))

    def for_shots(self, values: Array, at_least: Array) -> tuple[Self, float]:
        """Of other shots on this scale, and what turns their log density into one in the outcome's own unit."""
        latent = np.clip(self.warp.latent(values), -1e8, 1e8)
        return replace(self, values=latent, side=at_least * 1.0), float(self.warp.log_slope(values[~at_least]).sum())

    def take(self, rows: Any, hazard_shares: Array | None = None) -> Self:
        return replace(self, values=self.values[rows], side=self.side[rows])

    def tilted(self, mean: Array, variance: Array) -> Moments:
        deviation = np.sqrt(variance)
        z = np.maximum(self.side * (mean - self.values) / deviation, -1e3)
        log_chance = log_ndtr(z)
        ratio = np.exp(-z * z / 2 - log_chance) / math.sqrt(2 * math.pi)
        return (log_chance, mean + self.side * deviation * ratio, variance * np.clip(1 - ratio * (z + ratio), 1e-6, 1))

    def latent(self, value: Array | float) -> Array:
        return self.warp.latent(value)

    def edge(self, side: int, bound: float, risk: float | None, noise: Array) -> Array:
        """The latent value at which a share `risk` of shots, by default half, is on the wrong `side` of `bound`."""
        return self.latent(bound) - side * ndtri(risk or 0.5) * np.sqrt(noise)

    def below(self, bound: float, mean: Array, variance: Array) -> Array:
        """The chance that a shot stays below `bound`."""
        return ndtr((self.latent(bound) - mean) / np.sqrt(variance))

    def outcome(self, latent: Array) -> Array:
        return np.clip(self.warp.outcome(latent), -HUGE, HUGE if self.ceiling is None else self.ceiling)

    def shot_interval(self, shots: NormalMixture) -> Array:
        """Gives (2, m): the 95% interval of single shots, whose latent values with their noise are `shots`."""
        return self.outcome(shots.interval()).T

    def success(self, mean: Array, variance: Array) -> Array:
        """The chance of reaching the ceiling."""
        return ndtr((mean - self.latent(self.ceiling or 0.0)) / np.sqrt(variance))


@dataclass(frozen=True)
class Survival:
    """Times to an event. The latent value is minus the log of the hazard that builds up over the horizon."""

    times: Array
    happened: Array  # whether the event was seen
    exposure: Array  # the share of that hazard which had built up when the shot ended
    log_rate: Array  # the log of that share's growth, per horizon, at the event
    horizon: float
    shape: Array  # (bins,) the usual share of the hazard in each equal part of the horizon
    ceiling: float | None = None

    @classmethod
    def of(
        cls, times: Array, at_least: Array, horizon: float, shares: Array, shape: Array, ceiling: float | None
    ) -> Self:
        """`shares` is (..., shots, bins): how each shot's hazard is spread over the horizon."""
        bins = shares.shape[-1]
        position = np.clip(times / horizon, 1e-3, None if ceiling is None else 1) * bins
        passed = np.clip(position[:, None] - np.arange(bins), 0, np.append(np.ones(bins - 1), np.inf))
        current = np.minimum(position.astype(int), bins - 1)[:, None] == np.arange(bins)
        log_rate = np.log(bins * (shares * current).sum(axis=-1)) * ~at_least
        return cls(times, ~at_least, (shares * passed).sum(axis=-1), log_rate, horizon, shape, ceiling)

    @property
    def exact(self) -> Array:
        return np.zeros(len(self.happened), dtype=bool)

    @property
    def censored(self) -> Array:
        return ~self.happened

    @property
    def kind(self) -> object:
        return "survival", self.ceiling

    def for_shots(self, times: Array, at_least: Array) -> tuple[Self, float]:
        return self.of(times, at_least, self.horizon, self.shape[None], self.shape, self.ceiling), 0.0

    @property
    def values(self) -> Array:
        return np.zeros(len(self.happened))

    def take(self, rows: Any, hazard_shares: Array | None = None) -> Self:
        """Of some shots. `hazard_shares` gives each its own spread over the horizon, in place of the usual one."""
        shares = self.shape[None] if hazard_shares is None else hazard_shares
        return self.of(self.times[rows], ~self.happened[rows], self.horizon, shares, self.shape, self.ceiling)

    def tilted(self, mean: Array, variance: Array) -> Moments:
        # The quadrature sits on the product's own peak, which Newton's method finds from below.
        log_exposure = np.log(self.exposure)
        peak = np.maximum(mean - variance * self.happened, np.minimum(mean, log_exposure))
        peak = np.maximum(peak, log_exposure - 4)
        for _ in range(5):
            hazard = np.exp(log_exposure - peak)
            precision = 1 / variance + hazard
            peak = peak + ((mean - peak) / variance + hazard - self.happened) / precision
        width = np.minimum(1.4 / np.sqrt(precision), 1.1 * np.sqrt(variance))
        nodes = peak[..., None] + width[..., None] * _NODES
        logs = -((nodes - mean[..., None]) ** 2) / (2 * variance[..., None]) - self.happened[:, None] * nodes
        logs -= np.exp(np.minimum(log_exposure[..., None] - nodes, 50))
        top = logs.max(axis=-1)
        mass = np.exp(np.maximum(logs - top[..., None], -200))
        total = mass.sum(axis=-1)
        first, second = mass @ _NODES / total, mass @ _NODES**2 / total
        spacing = width * (_NODES[1] - _NODES[0]) / np.sqrt(2 * math.pi * variance)
        log_normaliser = top + np.log(total * spacing) + self.log_rate
        return log_normaliser, peak + width * first, width**2 * np.maximum(second - first**2, 1e-3)

    def _mean_times(self) -> Array:
        return mean_time(np.exp(-_LOG_HAZARDS)[:, None] * self.shape, self.horizon)

    def latent(self, value: Array | float) -> Array:
        return np.asarray(np.interp(value, self._mean_times(), _LOG_HAZARDS))

    def outcome(self, latent: Array) -> Array:
        return np.interp(latent, _LOG_HAZARDS, self._mean_times())

    def _log_exposure(self, time: float) -> float:
        return float(np.log(self.for_shots(np.array([time]), np.ones(1, bool))[0].exposure.item()))

    def edge(self, side: int, bound: float, risk: float | None, noise: Array) -> Array:
        """A shot lasts until the bound with the chance exp(-exposure * exp(noise / 2 - latent))."""
        lasting = 1 - (risk or 0.5) if side > 0 else risk or 0.5
        return self._log_exposure(bound) - math.log(-math.log(lasting)) + noise / 2

    def below(self, bound: float, mean: Array, variance: Array) -> Array:
        return 1 - self.success(mean - self._log_exposure(bound), variance)

    def shot_interval(self, shots: NormalMixture) -> Array:
        """Inverts the distribution of the time to the event, which ends at the horizon, on a grid."""
        times = self.horizon * np.geomspace(1e-3, 1, 60)
        below = np.array([shots.average(self.below(time, shots.mean, shots.variance)) for time in times])
        return np.array([np.interp([0.025, 0.975], own, times) for own in below.T]).T

    def success(self, mean: Array, variance: Array) -> Array:
        """The chance that no event comes within the horizon."""
        nodes = mean[..., None] + np.sqrt(variance)[..., None] * _NODES[2:-2:2]
        weights = _WEIGHTS[2:-2:2] / _WEIGHTS[2:-2:2].sum()
        return np.exp(-np.exp(-np.maximum(nodes, -5))) @ weights


Likelihood = Normal | Survival
