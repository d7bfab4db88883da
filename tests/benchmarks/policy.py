"""What the policy of `minimize` adds to the best constant setting of its algorithm, with three training seeds.

make policy
python -m tests.benchmarks.policy [--folder build] [--write]

The folder has the episodes of `make policy`, from which two more seeds are trained.
"""

import argparse
import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from adapters.evolution import problems
from adapters.evolution.episodes import Episodes
from adapters.evolution.portfolio.search import Portfolio
from controlbo import Campaign
from controlbo.qmamba.policy import BatchedPolicy
from controlbo.qmamba.teachers import SPECIALISTS, Specialist
from tests.benchmarks.minimize import BUDGETS, DIMENSIONS
from tests.benchmarks.publishing import StoredRuns, estimate, publish, table
from tests.kit import ROOT

CONSTANT = Specialist(SPECIALISTS["newton"])  # the best of seven settings that were tried on other instances
INSTANCES = range(1, 9)
COUPLED = [number for number in problems.HELD_OUT if number != 3]
# By heading, places among the 24 functions and the mixtures that follow them.
PARTS = {
    "All 24": np.arange(24),
    "All but f3 and f4": np.delete(np.arange(24), [2, 3]),
    "The 7 held out but f3": np.array(COUPLED) - 1,
    "Mixtures of those 7": 24 + np.arange(len(COUPLED)),
}


def played(policy, instance):
    """The log10 error on one unseen instance of each problem, averaged over dimensions and budgets."""
    number, errors = 4 * problems.INSTANCES + instance, []
    for dimension in DIMENSIONS:
        for budget in BUDGETS:
            targets = [problems.bbob(function, number, dimension) for function in problems.FUNCTIONS]
            targets += [problems.mixture(function, COUPLED, number, dimension) for function in COUPLED]
            rng = np.random.default_rng([instance, dimension, budget])
            search = Portfolio(targets, dimension, Portfolio.usual_generations, budget * dimension, rng)
            errors.append(Episodes.played(search, policy, rng).log_errors()[:, -1])
    return {"errors": np.mean(errors, axis=0).tolist()}


def retrained(folder, seed):
    file = folder / f"everyday-{seed}.toml"
    file.write_text(f'seed = {seed}\ndatabase = "everyday.db"\n' + (ROOT / "docs/examples/everyday.toml").read_text())
    with Campaign.open(file) as campaign:
        campaign.train()
        return campaign.policy()._data


def errors_of(stored, name, policy):
    """(instances, problems)."""
    return np.array([run["errors"] for run in stored.of([name], partial(played, policy))])


def main(folder, write):
    stored = StoredRuns(folder / "policy", INSTANCES)
    constant = errors_of(stored, "constant", CONSTANT)
    rows = [["The constant's log10 error", *(f"{constant[:, part].mean():.2f}" for part in PARTS.values())]]
    weights = {"The shipped policy": (ROOT / "controlbo/qmamba/everyday.safetensors").read_bytes()}
    weights |= {f"Training seed {seed}": retrained(folder, seed) for seed in (1, 2)}
    for name, data in weights.items():
        gaps = errors_of(stored, hashlib.sha256(data).hexdigest(), BatchedPolicy.from_bytes(data)) - constant
        rows.append([f"{name}, less that", *(estimate(gaps[:, part].mean(axis=1), "+.2f") for part in PARTS.values())])
    publish("policy", table(["", *PARTS], rows), write)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build")
    parser.add_argument("--write", action="store_true")
    main(**vars(parser.parse_args()))
