"""Q-Mamba under the paper's protocol, on its three algorithms.

python -m tests.benchmarks.qmamba [alg0] [alg1] [alg2] [--folder DIR] [--write]

The work is kept in the folder, so that it resumes. Each algorithm has its own database, so they can run side by side.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adapters.evolution.problems import HELD_OUT
from adapters.evolution.search import FLOOR
from controlbo import Campaign
from controlbo.evaluation.policies import compare
from tests.benchmarks.publishing import estimate, publish, table

DIMENSIONS = [5, 10, 20, 50]


class Scale(NamedTuple):
    tuning: int  # episodes that tune `teacher`
    episodes: int  # to learn from
    epochs: int
    seeds: int  # of training, for our loss
    runs: int  # of each held-out function in each dimension


SCALES = {"alg0": Scale(768, 2560, 6, 3, 19), "alg1": Scale(256, 1536, 8, 1, 5), "alg2": Scale(256, 768, 8, 1, 5)}


def opened(folder, algorithm, loss="advantage", seed=0):
    """All campaigns of an algorithm share its episodes."""
    return Campaign(
        name=f"{loss}-{seed}",
        seed=seed,
        database=str(Path(folder) / f"{algorithm}.db"),
        method={"kind": "qmamba", "policy": {"loss": loss, "epochs": SCALES[algorithm].epochs}},
        adapter={
            "kind": "evolution",
            "algorithm": algorithm,
            "generations": 500,
            "dimensions": DIMENSIONS,
            "tuning": SCALES[algorithm].tuning,
        },
    )


def scores(campaign, policy, runs):
    """log10 errors and returns, both (runs, dimensions, functions). Every policy meets the same problems."""
    store = replace(campaign._runs(1, 1, None), seeds=[200])
    [run] = compare(campaign._kind.policies(), [policy], runs * len(HELD_OUT), store)["methods"][policy]["runs"]
    order = np.reshape(run["function"], (len(DIMENSIONS), runs, -1)).argsort(axis=2)

    def errors(key):
        error = np.maximum(np.subtract(run[key], run["optimum"]), FLOOR).reshape(order.shape)
        return np.take_along_axis(error, order, axis=2).swapaxes(0, 1)

    return np.log10(errors("lowest")), 1 - errors("lowest") / errors("first")


def measured(folder, algorithm):
    """The scores of each policy, by its name in the table."""
    scale, found = SCALES[algorithm], {}
    with opened(folder, algorithm) as campaign:
        campaign.collect(scale.episodes)
        chance = scores(campaign, "random", scale.runs)
    trainings = {f"Our loss, seed {seed}": ("advantage", seed) for seed in range(scale.seeds)}
    for name, how in (trainings | {"The paper's loss": ("paper", 0), "Cloning": ("cloning", 0)}).items():
        with opened(folder, algorithm, *how) as campaign:
            campaign.train()
            found[name] = scores(campaign, "qmamba", scale.runs)
        print(f"{algorithm}, {name}: {(found[name][0] - chance[0]).mean():+.2f} against chance", flush=True)
    with opened(folder, algorithm) as campaign:
        teachers = [scores(campaign, name, scale.runs) for name in ("teacher", "shade")]
    return found | {"The better teacher": min(teachers, key=lambda one: one[0].mean()), "Chance": chance}


def rows(algorithm, found):
    for name, (errors, returns) in found.items():
        gaps = [(errors - found[other][0]).mean(axis=(1, 2)) for other in ("Chance", "Cloning")]
        less = [estimate(gap, "+.2f") if gap.any() else "" for gap in gaps]
        yield [f"`{algorithm}`", name, f"{returns.mean():.4f}", f"{errors.mean():.2f}", *less]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(SCALES))
    parser.add_argument("--folder", default=tempfile.mkdtemp())
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    lines = [row for algorithm in given.algorithms for row in rows(algorithm, measured(given.folder, algorithm))]
    headers = ["Algorithm", "Policy", "`return`", "log10 error", "Less chance's", "Less cloning's"]
    publish("qmamba", table(headers, lines), given.write)
