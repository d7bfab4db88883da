"""Scores settings for each aim. Scores are logs, so that they can be told apart however small they get."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, ndtr

from controlbo.models.fitted import FittedModel, Predictive
from experiments_db.vocabulary.records import Array

Acquisition = Callable[[Predictive], Array]


def signed_moments(model: FittedModel, predictive: Predictive) -> tuple[Array, Array]:
    """The latent mean and standard deviation of the goals, (m, goals), with higher better."""
    problem = model.space.problem
    means, deviations = zip(*(predictive.outcomes[name].moments() for name in problem.goals), strict=True)
    signs = [problem.outcomes[name].sign for name in problem.goals]
    return np.stack(means, axis=1) * signs, np.stack(deviations, axis=1)


def log_expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    """log(sd * (phi(z) + z Phi(z))) with z = (mean - best) / sd. Below z = -1 it uses Mills' ratio Phi / phi."""
    deviation = np.sqrt(np.maximum(deviation**2, 2e-12))
    z = (mean - best) / deviation
    log_density, near, far = -(z**2) / 2 - math.log(2 * math.pi) / 2, np.maximum(z, -1), np.clip(z, -1e4, -1)
    direct = np.log(np.exp(-(near**2) / 2) / math.sqrt(2 * math.pi) + near * ndtr(near))
    tail = log_density + np.log1p(far * math.sqrt(math.pi / 2) * erfcx(-far / math.sqrt(2)))
    return np.log(deviation) + np.where(z > -1, direct, tail)


def improvement(model: FittedModel, tried: Predictive) -> Acquisition:
    """For `find_best`: the expected gain over the settings already tried, as the model now sees them."""
    known = signed_moments(model, tried)[0][tried.log_feasible > np.log(0.5)]
    if not len(known):
        return lambda predictive: np.zeros(len(predictive.log_feasible))  # feasibility alone decides
    if known.shape[1] == 1:
        return lambda predictive: log_expected_improvement(*signed_moments(model, predictive), known.max())[:, 0]
    from controlbo.methods.bayesian import hypervolume

    gain = hypervolume.log_improvement(known)
    return lambda predictive: gain(*signed_moments(model, predictive))


def confidence_bound(model: FittedModel, known: Predictive, optimism: float, rng: np.random.Generator) -> Acquisition:
    """For `every_shot`: the expected outcome, or the chance of success, plus `optimism` standard deviations."""
    goals = model.space.problem.goals
    means = signed_moments(model, known)[0]
    floor, span = means.min(axis=0), np.maximum(np.ptp(means, axis=0), 0.1)
    emphasis = rng.dirichlet(np.ones(len(goals)))  # several goals take turns along their front

    def acquisition(predictive: Predictive) -> Array:
        mixture = predictive.outcomes[goals[0]]
        if len(goals) == 1 and (chances := model.chance_of_success(goals[0], mixture)) is not None:
            chance = mixture.average(chances)
            variance = mixture.average((chances - chance) ** 2 + mixture.variance * (chances * (1 - chances)) ** 2)
            return np.log(np.maximum(chance + optimism * np.sqrt(variance), chance / 10) + 1e-300)
        mean, deviation = signed_moments(model, predictive)
        height = (mean + optimism * deviation - floor) / span
        height = (height / emphasis).min(axis=1) / len(goals) + 0.01 * height.sum(axis=1)  # augmented Chebyshev
        return np.log(np.logaddexp(0, 10 * np.maximum(height, -50)))  # positive, so that a chance can multiply it

    return acquisition
