"""How long commands take from a cold process, beside Optuna. It needs the `benchmark` extra.

python -m tests.benchmarks.starting

The commands run in turns, on one thread, with their bytecode cached, from the same 50 shots.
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

from tests.benchmarks.publishing import estimate, table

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
TIMED = {
    "`status`": [*COMMAND, "status", "rig.toml"],
    "`tell`": [*COMMAND, "tell", "rig.toml", "2", "f=0.2"],
    "`ask`": [*COMMAND, "ask", "rig.toml", "--new"],
    "Optuna's GP sampler": ["-c", OPTUNA],
}


class Lab:
    """A campaign with the imported shots, one completed trial, and then one that is waiting."""

    def __init__(self, folder, bytecode):
        self._folder = folder
        self._environment = os.environ | {
            "PYTHONPATH": str(ROOT),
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch, "lab"), Path(scratch, "bytecode"))
        rounds = [[lab.seconds(arguments) for arguments in TIMED.values()] for _ in range(args.rounds + 1)]
    times = np.transpose(rounds[1:], (1, 2, 0))  # the first round only fills the caches
    rows = [[name, *(estimate(clock, ".2f") for clock in own)] for name, own in zip(TIMED, times, strict=True)]
    print(table(["Cold command", "CPU seconds", "Wall seconds"], rows))


if __name__ == "__main__":
    main()
