"""The model of one outcome, as a value. `fitting.py` makes it.

y = warp^-1(f(x) + noise)        f ~ GP(prior mean, kernel), under each of some weighted hypotheses

h  hypotheses about how a prior model is wrong; there is one if there is no such model
n  shots
k  shots that the posterior is expressed in: all n, or the inducing ones
m  points to predict at
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from controlbo.models.gp.hypotheses import Hypotheses
from controlbo.models.gp.inference import Posterior, Process, with_fantasies
from controlbo.models.gp.kernel import Kernel, Points
from controlbo.models.gp.likelihoods import Likelihood
from controlbo.models.gp.specification import Specification
from controlbo.models.gp.violations import Violations
from experiments_db.vocabulary.records import Array

CACHE_SIZE = 200_000  # numbers: blocks of this size stay inside a processor's cache


@dataclass(frozen=True)
class NormalMixture:
    """The posterior of the latent value at each of m points."""

    mean: Array  # (components, m)
    variance: Array
    noise: Array  # (components, 1) the variance that a single shot adds
    weight: Array  # (components,)

    def average(self, values: Array) -> Array:
        return self.weight @ values

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the whole mixture."""
        mean = self.average(self.mean)
        return mean, np.sqrt(self.average(self.variance + (self.mean - mean) ** 2))


@dataclass(frozen=True)
class GP:
    specification: Specification
    kernel: Kernel
    hypotheses: Hypotheses
    posterior: Posterior | None = None  # None without shots
    violations: Sequence[Violations] = ()
    tuned_at: int = 0  # how many shots there were when the hyperparameters were fitted

    @property
    def likelihood(self) -> Likelihood:
        """It also converts between latent values and outcomes."""
        return self.specification.likelihood

    @property
    def noise(self) -> Array:
        """(h,) variances."""
        return self.kernel.scalar("noise") * self.hypotheses.noise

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
        shift, spread = self.standing_violations(unit)
        return NormalMixture(mean + shift, variance + spread, self.noise[:, None], self.hypotheses.weight)

    def standing_violations(self, unit: Array) -> Array:
        """(2, m): what they add to the latent mean and variance."""
        parts = (np.array(one.correction(self.specification.space.features(unit))) for one in self.violations)
        return sum(parts, np.zeros((2, len(unit))))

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
        return process, self.likelihood.take(rows, hazard_shares)

    def _prior(self, unit: Array, time: Array) -> tuple[Process, Array | None]:
        flat, prior_mean = np.zeros((1, len(unit))), self.specification.mean
        mean, error_variance, shares = prior_mean.at(self.hypotheses, unit, time) if prior_mean else (flat, flat, None)
        variance = self.kernel.scalar("variance") * self.hypotheses.variance[:, None] + error_variance
        return Process(Points(self.specification.space.features(unit), time), mean, np.sqrt(variance)), shares

    def hyperparameters(self) -> dict[str, Any]:
        """What is stored with a trial, to start the next fit from."""
        return self.kernel.to_json() | {"tuned_at": self.tuned_at}

    def signature(self) -> bytes:
        """Equal for two fits without a prior model or drift only if they predict the same."""
        assert self.posterior
        posterior = self.posterior
        parts = (self.kernel.logs, posterior.basis.points.features, posterior.weights, posterior.site_variance)
        return b"".join(part.tobytes() for part in parts)
