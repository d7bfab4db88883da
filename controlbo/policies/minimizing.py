"""`controlbo.minimize`: the everyday differential evolution, steered by a trained policy."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources

import numpy as np
from scipy.optimize import OptimizeResult

from adapters.evolution.everyday import Everyday
from adapters.evolution.problems import Box
from controlbo.policies.policy import BatchedPolicy, Policy
from experiments_db.vocabulary.entries import checked_count
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Array

USUAL_BUDGET = 1000  # evaluations per variable


@cache
def _shipped() -> bytes:
    return resources.files(__package__).joinpath("everyday.safetensors").read_bytes()


def minimize(
    fun: Callable[[Array], float],
    bounds: Sequence[tuple[float, float]],
    budget: int | None = None,
    seed: int = 0,
    *,
    policy: Policy | None = None,
) -> OptimizeResult:
    """Calls `fun` on `budget` points inside `bounds`, and gives the best as `.x` and `.fun`, with `.nfev`.

    NaN and infinity count as the worst of values. `policy` replaces the shipped one.
    """
    if not callable(fun):
        raise InputError(f"fun must be a function of one array, and not {fun!r:.60}.")
    box = Box(bounds)
    budget = int(budget) if isinstance(budget, float) and budget.is_integer() else budget  # as in 1e4
    budget = checked_count("budget", USUAL_BUDGET * box.dimension if budget is None else budget)
    if policy is not None and not isinstance(policy, Policy):
        raise InputError("policy must come from `Campaign.policy` or `Policy.load`.")
    steering = BatchedPolicy.from_bytes(policy._data if policy else _shipped())
    if not steering.fits(Everyday.features, Everyday.actions):
        raise InputError('This policy was not trained for algorithm = "de", which is the one that minimize runs.')
    rng = np.random.default_rng(checked_count("seed", seed, least=0))
    search = Everyday([box.target(fun).objective], box.dimension, Everyday.usual_generations, budget, rng)
    steering.reset(1)
    while search.generation < search.generations:
        search.step(steering.step(search.state))
    found = bool(np.isfinite(search.best[0]))
    return OptimizeResult(
        x=box.points(search.best_x[0]),
        fun=float(search.best[0]),
        nfev=search.evaluations,
        success=found,
        message="The budget is spent." if found else "fun gave no finite value.",
    )
