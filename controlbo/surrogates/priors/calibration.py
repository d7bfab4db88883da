"""Finds the unknowns of a physics model, jointly from all the outcomes that it gives.

    y = model(x, unknowns) + amplitude * (GP(x) + level) + noise            for each outcome

The answer is a set of `Hypotheses`, as for shifts. But the unknowns are many, and exact shots leave only a sliver of
their box, which no draw would hit. So each draw is moved there: it solves the least-squares problem with its own draw
of the prior and of the errors. That is randomised maximum likelihood, which is exact where the model is linear.

Shapes: p hypotheses, u unknowns, n shots, g points of the grid over amplitude, noise and lengthscale.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import expit, logsumexp, softmax

from controlbo.surrogates.gp import hyperpriors
from controlbo.surrogates.gp.hypotheses import Hypotheses
from controlbo.surrogates.gp.kernel import Kernel
from controlbo.surrogates.gp.specification import Specification
from controlbo.surrogates.gp.terms import Points
from controlbo.surrogates.gp.wandering import SPEEDS, Wandering
from experiments_db.vocabulary.records import Array

STARTS = 6  # of the search for the likeliest unknowns
HYPOTHESES = 32
ROWS = 1000  # shots times (unknowns + 1), for each Jacobian of one hypothesis
PRECISION = 12.0  # of a uniform prior on a range of 1
DIFFERENCE = 1e-4  # in ranges
STEPS = np.array([1, 0.5, 0.15])  # the shares of a Gauss-Newton step that are tried
RIVAL = 12.0  # in chi squared: another optimum that is this close to the best keeps hypotheses of its own
SIZES = np.geomspace(1e-5, 2, 12)  # latent standard deviations, of the model's error and of the noise
LENGTHS = (0.12, 0.3, 0.7)  # as `Hyperpriors.lengthscale`
EXACT = 0.3  # the chance, before any shot, that the model's form is right
FLAT = 0.02  # of the spread of the shots
FASTER_ODDS = 2.0  # of each speed of drift, beside the one below
ODDS_OF_USE = 9.0  # and the odds that it is any better than no model


@dataclass(frozen=True)
class Calibration:
    unknowns: Array  # (p, u) an even sample of their posterior, in unit coordinates
    trust: Mapping[str, float]  # by outcome, the chance that the model is better than none
    specifications: Mapping[str, Specification]  # with their hypotheses

    @property
    def useful(self) -> list[str]:
        """The outcomes for which the model is more likely than not to be better than none."""
        return [name for name, trust in self.trust.items() if trust >= 0.5]


class _Outcome:
    """The shots of one outcome, and each account of what the model misses in them."""

    def __init__(self, specification: Specification, most: int) -> None:
        rows = np.flatnonzero(specification.likelihood.exact)
        if len(rows) > most:  # the latest, and a spread of the rest
            earlier = np.linspace(0, len(rows) - most // 2 - 1, most - most // 2).astype(int)
            rows = np.append(rows[earlier], rows[-(most // 2) :])
        self.specification, self.shots = specification, specification.shots.take(rows)
        self.values = specification.likelihood.values[rows]
        points = Points(specification.space.features(self.shots.unit), self.shots.time)
        kernels = (Kernel.default(specification.space, hyperpriors.for_discrepancy(length)) for length in LENGTHS)
        self._eigen = [np.linalg.eigh(kernel.correlation(points, points) + 1) for kernel in kernels]
        self.length, amplitude, noise = (
            a.ravel() for a in np.meshgrid(range(len(LENGTHS)), SIZES, SIZES, indexing="ij")
        )
        self.variance, self.noise = amplitude**2, noise**2 + 1e-8 * amplitude**2
        self.log_prior = np.log(np.where(amplitude == SIZES[0], EXACT, (1 - EXACT) / (len(SIZES) - 1)))
        self.loose = int(np.argmin(np.abs(np.log(amplitude / 0.02)) + np.abs(np.log(noise / 0.02))))
        eigenvalues = np.array([np.maximum(values, 0) for values, _ in self._eigen])[self.length]
        self._spectra = self.variance[:, None] * eigenvalues + self.noise[:, None]  # (g, n)

    def model(self, unknowns: Array) -> Array:
        """(len(unknowns), n) latent."""
        mean, unit = self.specification.mean, self.shots.unit
        assert mean
        return mean.likelihood.latent(mean.forecast(unit, unknowns, self.shots.time).value())

    def whitened(self, account: int, columns: Array) -> Array:
        """(n, ...) errors that would be independent and standard under one point of the grid."""
        return (self._eigen[self.length[account]][1].T @ columns) / np.sqrt(self._spectra[account])[:, None]

    def log_posterior(self, residuals: Array, jacobian: Array) -> Array:
        """(g,), up to a constant, with the unknowns integrated out as if the model were linear in them.

        For K = covariance + J J^T / PRECISION, it is -(r^T K^-1 r + log|K|) / 2, by Woodbury's identity.
        """
        rotated = np.array([vectors.T @ np.column_stack([jacobian, residuals]) for _, vectors in self._eigen])
        scaled = rotated[self.length] / np.sqrt(self._spectra)[..., None]
        count = jacobian.shape[1]
        prior = np.broadcast_to(np.sqrt(PRECISION) * np.eye(count + 1)[:count], (len(scaled), count, count + 1))
        triangles = np.asarray(np.linalg.qr(np.concatenate([scaled, prior], axis=1), mode="r"))
        diagonal = np.abs(triangles.diagonal(axis1=1, axis2=2))
        log_determinant = np.log(self._spectra).sum(axis=1) + 2 * np.log(diagonal[:, :count] / np.sqrt(PRECISION)).sum(
            1
        )
        return self.log_prior - (diagonal[:, count] ** 2 + log_determinant) / 2


@dataclass(frozen=True)
class _Draws:
    """The least-squares problems of some hypotheses."""

    outcomes: Sequence[_Outcome]
    anchors: Array  # (p, u) draws of the prior
    accounts: Array  # (outcomes, p) points of the grid
    errors: Array  # (p, all shots) standard normal

    def _models(self, unknowns: Array) -> list[Array]:
        """By outcome (p, k, n), at (p, k, u)."""
        flat = unknowns.reshape(-1, unknowns.shape[-1])
        return [one.model(flat).reshape(*unknowns.shape[:2], -1) for one in self.outcomes]

    def _residuals(self, rows: Array, unknowns: Array) -> Array:
        """(len(rows), all shots + u, k), at (len(rows), k, u)."""
        pairs = list(zip(self.outcomes, self._models(unknowns), self.accounts, strict=True))
        found = []
        for i, row in enumerate(rows):
            misfit = np.vstack([one.whitened(own[row], (model[i] - one.values).T) for one, model, own in pairs])
            prior = np.sqrt(PRECISION) * (unknowns[i] - self.anchors[row]).T
            found.append(np.vstack([misfit - self.errors[row, :, None], prior]))
        return np.array(found)

    def solved(self, unknowns: Array, iterations: int) -> tuple[Array, Array]:
        """Gauss-Newton inside the box, from (p, u). Also gives each one's chi squared."""
        unknowns, rows, costs = unknowns.copy(), np.arange(len(unknowns)), np.zeros(len(unknowns))
        for _ in range(iterations):
            around, sizes = _around(unknowns[rows])
            residuals = self._residuals(rows, around)
            jacobians, before = (residuals[..., 1:] - residuals[..., :1]) / sizes[:, None], residuals[..., 0]
            moves = [
                lsq_linear(jacobian, -residual, (-here, 1 - here), method="bvls").x
                for jacobian, residual, here in zip(jacobians, before, unknowns[rows], strict=True)
            ]
            tried = np.clip(unknowns[rows, None] + STEPS[:, None] * np.array(moves)[:, None], 0, 1)
            after, old = (self._residuals(rows, tried) ** 2).sum(axis=1), (before**2).sum(axis=1)
            better, costs[rows] = after.min(axis=1) < old, np.minimum(after.min(axis=1), old)
            unknowns[rows[better]] = tried[np.arange(len(rows)), after.argmin(axis=1)][better]
            if not len(rows := rows[old - costs[rows] > 0.5]):
                break
        return unknowns, costs

    def log_posteriors(self, unknowns: Array) -> list[Array]:
        """Of each outcome's grid, around one set of unknowns (u,)."""
        around, sizes = _around(unknowns[None])
        found = []
        for one, [model] in zip(self.outcomes, self._models(around), strict=True):
            jacobian = (model[1:] - model[0]).T / sizes
            found.append(one.log_posterior(one.values - model[0] + jacobian @ (unknowns - 0.5), jacobian))
        return found


def _around(unknowns: Array) -> tuple[Array, Array]:
    """(p, 1 + u, u): each of (p, u), and a small step along each unknown, which stays in the box. And those steps."""
    sizes = np.where(unknowns > 0.5, -DIFFERENCE, DIFFERENCE)
    return unknowns[:, None] + np.eye(unknowns.shape[1] + 1)[:, 1:] * sizes[:, None], sizes


def calibrate(named: tuple[tuple[str, Specification], ...], drifts: tuple[bool, ...]) -> Calibration:
    """From the specifications of the outcomes whose prior has unknowns. `drifts` says of each whether it may wander."""
    if not any(drifts):
        return _calibrated(dict(named), len(drifts), int(np.clip(ROWS // (len(drifts) + 1), 24, 200)))

    def at(speed: float) -> tuple[dict[str, Specification], int]:
        wandering = Wandering(drifts, speed, named[0][1].shots.now)
        own = {name: replace(one, mean=one.mean and replace(one.mean, wandering=wandering)) for name, one in named}
        return own, wandering.size

    def log_evidence(speed: float) -> float:
        specifications, count = at(speed)
        outcomes = [found for one in specifications.values() if len((found := _Outcome(one, 200)).values)]
        return sum(map(logsumexp, _likeliest(outcomes, _anchors(count, 0)[:2])[1])) if outcomes else 0.0

    # The shots must speak clearly for a slower drift, or the intervals would be too narrow when it picks up.
    evidence = np.array([log_evidence(speed) for speed in SPEEDS]) + np.log(FASTER_ODDS) * np.arange(len(SPEEDS))
    found = _calibrated(*at(SPEEDS[int(evidence.argmax())]), 200)
    return replace(found, unknowns=found.unknowns[:, : len(drifts)])


def _anchors(count: int, rng: np.random.Generator | int) -> Array:
    from scipy.stats import qmc

    return np.asarray(qmc.Sobol(count, rng=rng).random(HYPOTHESES))


def _calibrated(specifications: Mapping[str, Specification], count: int, most_shots: int) -> Calibration:
    rng = np.random.default_rng(0)
    every = {name: _Outcome(specification, most_shots) for name, specification in specifications.items()}
    outcomes = {name: one for name, one in every.items() if len(one.values)}
    unknowns = anchors = _anchors(count, rng)
    posteriors, trust = (
        {name: one.log_prior for name, one in every.items()},
        dict.fromkeys(every, ODDS_OF_USE / (1 + ODDS_OF_USE)),
    )
    if outcomes:
        optima, found = _likeliest(list(outcomes.values()), anchors[:STARTS])
        posteriors |= dict(zip(outcomes, found, strict=True))
    accounts = {name: _drawn_accounts(every[name], posterior, rng) for name, posterior in posteriors.items()}
    if outcomes:
        errors = rng.normal(size=(HYPOTHESES, sum(len(one.values) for one in outcomes.values())))
        draws = _Draws(list(outcomes.values()), anchors, np.array([accounts[name] for name in outcomes]), errors)
        unknowns = draws.solved(np.resize(optima, anchors.shape), 5)[0]
    for name, one in outcomes.items():
        plain = one.log_posterior(one.values - one.values.mean(), np.full((len(one.values), 1), np.sqrt(PRECISION)))
        trust[name] = float(expit(logsumexp(posteriors[name]) - logsumexp(plain) + np.log(ODDS_OF_USE)))
        # A model that is all but flat where the shots differ, as one in the wrong unit is, ties with having none.
        if len(one.values) >= 3 and one.model(unknowns).std(axis=1).max() < FLAT * one.values.std():
            trust[name] = 0.0
    return Calibration(
        unknowns, trust, {name: _specified(one, unknowns, accounts[name]) for name, one in every.items()}
    )


def _likeliest(outcomes: list[_Outcome], starts: Array) -> tuple[Array, list[Array]]:
    """The best unknowns and their rivals, and the posterior of each outcome's grid. Each is found in turn."""
    accounts, shots = [one.loose for one in outcomes], sum(len(one.values) for one in outcomes)
    for iterations in (6, 4, 2):
        same = np.tile(np.array(accounts)[:, None], len(starts))
        draws = _Draws(outcomes, np.full(starts.shape, 0.5), same, np.zeros((len(starts), shots)))
        starts, costs = draws.solved(starts, iterations)
        posteriors = draws.log_posteriors(starts[costs.argmin()])
        accounts = [int(posterior.argmax()) for posterior in posteriors]
    return starts[costs < costs.min() + RIVAL], posteriors


def _drawn_accounts(outcome: _Outcome, log_posterior: Array, rng: np.random.Generator) -> Array:
    """(p,) points of the grid. They share the likeliest lengthscale, since all hypotheses have one kernel."""
    chance = softmax(log_posterior)
    chance = chance * (outcome.length == np.argmax(np.bincount(outcome.length, chance) * [1, 1.01, 1]))
    return rng.permutation(
        np.searchsorted(np.cumsum(chance) / chance.sum(), (np.arange(HYPOTHESES) + 0.5) / HYPOTHESES)
    )


def _specified(outcome: _Outcome, unknowns: Array, accounts: Array) -> Specification:
    specification = outcome.specification
    return replace(
        specification,
        hypotheses=Hypotheses.of_unknowns(
            specification.space, unknowns, outcome.variance[accounts], outcome.noise[accounts]
        ),
        hyperpriors=hyperpriors.for_discrepancy(LENGTHS[outcome.length[accounts[0]]]),
        regressors=(),
        options=specification.options.without("robustness", "drift"),
    )
