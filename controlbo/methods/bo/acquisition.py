"""Scores settings for each aim. Scores are logs, so that they can be told apart however small they get."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, logsumexp, ndtr

from controlbo.methods.bo import avoidance
from controlbo.surrogates.composite import Composite
from controlbo.surrogates.fitted import FittedModel, Predictive
from controlbo.surrogates.gp.likelihoods import Normal
from controlbo.surrogates.gp.model import GP
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import constraint_verdicts

Acquisition = Callable[[Predictive], Array]

HYPERVOLUME_UP_TO = 3  # goals; the cost of its cells grows exponentially
DRAWS = 32
SMOOTHING = 0.1
OPTIMISM = 0.25  # standard deviations. More sends shots to the outskirts, where a GP always knows least
OPTIMISM_UNDER_A_CEILING = 0.5  # shots that reach it all look alike, so greed would learn nothing from them
# The chance of a gain of one standard deviation where the model sees none. Once the optimum is settled, it sends shots
# to where little is known, and not to the same place again.
MODEL_IS_WRONG = 1e-4
ERROR_OF_MODEL = 0.5  # on the latent scale: that chance falls by e for each such step behind the best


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


def improvement(model: FittedModel, tried: Predictive, rng: np.random.Generator) -> Acquisition:
    """For `find_best`: the expected gain over the settings already tried, as the model now sees them."""
    known, goals = signed_moments(model, tried)[0][tried.log_feasible > np.log(0.5)], model.space.problem.goals
    if not len(known):
        return lambda predictive: np.zeros(len(predictive.log_feasible))  # feasibility alone decides
    if known.shape[1] > HYPERVOLUME_UP_TO:
        gain = _scalarised_improvement(known, rng)
    elif known.shape[1] > 1:
        from controlbo.methods.bo import hypervolume

        gain = hypervolume.log_improvement(known)
    else:

        def gain(mean: Array, deviation: Array) -> Array:
            return log_expected_improvement(mean, deviation, known.max())[:, 0]

    # A formula's samples are blurred only as far as the best shots differ, or the blur would promise gains of its own.
    smoothing = np.array(SMOOTHING * np.ptp(np.sort(known[:, 0])[-3:]) + 1e-6)

    def acquisition(predictive: Predictive) -> Array:
        mean, deviation = signed_moments(model, predictive)
        behind = np.maximum(known.max(axis=0) - mean, 0).min(axis=1)
        log_floor = np.log(MODEL_IS_WRONG * deviation.mean(axis=1)) - behind / ERROR_OF_MODEL
        if len(goals) == 1 and isinstance(model.outcomes[goals[0]], Composite):  # its samples are far from normal
            samples, sign = predictive.outcomes[goals[0]], model.space.problem.outcomes[goals[0]].sign
            gains = log_expected_improvement(sign * samples.mean, smoothing, known.max())
            return logsumexp(gains, b=samples.weight[:, None], axis=0) + _log_share_learned(predictive)
        return np.logaddexp(gain(mean, deviation), log_floor) + _log_share_learned(predictive)

    return acquisition


def record_breaking(model: FittedModel) -> Acquisition | None:
    """For a list: the expected gain of one result over the best so far. Gives None unless there is one plain goal.

    A fit takes for noise whatever sets a row apart from its neighbours. At a row that no shot has tried, that may be
    the row's own merit, so it counts as variance there.
    """
    problem = model.space.problem
    if (
        len(problem.goals) > 1
        or not isinstance(gp := model.outcomes[problem.lead], GP)
        or not gp.likelihood.exact.all()
    ):
        return None
    met = constraint_verdicts(problem, model.data.shots).met[gp.specification.shots.row]
    if not (met.any() and isinstance(gp.likelihood, Normal)):
        return None
    record = float((problem.outcomes[problem.lead].sign * gp.likelihood.values[met]).max())

    def acquisition(predictive: Predictive) -> Array:
        mean, deviation = signed_moments(model, predictive)
        own = gp.fitted_noise[0] * (avoidance.repeated(gp, predictive.commanded) < 0)
        return log_expected_improvement(mean[:, 0], np.sqrt(deviation[:, 0] ** 2 + own), record)

    return acquisition


def _log_share_learned(predictive: Predictive) -> Array:
    """A noisy shot reveals only part of what is unknown, and little where much is known already, as at a repeat.

    The share is 1 - sqrt(noise / (variance + noise)), as in augmented expected improvement, for the outcome that
    has most to teach.
    """
    shares = []
    for mixture in predictive.outcomes.values():
        noise = mixture.average(mixture.noise)
        shares.append(1 - np.sqrt(noise / (mixture.moments()[1] ** 2 + noise)))
    return np.log(np.max(shares, axis=0) + 1e-300)


def _scalarised_improvement(known: Array, rng: np.random.Generator) -> Callable[[Array, Array], Array]:
    """ParEGO: the sampled improvement along one random direction. Its cost grows only in step with the goals."""
    floor, span = known.min(axis=0), np.maximum(np.ptp(known, axis=0), 0.1)
    emphasis, draws = rng.dirichlet(np.ones(known.shape[1])), rng.normal(size=(DRAWS, 1, known.shape[1]))
    best = _chebyshev((known - floor) / span, emphasis).max()

    def gain(mean: Array, deviation: Array) -> Array:
        heights = _chebyshev((mean + deviation * draws - floor) / span, emphasis)
        return log_expected_improvement(heights.mean(axis=0), heights.std(axis=0), best)

    return gain


def _chebyshev(heights: Array, emphasis: Array) -> Array:
    """One height from those of the goals, (..., goals). The small sum breaks ties in favour of the front."""
    return (heights / emphasis).min(axis=-1) / len(emphasis) + 0.01 * heights.sum(axis=-1)


def confidence_bound(
    model: FittedModel, known: Predictive, optimism: float | None, rng: np.random.Generator
) -> Acquisition:
    """For `every_shot`: the expected outcome, or the chance of success, plus `optimism` standard deviations."""
    goals = model.space.problem.goals
    if optimism is None:
        optimism = OPTIMISM if model.outcomes[goals[0]].likelihood.ceiling is None else OPTIMISM_UNDER_A_CEILING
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
        height = _chebyshev((mean + optimism * deviation - floor) / span, emphasis)
        return log_positive(height)

    return acquisition


def log_positive(height: Array) -> Array:
    """Gives log softplus(10 height): a score that is positive, so that a probability can multiply it."""
    return np.log(np.logaddexp(0, 10 * np.maximum(height, -50)))
