"""Bilevel campaign files that the tests and the benchmarks share."""

import numpy as np

from tests.kit import ROOT

GOALS = 'F = { goal = "minimize", level = "upper" }\nf = { goal = "minimize", level = "lower" }\n'


def campaign(problem, upper, lower, constraints=()):
    """`upper` and `lower` give (low, high) or (low, high, step) by name."""
    lines = ["[parameters]"]
    for level, ranges in (("upper", upper), ("lower", lower)):
        for name, numbers in ranges.items():
            keys = ", ".join(f"{key} = {number}" for key, number in zip(("low", "high", "step"), numbers, strict=False))
            lines.append(f'{name} = {{ {keys}, level = "{level}" }}')
    rules = [f'{name} = {{ at_least = 0, level = "{"upper" if "G" in name else "lower"}" }}' for name in constraints]
    return "\n".join([*lines, "[outcomes]", GOALS, *rules, "[adapter]", 'kind = "bilevel"', f'problem = "{problem}"\n'])


def several(letter, count, span):
    return {f"{letter}{i + 1}": span for i in range(count)}


WIDE, SMALL, HUNDRED = (-5, 10), (-1, 2, 0.5), (0, 0.99999999, 0.01010101)
# By title: the campaign file, and the queries that it gets.
PROBLEMS = {
    "Branin + Goldstein-Price, 100 x 100": (campaign("branin_goldstein", {"x": HUNDRED}, {"z": HUNDRED}), 150),
    "Branin + Goldstein-Price, continuous": (campaign("branin_goldstein", {"x": (0, 1)}, {"z": (0, 1)}), 150),
    "SMD2 trimmed": (campaign("smd2", {"a": WIDE, "b": (-5, 1)}, several("c", 2, WIDE) | {"d": (0.25, 2.5)}), 200),
    "SMD2 trimmed, 10 dimensions": (
        campaign(
            "smd2",
            several("a", 3, WIDE) | several("b", 2, (-5, 1)),
            several("c", 3, WIDE) | several("d", 2, (0.25, 2.5)),
        ),
        400,
    ),
    "SMD6": (campaign("smd6", {"a": WIDE, "b": WIDE}, several("c", 2, WIDE) | {"d": WIDE}), 200),
    "SMD12, 7 x 5 x 7 x 7 x 7": (
        campaign(
            "smd12",
            {"a": SMALL, "b": (-1, 1, 0.5)},
            several("c", 2, SMALL) | {"d": (-0.785388, 0.785388, 0.261796)},
            ["G1", "G2", "G3", "g1", "g2", "g3"],
        ),
        300,
    ),
    "Electricity market": ((ROOT / "docs/examples/market.toml").read_text(), 150),
    "Tokamak scenario": ((ROOT / "docs/examples/scenario.toml").read_text(), 150),
}

SQUARE = """
[parameters]
x = { low = 0, high = 1, level = "upper" }
z = { low = 0, high = 1, level = "lower" }
[outcomes]
F = { goal = "maximize", level = "upper" }
f = { goal = "maximize", level = "lower" }
"""


def answer(campaign, functions, queries, seed=0, noise=0.01):
    """Asks, and tells the one wanted outcome. `functions` holds one per outcome."""
    rng, trials = np.random.default_rng(seed), []
    for _ in range(queries):
        trial = campaign.ask()
        [name] = trial.wanted
        trials.append(campaign.tell(trial.id, {name: functions[name](**trial.parameters) + noise * rng.normal()}))
    return trials


def peak(height, width):
    """A constraint G >= 0 that can be met, near (0.8, 0.3), only if `height` is above 0."""
    return {
        "F": lambda x, z: -((x - 0.4) ** 2) - z,
        "f": lambda x, z: -((z - 0.3) ** 2),
        "G": lambda x, z: height - 1 + np.exp(-((x - 0.8) ** 2 + (z - 0.3) ** 2) / width**2),
    }
