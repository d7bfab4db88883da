"""The functions that episodes are played on: BBOB's, split into training and held-out ones, or a user's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adapters.evolution.search import Target
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.records import Array

FUNCTIONS = tuple(range(1, 25))
HELD_OUT = (2, 3, 5, 6, 7, 8, 9, 10)
TRAINING = tuple(number for number in FUNCTIONS if number not in HELD_OUT)
INSTANCES = 10_000  # for training; as many more, which follow them, are held out
MAX_DIMENSIONS = 1000


def bbob(function: int, instance: int, dimension: int) -> Target:
    problem = _problem(function, instance, dimension)
    label = {"function": function, "instance": instance, "dimension": dimension}
    return Target(lambda unit: problem((10 * unit - 5).tolist()), label, float(problem.optimum.y))


def mixture(function: int, among: Sequence[int], instance: int, dimension: int) -> Target:
    """Blends a BBOB function with another, by a weighted geometric mean of their errors.

    The error is e(x)^w e'(x + shift)^(1 - w), with w from 1/2 to 1. The shift puts both optima in one place.
    """
    rng = np.random.default_rng([function, instance, dimension])
    other = int(rng.choice([number for number in among if number not in (function, 5)]))  # f5 is flat past its corner
    weight = rng.uniform(0.5, 1)
    major = _problem(function, instance, dimension)
    minor = _problem(other, instance, dimension)
    shift = minor.optimum.x - major.optimum.x

    def error(problem: Any, x: Array) -> Array:
        return np.maximum(np.subtract(problem(x.tolist()), problem.optimum.y), 0)

    def objective(unit: Array) -> Array:
        x = 10 * unit - 5
        return error(major, x) ** weight * error(minor, x + shift) ** (1 - weight)

    label = {"function": function, "mixed_with": other, "instance": instance, "dimension": dimension}
    return Target(objective, label, 0.0)


def _problem(function: int, instance: int, dimension: int) -> Any:
    with needs_extra("evolution", "BBOB"):
        import ioh

    return ioh.get_problem(function, instance, dimension)


def cornered(instance: int, dimension: int) -> Target:
    """A sphere whose centre lies beyond a corner of the box. It counts as the function 0."""
    rng = np.random.default_rng([instance, dimension])
    corner = rng.integers(2, size=dimension)
    centre = corner + (2 * corner - 1) * rng.random(dimension)
    least = np.square(corner - centre).sum()
    label = {"function": 0, "instance": instance, "dimension": dimension}
    return Target(lambda unit: 100 * (np.square(unit - centre).sum(axis=1) - least), label, 0.0)


class Box:
    """A user's bounds, and a guess `x0` within them."""

    def __init__(self, bounds: Any, x0: Any = None) -> None:
        self._guess = None if x0 is None else _vector(x0)
        try:
            pairs = np.array(np.transpose([bounds.lb, bounds.ub]) if hasattr(bounds, "lb") else list(bounds), float)
        except (TypeError, ValueError, OverflowError):
            pairs = np.empty(0)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
            raise InputError(f"bounds must be a list of (low, high), one for each variable, and not {bounds!r:.60}.")
        if hasattr(bounds, "lb") and len(pairs) == 1 and self._guess is not None:
            pairs = pairs.repeat(len(self._guess), axis=0)  # as SciPy takes Bounds(-5, 5)
        if len(pairs) > MAX_DIMENSIONS:
            raise InputError(f"bounds has {len(pairs):,} variables, and the limit is {MAX_DIMENSIONS:,}.")
        for i, (low, high) in enumerate(pairs):
            if not -np.inf < low <= high < np.inf:
                raise InputError(f"bounds[{i}] must be two finite numbers, the lower first, and not ({low}, {high}).")
        self._low, self._high = pairs.T
        self.dimension = len(pairs)
        self._start = None if self._guess is None else self._placed(self._guess)

    def _placed(self, guess: Array) -> Array:
        if len(guess) != self.dimension:
            raise InputError(f"x0 has {len(guess):,} values, and bounds has {self.dimension:,} variables.")
        for i, (low, value, high) in enumerate(zip(self._low, guess, self._high, strict=True)):
            if not low <= value <= high:
                raise InputError(f"x0[{i}] is {value}, which is outside its bounds ({low}, {high}).")
        width = self._high / 2 - self._low / 2  # halves cannot overflow
        return np.divide(guess / 2 - self._low / 2, width, out=np.full(len(guess), 0.5), where=width > 0)

    def points(self, unit: Array) -> Array:
        """The guess comes back as it was given, without rounding."""
        points = np.clip(self._low * (1 - unit) + self._high * unit, self._low, self._high)
        return points if self._guess is None else np.where(unit == self._start, self._guess, points)

    def target(self, function: Callable[[Array], Any], optimum: float | None = None) -> Target:
        def objective(unit: Array) -> Sequence[float]:
            return [_number(function(point)) for point in self.points(unit)]

        return Target(objective, {"dimension": self.dimension}, optimum, self._start)


def _vector(x0: Any) -> Array:
    try:
        if (vector := np.array(x0, float, ndmin=1)).ndim == 1 and len(vector):
            return vector
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"x0 must be a list of numbers, one for each variable, and not {x0!r:.60}.")


def _number(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except OverflowError:
        return np.inf
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The function must give one real number, and not {value!r:.60}.") from None
