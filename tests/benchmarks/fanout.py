"""Times one replay of a few minutes with 1 and 2 single-threaded workers. Run it on a quiet machine.

python -m tests.benchmarks.fanout
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from controlbo import Campaign
from tests.benchmarks.publishing import table
from tests.kit import COMMAND, TOKAMAK

CAMPAIGN = TOKAMAK[: TOKAMAK.index("[method]")] + '[adapter]\nkind = "tokamak"\n'


def timed(workers, args):
    """The whole command, with the start of its workers, on a database that holds no run yet."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "campaign.toml")
        file.write_text(CAMPAIGN)
        with Campaign.open(file) as campaign:
            campaign.collect(args.pool, scenario="campaign")
        options = {"dataset": "recorded", "methods": "gp", "steps": args.steps, "seeds": args.seeds, "workers": workers}
        command = [*COMMAND, "replay", file, "--json", *(f"--{name}={value}" for name, value in options.items())]
        start = time.perf_counter()
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
        return time.perf_counter() - start, json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=200)
    args = parser.parse_args()
    results = {workers: timed(workers, args) for workers in (1, 2)}
    alone, picks = results[1]
    rows = [
        [workers, f"{seconds:.0f} s", f"{alone / seconds:.2f}", "yes" if result == picks else "no"]
        for workers, (seconds, result) in results.items()
    ]
    title = f"`gp`, {args.seeds} runs of {args.steps} picks from {args.pool:,} simulated shots:"
    print(f"{title}\n\n{table(['Workers', 'Time', 'Speed-up', 'Same picks'], rows)}")


if __name__ == "__main__":
    main()
