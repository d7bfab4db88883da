"""Numbers in words, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from controlbo.results import Comparison
from experiments_db.vocabulary.problem import Problem

# The scores of a comparison, each with its label and its format.
SCORES = {
    "leader_gets": ("leader's result", ".4g"),
    "success_rate": ("success", ".0%"),
    "feasible_rate": ("feasible", ".0%"),
    "mean_outcome": ("mean", ".3g"),
    "best_outcome": ("best", ".3g"),
    "cumulative_regret": ("regret", ".3g"),
    "median_regret": ("median regret", ".3g"),
    "regret": ("mean regret", ".3g"),
    "leader_loss": ("leader's loss", ".3g"),
    "log_error": ("log10 error", ".2f"),
    "return": ("return", ".5f"),
}


def as_chance(share: float) -> str:
    """A model is never certain."""
    return ">99%" if share > 0.99 else "<1%" if share < 0.01 else f"{share:.0%}"


def scores_shown(summary: Mapping[str, Any]) -> tuple[list[str], str]:
    """Which of a method's scores a table shows, and the one whose paired difference it shows."""
    shown = [key for key in SCORES if key in summary and not (key == "best_outcome" and "success_rate" in summary)]
    headline = ("log_error", "regret", "leader_gets", "cumulative_regret", "success_rate", "mean_outcome")
    bilevel = [key for key in shown if key in ("median_regret", "regret", "leader_loss")]
    return bilevel or shown, next(key for key in headline if key in shown)


def rounded(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def enough_digits(ends: Sequence[Any] | None, least: int = 3) -> int:
    """As many as tell the ends of an interval apart."""
    return next((n for n in range(least, 15) if not ends or rounded(ends[0], n) != rounded(ends[1], n)), least)


def spanned(value: float | None, ends: Sequence[Any] | None, style: str = "", least: int = 3) -> str:
    """A value with its interval, in a format's `style` or else with enough digits."""
    if value is None:
        return ""
    digits = enough_digits(ends, least)
    middle, *both = (format(x, style) if style else rounded(x, digits) for x in (value, *(ends or ())))
    return f"{middle} ({' to '.join(both)})" if both else middle


def counted(count: int, noun: str = "shot") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def score_table(result: Comparison) -> tuple[list[str], list[list[str]]]:
    """The headers and the rows that sum up a replay or a simulation."""
    shown, paired = scores_shown(result["methods"][result["paired_with"]])
    rows = []
    for name, method in result["methods"].items():
        gap = method.get("paired", {}).get(paired, {})
        cells = [spanned(method[key], method["intervals"].get(key), SCORES[key][1]) or "none" for key in shown]
        rows.append([name, *cells, spanned(gap.get("difference"), gap.get("interval"), "+" + SCORES[paired][1])])
    headers = [
        "method",
        *(SCORES[key][0] for key in shown),
        f"{SCORES[paired][0]} less that of {result['paired_with']}",
    ]
    return headers, rows


def seeds_behind(result: Comparison) -> str:
    seeds = len(result["methods"][result["paired_with"]]["runs"])
    return (
        counted(seeds, "seed")
        + ", 95% intervals" * (seeds > 1)
        + " from resampled pools" * bool(result.get("resampled"))
    )


def subject(result: Comparison, objective: str) -> str:
    """What a comparison scores, up to the words of its `extent`."""
    if result["scoring"] == "leader_gets":
        return f"{objective} at the recommendation, after"
    return "Regret after" if result["scoring"] == "regret" else f"{objective} over"


def extent(result: Comparison) -> str:
    if result["source"] == "replay":
        return f"{counted(result['steps'], 'pick')} from {counted(result['pool'])} of {result['dataset']}"
    if result["scoring"] == "log_error":
        return f"{counted(result['episodes'], 'simulated episode')} that training never saw"
    return f"{counted(result['shots'], 'simulated shot')} of the adapter {result['adapter']}"


def breaches(problem: Problem, shot: Any) -> str:
    """The critical bounds that one shot broke. `shot` has its columns of the history."""
    found = []
    for name in problem.critical:
        for side, bound in problem.outcomes[name].edges if name in shot else ():
            if side * ((value := float(shot[name].item())) - bound) < 0:
                found.append(f"{name} = {value:.6g} is {'below' if side > 0 else 'above'} its limit of {bound:g}")
    return " and ".join(found)
