"""A family of bilevel problems whose follower has two or three basins, so that its reply jumps as the leader moves.

    f = sum over basins of height(x) * well(z - centre(x))
    F = payoff(x) * sum over basins of prize * well(z - centre(x))

The heights cross along one direction of x. One basin holds the leader's prize, and the payoff peaks beyond its end. So
the leader's best lies right at a jump, and just past it nearly everything is lost.
"""

import itertools
from functools import cache, cached_property

import numpy as np

REPLY_GRID = {1: 1001, 2: 101}  # points per axis, by the number of axes
LEADER_GRID = {1: 1001, 2: 81}


@cache
def _grid(axes, points):
    return np.array(list(itertools.product(np.linspace(0, 1, points), repeat=axes)))


class Basins:
    """The member of the family that a seed draws. Both goals are maximised, on the unit cube."""

    def __init__(self, seed):
        rng = np.random.default_rng([seed, 7])
        count, leaders, followers = 2 + seed % 2, rng.choice([1, 2]), rng.choice([1, 1, 2])
        self.upper, self.lower = [f"x{i + 1}" for i in range(leaders)], [f"z{i + 1}" for i in range(followers)]
        self.noise = rng.uniform(0.01, 0.03)
        slots = np.linspace(0.2, 0.8, count)
        self._centres = np.column_stack([rng.permutation(slots) for _ in range(followers)])
        self._centres += rng.uniform(-0.04, 0.04, self._centres.shape)
        self._drift = rng.uniform(-0.1, 0.1, (leaders, followers))
        self._width = rng.uniform(0.07, 0.11) * followers
        self._direction = rng.dirichlet(np.full(leaders, 2.0))
        jumps = np.linspace(0, 1, count + 1)[1:-1] + rng.uniform(-0.08, 0.08, count - 1)
        self._slopes = rng.uniform(0.3, 0.8) * (np.arange(count) - (count - 1) / 2)
        self._heights = 1 - np.append(0, np.cumsum(np.diff(self._slopes) * (jumps - 0.5)))
        jump, side = rng.integers(count - 1), rng.integers(2)
        self._prizes = np.where(np.arange(count) == jump + side, 1.0, rng.uniform(0, 0.2, count))
        self._peak = jumps[jump] + (1 - 2 * side) * rng.uniform(0.2, 0.4) + rng.uniform(-0.05, 0.05, leaders)

    @property
    def text(self):
        levels = dict.fromkeys(self.upper, "upper") | dict.fromkeys(self.lower, "lower")
        ranges = [f'{name} = {{ low = 0, high = 1, level = "{level}" }}' for name, level in levels.items()]
        goals = ['F = { goal = "maximize", level = "upper" }', 'f = { goal = "maximize", level = "lower" }']
        return "\n".join(["[parameters]", *ranges, "[outcomes]", *goals, ""])

    def evaluate(self, at):
        return self._goals(*(np.stack([at[name] for name in own], axis=-1) for own in (self.upper, self.lower)))

    def _goals(self, x, z):
        squares = (((z - (x - 0.5) @ self._drift)[..., None, :] - self._centres) ** 2).sum(axis=-1)
        wells = np.exp(-squares / (2 * self._width**2))
        heights = self._heights + (x @ self._direction - 0.5)[..., None] * self._slopes
        payoff = np.exp(-((x - self._peak) ** 2).mean(axis=-1) / (2 * 0.45**2))
        return {"F": payoff * (wells @ self._prizes), "f": (heights * wells).sum(axis=-1)}

    def replied(self, setting):
        """The follower's reply to a setting's x, found by brute force, and the F that it leaves the leader."""
        replies = _grid(len(self.lower), REPLY_GRID[len(self.lower)])
        goals = self._goals(np.array([setting[name] for name in self.upper]), replies)
        row = goals["f"].argmax()
        return dict(zip(self.lower, replies[row].tolist(), strict=True)) | {"F": float(goals["F"][row])}

    @cached_property
    def optimum(self):
        xs = _grid(len(self.upper), LEADER_GRID[len(self.upper)])
        return max(self.replied(dict(zip(self.upper, x, strict=True)))["F"] for x in xs)

    def share_lost(self, setting):
        return max(1 - self.replied(setting)["F"] / self.optimum, 0)
