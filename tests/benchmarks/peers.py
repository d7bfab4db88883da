"""controlbo's speed beside Ax, Xopt and Optuna, on one thread each. The peers need the `benchmark` extra.

python -m tests.benchmarks.peers [turns] [large] [safe] [--write]
"""

import argparse
import math
import re
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from controlbo.methods.bo.optimiser import PATIENCE
from tests.benchmarks.contestants import CONTESTANTS, Controlbo, import_table, one_quiet_thread, unit_campaign
from tests.benchmarks.proving_ground.beam_lines import CoupledMagnets
from tests.benchmarks.proving_ground.working_point import TUNERS, XOPT, tune
from tests.benchmarks.publishing import estimate, publish, table

NAMES = ["x0", "x1", "x2", "x3"]
NOISE = 0.05
SIZES = (50, 300, 1000)
BATCH = 8


def measured(settings, rng):
    """Noisy Hartmann-4, for a table of settings."""
    import torch
    from botorch.test_functions.synthetic import Hartmann

    truth = Hartmann(len(NAMES)).evaluate_true(torch.tensor(settings[NAMES].to_numpy()).clamp(0, 1)).numpy()
    return truth + NOISE * rng.normal(size=len(truth))


def history(shots, rng):
    settings = pd.DataFrame(rng.random((shots, len(NAMES))), columns=NAMES)
    return settings.assign(f=measured(settings, rng))


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def turn(contestant, shots, seed, count=2):
    """Seconds for the first ask, and mean seconds for a tell and the next ask after that."""
    rng, times, outcomes = np.random.default_rng(seed), [], None
    with CONTESTANTS[contestant](NAMES, [], seed) as tool:
        tool.preload(history(shots, rng))
        for _ in range(1 + count):
            start = time.perf_counter()
            if outcomes:
                tool.tell(outcomes)
            setting = tool.ask()
            times.append(time.perf_counter() - start)
            outcomes = {"f": float(measured(pd.DataFrame([setting]), rng)[0])}
    return times[0], np.mean(times[1:])


def turns(args):
    """Times vary little between seeds, so the two slow peers get a tenth as many."""
    seconds = {}
    for seed in range(args.seeds):
        for contestant in ("controlbo", "Optuna", *(args.slow_peers if seed % 10 == 0 else ())):
            for shots in SIZES:
                # controlbo fits its hyperparameters only now and then, so its turns span one whole such cycle.
                count = math.ceil(shots * (1 + PATIENCE)) - shots if contestant == "controlbo" else 2
                seconds.setdefault(contestant, {}).setdefault(shots, []).append(turn(contestant, shots, seed, count)[1])
    optuna = {shots: np.mean(times) for shots, times in seconds["Optuna"].items()}
    rows = [
        [name, *(f"{estimate(times[n], '.3f')} ({np.mean(times[n]) / optuna[n]:.2f})" for n in SIZES)]
        for name, times in seconds.items()
    ]
    publish("speed", table(["Seconds (ratio to Optuna)", *(f"{n:,} shots" for n in SIZES)], rows), args.write)


def first_ask(count, shots, seed):
    """Seconds for a campaign's first `count` proposals."""
    with Controlbo(NAMES, [], seed) as tool:
        tool.preload(history(shots, np.random.default_rng(seed)))
        return timed(tool.campaign.ask_many, count)


def ask_alone(file):
    """Seconds and peak GB. Linux's VmHWM is this process's own, while `ru_maxrss` starts from its parent's."""
    from controlbo import Campaign

    with Campaign.open(file) as campaign:
        seconds = timed(campaign.ask)
    return seconds, int(re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def ask_in_a_new_process(shots):
    from controlbo import Campaign

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "campaign.toml")
        file.write_text(unit_campaign(NAMES, [], seed=0))
        with Campaign.open(file) as campaign:
            import_table(campaign, "history", history(shots, np.random.default_rng(0)))
        with get_context("spawn").Pool(1, one_quiet_thread) as fresh:
            return fresh.apply(ask_alone, [file])


def large(args):
    seeds = range(max(args.seeds // 4, 1))
    first_ask(1, min(SIZES), 0)  # so that no time below includes an import
    one, later = np.transpose([turn("controlbo", 10_000, seed) for seed in seeds])
    batch = [first_ask(BATCH, 10_000, len(seeds) + seed) for seed in seeds]  # other shots, or the fit would be kept
    seconds, memory = ask_in_a_new_process(100_000)
    text = (
        f"From 10,000 shots, controlbo's first ask takes {estimate(one, '.2f')} s and the next turns "
        f"{estimate(later, '.2f')} s. A first batch of {BATCH} takes {estimate(batch, '.2f')} s, which is "
        f"{np.mean(batch) / np.mean(one):.1f} times as long as one proposal. From 100,000 shots, an ask in a new "
        f"process takes {seconds:.1f} s and {memory:.2f} GB."
    )
    publish("large histories", text, args.write)


def safe(args):
    """Ten turns on a line of 30 magnets, for each tuner after the same 60 shots."""
    line, shots, turns = CoupledMagnets(30, seed=100), 60, 10
    with TUNERS["controlbo"](line, 100) as tool:
        log = pd.DataFrame(tune(tool, line, shots + turns, 100))
    seconds = {"controlbo": log["seconds"][shots:]}
    for name in XOPT:
        with TUNERS[name](line, 100) as tool:
            tool.preload(log[:shots].drop(columns="seconds"))
            seconds[name] = pd.DataFrame(tune(tool, line, turns, 100, shots))["seconds"]
    ours = seconds["controlbo"].mean()
    rows = [[name, estimate(own, ".2f"), f"{ours / own.mean():.3f}"] for name, own in seconds.items()]
    print(table(["30 magnets", "CPU seconds a turn", "controlbo's share of that"], rows))


def main():
    parts = {"turns": turns, "large": large, "safe": safe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help="turns, large or safe (default: all)")
    parser.add_argument("--seeds", type=int, default=20, help="`large` takes a quarter of them")
    parser.add_argument("--slow-peers", nargs="*", choices=["Xopt", "Ax"], default=["Xopt", "Ax"])
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"There is no part {unknown.pop()!r}.")
    one_quiet_thread()
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    main()
