"""BILBO against its published form and its baselines, its declarations of infeasibility, and its speed.

python -m tests.benchmarks.bilevel [regret] [basins] [infeasibility] [speed] [--folder DIR] [--picture FILE] [--write]
"""

import argparse
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from controlbo import Campaign, Infeasible
from controlbo.evaluation.regret import regret_of
from tests.benchmarks.basins import Basins
from tests.benchmarks.publishing import Excerpt, StoredRuns, estimate, publish, table
from tests.bilevel_kit import PROBLEMS, SQUARE, answer, peak

METHODS = ["bilbo", "paper", "trustedrand", "nested"]
FIRST_SEED = 1000  # the method's settings were chosen on seeds below 100
SEEDS = {"Electricity market": 30, "Tokamak scenario": 30}
USUAL_SEEDS = 8
FEW_SEEDS = 4  # for the others on the test functions, but for the one that comes near in 10 dimensions
MEMBERS, OTHERS_MEMBERS, OBSERVED_MEMBERS = 40, 10, 20  # of the family of basins
LOST = 0.5  # of the optimum, which only the wrong side of a jump costs
# Height and width of the constraint's one peak, and the number of seeds.
PEAKS = {
    "Feasible on 4% of the square": (0.3, 0.2, 20),
    "Feasible on 0.7%": (0.2, 0.1, 40),
    "Infeasible by 0.1": (-0.1, 0.2, 20),
}


@contextmanager
def opened(text, seed=FIRST_SEED):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "campaign.toml"
        file.write_text(f"seed = {seed}\n{text}")
        with Campaign.open(file) as campaign:
            yield campaign


def stored(options, cell, seeds, make):
    return list(StoredRuns(options.folder, range(FIRST_SEED, FIRST_SEED + seeds)).of(cell, make))


def simulated(title, method, seed):
    text, queries = PROBLEMS[title]
    with opened(text, seed) as campaign:
        [run] = campaign.simulate([method], shots=queries, seeds=1)["methods"][method]["runs"]
    told = zip(run["parameters"], run["wanted"], run["outcomes"], strict=True)
    shots = [setting | {name: value} for setting, name, value in told]
    return {"regrets": run["regrets"], "recommendation": run["recommendation"], "shots": shots}


def recommendations(options, cell, runs, text_of):
    """A method's own. For the others than `bilbo`, also what `bilbo` recommends from their shots."""

    def weighed(seed):
        with opened(text_of(seed), seed) as campaign, tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(runs[seed - FIRST_SEED]["shots"]).to_csv(file := Path(folder) / "shots.csv", index=False)
            campaign.import_files([file])
            return {"recommendation": campaign.best().parameters}

    others = [] if cell[1] == "bilbo" else [stored(options, (*cell, "weighed"), len(runs), weighed)]
    return [[run["recommendation"] for run in own] for own in (runs, *others)]


def beside(ours, theirs):
    """Their mean, and its paired difference from ours."""
    return f"{np.mean(theirs):.2g} ({estimate(np.round(np.subtract(theirs, ours[: len(theirs)]), 9), '+.2g')})"


def seeds_of(title, method):
    close = method == "bilbo" or (method == "trustedrand" and "10 dimensions" in title)
    return SEEDS.get(title, USUAL_SEEDS if close else FEW_SEEDS)


def regret(options):
    rows, curves = {"regret": [], "leader_loss": []}, {}
    for title, (text, queries) in PROBLEMS.items():
        with opened(text) as campaign:
            judge = regret_of(campaign._config, campaign._config.adapter.truth(campaign._config))
        scores, curves[title] = [], {}
        for method in options.methods:
            runs = stored(options, (title, method), seeds_of(title, method), partial(simulated, title, method))
            curves[title][method] = np.array([run["regrets"] for run in runs])
            scores.append(list(map(judge.scores, recommendations(options, (title, method), runs, lambda _, t=text: t))))
        for key, own in rows.items():
            ours, *others = (min((getattr(score, key) for score in both), key=np.mean) for both in scores)
            own.append(
                [title, queries, len(ours), estimate(np.round(ours, 9), ".2g"), *(beside(ours, o) for o in others)]
            )
    headers = ["Problem", "Queries", "Seeds", *(f"`{name}`" for name in options.methods)]
    publish(
        "bilevel regret",
        table(headers, rows["regret"]),
        options.write,
        Excerpt(rows="continuous|10 dim|SMD6|market|Tokamak", without=["Seeds", "`paper`"]),
    )
    print(table(headers[:1] + headers[3:], [row[:1] + row[3:] for row in rows["leader_loss"]]), end="\n\n")
    if options.picture:
        draw(curves).savefig(options.picture, dpi=90)


def in_basins(method, seed):
    member = Basins(seed)
    functions = {name: lambda name=name, **at: float(member.evaluate(at)[name]) for name in "Ff"}
    with opened(f'{member.text}[method]\nkind = "{method}"', seed) as campaign:
        shots = [trial.parameters | trial.outcomes for trial in answer(campaign, functions, 100, seed, member.noise)]
        return {"recommendation": campaign.best().parameters, "shots": shots}


def observing_basins(method, seed):
    member, rng = Basins(seed), np.random.default_rng(seed)
    text = member.text.replace('1, level = "lower"', '1, level = "lower", observed = true')
    with opened(f'{text}[method]\nkind = "{method}"', seed) as campaign:
        for _ in range(30):
            trial = campaign.ask()
            told = member.replied(trial.parameters)
            campaign.tell(trial.id, told | {"F": told["F"] + member.noise * rng.normal()})
        return {"recommendation": campaign.best().parameters}


def basins(options):
    member = cache(Basins)

    def lost(settings):
        return np.array([member(seed).share_lost(setting) for seed, setting in enumerate(settings, FIRST_SEED)])

    def row(title, queries, shares, ours):
        mean = estimate(shares, ".1%") if ours is shares else f"{shares.mean():.1%}"
        gap = "" if ours is shares else estimate(shares - ours[: len(shares)], "+.1%")
        return [title, queries, mean, gap, f"{(shares > LOST).sum()} of {len(shares)}"]

    asked, observed = {}, {}
    for method in options.methods:
        cell, count = ("basins", method), MEMBERS if method == "bilbo" else OTHERS_MEMBERS
        runs = stored(options, cell, count, partial(in_basins, method))
        asked[method] = min(
            map(lost, recommendations(options, cell, runs, lambda seed: member(seed).text)), key=np.mean
        )
    for method in ("bilbo", "random"):
        runs = stored(options, ("observed basins", method), OBSERVED_MEMBERS, partial(observing_basins, method))
        observed[method] = lost([run["recommendation"] for run in runs])
    rows = [row(f"`{name}`", 100, shares, asked["bilbo"]) for name, shares in asked.items()]
    rows += [row(f"`{name}`, reply observed", 30, shares, observed["bilbo"]) for name, shares in observed.items()]
    headers = ["Method", "Queries", "Share of the optimum lost", "More than `bilbo`", "Lost over half"]
    publish("basins", table(headers, rows), options.write, Excerpt(rows="bilbo|random", without=["More than"]))


def draw(curves):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    styles = [("#0072B2", "-"), ("#CC79A7", "-."), ("#E69F00", "--"), ("#009E73", ":")]
    for axes, (title, methods) in zip(figure.subplots(2, 4).flat, curves.items(), strict=True):
        for (name, runs), (colour, dashes) in zip(methods.items(), styles, strict=True):
            low, middle, high = np.quantile(runs, [0.25, 0.5, 0.75], axis=0)
            steps = np.arange(1, len(middle) + 1)
            axes.plot(steps, middle, dashes, color=colour, label=name)
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
        axes.set(xlabel="queries", ylabel="regret", ylim=(-2e-4, None))
        axes.set_title(title, fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    figure.suptitle("Simulated. Median regret over seeds, with quartiles", x=0.01, ha="left")
    return figure


def declared_after(height, width, seed):
    """The queries before infeasibility was declared, or None if 80 went by."""
    with opened(SQUARE + 'G = { at_least = 0, level = "upper" }', seed) as campaign:
        try:
            answer(campaign, peak(height, width), 80, seed)
        except Infeasible:
            return {"queries": len(campaign.history())}
    return {"queries": None}


def infeasibility(options):
    rows = []
    for title, (*shape, seeds) in PEAKS.items():
        runs = stored(options, (title,), seeds, partial(declared_after, *shape))
        declared = [run["queries"] for run in runs if run["queries"]]
        rows.append([title, f"{len(declared)} of {seeds}", f"{min(declared)} to {max(declared)}" if declared else ""])
    print(table(["Constraint", "Declared infeasible", "After queries"], rows), end="\n\n")


def speed(_):
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.set_num_threads(1)
    rows = []
    for title in list(PROBLEMS)[:2]:
        with opened(PROBLEMS[title][0]) as campaign:
            start = time.perf_counter()
            trials = campaign.run(150)
            ours = time.perf_counter() - start
        start = time.perf_counter()
        for trial in trials:
            [name] = trial.wanted
            same = [earlier for earlier in trials[: trial.id] if earlier.wanted == [name]]
            x = torch.tensor([list(one.parameters.values()) for one in same], dtype=torch.float64)
            with warnings.catch_warnings(action="ignore"):
                model = SingleTaskGP(x, torch.tensor([[one.outcomes[name]] for one in same], dtype=torch.float64))
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        stock = time.perf_counter() - start
        rows.append([title, f"{ours:.1f} s", f"{stock:.1f} s", f"{ours / stock:.2f}"])
    headers = ["150 queries", "A stored campaign", "Only refitting `SingleTaskGP`", "Ratio"]
    print(table(headers, rows))


if __name__ == "__main__":
    parts = {"regret": regret, "basins": basins, "infeasibility": infeasibility, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--methods", nargs="+", default=METHODS, help="bilbo first")
    parser.add_argument("--folder", type=Path, default=tempfile.mkdtemp(), help="where runs are kept, to resume")
    parser.add_argument("--picture", type=Path, help="where to draw the curves of regret")
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given)
