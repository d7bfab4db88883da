"""Measures how fast shots are imported and loaded, beside Optuna, and how the cost grows with their number."""

import argparse
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tests.benchmarks.publishing import table

NAMES = list("abcde")
CAMPAIGN = "[parameters]\n" + "".join(f"{name} = {{ low = 0, high = 1 }}\n" for name in NAMES)
CAMPAIGN += '[outcomes]\ny = { goal = "maximize" }\n'
SAMPLES = 200


def columns(shots, samples=1):
    rng = np.random.default_rng(0)
    made = {"shot": np.repeat(np.arange(shots), samples)}
    if samples > 1:
        made["time"] = np.tile(np.arange(samples) / 50, shots)
    return made | {name: rng.random(shots * samples).round(6) for name in (*NAMES, "y")}


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def measure_here(data):
    """Runs in a process of its own, so that the peak of memory is that of one import."""
    from controlbo import Campaign

    def load():
        with Campaign.open(file) as campaign:
            return campaign.history()

    with tempfile.TemporaryDirectory(dir=data.parent) as folder:
        file = Path(folder, "campaign.toml")
        file.write_text(CAMPAIGN)
        with Campaign.open(file) as campaign:
            # As with Optuna below, the tables exist before the clock starts.
            campaign.import_files([data.with_name("first.csv")], "first")
            importing, report = timed(lambda: campaign.import_files([data]))
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        loads = [timed(load) for _ in range(3 if "scalars" in data.name else 0)]
    assert all(len(frame) == report["added"] + 1 for _, frame in loads)
    print(json.dumps({"import": importing, "load": min((t for t, _ in loads), default=None), "peak": peak}))


def measure(folder, shots, samples, repeats):
    data = folder / f"{'traces' if samples > 1 else 'scalars'}{shots}.csv"
    csv.write_csv(pa.table(columns(shots, samples)), data)
    command = [sys.executable, "-m", __spec__.name, "--measure", str(data)]
    runs = [json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) for _ in range(repeats)]
    return min(runs, key=lambda run: run["import"]) | {"peak": max(run["peak"] for run in runs)}


def multiply_trials(path, count, copies):
    """Copies a study's rows in SQL, which leaves the tables as that many calls of `add_trial` would."""
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("trials", "trial_params", "trial_values"):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({name})") if not row[5] or name == "trials"]
            picked = ", ".join(f"{n} + :shift" if n in ("trial_id", "number") else n for n in names)
            query = f"INSERT INTO {name} ({', '.join(names)}) SELECT {picked} FROM {name} WHERE trial_id <= {count}"
            database.executemany(query, [{"shift": count * copy} for copy in range(1, copies)])


def measure_optuna(folder, shots, added):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url, made = f"sqlite:///{folder / 'optuna.db'}", columns(shots)
    ranges = {name: optuna.distributions.FloatDistribution(0, 1) for name in NAMES}
    trials = [
        optuna.trial.create_trial(
            params={n: float(made[n][i]) for n in NAMES}, distributions=ranges, value=made["y"][i]
        )
        for i in range(added)
    ]
    study = optuna.create_study(storage=url, study_name="shots")
    adding, _ = timed(lambda: [study.add_trial(trial) for trial in trials])
    multiply_trials(folder / "optuna.db", added, shots // added)
    loads = [timed(lambda: optuna.load_study(storage=url, study_name="shots").trials_dataframe()) for _ in range(3)]
    assert all(frame["params_a"].count() == frame["value"].count() == shots for _, frame in loads)
    return {
        "import": adding * shots / added,
        "load": min(seconds for seconds, _ in loads),
        "version": optuna.__version__,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="imports of each size; the fastest counts")
    parser.add_argument("--full", action="store_true", help="time all of Optuna's 10,000 calls: minutes more")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure_here(args.measure)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        csv.write_csv(pa.table(columns(1)), folder / "first.csv")
        sizes = ((10_000, 1), (100_000, 1), (1_500, SAMPLES), (15_000, SAMPLES))
        few, many, few_traced, many_traced = runs = [measure(folder, *size, args.repeats) for size in sizes]
        peer = measure_optuna(folder, 10_000, 10_000 if args.full else 1_000)

    def against(key):
        return f"{few[key]:.3g} s; Optuna {peer[key]:.3g} s; {peer[key] / few[key]:.0f} times as fast"

    def growth(small, large):
        return f"{small['import']:.3g} s to {large['import']:.3g} s; {large['import'] / small['import']:.1f}-fold"

    rows = [
        ["Import 10,000 shots, against `add_trial`", against("import"), "at least 50 times"],
        ["Load them, against `trials_dataframe`", against("load"), "at least 8 times"],
        ["Import 10,000, then 100,000 shots", growth(few, many), "at most 12-fold"],
        ["Import 1,500, then 15,000 shots with traces", growth(few_traced, many_traced), "at most 12-fold"],
        ["Peak memory of any of these imports", f"{max(run['peak'] for run in runs) / 1e6:.0f} MB", "under 1 GB"],
    ]
    about = (
        f"From CSV into SQLite, on {os.cpu_count()} cores, with Optuna {peer['version']}. "
        f"A shot has 6 values, or {SAMPLES} samples of 6 signals."
    )
    about += "" if args.full else " The time of `add_trial` is ten times that of 1,000 calls."
    print(f"{table(['Task', 'Measured', 'Target'], rows)}\n\n{about}")


if __name__ == "__main__":
    main()
