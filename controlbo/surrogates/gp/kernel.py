"""The covariance between shots, and the fit of its hyperparameters.

covariance = variance * (Matern * Drift + Wander + MainEffects) + LEVEL
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import expit

from controlbo.space.coordinates import IGNORED, Space
from controlbo.surrogates.gp.hyperpriors import Hyperpriors
from controlbo.surrogates.gp.terms import SLOPE, Drift, MainEffects, Matern, Points, Term, Wander
from experiments_db.vocabulary.records import Array

LEVEL = 1.0  # the variance of the unknown constant
# Log lengthscales have a Student hyperprior, which holds firm against a few shots and gives way to clear evidence.
LENGTHSCALE_FREEDOM = 5.0
_SCALARS = ("variance", "noise", "drift", "wander", "lifetime", "effects")


@dataclass(frozen=True)
class Kernel:
    """`logs` holds a log lengthscale per input, then `_SCALARS` as logs, with `drift` as a logit.

    Last comes the log of a factor on the lengthscale for each coordinate of descriptors, of which few may matter.
    """

    space: Space
    drifts: bool
    logs: Array
    hyperpriors: Array  # (4, len(logs)): the mean, the standard deviation, the lowest and the highest of each

    @classmethod
    def default(cls, space: Space, hyperpriors: Hyperpriors) -> "Kernel":
        """With each hyperparameter at its median, and no drift."""
        lengths = (hyperpriors.lengthscale if numeric else hyperpriors.choice_lengthscale for numeric in space.numeric)
        factors = [hyperpriors.descriptor] * int(space.described[space.owner].sum())
        table = np.array([*lengths, *(getattr(hyperpriors, name) for name in _SCALARS), *factors], float).T
        table[0, : len(space.names)] *= math.sqrt((space.extent < IGNORED).sum())
        table[0] = np.log(table[0])
        return cls(space, False, table[0], table)

    def at_medians(self) -> "Kernel":
        return replace(self, drifts=False, logs=self.hyperpriors[0])

    def widened(self, factor: float) -> "Kernel":
        """The posterior keeps its mean, and has `factor` times the variance."""
        scaled = np.isin(np.arange(len(self.logs)) - len(self.space.names), [0, 1])  # the variance and the noise
        return replace(self, logs=self.logs + math.log(factor) * scaled)

    def variants(self) -> list["Kernel"]:
        """This one, and the usual one with shorter and longer lengthscales."""
        usual, lengthscales = self.at_medians(), np.arange(len(self.logs)) < len(self.space.names)
        return [self, *(replace(usual, logs=usual.logs + change * lengthscales) for change in (-0.6, 0.4))]

    def scalar(self, name: str) -> float:
        log = self.logs[len(self.space.names) + _SCALARS.index(name)]
        return float(expit(log) if name == "drift" else np.exp(log))

    @property
    def lengths(self) -> Array:
        return np.exp(self.logs[: len(self.space.names)])

    @cached_property
    def feature_lengths(self) -> Array:
        lengths = self.lengths[self.space.owner]
        lengths[self.space.described[self.space.owner]] *= np.exp(self.logs[len(self.space.names) + len(_SCALARS) :])
        return lengths

    @property
    def effects(self) -> MainEffects:
        space = self.space
        blocks = [space.owner == i for i in np.flatnonzero(space.described)]
        flags = (~space.numeric & ~space.described)[space.owner]
        return MainEffects(self.scalar("effects"), flags, blocks, int((~space.numeric).sum()))

    @property
    def diagonal(self) -> float:
        categories = self.space.extent[~self.space.numeric]
        effects = self.scalar("effects") * float(np.mean(categories**-2)) if len(categories) else 0.0
        return 1 + self.drifts * self.scalar("wander") + effects

    @cached_property
    def terms(self) -> Term:
        """The bracket of the module's formula, with the terms that apply."""
        space = self.space
        terms: Term = Matern(self.feature_lengths)
        if self.drifts:
            lifetime = self.scalar("lifetime")
            terms = terms * Drift(self.scalar("drift"), lifetime) + Wander(self.scalar("wander"), lifetime)
        if not space.numeric.all():
            terms += self.effects
        return terms

    def correlation(self, a: Points, b: Points) -> Array:
        """Gives the bracket, (len(a), len(b))."""
        return self.terms.evaluate(a, b, gradient=False).value

    def cost(self, points: Points, residuals: Array, rest: Array) -> tuple[float, Array, Array]:
        """The negative log posterior of `logs`, less a constant, and its gradients by `logs` and by the features.

        `rest` is the covariance of the residuals from all but the kernel and its noise.
        """
        correlation, gradients = self.terms.evaluate(points, points, gradient=True)
        slope = gradients.pop(SLOPE)
        variance = self.scalar("variance")
        noise = self.scalar("noise")
        covariance = variance * correlation + rest
        covariance.flat[:: len(residuals) + 1] += noise
        factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return 1e12, np.zeros_like(self.logs), np.zeros_like(points.features)
        alpha, _ = lapack.dpotrs(factor, residuals, lower=True)
        z_scores = (self.logs - self.hyperpriors[0]) / self.hyperpriors[1]
        freedom = np.where(np.arange(len(z_scores)) < len(self.space.names), LENGTHSCALE_FREEDOM, 1e6)
        log_hyperprior = -((freedom + 1) * np.log1p(z_scores**2 / freedom)).sum() / 2
        cost = np.log(factor.diagonal()).sum() + alpha @ residuals / 2 - log_hyperprior
        half, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        sensitivity = half + half.T  # becomes K^-1 - alpha alpha^T, twice the gradient with respect to K
        sensitivity.flat[:: len(residuals) + 1] /= 2
        sensitivity -= np.outer(alpha, alpha)
        gradients["variance"] = correlation
        scalars = {name: variance * np.vdot(sensitivity, own) for name, own in gradients.items()}
        scalars["noise"] = noise * sensitivity.trace()
        sensitivity *= slope
        x = points.features / self.feature_lengths
        totals, pulled = sensitivity.sum(axis=1), sensitivity @ x
        by_feature = 10 / 3 * variance * (totals @ (x * x) - (x * pulled).sum(axis=0))
        by_scalar = [scalars.get(name, 0) for name in _SCALARS]
        by_factor = by_feature[self.space.described[self.space.owner]]
        gradient = np.concatenate([np.bincount(self.space.owner, by_feature), by_scalar, by_factor])
        gradient = gradient / 2 + (freedom + 1) * z_scores / (freedom + z_scores**2) / self.hyperpriors[1]
        return float(cost), gradient, 5 / 3 * variance * (pulled - totals[:, None] * x) / self.feature_lengths

    def fitted(self, *data: Any) -> tuple["Kernel", float]:
        """The kernel that lowers `cost(*data)` from here, and its cost."""
        logs, cost = descended(lambda at: replace(self, logs=at).cost(*data)[:2], self.logs, self.hyperpriors[2:])
        return replace(self, logs=logs), cost


def descended(cost: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array) -> tuple[Array, float]:
    """A nearby minimum of a cost with its gradient, and the value there. `bounds` is (2, len(start))."""
    options = {"maxiter": 30, "maxfun": 60, "ftol": 1e-5, "gtol": 0.03}
    answer = minimize(cost, np.clip(start, *bounds), jac=True, method="L-BFGS-B", bounds=bounds.T, options=options)
    return answer.x, float(answer.fun)
