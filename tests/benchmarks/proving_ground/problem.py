"""What a suite is made of: problems that give scores, and tables that show them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tests.benchmarks.publishing import Excerpt

CONTROLBO = "controlbo"
CHANCE = "chance"
WORK_ROUND = "work-round"

TUNING = ("tuning",)  # may be used to choose defaults
HELD_OUT = ("held_out",)  # is only reported


@dataclass(frozen=True)
class Problem:
    """Runs are stored under `name`, so a problem that changes needs a new name, or its stored runs deleted."""

    name: str
    halves: Sequence[str]
    run: Callable[[str, int], dict[str, float]]  # (contestant, seed) -> scores by name
    peers: Mapping[str, int]  # how many seeds of each are stored
    baseline: "Problem | None" = None  # the same problem with no history
    needs_data: bool = False


@dataclass(frozen=True)
class Table:
    """One score, with a row for each of `problems`, or several scores of one problem, with a row for each."""

    name: str | None  # of its block in docs/results.md. A table without one is only printed
    title: str
    scores: Sequence[str]
    problems: Sequence[Problem]
    style: str = ".2f"
    median: bool = False  # for a positive score that spans decades: it is compared by ratios
    note: Callable[[], str] | None = field(default=None, compare=False)
    excerpt: Excerpt | None = None
