"""Replays on the real GOLEM shots and the arylation grid, and the dynamics model on the real MAST traces.

python -m tests.benchmarks.recorded --write
"""

import argparse
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from controlbo import Campaign, ControlboWarning
from controlbo.drafting.toml_text import entry
from tests.benchmarks.publishing import estimate, publish, table
from tests.kit import DATA, ROOT


@contextmanager
def imported(text, data, seed):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "campaign.toml")
        file.write_text(f"seed = {seed}\n{text}")
        with Campaign.open(file) as campaign:
            campaign.import_files([DATA / data])
            yield campaign


def outcomes(campaign, args, methods, **options):
    """(seeds, steps) by method."""
    methods = campaign.replay(methods, seeds=args.seeds, **options)["methods"]
    return {name: np.array([run["outcomes"] for run in method["runs"]]) for name, method in methods.items()}


def golem(args):
    with imported(
        (ROOT / "docs/examples/golem.toml").read_text(), "golem/close_shots.txt", args.first_seed
    ) as campaign:
        whole = outcomes(campaign, args, ["gp", "botorch", "random"], steps=40)
        moving = outcomes(campaign, args, ["gp", "random"], steps=40, chronological=True)
    rows = [
        [
            f"`{name}`",
            *(estimate(1000 * runs[name].mean(axis=1), ".2f") if name in runs else "" for runs in (whole, moving)),
        ]
        for name in whole
    ]
    return table(["Mean plasma life over 40 picks, ms", "Whole pool", "Chronological"], rows)


def arylation(args):
    grid = pd.read_csv(DATA / "arylation/experiment_index.csv").drop(columns=["entry", "yield"])
    lines = [entry(name, {"choices": sorted(column.unique().tolist())}) for name, column in grid.items()]
    text = "\n".join(["[parameters]", *lines, "[outcomes]", 'yield = { goal = "maximize" }'])
    with imported(text, "arylation/experiment_index.csv", args.first_seed) as campaign:
        runs = {f"`{name}`": yields for name, yields in outcomes(campaign, args, ["gp", "random"], steps=50).items()}
    people = pd.read_csv(DATA / "arylation/arylation_game_summary.csv")
    runs[f"{len(people)} people"] = people[[f"yield_{i}" for i in range(1, 51)]].fillna(0).to_numpy()
    rows = [[name, *(estimate(own[:, :n].max(axis=1), ".1f") for n in (20, 30, 50))] for name, own in runs.items()]
    return table(["Best yield, %", "After 20", "After 30", "After 50"], rows)


def mast(args):
    text = (ROOT / "docs/examples/mast.toml").read_text()
    no_events = warnings.catch_warnings(action="ignore", category=ControlboWarning)
    with imported(text, "mast/train.csv", args.first_seed) as campaign, no_events:
        figures = campaign.train()["validation"]["states"]["plasma_current"]
    return (
        f"The rollout misses the plasma current by {figures['error']:.0f} kA rms, against "
        f"{figures['error_if_nothing_changes']:.0f} kA if nothing changes. Its 90% interval holds "
        f"{figures['coverage_90']:.0%} of the samples."
    )


def main():
    parts = {part.__name__: part for part in (golem, arylation, mast)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    for name in args.parts:
        publish(name, parts[name](args), args.write)


if __name__ == "__main__":
    main()
