"""The model of one outcome, as a value. `fitting.py` makes it.

y = warp^-1(f(x) + noise)        f ~ GP(prior mean, kernel), under each of some weighted hypotheses

h  hypotheses about how a prior model is wrong; there is one if there is no such model
n  shots
k  shots that the posterior is expressed in: all n, or the inducing ones
m  points to predict at
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from controlbo.space.coordinates import Space
from controlbo.surrogates.gp.hyperpriors import DEFAULT
from controlbo.surrogates.gp.hypotheses import Hypotheses
from controlbo.surrogates.gp.inference import Posterior, Process, with_fantasies
from controlbo.surrogates.gp.kernel import Kernel
from controlbo.surrogates.gp.likelihoods import Likelihood
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.gp.terms import Points
from controlbo.surrogates.gp.violations import Violations, correction
from controlbo.surrogates.mixture import NormalMixture
from experiments_db.vocabulary.records import Array

PAIRS = 64  # of settings, whose joint posterior is worked out at once
CACHE_SIZE = 200_000  # numbers: blocks of this size stay inside a processor's cache


class Tuning(NamedTuple):
    """Fitted hyperparameters. They are stored with a trial, and start the next fit."""

    logs: tuple[float, ...]  # of the kernel
    drifts: bool
    tail: tuple[float, int] | None  # the warp's knee and power
    shots: int  # how many they were fitted on
    digest: str  # of those shots

    def to_json(self, space: Space) -> dict[str, Any]:
        own = {"drifts": self.drifts, "tail": self.tail, "tuned_at": self.shots, "tuned_on": self.digest}
        sheared = {} if space.shear is None else {"shear": space.shear.tolist()}
        return {"inputs": space.names, "logs": list(self.logs), **own, **sheared}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None, space: Space) -> "Tuning | None":
        if not stored or stored.get("inputs") != space.names:
            return None
        if len(stored["logs"]) != len(Kernel.default(space, DEFAULT).logs):  # the descriptors have changed
            return None
        tail = (stored["tail"][0], stored["tail"][1]) if stored.get("tail") else None
        drifts, shots, digest = stored.get("drifts", False), stored.get("tuned_at", 0), stored.get("tuned_on", "")
        return cls(tuple(stored["logs"]), drifts, tail, shots, digest)


@dataclass(frozen=True)
class GP:
    specification: Specification
    likelihood: Likelihood  # with its fitted warp. It also converts between latent values and outcomes
    kernel: Kernel
    hypotheses: Hypotheses
    tuning: Tuning | None = None  # None while the hyperparameters are at their medians
    posterior: Posterior | None = None  # None without shots
    violations: Sequence[Violations] = ()
    outliers: Sequence[int] | Array = ()  # the shots that count for little, since their neighbours contradict them

    @property
    def lengthscales(self) -> Array:
        return self.kernel.lengths

    @property
    def fitted_noise(self) -> Array:
        """(h,) the variance that every shot has beside its known error."""
        return self.kernel.scalar("noise") * self.hypotheses.noise

    @cached_property
    def known_variance(self) -> Array:
        """(n,) that of each shot's known error."""
        return self.specification.known_variance(self.likelihood)

    @cached_property
    def noise(self) -> Array:
        """(h,) the variance of a new shot, whose known error is taken to be the usual one."""
        return self.fitted_noise + self.specification.usual_variance(self.likelihood)

    @property
    def level(self) -> Array | float:
        """The variance of the unknown constant. A physics model that is right has none to speak of."""
        return (
            self.hypotheses.variance[:, None, None]
            if self.specification.hypotheses
            else self.specification.level_variance
        )

    def share_learned(self, unit: Array, other: Array) -> Array:
        """Of the variance at each of `other`, what a shot at the same row of `unit` would remove."""
        shares = []
        for rows in np.split(np.arange(len(unit)), range(PAIRS, len(unit), PAIRS)):
            covariance, count = self.joint(np.vstack([unit[rows], other[rows]]))[1], len(rows)
            variances = np.maximum(covariance.diagonal(), 1e-12)
            shares.append(covariance.diagonal(count) ** 2 / ((variances[:count] + self.noise[0]) * variances[count:]))
        return np.minimum(np.concatenate(shares), 1)

    def predict(self, unit: Array) -> NormalMixture:
        """Of the next shot at each of `unit`, which is (m, inputs)."""
        size = len(self.hypotheses.weight) * (self.posterior.weights.shape[1] if self.posterior else 1)
        block, parts = max(64, CACHE_SIZE // size), []
        for start in range(0, max(len(unit), 1), block):
            at = self.prior_now(unit[start : start + block])
            parts.append(self.posterior.predict(at) if self.posterior else (at.mean, at.variance(self.kernel)))
        mean, variance = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        if not np.isfinite(mean + variance).all():
            raise np.linalg.LinAlgError("the model's prediction is not finite")
        shift, spread = self.violation_correction(unit)
        return NormalMixture(mean + shift, variance + spread, self.noise[:, None], self.hypotheses.weight)

    def joint(self, unit: Array) -> tuple[Array, Array]:
        """The latent mean (m,) and covariance (m, m), under the likeliest hypothesis."""
        at = self.prior_now(unit)
        mean, covariance = at.mean[0], at.covariance(self.kernel, at)[0]
        if self.posterior:
            cross = at.covariance(self.kernel, self.posterior.basis)[0]
            explained = cross @ self.posterior.root[0].T
            mean, covariance = mean + cross @ self.posterior.weights[0], covariance - explained @ explained.T
        return mean, covariance

    def violation_correction(self, unit: Array) -> Array:
        """Gives (2, m): what the measured violations add to the latent mean and variance."""
        return correction(self.violations, self.specification.space.features(unit))

    def with_pending(self, unit: Array) -> "GP":
        """Takes shots at `unit` as good as done, so that no other is spent on learning the same."""
        if not len(unit) or self.posterior is None:
            return self
        return replace(self, posterior=with_fantasies(self.posterior, self.prior_now(unit), self.noise))

    def prior_now(self, unit: Array) -> Process:
        return self._prior(unit, np.full(len(unit), self.specification.shots.now))[0]

    def prior_at_shots(self, rows: Array) -> tuple[Process, Likelihood]:
        shots = self.specification.shots
        process, hazard_shares = self._prior(shots.unit[rows], shots.time[rows])
        if covariate := self.specification.covariate:
            offsets = covariate.latent[rows] - covariate.centre
            process = replace(
                process, mean=process.mean + offsets, loadings=covariate.deviation * offsets[None, :, None]
            )
            hazard_shares = None if covariate.shares is None else covariate.shares[None, rows]
        return process, self.likelihood.take(rows, hazard_shares)

    def _prior(self, unit: Array, time: Array) -> tuple[Process, Array | None]:
        flat, prior_mean = np.zeros((1, len(unit))), self.specification.mean
        mean, error_variance, shares = prior_mean.at(self.hypotheses, unit, time) if prior_mean else (flat, flat, None)
        mean = mean + self.specification.level
        variance = self.kernel.scalar("variance") * self.hypotheses.variance[:, None] + error_variance
        # (3, m, regressors)
        shapes = np.reshape(
            [one.at(unit) for one in self.specification.regressors], (len(self.specification.regressors), 3, len(unit))
        ).transpose(1, 2, 0)
        points, amplitude = Points(self.specification.space.features(unit), time), np.sqrt(variance + shapes[2].sum(1))
        if covariate := self.specification.covariate:  # away from the shots, it is at its centre
            return Process(points, mean + covariate.centre, amplitude, flat[..., None]), shares
        return Process(points, mean + shapes[0].sum(axis=1), amplitude, shapes[1][None], self.level), shares

    def signature(self) -> bytes:
        """Equal for two fits without a prior model or drift only if they predict the same."""
        assert self.posterior
        posterior = self.posterior
        parts = (self.kernel.logs, posterior.basis.points.features, posterior.weights, posterior.site_variance)
        return b"".join(part.tobytes() for part in parts)
