"""Puts a benchmark's table into docs/results.md, between its markers."""

import argparse
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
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
    head, *body = ("| " + " | ".join(map(str, line)) + " |" for line in [headers, *rows])
    return "\n".join([head, "|---" * len(headers) + "|", *body])


def cells_of(text):
    """Reads the table that a block opens with, as its headers and then its rows."""
    head, _, *body = text.split("\n\n")[0].strip().splitlines()
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in (head, *body)]


@dataclass(frozen=True)
class Excerpt:
    """The part of a printed table that the page shows. Any text below the table is kept."""

    rows: str = ""  # a regular expression that is sought in each row, with a bar after each cell: "Average|0.46|"
    losses: str | None = None  # "+" or "-": also keeps each row with a paired difference of this sign
    without: Sequence[str] = ()  # how the headers of the columns to leave out begin

    def of(self, text):
        headers, *rows = cells_of(text)
        columns = [i for i, header in enumerate(headers) if not header.startswith(tuple(self.without))]
        headers, *rows = ([line[i] for i in columns] for line in (headers, *rows))
        rows = [row for row in rows if re.search(self.rows, "|".join(row) + "|") or self._is_loss(row)]
        return "\n\n".join([table(headers, rows), *text.split("\n\n")[1:]])

    def _is_loss(self, row):
        return any(sign == self.losses and float(gap) for sign, gap in re.findall(r"\(([+-])([\d.]+)", " ".join(row)))


def block_pattern(name):
    return re.compile(rf"(<!-- {name} -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def publish(name, text, write, excerpt=None):
    """Prints the whole text, and with `write` puts it or its excerpt into the page."""
    print(text, end="\n\n", flush=True)
    if write:
        shown = excerpt.of(text) if excerpt else text
        page, found = block_pattern(name).subn(lambda match: f"{match[1]}{shown}\n{match[3]}", RESULTS.read_text())
        assert found == 1, f"{RESULTS} has no block {name!r}"
        RESULTS.write_text(page)


def run_parts(prefix, parts, seeds, description, excerpts=None, stored=StoredRuns):
    """Runs the command line of a benchmark whose `parts` each take its stored runs, and give a block of text.

    `excerpts` says by a part's name what the page shows of it. A part that has None there is only printed.
    """
    excerpts = excerpts or {}
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=parts, help=f"of {', '.join(parts)}")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = stored(args.work, range(args.first_seed, args.first_seed + args.seeds))
    for name in args.parts:
        shown = excerpts.get(name, True) is not None
        publish(f"{prefix} {name}", parts[name](runs), args.write and shown, excerpts.get(name))
