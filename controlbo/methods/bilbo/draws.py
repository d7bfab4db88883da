"""Draws from the posterior what the follower replies to some x, and what the leader then gets.

In each draw, all outcomes are drawn jointly at the shortlisted settings, and

    reply(x) = the z with the highest f(x, z) among those that meet the follower's constraints
    value(x) = F(x, reply(x))

So a jump needs no model of its own: it is where two basins of a smooth f are level. Values are latent, with goals
signed so that higher is better. Arrays are (draws, x, z), or have some of these axes.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from controlbo.methods.bilbo.sets import TrustedSets
from controlbo.space.search import best_first
from experiments_db.vocabulary.records import Array

FREEDOM = 10  # of the Student errors. Their tails allow for hyperparameters that are themselves estimates
USUAL_WIDTH = 2.0  # the `confidence` at which the errors have the posterior's own scale
NO_DOUBT = 6.0  # standard deviations. A constraint with this much room everywhere is not drawn
SURE = 0.95  # the chance of meeting the constraints that the recommendation asks for
DOUBTFUL = 0.25  # and the one below which it does not seem feasible
RISK_AVERSION = 0.5  # a 1% chance to lose everything costs 6% of it, and a 25% chance 44%
FAR_MORE = 0.5  # in standard deviations of the leader's goal over its shots
NEAR = 0.1  # in ranges: replies that differ by less in every parameter count as one
AS_LIKELY = 0.7  # times the chance of the likeliest reply


class Draws:
    def __init__(
        self, sets: TrustedSets, rows: Array, count: int, seed: int, favour: float = 0.0, odds: Array | None = None
    ) -> None:
        """`rows` is (x, z). Where their `odds` of being the reply are known, the follower's goal is not needed."""
        self.sets, self.rows, rng = sets, rows, np.random.default_rng(seed)
        self.distinct, back = np.unique(rows, return_inverse=True)
        self.place, self._unit = back.reshape(rows.shape), sets.unit[self.distinct]
        doubtful = [name for name in sets.constraints if (sets.margin([name], -NO_DOUBT)[self.distinct] < 0).any()]
        names = dict.fromkeys([sets.leader, *([sets.follower] if odds is None else []), *doubtful])
        self.covariance = {name: sets.model.outcomes[name].joint(self._unit)[1] for name in names}
        latent = {name: self._drawn(name, count, rng)[:, self.place] for name in names}
        self.gain = sets.problem.outcomes[sets.leader].sign * latent[sets.leader]
        self.room = {name: sets.room_left(name, latent[name]) for name in doubtful}
        self.upper_shortfall, self._lower_shortfall = self._shortfall(sets.upper), self._shortfall(sets.lower)
        if odds is None:
            self.merit = sets.problem.outcomes[sets.follower].sign * latent[sets.follower] + favour * self.gain
            allowed = self._lower_shortfall == self._lower_shortfall.min(axis=2, keepdims=True)
            self.reply = np.argmax(np.where(allowed, self.merit, -np.inf), axis=2)
        else:
            self.merit = np.zeros(self.gain.shape)
            self.reply = np.argmax(np.log(odds) + rng.gumbel(size=self.gain.shape), axis=2)
        self.value = self.at_reply(self.gain)
        self.feasible = self.at_reply(self._lower_shortfall + self.upper_shortfall) == 0
        self.chance = (self.reply[..., None] == np.arange(rows.shape[1])).mean(axis=0)

    def _drawn(self, name: str, count: int, rng: np.random.Generator) -> Array:
        """(draws, distinct settings), in mirrored pairs. Pivots allow for a singular covariance."""
        covariance = self.covariance[name]
        factor, order, rank, _ = lapack.dpstrf(covariance, lower=True, tol=1e-7 * abs(covariance.diagonal().max()))
        root = np.tril(factor)[np.argsort(order), :rank]
        scale = self.sets.width / USUAL_WIDTH * np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count // 2, 1)))
        errors = scale * rng.normal(size=(count // 2, rank)) @ root.T
        return self.sets.candidates.mean[name][self.distinct] + np.concatenate([errors, -errors])

    def _shortfall(self, names: list[str]) -> Array:
        return sum((np.maximum(-self.room[name], 0) for name in names if name in self.room), np.zeros(self.gain.shape))

    def at_reply(self, drawn: Array) -> Array:
        return np.take_along_axis(drawn, self.reply[..., None], axis=2)[..., 0]

    @cached_property
    def _near(self) -> Array:
        """(x, z, z)"""
        unit = self._unit[self.place]
        return np.abs(unit[:, :, None] - unit[:, None]).max(axis=3) < NEAR

    @cached_property
    def likely(self) -> Array:
        """For each x, the reply to name: in its likeliest basin, surely allowed, and then best for the follower."""
        basin = (self._near @ self.chance[..., None])[..., 0]
        leading = basin >= AS_LIKELY * basin.max(axis=1, keepdims=True)
        allowed = np.minimum((self._lower_shortfall == 0).mean(axis=0), SURE)
        preferences = zip(leading, allowed, self.merit.mean(axis=0), self.chance, strict=True)
        return np.array([best_first(preference)[0] for preference in preferences])

    @cached_property
    def _worth(self) -> Array:
        """Of each x: mean(v) - RISK_AVERSION * downside sd(v).

        v is the leader's value, without what a lucky reply would add, and less the follower's gap at the named reply.
        """
        each = np.arange(len(self.rows))
        gap = np.maximum(self.at_reply(self.merit) - self.merit[:, each, self.likely], 0)
        value = np.minimum(self.value, self.gain[:, each, self.likely]) - gap
        downside = np.sqrt((np.minimum(value - value.mean(axis=0), 0) ** 2).mean(axis=0))
        return value.mean(axis=0) - RISK_AVERSION * downside

    def _best_with(self, chance: float) -> int:
        """The x that is worth most, of those that meet the constraints with this chance or else the highest."""
        failing = self.sets.failing[self.rows[np.arange(len(self.rows)), self.likely]]
        return int(best_first((~failing, np.minimum(self.feasible.mean(axis=0), chance), self._worth))[0])

    @cached_property
    def best(self) -> int:
        """The x to recommend."""
        return self._best_with(SURE)

    def bolder(self) -> int | None:
        """An x that is worth far more, and is more likely feasible than not."""
        x = self._best_with(0.5)
        return x if self._worth[x] - self._worth[self.best] > FAR_MORE else None

    def recommendation(self) -> tuple[int, bool]:
        """Its row, and whether it seems feasible."""
        return int(self.rows[self.best, self.likely[self.best]]), bool(self.feasible[:, self.best].mean() > DOUBTFUL)

    def basins(self) -> list[tuple[int, Array]]:
        """Of the recommended x, the named one first: a row of each, and the draws in which the reply is there."""
        found: list[tuple[int, Array]] = []
        z, left = int(self.likely[self.best]), self.chance[self.best]
        while not found or left.any():
            inside = self._near[self.best, z] & (left > 0)
            found.append((int(self.rows[self.best, z]), inside[self.reply[:, self.best]]))
            left = left * ~inside
            z = int(np.argmax(left))
        return found
