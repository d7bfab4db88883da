"""From a score, to readings, to physics on ARES. Each seed is another problem.

python -m tests.benchmarks.physics --work FOLDER [--write] [CASE...]

The page shows the cases `readings` and `optics`.
"""

import argparse
import time
import warnings
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from controlbo import Campaign
from controlbo.evaluation.in_memory import InMemoryCampaign
from controlbo.surrogates.assessment import unknowns_of
from experiments_db.vocabulary.records import Result
from tests.benchmarks.contestants import CONTESTANTS
from tests.benchmarks.proving_ground.ares import PLANES, RANGES, TARGETS, UNKNOWNS, Ares
from tests.benchmarks.publishing import Excerpt, StoredRuns, publish, table

START = {"q1": 10, "q2": -10, "cv": 0, "q3": 10, "ch": 0}
SOLVED = 2.0  # um: a run ends below this, and counts as this from then on
CHECKPOINTS = (10, 20, 30, 75, 150)


class Case(NamedTuple):
    title: str
    shots: int
    readings: bool = True
    prior: str | None = None
    noise: float = 0.0  # um
    gain_error: float = 0.0  # of each magnet, up or down


CASES = {
    "score": Case("The score alone", 150, readings=False),
    "readings": Case("Four readings", 75),
    "optics": Case("The optics, with 16 unknowns", 10, prior="screen"),
    "noise": Case("The same, with noise of 5 um", 10, prior="screen", noise=5),
    "gains": Case("The same, with gains 3% off", 30, prior="screen", gain_error=0.03),
    "useless": Case("A useless model", 30, prior="useless"),
}
SHOWN = Excerpt(rows="Four readings|The optics", without=["Problems", "75", "150"])


def campaign_text(case, machine):
    lines = ["[parameters]"]
    lines += [
        f"{name} = {{ low = {low}, high = {high}, start = {START[name]} }}" for name, (low, high) in RANGES.items()
    ]
    if not case.readings:
        return "\n".join([*lines, '[outcomes]\nmiss = { goal = "minimize" }'])
    misses = " + ".join(f"abs({name} - {1e6 * aim})" for name, aim in machine.target.items())
    lines += [
        "[outcomes]",
        *(f"{name} = {{ log = {str('sigma' in name and not case.prior).lower()} }}" for name in TARGETS),
    ]
    lines += [f'miss = {{ goal = "minimize", formula = "({misses}) / 4" }}']
    if case.prior:
        lines += [
            f'[method]\nkind = "multiscale"\nprior = "tests.benchmarks.ares_optics:{case.prior}"\n[method.unknowns]'
        ]
        lines += [
            f"{name}_{plane} = {{ low = {low}, high = {high} }}"
            for plane in PLANES
            for name, (low, high) in UNKNOWNS.items()
        ]
    return "\n".join(lines)


def run(name, seed):
    """The true score of each shot, without its noise, and for a prior how many unknowns lie inside their intervals."""
    case, machine, rng, scores = CASES[name], Ares.drawn(seed), np.random.default_rng([seed, 2]), []
    gains = dict(zip(RANGES, 1 + case.gain_error * rng.choice([-1, 1], len(RANGES)), strict=True))

    def fire(trial):
        setting = {name: gains[name] * value for name, value in trial.parameters.items()}
        scores.append(machine.score(setting))
        readings = {name: 1e6 * value + rng.normal(0, case.noise) for name, value in machine.readings(setting).items()}
        return Result(readings if case.readings else {"miss": scores[-1]})

    with TemporaryDirectory() as folder:
        (file := Path(folder) / "ares.toml").write_text(campaign_text(case, machine))
        with Campaign.open(file) as opened:
            entrants = opened._kind._contenders([opened._kind], opened._kind.sources.shots([]), None)
    [(kind, method)] = entrants.methods.items()
    with closing(InMemoryCampaign(entrants, kind, seed)) as campaign:
        for _ in campaign.run(lambda _: SimpleNamespace(origin="simulated", observe=dict, run=fire), case.shots):
            if min(scores) < SOLVED:
                break
        unknowns = unknowns_of(method.fit(campaign.shots(), {})) if case.prior else {}
    held = [one["low"] <= machine.unknowns[name] <= one["high"] for name, one in unknowns.items()]
    return {"scores": np.maximum(scores + scores[-1:] * (case.shots - len(scores)), SOLVED).tolist(), "held": held}


def median(values):
    """With its 95% bootstrap interval."""
    medians = np.median(np.random.default_rng(0).choice(values, (2000, len(values))), axis=1)
    return "{:.1f} ({:.1f} to {:.1f})".format(np.median(values), *np.quantile(medians, [0.025, 0.975]))


def turn_ratio(shots=30):
    """Of a turn with the unknowns to Xopt's plain turn on the score, over the last five of the same shots."""
    machine, seconds = Ares.drawn(0), np.zeros(2)
    with TemporaryDirectory() as folder, CONTESTANTS["Xopt"](list(RANGES), [], 0) as peer:
        (file := Path(folder) / "ares.toml").write_text(campaign_text(CASES["optics"], machine))
        with Campaign.open(file) as campaign:
            for shot in range(shots):
                times = [time.process_time()]
                unit = peer.ask()
                setting = {name: low + (high - low) * unit[name] for name, (low, high) in RANGES.items()}
                peer.tell({"f": machine.score(setting)})
                times.append(time.process_time())
                readings = {name: 1e6 * value for name, value in machine.readings(setting).items()}
                if shot < shots - 5:
                    campaign.add(setting | readings)
                    continue
                campaign.tell(campaign.ask().id, readings, fired=setting)
                seconds += np.diff([*times, time.process_time()])
    return seconds[1] / seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "turn"])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    stored, rows = StoredRuns(args.work, range(args.first_seed, args.first_seed + args.seeds)), []
    for name in (name for name in args.cases if name in CASES):
        runs = list(stored.of(("ARES", name), lambda seed, name=name: run(name, seed)))
        best = np.minimum.accumulate([one["scores"] for one in runs], axis=1)
        cells = [median(best[:, n - 1]) if n <= best.shape[1] else "" for n in CHECKPOINTS]
        rows.append(
            [
                CASES[name].title,
                len(runs),
                *cells,
                f"{np.mean([one['held'] for one in runs]):.0%}" if runs[0]["held"] else "",
            ]
        )
    publish(
        "physics",
        table(["Median error, um", "Problems", *(f"{n} shots" for n in CHECKPOINTS), "Unknowns held"], rows),
        args.write,
        SHOWN,
    )
    if "turn" in args.cases:
        sentence = f"From 30 shots, a turn with 16 unknowns takes {turn_ratio():.2f} of the time of Xopt's plain turn."
        print(sentence)


if __name__ == "__main__":
    main()
