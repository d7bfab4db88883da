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
    with needs_extra("evolution", "BBOB"):
        import ioh

    problem = ioh.get_problem(function, instance, dimension)
    label = {"function": function, "instance": instance, "dimension": dimension}
    return Target(lambda unit: problem(10 * unit - 5), label, float(problem.optimum.y))


class Box:
    """A user's bounds."""

    def __init__(self, bounds: Any) -> None:
        try:
            pairs = np.array(np.transpose([bounds.lb, bounds.ub]) if hasattr(bounds, "lb") else list(bounds), float)
        except (TypeError, ValueError, OverflowError):
            pairs = np.empty(0)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
            raise InputError(f"bounds must be a list of (low, high), one for each variable, and not {bounds!r:.60}.")
        if len(pairs) > MAX_DIMENSIONS:
            raise InputError(f"bounds has {len(pairs):,} variables, and the limit is {MAX_DIMENSIONS:,}.")
        for i, (low, high) in enumerate(pairs):
            if not -np.inf < low <= high < np.inf:
                raise InputError(f"bounds[{i}] must be two finite numbers, the lower first, and not ({low}, {high}).")
        self._low, self._high = pairs.T
        self.dimension = len(pairs)

    def points(self, unit: Array) -> Array:
        return np.clip(self._low * (1 - unit) + self._high * unit, self._low, self._high)

    def target(self, function: Callable[[Array], Any], optimum: float | None = None) -> Target:
        def objective(unit: Array) -> Sequence[float]:
            return [_number(function(point)) for point in self.points(unit)]

        return Target(objective, {"dimension": self.dimension}, optimum)


def _number(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except OverflowError:
        return np.inf
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The function must give one real number, and not {value!r:.60}.") from None
