"""Puts a benchmark's table into docs/results.md, between its markers."""

import argparse
import json
import re
import warnings
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

RESULTS = Path(__file__).parents[2] / "docs" / "results.md"


class StoredRuns:
    """Keeps each finished run in a folder, so that a benchmark resumes."""

    def __init__(self, folder, seeds):
        folder.mkdir(exist_ok=True)
        self.folder, self.seeds, self._file = folder, seeds, folder / "runs.jsonl"

    def of(self, cell, make):
        """A run per seed: the stored one, or else `make(seed)`."""
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        stored = {tuple(run["cell"]): run for run in map(json.loads, lines)}
        for key in ((*cell, seed) for seed in self.seeds):
            if key not in stored:
                stored[key] = {"cell": key, **make(key[-1])}
                with self._file.open("a") as file:
                    file.write(json.dumps(stored[key]) + "\n")
            yield stored[key]


def half_width(values):
    """Of the 95% Student interval of the mean."""
    return stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))


def estimate(values, style=".3g"):
    """A mean, with the half-width of its 95% interval where there are at least two values."""
    mean = f"{np.mean(values):{style}}"
    return f"{mean} ± {half_width(values):{style.lstrip('+')}}" if len(values) > 1 else mean


def table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(name, text, write):
    print(text, end="\n\n", flush=True)
    if write:
        block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page, found = block.subn(lambda match: f"{match[1]}{text}\n{match[2]}", RESULTS.read_text())
        assert found == 1, f"{RESULTS} has no block {name!r}"
        RESULTS.write_text(page)


def run_parts(prefix, parts, seeds, description):
    """The command line of a benchmark whose `parts` each take its `StoredRuns`, and give a block of text."""
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=parts, help=f"of {', '.join(parts)}")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = StoredRuns(args.work, range(args.first_seed, args.first_seed + args.seeds))
    for name in args.parts:
        publish(f"{prefix} {name}", parts[name](runs), args.write)
