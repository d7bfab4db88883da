"""Picks the few candidates that a round weighs jointly: some x, each with the z that may be the reply to it.

A setting's *surprise* is how many standard deviations the models must be off for its z to be the reply to its x.
"""

import numpy as np
from scipy.special import ndtr

from controlbo.methods.bilbo.sets import TrustedSets, best_in_group
from controlbo.space.search import best_first
from controlbo.surrogates.gp.model import GP
from experiments_db.vocabulary.records import Array

LEADERS = 16  # values of x. With their replies, they make a covariance matrix that takes a millisecond to factor
REPLIES = 12  # values of z for each
IMPLAUSIBLE = 4.0  # the surprise from which a reply is left out
LUCK = (-0.5, 0.5, 1.0, 0.0, -1.25, 1.5)  # in widths of the bounds. Bad luck finds the safe x, and good luck the bold
BLOCK = 400  # settings, which fit a cache


def surprises(sets: TrustedSets) -> Array:
    """Against the best z that is surely feasible: hypot((f(that) - f(z)) / sd of this difference, z's shortfall)."""
    merit, deviation = sets.bound(sets.follower, 0.0), sets.candidates.deviation[sets.follower]
    rival, broken = sets.replies(0.0, -sets.width), _shortfall(sets, sets.lower)
    behind = np.where(sets.margin(sets.lower, -sets.width)[rival] >= 0, np.maximum(merit[rival] - merit, 0), 0)
    # What would be implausible even with independent errors needs no covariance.
    possible = (behind <= IMPLAUSIBLE * np.hypot(deviation, deviation[rival])) & (broken < IMPLAUSIBLE) & ~sets.failing
    rows, surprise = np.flatnonzero(possible), np.full(len(merit), np.inf)
    rows = rows[np.argsort(rival[rows], kind="stable")]
    for block in (rows[first : first + BLOCK] for first in range(0, len(rows), BLOCK)):
        apart = _deviation_of_difference(sets.model.gp(sets.follower), sets.unit, block, rival[block])
        surprise[block] = np.hypot(behind[block] / apart, broken[block])
    surprise[surprise >= IMPLAUSIBLE] = np.inf
    expected = sets.replies(0.0, 0.0)  # so that every x has a reply
    surprise[expected] = broken[expected] + IMPLAUSIBLE * sets.failing[expected]
    return surprise


def _shortfall(sets: TrustedSets, names: list[str]) -> Array:
    """How many standard deviations the models must be off for these constraints to hold."""
    known = sets.candidates
    squares = ((np.minimum(sets.margin([name], 0.0), 0) / known.deviation[name]) ** 2 for name in names)
    return np.sqrt(sum(squares, np.zeros(len(known.group))))


def _deviation_of_difference(gp: GP, unit: Array, rows: Array, others: Array) -> Array:
    """Of f(rows) - f(others). What the two share drops out, such as all that depends on x alone."""
    assert gp.posterior
    distinct, back = np.unique(others, return_inverse=True)
    own, other, basis = gp.prior_now(unit[rows]), gp.prior_now(unit[distinct]), gp.posterior.basis
    between = own.covariance(gp.kernel, other)[0][np.arange(len(rows)), back]
    prior = own.variance(gp.kernel)[0] + other.variance(gp.kernel)[0][back] - 2 * between
    cross = own.covariance(gp.kernel, basis)[0] - other.covariance(gp.kernel, basis)[0][back]
    return np.sqrt(np.maximum(prior - ((cross @ gp.posterior.root[0].T) ** 2).sum(axis=1), 1e-18))


def contenders(sets: TrustedSets, surprise: Array, incumbent: Array) -> list[int]:
    """The groups of the `incumbent`'s x, and in turn of those that are best for the leader with each amount of luck.

    Luck is a budget of standard deviations. What the reply and the constraints leave of it moves the leader's goal.
    """
    rows, upper = (
        np.flatnonzero(np.isfinite(surprise)),
        [one.level == "upper" for one in sets.problem.parameters.values()],
    )
    group, broken = sets.candidates.group[rows], _shortfall(sets, sets.upper)[rows]
    mean, deviation = sets.bound(sets.leader, 0.0)[rows], sets.candidates.deviation[sets.leader][rows]
    rankings = []
    for luck in sets.width * np.array(LUCK):
        side = 1 if luck >= 0 else -1
        needed = np.hypot(surprise[rows], broken) if luck >= 0 else surprise[rows]
        excess, room = np.maximum(needed - abs(luck), 0), np.minimum(sets.margin(sets.upper, luck)[rows], 0)
        value = mean + side * np.sqrt(np.maximum(luck**2 - needed**2, 0)) * deviation
        extremes = np.unique(best_in_group(group, (-excess, side * room, side * value)))
        rankings.append(group[extremes[best_first((-excess[extremes], room[extremes], value[extremes]))]])
    kept = (sets.candidates.values[rows][:, None, upper] == incumbent[:, upper]).all(axis=2).any(axis=1)
    return list(dict.fromkeys([*group[kept][:1].tolist(), *np.column_stack(rankings).ravel().tolist()]))[:LEADERS]


def spread_replies(sets: TrustedSets, surprise: Array, groups: list[int]) -> Array:
    """(x, z) rows: the expected reply, and then each time the z with the most plausibility times distance from those.

    So every basin gets a place, however many candidates crowd the best one. An x with few replies has some twice.
    """
    members = [np.flatnonzero((sets.candidates.group == group) & np.isfinite(surprise)) for group in groups]
    pool = np.array([np.resize(rows, max(map(len, members))) for rows in members])
    features = sets.model.space.features(sets.unit)
    plausibility, places = ndtr(-surprise[pool]), features[pool]
    chosen, gaps = [sets.replies(0.0, 0.0)[pool[:, 0]]], np.full(pool.shape, np.inf)
    for _ in range(min(REPLIES, pool.shape[1]) - 1):
        gaps = np.minimum(gaps, np.linalg.norm(places - features[chosen[-1]][:, None], axis=2))
        chosen.append(pool[np.arange(len(pool)), np.argmax(plausibility * gaps, axis=1)])
    return np.column_stack(chosen)
