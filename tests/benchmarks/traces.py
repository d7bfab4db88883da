"""Measures the memory, CPU time and journal that one shot of 50 signals at 100 kHz takes, by each way in.

Each figure is from a process of its own. Set CONTROLBO_TEST_POSTGRES to include PostgreSQL. EPICS needs softIoc and cc.
It fails past 600 MB of memory, at a journal of over 1.3 times the shot's 100 MB, or if ten times the samples take over
12 times as long. CPU times include the fixed costs of a first shot, such as imports.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

SIGNALS = [f"s{number}" for number in range(50)]
RATE, SAMPLES = 100_000, 500_000
MOST_MEMORY, MOST_JOURNAL, MOST_GROWTH = 600e6, 1.3, 12
CAMPAIGN = """
database = "{database}"
way_back = false
[parameters]
x = {{ low = 0, high = 10 }}
[outcomes]
y = {{ goal = "maximize" }}
level = {{ mean = {{ signal = "s0" }} }}
[method]
kind = "random"
[adapter]
"""
PYTHON = 'kind = "python"\ntarget = "tests.benchmarks.traces:fire"\n'
COMMAND = 'kind = "command"\nrun = ["cat", "reply.json"]\n'
EPICS = 'kind = "epics"\ntrigger = "FIRE"\ntrigger_on = "write"\ncounter = "SHOTS"\ntime = "TIME"\nsettle = 60\n'
EPICS += 'setpoints.x.write = "X"\noutcomes.y = "Y"\n' + "".join(f'traces.{name} = "{name}"\n' for name in SIGNALS)
RECORDS = """
record(ao, "X") { field(PINI, "YES") }
record(bo, "FIRE") { field(FLNK, "Y") }
record(calc, "Y") { field(CALC, "1") field(FLNK, "SHOTS") }
record(calc, "SHOTS") { field(INPA, "SHOTS") field(CALC, "A+1") field(PINI, "YES") }
"""


def signal(name, samples):
    return np.random.default_rng(SIGNALS.index(name)).standard_normal(samples, dtype=np.float32)


def arrays(samples):
    yield "time", np.arange(samples) / RATE
    yield from ((name, signal(name, samples)) for name in SIGNALS)


def fire(trial):
    return {"outcomes": {"y": 1}, "traces": dict(arrays(int(os.environ["SAMPLES"])))}


def measure_here(way, target):
    from controlbo import Campaign

    warnings.filterwarnings("ignore", ".*behind its journal")
    with Campaign.open("campaign.toml") as campaign:
        ways = {
            "run": lambda: campaign.run(1),
            "tell": lambda: campaign.tell(campaign.ask().id, {"y": 1}, file="1.h5"),
            "restore": campaign.status,
            "copy": lambda: campaign.copy_to(target),
        }
        start = time.process_time()
        ways[way]()
        seconds = time.process_time() - start
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        stored = campaign.shot(1).traces
    for name, values in arrays(int(os.environ["SAMPLES"])):
        assert np.array_equal(stored["s0"].time if name == "time" else stored[name].values, values), name
    print(json.dumps({"peak": peak, "seconds": seconds, "journal": Path("campaign.journal").stat().st_size}))


def measure(folder, way, samples=SAMPLES, target=""):
    command = [sys.executable, "-m", __spec__.name, "--measure", way, target]
    variables = os.environ | {"SAMPLES": str(samples), "PYTHONPATH": str(Path(__file__).parents[2])}
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder, env=variables).stdout)


class Bench(ExitStack):
    """Gives new folders and databases, and removes them at its end."""

    def __init__(self, server=None):
        super().__init__()
        self._server = server

    def folder(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def database(self):
        import sqlalchemy as sa

        from tests.kit import execute

        if not self._server:
            return str(self.folder() / "shots.db")
        name = f"traces_{uuid.uuid4().hex}"
        execute(self._server, f"CREATE DATABASE {name}")
        self.callback(execute, self._server, f"DROP DATABASE {name} WITH (FORCE)")
        return sa.make_url(self._server).set(database=name).render_as_string(hide_password=False)

    def campaign(self, adapter=PYTHON, folder=None):
        """Writes a campaign file with an empty database, and gives its folder."""
        folder = folder or self.folder()
        (folder / "campaign.toml").write_text(CAMPAIGN.format(database=self.database()) + adapter)
        return folder


def with_printed_reply(folder):
    with (folder / "reply.json").open("w") as file:
        file.write('{"outcomes": {"y": 1}, "traces": {')
        for name, values in arrays(SAMPLES):
            file.write(f'{"" if name == "time" else ", "}"{name}": {json.dumps(values.tolist())}')
        file.write("}}\n")
    return folder


def with_shot_file(folder):
    import h5py

    with h5py.File(folder / "1.h5", "w") as file:
        for name, values in arrays(SAMPLES):
            file[f"1/{name}"] = values
        file["1/time"].attrs["units"] = "s"
    return folder


@contextmanager
def digitiser(folder):
    """Runs an IOC on loopback, whose waveforms hold the shot."""
    from caproto.sync.client import write

    from tests.adapters.conftest import serving
    from tests.adapters.iocs import soft_ioc

    types = {"TIME": "DOUBLE"} | dict.fromkeys(SIGNALS, "FLOAT")
    waveforms = (f'record(waveform, "{n}") {{ field(FTVL, "{t}") field(NELM, "{SAMPLES}") }}' for n, t in types.items())
    (folder / "digitiser.db").write_text(RECORDS + "\n".join(waveforms))
    with serving(soft_ioc(folder, ["unused"], folder / "digitiser.db")):
        for name, (_, values) in zip(types, arrays(SAMPLES), strict=True):
            write(name, values, notify=True, timeout=60, repeater=False)
        yield


def on_database(label, server):
    """Gives the figures of the shot on one kind of database, and how the time grows from a tenth of it."""
    with Bench(server) as bench:
        tenth = measure(bench.campaign(), "run", SAMPLES // 10)
        folder = bench.campaign()
        figures = {f"`run`, `python`, {label}": (whole := measure(folder, "run"))}
        figures[f"Restoring, {label}"] = measure(bench.campaign(folder=folder), "restore")
        figures[f"`copy`, {label}"] = measure(folder, "copy", target=bench.database())
    return figures, whole["seconds"] / tenth["seconds"]


def other_ways():
    with Bench() as bench:
        figures = {"`run`, `command`, SQLite": measure(with_printed_reply(bench.campaign(COMMAND)), "run")}
        if shutil.which("softIoc"):
            with digitiser(bench.folder()):
                figures["`run`, `epics`, SQLite"] = measure(bench.campaign(EPICS), "run")
        figures["`tell --file`, HDF5, SQLite"] = measure(with_shot_file(bench.campaign()), "tell")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure_here(*args.measure)
    from tests.benchmarks.publishing import table
    from tests.kit import POSTGRES

    figures, growth = {}, {}
    for label, server in ({"SQLite": None} | ({"PostgreSQL": POSTGRES} if POSTGRES else {})).items():
        own, growth[label] = on_database(label, server)
        figures |= own
    figures |= other_ways()
    size = 4 * SAMPLES * len(SIGNALS)
    rows = [
        [way, f"{one['peak'] / 1e6:.0f} MB", f"{one['seconds']:.1f} s", f"{one['journal'] / size:.3f}"]
        for way, one in figures.items()
    ]
    folds = " and ".join(f"{fold:.1f} times on {label}" for label, fold in growth.items())
    about = f"`run` takes {folds} the CPU time of a tenth of the shot. On {os.cpu_count()} cores."
    print(f"{table(['Way', 'Peak memory', 'CPU time', 'Journal / 100 MB'], rows)}\n\n{about}")
    assert all(one["peak"] < MOST_MEMORY and one["journal"] <= MOST_JOURNAL * size for one in figures.values())
    assert max(growth.values()) <= MOST_GROWTH


if __name__ == "__main__":
    main()
