"""Q-Mamba on held-out functions: on `portfolio`, on the other algorithms, and why it failed on Alg0.

python -m tests.benchmarks.qmamba [portfolio] [others] [alg0] [--folder DIR] [--write]
"""

import argparse
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from adapters.evolution.episodes import log_errors
from controlbo import Campaign
from controlbo.evaluation.policies import compare
from controlbo.qmamba.teachers import SPECIALISTS
from tests.benchmarks.publishing import estimate, publish, table
from tests.kit import ROOT

SEEDS = range(200, 208)
EVERYDAY = (ROOT / "docs/examples/everyday.toml").read_text()
EPISODES = 11_520  # as in `make policy`
SMALL = {
    "de": 1536,
    "alg0": 1536,
    "alg1": 768,
    "alg2": 768,
}  # episodes that tune the teacher, and as many to learn from


def opened(folder, name, text, database, seed=0):
    file = Path(folder) / f"{name}.toml"
    file.write_text(f'seed = {seed}\ndatabase = "{database}.db"\n{text}')
    return Campaign.open(file)


def errors(campaign, name, episodes):
    """log10 errors and functions, both (seeds, episodes). Campaigns with the same adapter meet the same problems."""
    result = compare(campaign._kind.policies(), [name], episodes, replace(campaign._runs(1, 1, None), seeds=SEEDS))
    runs = result["methods"][name]["runs"]
    lowest, optimum, function = (np.array([run[key] for run in runs]) for key in ("lowest", "optimum", "function"))
    return log_errors(lowest, optimum), function


def less(these, those, where=True):
    return estimate((these - those).mean(axis=1, where=where), "+.2f")


def portfolio(folder):
    found = {}
    for loss, seed in [*itertools.product(("advantage", "cloning"), range(3)), ("paper", 0)]:
        text = EVERYDAY.replace("[adapter]", f'loss = "{loss}"\n[adapter]')
        with opened(folder, f"everyday-{loss}-{seed}", text, "everyday", seed) as campaign:
            if "episodes" not in campaign._kind.history.datasets():
                campaign.collect(EPISODES)
            campaign.train()
            found.setdefault(f'`loss = "{loss}"`', []).append(errors(campaign, "qmamba", 8)[0])
    with opened(folder, "everyday", EVERYDAY, "everyday") as campaign:
        for name in (*SPECIALISTS, "constant", "default", "random"):
            own, functions = errors(campaign, name, 8)
            found[f"`{name}`"] = [own]
    ours, rows = np.mean(found['`loss = "advantage"`'], axis=0), []
    for name, runs in found.items():
        mean, seeds = np.mean(runs, axis=0), ", ".join(f"{one.mean():.2f}" for one in runs)
        gaps = [less(mean, ours), less(mean, ours, functions != 3)] if rows else ["", ""]
        rows.append([name, estimate(mean.mean(axis=1), ".2f"), *gaps, seeds if len(runs) > 1 else ""])
    return table(["Policy", "log10 error", "Less the first row's", "The same without f3", "By training seed"], rows)


def small(folder, algorithm, data="", adapter="", loss="advantage", seed=0):
    count = SMALL[algorithm]
    text = f'[method.policy]\nloss = "{loss}"\nepochs = 16\n[adapter]\nkind = "evolution"\nalgorithm = "{algorithm}"\n'
    text, database = f"{text}tuning = {count}\n{adapter}", algorithm + data
    with opened(folder, database, text, database) as collector:
        collector.collect(count)
    campaign = opened(folder, f"{database}-{loss}-{seed}", text, database, seed)
    campaign.train()
    return campaign


def others(folder):
    rows = []
    for algorithm in SMALL:
        with small(folder, algorithm) as campaign:
            ours, chance = (errors(campaign, name, 24)[0] for name in ("qmamba", "random"))
        rows.append([f"`{algorithm}`", f"{ours.mean():.2f}", f"{chance.mean():.2f}", less(ours, chance)])
    return table(["Algorithm", "`qmamba`", "`random`", "Paired difference"], rows)


def alg0(folder):
    cases = {
        "The defaults": {},
        "A second training seed": {"seed": 1},
        "A third": {"seed": 2},
        "`cornered = 0`": {"data": "-inside", "adapter": "cornered = 0"},
        '`loss = "paper"`': {"loss": "paper"},
    }
    rows = []
    for name, case in cases.items():
        with small(folder, "alg0", **case) as campaign:
            (ours, functions), (chance, _) = (errors(campaign, name, 24) for name in ("qmamba", "random"))
        rows.append([name, *(less(ours, chance, where) for where in (True, functions == 5, functions != 5))])
    return table(["log10 error, less `random`'s", "All 8", "f5", "The other 7"], rows)


if __name__ == "__main__":
    parts = {"portfolio": portfolio, "others": others, "alg0": alg0}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", default=tempfile.mkdtemp(), help="where the work is kept, so that it resumes")
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    for part in given.parts:
        publish(f"qmamba {part}", parts[part](given.folder), given.write)
