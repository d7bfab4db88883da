"""Puts a benchmark's table into docs/results.md, between its markers."""

import json
import re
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
