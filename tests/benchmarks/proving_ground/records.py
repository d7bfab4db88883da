"""Finished runs, kept in a JSON Lines file for each peer or label.

The first line holds the format and the versions that made the runs. Each later one is [problem, seed, CPU s, scores].
"""

import hashlib
import json
from importlib import metadata, util
from pathlib import Path

from tests.benchmarks.proving_ground.problem import CHANCE, WORK_ROUND

STORED = Path(__file__).parent / "stored"  # the peers' runs, in the repository
FORMAT = 1
PRODUCT = ("controlbo", "adapters", "experiments_db")
NUMERICS = ("numpy", "scipy", "torch")
DISTRIBUTIONS = {  # of the peers
    CHANCE: [],
    WORK_ROUND: [],
    "BayBE": ["baybe", "botorch"],
    "BoTorch": ["botorch", "gpytorch"],
    "Optuna": ["optuna"],
    "Xopt": ["xopt", "botorch"],
    "Xopt trust region": ["xopt", "botorch"],
    "Xopt safety": ["xopt", "botorch"],
    "Ax": ["ax-platform", "botorch"],
}


def versions(name):
    found = {package: metadata.version(package) for package in (*DISTRIBUTIONS.get(name, ()), *NUMERICS)}
    return found if name in DISTRIBUTIONS else {"controlbo source": source_digest()} | found


def source_digest():
    """Of the controlbo that would be imported."""
    digest = hashlib.sha256()
    for package in PRODUCT:
        for file in sorted(Path(util.find_spec(package).origin).parent.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:10]


class Records:
    def __init__(self, folder, name):
        self.name, self.file = name, Path(folder, f"{name.replace(' ', '_')}.jsonl")
        self.versions, self.scores, self.seconds = None, {}, {}  # the last two by (problem, seed)
        if self.file.exists():
            head, *runs = map(json.loads, self.file.read_text().split("\n")[:-1])  # less a line still being written
            if head["format"] != FORMAT:
                raise SystemExit(f"{self.file} has format {head['format']}, and this command reads {FORMAT}.")
            self.versions = head["versions"]
            for problem, seed, seconds, scores in runs:
                self.scores[problem, seed], self.seconds[problem, seed] = scores, seconds

    def claim(self, versions):
        """Makes ready to add runs of these versions. One file never mixes two."""
        if self.versions is None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.versions = versions
            self._append({"format": FORMAT, "versions": versions})
        elif self.versions != versions:
            raise SystemExit(
                f"{self.file} holds runs of {self.versions}, and the new ones are of {versions}. "
                "Choose another label, or delete that file."
            )

    def add(self, problem, seed, seconds, scores):
        self.scores[problem, seed] = scores = {name: float(f"{value:.4g}") for name, value in scores.items()}
        self.seconds[problem, seed] = seconds = round(seconds, 1)
        self._append([problem, seed, seconds, scores])

    def absorb(self, other):
        """Stores the runs that only `other` has, and says how many."""
        if new := sorted(other.scores.keys() - self.scores.keys()):
            self.claim(other.versions)
        for key in new:
            self.add(*key, other.seconds[key], other.scores[key])
        return len(new)

    def _append(self, line):
        with self.file.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


def known(folder, name):
    """The scores by (problem, seed), from the repository and from a working folder."""
    return Records(folder, name).scores | Records(STORED, name).scores
