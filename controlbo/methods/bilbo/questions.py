"""Ranks queries by how much they would settle of what stands between the recommendation and its challengers.

The challengers are the x with the highest expected improvement on it. What is open about them and about it is put as
questions, each about a difference d of one outcome h between two settings, or about its value at one:

    the leader's goal     is the challenger better, if both replies are as hoped?
    the follower's goal   does it prefer another reply to the likely one?
    a constraint          does it hold at a possible reply?

Each has a stake, which is its chance to matter times what it would change. A query of h at q scores

    sum over the questions about h of stake * correlation(d, h(q) + noise)^2 / cost
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from controlbo.methods.bilbo.draws import Draws
from experiments_db.vocabulary.records import Array

CHALLENGERS = 3
INFEASIBLE = 0.5  # in the goal's standard deviations: how far below every shortlisted x a broken constraint ranks
LEADER_STAKE = 0.2  # of the difference's sd: what a wrong sign costs on average, at about 0.5 sd from level
DECIDED = 0.05  # as the chance of either answer falls below this, a question fades
MOST_AT_STAKE = 4.0  # times what a challenger gains where it wins. Its cliff matters little if it has little to win


class Question(NamedTuple):
    outcome: str
    stake: float
    place: int  # among the distinct settings of the draws
    less: int | None = None


def _worth(draws: Draws) -> tuple[Array, float]:
    """The leader's value, (draws, x), and what it counts as where a constraint is broken."""
    floor = float(draws.value.mean(axis=0).min()) - INFEASIBLE
    return np.where(draws.feasible, draws.value, floor), floor


def improvements(draws: Draws) -> Array:
    """What each x is expected to gain on the recommendation, counting only the draws in which it does."""
    value = _worth(draws)[0]
    return np.maximum(value - value[:, [draws.best]], 0).mean(axis=0)


def ranked_queries(draws: Draws) -> list[tuple[str, int]]:
    """Outcomes and rows of the candidates, the most useful first."""
    questions, names, scores = list(_questions(draws)), list(draws.covariance), []
    for name, covariance in draws.covariance.items():
        own = [question for question in questions if question.outcome == name]
        contrasts = np.zeros((len(own), len(covariance)))
        for contrast, question in zip(contrasts, own, strict=True):
            contrast[question.place] += 1
            if question.less is not None:
                contrast[question.less] -= 1
        shared = contrasts @ covariance  # the covariance of each d with h at each setting
        weights = [question.stake for question in own] / np.maximum((shared * contrasts).sum(axis=1), 1e-18)
        noise, cost = draws.sets.model.outcomes[name].noise[0], draws.sets.problem.outcomes[name].cost or 1
        scores.append(weights @ shared**2 / (covariance.diagonal() + noise) / cost)
    outcomes, places = np.divmod(np.argsort(-np.array(scores), axis=None, kind="stable"), len(draws.distinct))
    return [(names[outcome], row) for outcome, row in zip(outcomes, draws.distinct[places].tolist(), strict=True)]


def _questions(draws: Draws) -> Iterator[Question]:
    value, best, named = _worth(draws)[0], draws.best, draws.likely[draws.best]
    improvement = improvements(draws) + 1e-12
    challengers = [x for x in np.argsort(-improvement, kind="stable").tolist() if x != best][:CHALLENGERS]
    for x in challengers:
        weight, lead = improvement[x] / improvement[challengers].sum(), value[:, x] - value[:, best]
        wins = lead >= min(lead.max(), 1e-12)
        hoped = np.bincount(draws.reply[wins, x]).argmax()
        spread = (draws.gain[:, x, hoped] - draws.gain[:, best, named]).std()
        places = draws.place[x, hoped], draws.place[best, named]
        yield Question(draws.sets.leader, weight * LEADER_STAKE * spread, *places)
        yield from _about_the_reply(draws, x, weight, MOST_AT_STAKE * abs(lead[wins].mean()) + 1e-12)
    yield from _about_the_reply(draws, best, 1.0, np.inf)


def _about_the_reply(draws: Draws, x: int, weight: float, most: float) -> Iterator[Question]:
    (value, floor), likely, merit, places = _worth(draws), draws.likely[x], draws.merit[:, x], draws.place[x]
    gain = np.where(draws.upper_shortfall[:, x] == 0, draws.gain[:, x], floor)
    change = np.abs(gain - gain[:, [likely]]).mean(axis=0) + (merit - merit[:, [likely]]).std(axis=0)
    # What both levels would lose or gain, if z were taken for a feasible reply.
    error = np.abs(draws.gain[:, x] - value[:, [x]]) + np.abs(merit - draws.at_reply(draws.merit)[:, [x]])
    for z in np.flatnonzero(draws.chance[x]).tolist():
        chance = weight * draws.chance[x, z]
        if (worse := (merit[:, z] < merit[:, likely]).mean()) > 0:
            stake = chance * min(change[z], most) * min(worse / DECIDED, 1)
            yield Question(draws.sets.follower, stake, places[z], places[likely])
        for name, room in draws.room.items():
            broken = room[:, x, z] < 0
            stake = chance * (broken * np.minimum(error[:, z], most)).mean() * min((~broken).mean() / DECIDED, 1)
            yield Question(name, stake, places[z])
