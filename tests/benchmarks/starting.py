"""How long commands take from a cold process, beside Optuna and an earlier checkout. It needs the `benchmark` extra.

python -m tests.benchmarks.starting --previous CHECKOUT --write

Both sides of a ratio run in turns, on one thread, with their bytecode cached, from the same 50 shots.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.publishing import estimate, publish, table

ROOT = Path(__file__).parents[2]
NAMES, SHOTS = ["x0", "x1", "x2", "x3"], 50
CAMPAIGN = "\n".join(
    ["[parameters]", *(f"{name} = {{ low = 0, high = 1 }}" for name in NAMES), '[outcomes]\nf = { goal = "minimize" }']
)
COMMAND = ["-m", "controlbo"]
OPTUNA = """
import csv, optuna
shots = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(open("shots.csv"))]
space = {name: optuna.distributions.FloatDistribution(0, 1) for name in shots[0] if name != "f"}
study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0))
study.add_trials([optuna.trial.create_trial(value=row.pop("f"), params=row, distributions=space) for row in shots])
print(study.ask(space).params)
"""


class Lab:
    """One checkout's campaign: the imported shots, one completed trial, and then one that is waiting."""

    def __init__(self, checkout, folder, bytecode):
        self._folder = folder
        self._environment = os.environ | {
            "PYTHONPATH": str(checkout.resolve()),
            "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", str(bytecode)),
            "PYTHONDONTWRITEBYTECODE": "",
            "OMP_NUM_THREADS": "1",
        }
        folder.mkdir()
        (folder / "rig.toml").write_text(CAMPAIGN)
        rng = np.random.default_rng(0)
        x = rng.random((SHOTS, len(NAMES)))
        f = ((x - 0.3) ** 2).sum(axis=1) + 0.05 * rng.normal(size=SHOTS)
        pd.DataFrame(x, columns=NAMES).assign(f=f).to_csv(folder / "shots.csv", index=False)
        script = "import controlbo; rig = controlbo.Campaign.open('rig.toml'); rig.import_files('shots.csv'); "
        self._run(["-c", script + "rig.tell(rig.ask().id, {'f': 0.1}); rig.ask()"], folder)

    def seconds(self, arguments):
        """Of CPU and on the clock, in a fresh copy of the campaign."""
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(self._folder, copy, dirs_exist_ok=True)
            before = _clocks()
            self._run(arguments, copy)
            return _clocks() - before

    def _run(self, arguments, folder):
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=self._environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()


def _clocks():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([usage.ru_utime + usage.ru_stime, time.perf_counter()])


def row(name, against, sides, rounds):
    """The first round only fills the caches."""
    times = np.array([[lab.seconds(arguments) for lab, arguments in sides] for _ in range(rounds + 1)])[1:]
    ours, theirs = times[:, 0], times[:, 1]
    seconds = [f"{side[:, 0].mean():.2f}" for side in (ours, theirs)]
    return [f"`{name}`", seconds[0], against, seconds[1], *(estimate(ratios, ".2f") for ratios in (ours / theirs).T)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--previous", type=Path, metavar="CHECKOUT", help="compare `status` and `tell` with this")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bytecode = Path(scratch, "bytecode")
        now = Lab(ROOT, Path(scratch, "now"), bytecode)
        sides = [(now, [*COMMAND, "ask", "rig.toml", "--new"]), (now, ["-c", OPTUNA])]
        rows = [row("ask", "Optuna's GP sampler", sides, args.rounds)]
        if args.previous:
            previous = Lab(args.previous, Path(scratch, "previous"), bytecode)
            for name, *rest in (["status", "rig.toml"], ["tell", "rig.toml", "2", "f=0.2"]):
                sides = [(lab, [*COMMAND, name, *rest]) for lab in (now, previous)]
                rows.append(row(name, "the previous release", sides, args.rounds))
    headers = ["Cold command", "CPU seconds", "Against", "Its CPU seconds", "Ratio of CPU time", "Ratio of wall time"]
    publish("starting", table(headers, rows), args.write)


if __name__ == "__main__":
    main()
