"""Multi-scale BO against its baselines and its own ablations, on the simulated tokamak.

python -m tests.benchmarks.multiscale --write
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import cycle, repeat
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from adapters.tokamak.machine import Tokamak
from controlbo import Campaign
from controlbo.evaluation.in_memory import InMemoryCampaign
from controlbo.evaluation.replay import _replay_once
from controlbo.evaluation.runs import Contenders
from experiments_db.vocabulary.records import Result
from tests.benchmarks.publishing import estimate, publish, table
from tests.kit import ROOT

SHOTS = 20
GOAL = "time_to_tearing"
BASE = (ROOT / "controlbo" / "demo.toml").read_text()
PLANTS = {
    "base": BASE,
    "hard": BASE.replace('"q95"]', '"q95", "rotation", "q_profile", "te_profile"]')
    .replace("[context]\n", '[context]\nclean_shots = { low = 1, high = 6, since = "disrupted" }\n')
    .replace("[method]\n", "[outcomes.disrupted]\n\n[method]\n")
    + "".join(f"{s} = true\n" for s in ("beams", "waveforms", "rotation", "profiles", "wall", "drift", "poor_data")),
}
SCENARIOS = {  # the plant and its aim offset
    "Offset 0": ("base", 0.0),
    "Offset 0.06": ("base", 0.06),
    "Offset 0.12": ("base", 0.12),
    "Every misbehaviour": ("hard", 0.06),
    "Interlock": ("base", 0.06),
    "Stale warm start": ("base", 0.12),
}
BASELINES = ["paper", "model", "gp", "botorch", "random"]
ABLATIONS = {
    "Offset 0.12": ["censoring", "trust"],
    "Every misbehaviour": ["censoring", "trust", "drift", "hardware", "failures"],
    "Interlock": ["failures"],
    "Stale warm start": ["drift"],
}


class Interlocked(Tokamak):
    """The plant's own failures do not depend on the setting. These do: a narrow, strong beam trips the shot."""

    def run(self, trial):
        if trial.parameters["ech_power"] / trial.parameters["ech_width"] > 35:
            return Result(failed="interlock")
        return super().run(trial)


def prepare(folder, plant, seed):
    file = folder / f"{plant}-{seed}.toml"
    if not file.exists():
        file.write_text(PLANTS[plant].replace("seed = 0", f"seed = {seed}"))
        with Campaign.open(file) as campaign:
            campaign.collect(4000)
            campaign.collect(2000, scenario="campaign")
            campaign.train()
    return file


@cache
def opened(file):
    return Campaign.open(file)


def in_memory(file, seed, warm_start=None, **change):
    """A campaign with the file's model, and with a `change` to its [method] table."""
    kind = opened(file)._kind
    config = kind.config.model_copy(update={"method": kind.config.method.model_copy(update=change)})
    method = replace(kind, config=config).as_kind(config.method.kind).method()
    contenders = Contenders(config, pd.DataFrame() if warm_start is None else warm_start, {"": method}, {})
    return closing(InMemoryCampaign(contenders, "", seed))


def stale_shots(file, seed):
    """Thirty shots that the model chose before the aim moved, as an import would give them."""
    with in_memory(file, seed + 10**6, kind="model") as campaign:
        list(campaign.run(opened(file)._config.adapter.model_copy(update={"offset": 0.0}).build, 30))
        return campaign.shots().assign(dataset="last_year", state=None, **{"shot.origin": "measured"})


def live(file, scenario, method, seed):
    """Whether each shot stayed stable to the end, and the chance that was predicted for it."""
    change = {"without": [method.removeprefix("no ")]} if method.startswith("no ") else {"kind": method}
    plant = opened(file)._config.adapter.model_copy(update={"offset": SCENARIOS[scenario][1]})
    machine = Interlocked if scenario == "Interlock" else Tokamak
    past = stale_shots(file, seed) if scenario == "Stale warm start" else None
    with in_memory(file, seed, past, **change) as campaign:
        trials = list(campaign.run(lambda setup: machine(plant, setup), SHOTS))
        stable = campaign.shots()[GOAL] >= 4
    return stable.tolist(), [trial.prediction.get("success", {}).get("chance", np.nan) for trial in trials]


@cache
def staged(file):
    return opened(file)._kind._to_replay(["multiscale", *BASELINES], "recorded")


def replayed(file, method, seed):
    contenders, _, pool = staged(file)
    return sum(_replay_once((contenders, pool), (method, seed, SHOTS, False))["regrets"])


def seconds_per_ask(file, folder):
    """The mean warm ask of each method, from the same 300 shots of the campaign's own."""
    copy = folder / "timing.toml"
    shutil.copy(file.with_suffix(".db"), copy.with_suffix(".db"))
    text, seconds = file.read_text(), {}
    for kind, shots in (("random", 297), ("multiscale", 3), ("gp", 0)):
        copy.write_text(text.replace('kind = "multiscale"', f'kind = "{kind}"'))
        with Campaign.open(copy) as campaign:
            campaign.run(shots) if shots else None
            times = []
            for _ in range(8):
                start = time.perf_counter()
                trial = campaign.ask({"beta_n": 3.2})
                times.append(time.perf_counter() - start)
                campaign.abandon(trial.id)
        seconds[kind] = np.mean(times[1:])
    return seconds


def compared(runs, scenario, method, shots):
    """Percent stable. For any other method than `multiscale`, its paired difference from that too."""
    if (scenario, method) not in runs:
        return ""
    own, full = (100 * runs[scenario, name][:, 0, :shots].mean(axis=1) for name in (method, "multiscale"))
    return estimate(own, ".0f") + ("" if method == "multiscale" else f" ({estimate(own - full, '+.0f')})")


def calibration(runs, *scenarios):
    stable, chance = np.vstack([runs[s, "multiscale"] for s in scenarios]).transpose(1, 0, 2).reshape(2, -1)
    thirds = np.array_split(np.argsort(chance), 3)
    return [f"{100 * chance[rows].mean():.0f} / {100 * stable[rows].mean():.0f}" for rows in thirds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument(
        "--first-seed", type=int, default=100, help="settings were chosen on seed 0 and seeds from 1000"
    )
    parser.add_argument("--archives", type=int, default=2, help="independent archives and models per plant")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--work", type=Path, help="keeps models and results, so that a run can resume")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    main_scenarios = list(SCENARIOS)[:4]
    cells = [(scenario, method) for scenario in main_scenarios for method in ("multiscale", *BASELINES)]
    cells += [(scenario, "multiscale") for scenario in ABLATIONS if scenario not in main_scenarios]
    cells += [(scenario, f"no {name}") for scenario, names in ABLATIONS.items() for name in names]
    cells = [cell for cell in cells if cell[1] != "botorch" or cell[0] == "Every misbehaviour"]  # it is slow
    pool = ProcessPoolExecutor(args.workers, get_context("spawn"), one_thread)
    with tempfile.TemporaryDirectory() as scratch, pool:
        folder = args.work or Path(scratch)
        folder.mkdir(exist_ok=True)
        jobs = {p: [pool.submit(prepare, folder, p, seed) for seed in seeds[: args.archives]] for p in PLANTS}
        files = {plant: [jobs[plant][i % args.archives].result() for i in range(len(seeds))] for plant in PLANTS}

        def over_seeds(work, plant, *cell, seeds=seeds):
            saved = folder / f"{' '.join(cell)} {seeds[0]}-{seeds[-1]} of {args.archives}.json"
            if not saved.exists():
                print(*cell, file=sys.stderr, flush=True)
                saved.write_text(json.dumps(list(pool.map(work, cycle(files[plant]), *map(repeat, cell), seeds))))
            return np.array(json.loads(saved.read_text()))

        runs = {
            (scenario, method): over_seeds(live, SCENARIOS[scenario][0], scenario, method) for scenario, method in cells
        }
        regrets = {method: over_seeds(replayed, "base", method) for method in ("multiscale", *BASELINES)}
        further = range(seeds.stop, seeds.stop + 3 * len(seeds))  # `paper` is too close to tell on the first seeds
        gap = np.subtract(*(over_seeds(replayed, "base", m, seeds=further) for m in ("paper", "multiscale")))
        seconds = pool.submit(seconds_per_ask, files["base"][0], Path(scratch)).result()

    for shots in (8, SHOTS):
        rows = [[f"`{m}`", *(compared(runs, s, m, shots) for s in main_scenarios)] for m in ("multiscale", *BASELINES)]
        publish(f"stable in {shots}", table([f"First {shots} shots", *main_scenarios], rows), args.write)
    rows = [
        [method, *(compared(runs, s, method, SHOTS) for s in ABLATIONS)]
        for method in ("multiscale", *(f"no {name}" for name in ABLATIONS["Every misbehaviour"]))
    ]
    publish("ablations", table([f"First {SHOTS} shots", *ABLATIONS], rows), args.write)
    rows = [[scenario, *calibration(runs, scenario)] for scenario in main_scenarios]
    rows.append(["All four together", *calibration(runs, *main_scenarios)])
    publish("calibration", table(["Predicted / observed, %", "Lowest third", "Middle", "Highest"], rows), args.write)
    rows = [
        [f"`{m}`", estimate(own, ".1f"), estimate(own - regrets["multiscale"], "+.1f") if m in BASELINES else ""]
        for m, own in regrets.items()
    ]
    text = table(["Method", "Cumulative regret, s", "Paired difference"], rows)
    text += f"\n\nOn {len(gap)} further seeds, the paired difference of `paper` is {estimate(gap, '+.1f')}."
    publish("simulated replay", text, args.write)
    ratio = seconds["multiscale"] / seconds["gp"]
    sentence = f"A warm `ask` from 300 shots takes {seconds['multiscale']:.2f} s, {ratio:.1f} times as long as `gp`'s."
    publish("multiscale speed", sentence, args.write)


def one_thread():
    import torch

    torch.set_num_threads(1)


if __name__ == "__main__":
    main()
