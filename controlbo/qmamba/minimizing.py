"""`controlbo.minimize`: an evolutionary search, steered by a trained policy."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult

from adapters.evolution.everyday import Everyday
from adapters.evolution.portfolio.search import Portfolio
from adapters.evolution.problems import Box
from adapters.evolution.search import Search
from controlbo.qmamba.policy import BatchedPolicy, Policy
from controlbo.threads import one_thread
from experiments_db.vocabulary.entries import checked_count
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Array

USUAL_BUDGET = 1000  # evaluations per variable
THREADED_FROM = 10  # variables. Up to these, BLAS keeps to one thread by itself


@cache
def _shipped() -> bytes:
    return resources.files(__package__).joinpath("everyday.safetensors").read_bytes()


class _Stopped(Exception):
    pass


class _Watch:
    """Stands between the search and the user's function: keeps the best point as it was given, and calls back."""

    def __init__(
        self, box: Box, fun: Callable[[Array], float], callback: Callable[[OptimizeResult], object] | None
    ) -> None:
        self._box, self._objective, self._callback = box, box.target(fun).objective, callback
        self._x, self._best, self._count = np.empty(0), np.inf, 0
        self.limit = ExitStack()

    def __call__(self, unit: Array) -> Sequence[float]:
        """The user's code has all its threads. The search has one, as more are 20 times slower on busy cores."""
        self.limit.close()
        values = self._tried(unit)
        if self._box.dimension > THREADED_FROM:
            self.limit.enter_context(one_thread())
        return values

    def _tried(self, unit: Array) -> Sequence[float]:
        values = self._objective(unit)
        sound = np.where(np.isfinite(values), values, np.inf)
        if sound[row := sound.argmin()] < self._best or not self._count:
            self._x, self._best = self._box.points(unit)[row], float(sound[row])
        self._count += len(values)
        try:
            answer = self._callback and self._callback(self.result("The search goes on."))
        except StopIteration:
            answer = True
        if answer is True or answer is np.True_:  # and not the count that a callback's last `write` gave
            raise _Stopped
        return values

    def result(self, message: str) -> OptimizeResult:
        found = self._best < np.inf
        message = message if found else "fun gave no finite value."
        return OptimizeResult(x=self._x.copy(), fun=self._best, nfev=self._count, success=found, message=message)


def minimize(
    fun: Callable[[Array], float],
    bounds: Sequence[tuple[float, float]] | Bounds,
    budget: int | None = None,
    seed: int = 0,
    *,
    policy: Policy | None = None,
    x0: ArrayLike | None = None,
    callback: Callable[..., object] | None = None,
) -> OptimizeResult:
    """Minimises a cheap function within bounds, by an evolutionary search that a trained policy steers.

    It gives SciPy's `OptimizeResult`, with `x`, `fun`, `nfev`, `success` and `message`. NaN and both infinities count
    as the worst of values, and if there is nothing else, `success` is false. It loads neither torch nor an extra.

    - `bounds` has a finite `(low, high)` for each of at most 1,000 variables, or is SciPy's `Bounds`. No point lies
      outside them, and equal ends fix a variable.
    - `budget` is how often `fun` is called, by default 1,000 times per variable. The policy plans for it, so a run is
      not the start of a longer one.
    - `seed` decides the search. BFGS draws nothing, so on a smooth function two seeds may take the same path.
    - `policy` replaces the shipped one. It must have been trained for `portfolio` or `de`, and that algorithm is run.
    - `x0` is tried first, and the first descent starts there with steps of 1% of the ranges. Without it, the search
      starts at the centre with 20%.
    - `callback` gets the result so far after each batch of points, or its best point if the parameter is named `x` or
      `xk`. It ends the search by returning True or by raising StopIteration.
    """
    if not callable(fun):
        raise InputError(f"fun must be a function of one array, and not {fun!r:.60}.")
    box = Box(bounds, x0)
    budget = int(budget) if isinstance(budget, float) and budget.is_integer() else budget  # as in 1e4
    budget = checked_count("budget", USUAL_BUDGET * box.dimension if budget is None else budget)
    rng = np.random.default_rng(checked_count("seed", seed, least=0))
    steering, algorithm = _steering(policy)
    watch = _Watch(box, fun, None if callback is None else _of_result(callback))
    try:
        target = replace(box.target(fun), objective=watch)
        search = algorithm([target], box.dimension, algorithm.usual_generations, budget, rng)
        steering.reset(1)
        while search.generation < search.generations:
            search.step(steering.step(search.state))
    except _Stopped:
        return watch.result("The callback ended the search.")
    finally:
        watch.limit.close()
    return watch.result("The budget is spent.")


def _of_result(callback: Callable[..., object]) -> Callable[[OptimizeResult], object]:
    """As in SciPy, the name of its parameter says what a callback wants."""
    try:
        signature = inspect.signature(callback)
        first = next(iter(signature.parameters), None)
        if first == "intermediate_result":
            return lambda result: callback(intermediate_result=result)
        signature.bind(None)
    except TypeError:
        raise InputError(f"callback must be a function of one argument, and not {callback!r:.60}.") from None
    except ValueError:  # some built-in functions have no signature
        return callback
    return (lambda result: callback(result.x)) if first in ("x", "xk") else callback


def _steering(policy: Policy | None) -> tuple[BatchedPolicy, type[Search]]:
    """A policy's states and actions say which algorithm it steers."""
    if policy is not None and not isinstance(policy, Policy):
        raise InputError("policy must come from `Campaign.policy` or `Policy.load`.")
    steering = BatchedPolicy.from_bytes(policy._data if policy else _shipped())
    for algorithm in (Portfolio, Everyday):
        if steering.fits(algorithm.features, algorithm.actions):
            return steering, algorithm
    raise InputError(
        'This policy was not trained for algorithm = "de" or "portfolio", which are all that minimize runs.'
    )
