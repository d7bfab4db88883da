"""`minimize` against lq-CMA-ES and SciPy, on unseen instances of all 24 BBOB functions.

python -m tests.benchmarks.minimize [--instances N] [--folder DIR] [--write]
"""

import argparse
import contextlib
import itertools
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import ioh
import numpy as np

from adapters.evolution.problems import FUNCTIONS, INSTANCES
from adapters.evolution.search import FLOOR
from controlbo import minimize
from tests.benchmarks.publishing import StoredRuns, estimate, publish, table

DIMENSIONS = (2, 5, 10)
BUDGETS = (100, 250, 1000)  # evaluations per dimension


class Finished(Exception):
    pass


def errors_of(solver, function, dimension, budget, instance):
    """The error of each evaluation. The run is ended from outside, at its budget or at the floor, for every solver."""
    problem, errors = ioh.get_problem(function, 2 * INSTANCES + instance, dimension), []
    optimum = problem.optimum.y

    def fun(x):
        value = problem(x)
        errors.append(value - optimum)
        if len(errors) == budget or errors[-1] <= FLOOR:
            raise Finished
        return value

    with contextlib.suppress(Finished):
        solver(fun, dimension, budget, 100 * instance + function)
    return errors


def ours(fun, dimension, budget, seed):
    minimize(fun, [(-5, 5)] * dimension, budget, seed)


def lq_cma_es(fun, dimension, budget, seed):
    """As its author runs it on BBOB: without bounds, from the centre, with a step of 2 and doubling populations."""
    import cma

    rng = np.random.default_rng(seed)
    starts = itertools.chain([np.zeros(dimension)], (rng.uniform(-4, 4, dimension) for _ in itertools.count()))
    fun(np.zeros(dimension))  # `minimize` tries the centre too
    with warnings.catch_warnings(action="ignore"):
        cma.fmin_lq_surr2(fun, lambda: next(starts), 2, {"seed": seed, "verbose": -9, "verb_log": 0}, restarts=99)


def scipy_de(fun, dimension, budget, seed):
    """A third of the usual population is much the better at these budgets."""
    from scipy.optimize import differential_evolution

    box, centre = [(-5, 5)] * dimension, np.zeros(dimension)
    differential_evolution(fun, box, maxiter=10**6, popsize=5, tol=0, rng=seed, x0=centre)


PEERS = {"lq-CMA-ES": lq_cma_es, "SciPy's DE": scipy_de}


def measured(solver, function, dimension, instance):
    """The peers take no notice of their budget, so one run of theirs serves all three."""
    start, ends = time.process_time(), [dimension * each for each in BUDGETS]
    runs = [
        errors_of(solver, function, dimension, end, instance)
        for end in (ends[-1:] if solver in PEERS.values() else ends)
    ]
    errors = [max(min(run[:end]), FLOOR) for run, end in zip(itertools.cycle(runs), ends)]
    return {"errors": errors, "evaluations": sum(map(len, runs)), "seconds": time.process_time() - start}


def results(stored, name, solver):
    """log10 errors (functions, dimensions, instances, budgets), and seconds per evaluation."""
    problems = itertools.product(FUNCTIONS, DIMENSIONS)
    runs = [run for problem in problems for run in stored.of((name, *problem), partial(measured, solver, *problem))]
    errors = np.log10([run["errors"] for run in runs]).reshape(len(FUNCTIONS), len(DIMENSIONS), -1, len(BUDGETS))
    return errors, sum(run["seconds"] for run in runs) / sum(run["evaluations"] for run in runs)


def main(options):
    stored = StoredRuns(Path(options.folder), range(1, options.instances + 1))
    solvers = {"`minimize`": ours} | PEERS
    errors, paces = zip(*(results(stored, *solver) for solver in solvers.items()), strict=True)
    parts = {"All 24": FUNCTIONS, "All but f3 and f4": set(FUNCTIONS) - {3, 4}}
    rows = []
    for (label, part), (i, budget) in itertools.product(parts.items(), enumerate(BUDGETS)):
        own, *others = (one[np.isin(FUNCTIONS, list(part))][..., i].ravel() for one in errors)
        cells = [f"{other.mean():.2f} ({estimate(other - own, '+.2f')})" for other in others]
        rows.append([label, f"{budget:,}", f"{own.mean():.2f}", *cells])
    rows.append(["Time per evaluation", "", *(f"{pace * 1e6:,.0f} µs" for pace in paces)])
    publish("minimize", table(["Functions", "Evaluations per dimension", *solvers], rows), options.write)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=2)
    parser.add_argument("--folder", default=tempfile.mkdtemp(), help="where the runs are kept, so that it resumes")
    parser.add_argument("--write", action="store_true")
    main(parser.parse_args())
