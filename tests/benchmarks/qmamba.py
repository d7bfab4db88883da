"""Q-Mamba on held-out functions, its ablations, and `minimize` against SciPy and CMA-ES.

python -m tests.benchmarks.qmamba [everyday] [published] [ablations] [peers] [--folder DIR] [--write]
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import ioh
import numpy as np

from adapters.evolution.problems import HELD_OUT, INSTANCES
from controlbo import Campaign, minimize
from controlbo.evaluation.policies import compare
from tests.benchmarks.publishing import estimate, publish, table
from tests.kit import ROOT

SEEDS = range(100, 110)
EVERYDAY = (ROOT / "docs/examples/everyday.toml").read_text()
SMALL = '[adapter]\nkind = "evolution"\nalgorithm = "{}"\ntuning = 2400\nteacher_share = {}\n[method.policy]\n{}\n'


def opened(options, name, text, database=None, seed=0):
    file = Path(options.folder) / f"{name}.toml"
    file.write_text(f'seed = {seed}\ndatabase = "{database or name}.db"\n{text}')
    return Campaign.open(file)


def scores(campaign, names, episodes):
    """By policy and seed. Every campaign with the same adapter meets the same problems."""
    result = compare(campaign._kind.policies(), names, episodes, replace(campaign._runs(1, 1, None), seeds=SEEDS))
    found = {}
    for name, own in result["methods"].items():
        first, last = (
            np.array([np.subtract(run[key], run["optimum"]) for run in own["runs"]]) for key in ("first", "lowest")
        )
        last = last.clip(min=1e-8)
        found[name] = {"error": np.log10(last).mean(axis=1), "return": (1 - last / first).mean()}
    return found


def timed(options, name, work):
    """Minutes. A run that resumes reports the time of the first."""
    file = Path(options.folder) / f"{name}.json"
    if not file.exists():
        start = time.perf_counter()
        work()
        file.write_text(json.dumps((time.perf_counter() - start) / 60))
    return json.loads(file.read_text())


def everyday(options):
    with opened(options, "everyday-0", EVERYDAY, "everyday") as first:
        collecting = timed(options, "collect", lambda: first.collect(12_000))
        training = timed(options, "train", first.train)
        ours = [scores(first, ["qmamba"], 16)["qmamba"]]
        others = scores(first, ["random", "default", "constant", "shade", "teacher", "cloning"], 16)
    for seed in (1, 2):
        with opened(options, f"everyday-{seed}", EVERYDAY, "everyday", seed) as campaign:
            campaign.train()
            ours.append(scores(campaign, ["qmamba"], 16)["qmamba"])
    mean = {key: np.mean([one[key] for one in ours], axis=0) for key in ours[0]}
    named = {"`qmamba`, mean of 3 training seeds": mean} | {f"`qmamba`, seed {i}": one for i, one in enumerate(ours)}
    rows = [[name, estimate(own["error"], ".2f"), "", f"{own['return']:.4f}"] for name, own in named.items()]
    for name, own in others.items():
        gap = estimate(own["error"] - mean["error"], "+.2f")
        rows.append([f"`{name}`", estimate(own["error"], ".2f"), gap, f"{own['return']:.4f}"])
    text = table(["Policy", "log10 error", "Less `qmamba`'s", "Return"], rows)
    publish(
        "everyday", f"{text}\n\nCollecting took {collecting:.1f} minutes and training {training:.1f}.", options.write
    )


def small(options, algorithm, share=0.5, conservatism=1.0, seed=0):
    """A policy from 1,500 episodes, and the campaign that holds it."""
    text = SMALL.format(algorithm, share, f'conservatism = {conservatism}\ntrain_on = ["share {share}"]')
    with opened(options, algorithm, text) as collector:
        collector.collect(1500, dataset=f"share {share}")
    campaign = opened(options, f"{algorithm}-{share}-{conservatism}-{seed}", text, algorithm, seed)
    campaign.train()
    return campaign


def published(options):
    rows = []
    for algorithm in ("alg0", "alg1", "alg2"):
        with small(options, algorithm) as campaign:
            ours, chance = scores(campaign, ["qmamba", "random"], 32).values()
        errors = [estimate(ours["error"], ".2f"), estimate(chance["error"], ".2f")]
        gap = estimate(chance["error"] - ours["error"], "+.2f")
        rows.append([f"`{algorithm}`", *errors, gap, f"{ours['return']:.4f}", f"{chance['return']:.4f}"])
    headers = ["Algorithm", "`qmamba`", "`random`", "Paired difference", "Return of `qmamba`", "Of `random`"]
    publish("published", table(headers, rows), options.write)


def ablations(options):
    rows, usual = [], None
    for share, conservatism in ((0.5, 1.0), (0.5, 0.0), (0.5, 10.0), (0.0, 1.0), (1.0, 1.0)):
        errors = []
        for seed in range(2):
            with small(options, "de", share, conservatism, seed) as campaign:
                errors.append(scores(campaign, ["qmamba"], 64)["qmamba"]["error"])
        mean = np.mean(errors, axis=0)
        gap = "" if usual is None else estimate(mean - usual, "+.2f")
        usual = mean if usual is None else usual
        rows.append(
            [share, conservatism, estimate(mean, ".2f"), gap, " and ".join(f"{one.mean():.2f}" for one in errors)]
        )
    headers = ["`teacher_share`", "`conservatism`", "log10 error", "Less the first row's", "By training seed"]
    publish("policy ablations", table(headers, rows), options.write)


class Spent(Exception):
    pass


def error_of(solver, function, instance, dimension, budget):
    """The budget is enforced from outside, in the same way for every solver."""
    problem, values = ioh.get_problem(function, INSTANCES + instance, dimension), []

    def fun(x):
        if len(values) == budget:
            raise Spent
        values.append(problem(x))
        return values[-1]

    try:
        solver(fun, dimension, budget, instance)
    except Spent:
        assert len(values) == budget
    return np.log10(max(min(values) - problem.optimum.y, 1e-8))


def scipy_with(**settings):
    from scipy.optimize import differential_evolution

    return lambda fun, d, budget, seed: differential_evolution(
        fun, [(-5, 5)] * d, maxiter=10**6, tol=0, rng=seed, **settings
    )


def cma_es(fun, dimension, budget, seed):
    import cma

    rng, settings = np.random.default_rng(seed), {"bounds": [-5, 5], "seed": seed, "verbose": -9, "verb_log": 0}
    cma.fmin2(fun, lambda: rng.uniform(-4, 4, dimension), 2, settings, restarts=9)


def peers(options):
    solvers = {
        "`minimize`": lambda fun, d, budget, seed: minimize(fun, [(-5, 5)] * d, budget, seed),
        "SciPy's `differential_evolution`": scipy_with(),
        "The same with `popsize=5`": scipy_with(popsize=5),
        "CMA-ES with restarts (`cma`)": cma_es,
    }
    sizes = [(2, 200), (5, 400), (10, 1000), (20, 500)]
    problems = [(f, instance, d, d * each) for d, each in sizes for f in HELD_OUT for instance in (1, 2, 3)]
    rows, errors = [], []
    for name, solver in solvers.items():
        start = time.process_time()
        errors.append(np.array([error_of(solver, *problem) for problem in problems]))
        pace = (time.process_time() - start) / sum(problem[-1] for problem in problems) * 1e6
        record = " / ".join(str((np.sign(errors[-1] - errors[0]) == sign).sum()) for sign in (1, 0, -1))
        by_size = [f"{part.mean():.1f}" for part in np.split(errors[-1], len(sizes))]
        rows.append([name, *by_size, record if rows else "", f"{pace:.0f} µs"])
    headers = ["log10 error", *(f"D = {d}, {d * each:,}" for d, each in sizes), "`minimize` wins / ties / loses"]
    publish("minimize", table([*headers, "Time per evaluation"], rows), options.write)


if __name__ == "__main__":
    parts = {"everyday": everyday, "published": published, "ablations": ablations, "peers": peers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", default=tempfile.mkdtemp(), help="where the work is kept, so that it resumes")
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given)
