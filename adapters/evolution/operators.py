"""Vectorised parts of evolutionary algorithms, on the unit cube.

Shapes: e episodes, n members, d dimensions. Positions are (e, n, d), values (e, n) and settings (e,) or (e, n).
"""

import numpy as np
from numpy.random import Generator

from experiments_db.vocabulary.records import Array

BOUND_RULES = ["clip", "random", "periodic", "reflect", "halve"]
MATE_RULES = ["uniform", "ranked"]


def wide(setting: Array) -> Array:
    """A setting, shaped to multiply positions."""
    return setting.reshape(len(setting), -1, 1)


def take(array: Array, rows: Array) -> Array:
    return array[np.arange(len(array))[:, None], rows]


def ranks(values: Array) -> Array:
    """0 for the best."""
    return values.argsort(axis=1, kind="stable").argsort(axis=1)


def others(x: Array, count: int, rng: Generator) -> list[Array]:
    """For each member, `count` members that differ from it and from each other."""
    e, n, _ = x.shape
    order = rng.random((e, n)).argsort(axis=1)
    place = order.argsort(axis=1)
    return [take(x, take(order, (place + shift) % n)) for shift in range(1, count + 1)]


def mates(x: Array, values: Array, rule: Array, rng: Generator) -> Array:
    """A mate for each member: anyone, or with a chance that falls linearly with its rank."""
    luck = rng.random(values.shape)
    share = np.where((rule == "ranked")[:, None], 1 - np.sqrt(1 - luck), luck)
    return take(x, take(values.argsort(axis=1, kind="stable"), (share * x.shape[1]).astype(int)))


def binomial_mask(shape: tuple[int, ...], rate: Array, rng: Generator) -> Array:
    forced = np.arange(shape[2]) == rng.integers(shape[2], size=(*shape[:2], 1))
    return forced | (rng.random(shape, dtype=np.float32) < wide(rate))


def binomial(x: Array, mutant: Array, rate: Array, rng: Generator) -> Array:
    return np.where(binomial_mask(x.shape, rate, rng), mutant, x)


def exponential(x: Array, mutant: Array, rate: Array, rng: Generator) -> Array:
    """Takes a run of the mutant's coordinates, which goes on at each with the chance `rate`."""
    e, n, d = x.shape
    along = (np.arange(d) - rng.integers(d, size=(e, n, 1))) % d
    return np.where(rng.random((e, n, 1)) < wide(rate) ** along, mutant, x)


def multi_point(x: Array, mate: Array, rate: Array, rng: Generator) -> Array:
    """Switches between the parents before each coordinate, with the chance `rate`."""
    return np.where(np.cumsum(rng.random(x.shape) < wide(rate), axis=2) % 2, mate, x)


def simulated_binary(x: Array, mate: Array, index: Array, rng: Generator) -> Array:
    luck = rng.random(x.shape)
    beta = np.where(luck < 0.5, 2 * luck, 0.5 / (1 - luck)) ** (1 / (wide(index) + 1))
    return (x + mate) / 2 + beta * (x - mate) / 2


def gaussian(x: Array, sigma: Array, rng: Generator) -> Array:
    """`sigma` is in tenths of the range."""
    return x + 0.1 * wide(sigma) * rng.normal(size=x.shape)


def polynomial(x: Array, index: Array, rng: Generator) -> Array:
    """Moves one coordinate on average."""
    luck = rng.uniform(-1, 1, x.shape)
    move = np.sign(luck) * (1 - np.abs(luck) ** (1 / (wide(index) + 1)))
    return x + move * (rng.random(x.shape) * x.shape[2] < 1)


def halved(child: Array, parent: Array) -> Array:
    """What left the cube goes halfway from its parent to the wall."""
    walls = np.clip(child, 0, 1)
    return np.where(walls == child, child, (parent + walls) / 2)


def bounded(child: Array, parent: Array, rule: Array, rng: Generator) -> Array:
    walls = np.clip(child, 0, 1)
    repairs = [walls, rng.random(child.shape), child % 1, 1 - np.abs(child % 2 - 1), halved(child, parent)]
    return np.where(walls == child, child, np.select([wide(rule) == name for name in BOUND_RULES], repairs))


def roulette(values: Array, count: int, rng: Generator) -> Array:
    """The rows of `count` distinct survivors. Their odds fall linearly with rank, so the values' scale is no matter."""
    return (rng.exponential(size=values.shape) / (values.shape[1] - ranks(values))).argsort(axis=1)[:, :count]


def tournament(values: Array, rng: Generator) -> Array:
    """The rows of the winners, when all meet in random pairs."""
    first, second = np.split(rng.random(values.shape).argsort(axis=1), 2, axis=1)
    return np.where(take(values, first) <= take(values, second), first, second)


def squared_gaps(a: Array, b: Array) -> Array:
    """(e, len(a), len(b)). Centring keeps the digits of a population that has drawn together."""
    centre = b.mean(axis=1, keepdims=True)
    a, b = a - centre, b - centre
    return np.maximum((a * a).sum(axis=2)[:, :, None] + (b * b).sum(axis=2)[:, None] - 2 * a @ b.transpose(0, 2, 1), 0)


def crowding(x: Array, trials: Array, values: Array) -> tuple[Array, Array]:
    """For each member, the row and the value of the best trial that is nearest to it; infinity where none is."""
    claims = np.where(
        squared_gaps(trials, x).argmin(axis=2)[:, None] == np.arange(x.shape[1])[:, None], values[:, None], np.inf
    )
    return claims.argmin(axis=2), claims.min(axis=2)


class Archive:
    """The latest members that were replaced. It starts as copies of the first population."""

    def __init__(self, x: Array, size: int) -> None:
        self.x = x[:, np.arange(size) % x.shape[1]]
        self._next = np.zeros((len(x), 1), int)

    def add(self, x: Array, replaced: Array) -> None:
        slots = (self._next + replaced.cumsum(axis=1) - 1) % self.x.shape[1]
        self.x[np.nonzero(replaced)[0], slots[replaced]] = x[replaced]
        self._next += replaced.sum(axis=1, keepdims=True)

    def draw(self, count: int, rng: Generator, beside: Array | None = None) -> Array:
        """From the archive, or from it and a population together."""
        pool = self.x if beside is None else np.concatenate([beside, self.x], axis=1)
        return take(pool, rng.integers(pool.shape[1], size=(len(pool), count)))

    def latest(self, ages: Array) -> Array:
        """The members that came in so many places before the last."""
        return take(self.x, (self._next - 1 - ages) % self.x.shape[1])
