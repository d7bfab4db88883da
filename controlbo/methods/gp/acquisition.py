"""Scores settings for each aim. Scores are logs, so that they can be told apart however small they get."""

from collections.abc import Callable

import numpy as np

from controlbo.methods.gp.kernel import squared_distances
from controlbo.methods.gp.knowledge import Knowledge, Outlook
from experiments_db.records import Array

Utility = Callable[[Outlook], Array]

OPTIMISM = 0.5  # standard deviations, where each shot should be good
RISK = 0.75  # the lowest chance of a result that is accepted, as a share of the best known chance
BOLD_RISK = 0.4


def signed_moments(knowledge: Knowledge, outlook: Outlook) -> tuple[Array, Array]:
    """The latent mean and standard deviation of the goals, (m, goals), with higher better."""
    problem = knowledge.space.problem
    means, deviations = zip(*(outlook.beliefs[name].moments() for name in problem.goals), strict=True)
    signs = [problem.outcomes[name].sign for name in problem.goals]
    return np.stack(means, axis=1) * signs, np.stack(deviations, axis=1)


def _beside_a_result(knowledge: Knowledge, values: Array, margin: float) -> Array:
    """Which settings are `margin` times nearer to a shot that gave a result than to any that failed."""
    space, shots = knowledge.space, knowledge.shots[knowledge.space.problem.goals[0]]
    here = space.features(space.locate(values, knowledge.context))
    worked, failed = (
        squared_distances(here, space.features(unit[-500:])).min(axis=1, initial=np.inf)
        for unit in (shots.unit, knowledge.failed)
    )
    return margin**2 * worked <= failed + 1e-12


def dependable(knowledge: Knowledge, values: Array, outlook: Outlook, known: Outlook) -> Array:
    """Which settings are about as sure to give a result as the safest known, or have given one."""
    share = outlook.works / known.works.max()
    return (share >= 0.98) | ((share >= 0.5) & _beside_a_result(knowledge, values, margin=100))


def discount(knowledge: Knowledge, values: Array, outlook: Outlook, known: Outlook, probing: bool) -> Array:
    """The log chance of meeting the constraints and of giving a result, less a penalty for too great a risk."""
    risk = np.where(_beside_a_result(knowledge, values, margin=1), BOLD_RISK, RISK) if probing else RISK
    shortfall = np.maximum(risk * known.works.max() - outlook.works, 0)
    return outlook.log_feasible + np.log(outlook.works + 1e-300) - 1e4 * shortfall


def improvement(knowledge: Knowledge, tried: Outlook) -> Utility:
    """For `find_best`: the expected gain over the settings already tried, as the model now sees them."""
    from controlbo.methods.gp import botorch_bridge

    means = signed_moments(knowledge, tried)[0]
    feasible = tried.log_feasible > np.log(0.5)
    if not feasible.any():
        return lambda outlook: np.zeros(len(outlook.works))  # feasibility alone decides
    if means.shape[1] == 1:
        gain = botorch_bridge.log_improvement(float(means[feasible].max()))
    else:
        gain = botorch_bridge.log_hypervolume_improvement(means[feasible])
    return lambda outlook: gain(*signed_moments(knowledge, outlook))


def merit(knowledge: Knowledge, known: Outlook, optimism: float, rng: np.random.Generator) -> Utility:
    """For `every_shot`: how good this very shot is likely to be, with the benefit of some doubt."""
    goals = knowledge.space.problem.goals
    means = signed_moments(knowledge, known)[0]
    floor, span = means.min(axis=0), np.maximum(np.ptp(means, axis=0), 0.1)
    emphasis = rng.dirichlet(np.ones(len(goals)))  # several goals take turns along their front

    def utility(outlook: Outlook) -> Array:
        belief = outlook.beliefs[goals[0]]
        if len(goals) == 1 and (chances := knowledge.success(goals[0], belief)) is not None:
            chance = belief.average(chances)
            doubt = np.sqrt(belief.average((chances - chance) ** 2 + belief.variance * (chances * (1 - chances)) ** 2))
            return np.log(np.maximum(chance + optimism * doubt, chance / 10) + 1e-300)
        mean, deviation = signed_moments(knowledge, outlook)
        height = (mean + optimism * deviation - floor) / span
        height = (height / emphasis).min(axis=1) / len(goals) + 0.01 * height.sum(axis=1)
        return np.log(np.logaddexp(0, 10 * np.maximum(height, -50)))

    return utility
