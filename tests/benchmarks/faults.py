"""Plays seeded faults against the live loop, over SQLite and over PostgreSQL servers that it crashes and restarts.

python -m tests.benchmarks.faults

It starts its own servers on loopback, and needs PostgreSQL's programs. It fails on any shot that was fired twice or
outside the rules, lost result, or wrong setting.
"""

import argparse
import os
import shutil
import socket
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.benchmarks.publishing import table
from tests.faults import World
from tests.kit import execute

FAULTS_PER_CAMPAIGN = 25


@contextmanager
def own_server():
    """Gives its URL, and a function that crashes it and starts it again."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    owner = "postgres" if os.getuid() == 0 else None  # it refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)

        def server(program, *args):
            command = [programs / program, "-D", "data", *args]
            subprocess.run(command, cwd=folder, user=owner, check=True, stdout=subprocess.DEVNULL)

        options = ["-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off"]
        server("initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        server("pg_ctl", "start", *options)
        try:
            yield (
                f"postgresql://tests@127.0.0.1:{port}",
                lambda: server("pg_ctl", "restart", "-m", "immediate", *options),
            )
        finally:
            server("pg_ctl", "stop", "-m", "immediate")


def play(postgres, faults, seed):
    counts, shots = Counter(), 0
    with own_server() if postgres else nullcontext((None, None)) as (server, restart):
        while counts.total() < faults:
            if postgres:
                execute(f"{server}/postgres", f"CREATE DATABASE faults_{seed}")
            with tempfile.TemporaryDirectory() as folder:
                database = f"{server}/faults_{seed}" if postgres else f"sqlite:///{folder}/campaign.db"
                world = World(Path(folder), database, seed, restart)
                try:
                    counts += world.play(min(FAULTS_PER_CAMPAIGN, faults - counts.total()))
                except Exception as error:
                    print(f"Seed {seed} on {database}: {error!r}", flush=True)
                    raise
                shots += len(world.read("machine"))
            print(f"{'PostgreSQL' if postgres else 'SQLite'}: {counts.total()} faults, {shots} shots", flush=True)
            seed += 1
    return counts, shots


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", type=int, default=700, help="faults")
    parser.add_argument("--postgres", type=int, default=300, help="faults, on two servers, since they take longer")
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    shares = args.sqlite, args.postgres // 2, args.postgres - args.postgres // 2
    with ProcessPoolExecutor(3) as pool:
        runs = pool.map(play, (False, True, True), shares, [args.seed + 1000 * i for i in range(3)])
        counts, shots = ((sqlite, one + other) for sqlite, one, other in zip(*runs, strict=True))
    rows = [[kind, *(own[kind] for own in counts)] for kind in sorted(counts[0] | counts[1])]
    rows += [["All faults", *(own.total() for own in counts)], ["Shots fired", *shots]]
    print(table(["Fault", "SQLite", "PostgreSQL"], rows))
