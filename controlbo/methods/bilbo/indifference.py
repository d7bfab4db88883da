"""Finds a follower that is indifferent between replies, as one with a spare degree of freedom is.

No shot can say which of them it takes, so it is taken to favour the leader, as is usual in bilevel optimisation: it
maximises f + favour * F. At a jump it is indifferent too, but only at that x, and there it gets no favour.
"""

import numpy as np

from controlbo.methods.bilbo.sets import TrustedSets, best_in_group
from experiments_db.vocabulary.records import Array

ELSEWHERE = 0.2  # in ranges, from the expected reply
LEADERS_TRIED = 24
LEVEL_WITHIN = 2.0  # standard deviations of the difference
KNOWN_TO = 0.002  # of the range of f over z: the standard deviation below which two level replies are a finding
MOST = 0.9  # of the values of x
FAVOUR = 0.05  # where f and F vary alike over z. It outweighs the models' errors, and hardly moves a real preference


def elsewhere(sets: TrustedSets) -> Array:
    """Whether each z is far from the expected reply to its x."""
    return np.abs(sets.unit - sets.unit[sets.replies(0.0, 0.0)]).max(axis=1) > ELSEWHERE


def favour(sets: TrustedSets) -> float:
    """0, unless the move from a reply to its closest far rival leaves f level at most x."""
    expected, merit, gain = sets.replies(0.0, 0.0), sets.bound(sets.follower, 0.0), sets.bound(sets.leader, 0.0)
    rivals = np.flatnonzero(elsewhere(sets) & (sets.margin(sets.lower, 0.0) >= 0))
    if not len(rivals):
        return 0.0
    rival, replies = rivals[np.argmax((merit - merit[expected])[rivals])], np.unique(expected)
    replies = replies[np.linspace(0, len(replies) - 1, min(len(replies), LEADERS_TRIED)).astype(int)]
    start, numeric = sets.unit[replies], sets.model.space.numeric
    move = sets.unit[rival] - sets.unit[expected[rival]]
    end = np.where(numeric | (move == 0), _moved(start, move * numeric), sets.unit[rival])
    # Two basins may be level too, but they have a ridge between them.
    halfway = np.where(numeric, (start + end) / 2, end)
    mean, covariance = sets.model.outcomes[sets.follower].joint(np.vstack([start, end, halfway]))
    contrasts = np.kron([[1, -1, 0], [1, 0, -1]], np.eye(len(start)))
    deviation = np.sqrt(np.abs((contrasts @ covariance * contrasts).sum(axis=1))).reshape(2, -1)
    f_range, leader_range = (float(np.median(_range_over_z(sets, values)[replies])) for values in (merit, gain))
    level = (np.abs(contrasts @ mean).reshape(2, -1) < LEVEL_WITHIN * deviation).all(axis=0)
    level &= np.abs(end - start).max(axis=1) > ELSEWHERE / 2
    known = np.median(deviation[0]) < KNOWN_TO * f_range
    return FAVOUR * f_range / leader_range if level.mean() >= MOST and known and leader_range else 0.0


def _moved(start: Array, move: Array) -> Array:
    """Forwards or backwards, whichever has more room, and as much of the way as the bounds allow."""
    both = np.array([move, -move])[:, None]
    room = np.where(both > 0, 1 - start, start) / np.maximum(np.abs(both), 1e-12)
    shares = np.where(both == 0, 1, np.minimum(room, 1)).min(axis=2)
    return start + np.where(shares[0] >= shares[1], shares[0], -shares[1])[:, None] * move


def _range_over_z(sets: TrustedSets, values: Array) -> Array:
    group = sets.candidates.group
    return values[best_in_group(group, (values,))] - values[best_in_group(group, (-values,))]
