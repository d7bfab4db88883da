"""controlbo beside Ax, Xopt and Optuna, on one thread each. It needs the `benchmark` extra.

python -m tests.benchmarks.peers speed --write
python -m tests.benchmarks.peers quality --write
"""

import argparse
import json
import resource
import time
import warnings
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from botorch.test_functions.synthetic import Branin, ConstrainedGramacy, Hartmann
from threadpoolctl import threadpool_limits

from tests.benchmarks.contestants import CONTESTANTS
from tests.benchmarks.publishing import estimate, publish, table


@dataclass
class Task:
    function: object
    noise: float
    shots: int

    def __post_init__(self):
        self.names = [f"x{i}" for i in range(self.function.dim)]
        self.constraints = [f"c{i}" for i in range(getattr(self.function, "num_constraints", 0))]

    def truth(self, setting):
        low, high = self.function.bounds
        x = low + (high - low) * torch.tensor([[setting[name] for name in self.names]], dtype=torch.float64).clamp(0, 1)
        slacks = self.function.evaluate_slack_true(x)[0].tolist() if self.constraints else []
        return {"f": float(self.function.evaluate_true(x))} | {f"c{i}": -slack for i, slack in enumerate(slacks)}

    def measure(self, setting, rng):
        return {name: value + self.noise * rng.normal() for name, value in self.truth(setting).items()}

    def regret(self, setting):
        """The gap to the optimum, plus twice the amount by which constraints are broken."""
        true = self.truth(setting)
        return max(true["f"] - self.function.optimal_value, 0) + 2 * sum(max(true[c], 0) for c in self.constraints)


TASKS = {
    "Branin": Task(Branin(), noise=0.5, shots=30),
    "Hartmann-6": Task(Hartmann(6), noise=0.05, shots=60),
    "Gramacy, constrained": Task(ConstrainedGramacy(), noise=0.02, shots=30),
}


def search(contestant, task, seed):
    """The regret of the setting that the tool recommends, and of the best setting that it tried."""
    tool, rng = CONTESTANTS[contestant](task.names, task.constraints, seed), np.random.default_rng(seed)
    tried = []
    for _ in range(task.shots):
        tried.append(tool.ask())
        tool.tell(task.measure(tried[-1], rng))
    return task.regret(tool.best()), min(map(task.regret, tried))


def quality(args):
    regrets = {}
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for contestant in args.only or CONTESTANTS:
            for name, task in TASKS.items():
                saved = args.work and contestant != "controlbo" and args.work / f"{contestant} {name} {seed}.json"
                result = json.loads(saved.read_text()) if saved and saved.exists() else search(contestant, task, seed)
                if saved:
                    saved.write_text(json.dumps(result))
                regrets.setdefault(contestant, {}).setdefault(name, []).append(result)
    for column, title in enumerate(("Recommended setting", "Best setting tried")):
        rows = [
            [contestant, *(estimate(np.log10(np.array(runs)[:, column] + 1e-4), ".2f") for runs in by_task.values())]
            for contestant, by_task in regrets.items()
        ]
        publish(title.lower(), table([title, *TASKS], rows), args.write)


def turn(contestant, shots, seed):
    """Seconds for the first ask, mean seconds for a tell and the next ask after that, and peak GB."""
    task, rng = Task(Hartmann(4), noise=0.05, shots=shots), np.random.default_rng(seed)
    settings = pd.DataFrame(rng.random((shots, 4)), columns=task.names).to_dict("records")
    tool = CONTESTANTS[contestant](task.names, [], seed)
    tool.preload(pd.DataFrame([setting | task.measure(setting, rng) for setting in settings]))
    times, outcomes = [], None
    for _ in range(3):
        start = time.perf_counter()
        if outcomes:
            tool.tell(outcomes)
        setting = tool.ask()
        times.append(time.perf_counter() - start)
        outcomes = task.measure(setting, rng)
    return times[0], np.mean(times[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def speed(args):
    """Times vary little between seeds, so the two slow peers get a tenth as many."""
    sizes, seconds = (50, 300, 1000), {}
    for seed in range(args.seeds):
        for contestant in CONTESTANTS if seed % 10 == 0 else ("controlbo", "Optuna"):
            for shots in sizes:
                seconds.setdefault(contestant, {}).setdefault(shots, []).append(turn(contestant, shots, seed)[1])
    ours = {shots: np.mean(times) for shots, times in seconds["controlbo"].items()}
    rows = [
        [name, *(f"{estimate(times[n], '.3f')} ({np.mean(times[n]) / ours[n]:.1f})" for n in sizes)]
        for name, times in seconds.items()
    ]
    with get_context("spawn").Pool(1, quiet) as fresh:
        cold, warm, memory = np.array(
            fresh.starmap(turn, [("controlbo", 10_000, seed) for seed in range(args.seeds)])
        ).T
    fastest = min(np.mean(times[1000]) for name, times in seconds.items() if name != "controlbo")
    large = (
        f"From 10,000 shots, controlbo's first ask takes {estimate(cold, '.2f')} s and a later turn "
        f"{estimate(warm, '.2f')} s, in {memory.max():.2f} GB. The first ask is {cold.mean() / fastest:.2f} of the "
        "fastest peer's turn from 1,000."
    )
    headers = ["Seconds (ratio to controlbo)", *(f"{n:,} shots" for n in sizes)]
    publish("speed", f"{table(headers, rows)}\n\n{large}", args.write)


def quiet():
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    torch.set_num_threads(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "quality"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, help="for quality")
    parser.add_argument("--work", type=Path, help="a folder that keeps the peers' regrets between runs")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    quiet()
    {"speed": speed, "quality": quality}[args.part](args)


if __name__ == "__main__":
    main()
