"""BILBO against its baselines, its declarations of infeasibility, and its speed.

python -m tests.benchmarks.bilevel [regret] [infeasibility] [speed] [--workers 2] [--folder DIR] [--write]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from controlbo import Campaign, Infeasible
from controlbo.evaluation.fanout import Workers
from tests.benchmarks.publishing import RESULTS, publish, table
from tests.bilevel_kit import PROBLEMS, SQUARE, answer, peak

METHODS = ["bilbo", "trustedrand", "nested"]
FIRST_SEED = 100
# Height and width of the constraint's one peak.
PEAKS = {"Feasible on 4% of the square": (0.3, 0.2), "Feasible on 0.7%": (0.2, 0.1), "Infeasible by 0.1": (-0.1, 0.2)}


def opened(folder, name, text, seed=FIRST_SEED):
    file = Path(folder) / f"{name}.toml"
    file.write_text(f"seed = {seed}\n{text}")
    return Campaign.open(file)


def regret(options):
    rows, curves = [], {}
    for number, (title, (text, queries)) in enumerate(PROBLEMS.items()):
        with opened(options.folder, f"problem-{number}", text) as campaign:
            result = campaign.simulate(METHODS, shots=queries, seeds=options.seeds, workers=options.workers)
        curves[title] = {name: np.array([run["regrets"] for run in m["runs"]]) for name, m in result["methods"].items()}
        quartiles = [np.quantile(runs[:, -1], [0.5, 0.25, 0.75]).round(9) for runs in curves[title].values()]
        rows.append([title, queries, *("{:.2g} ({:.2g} to {:.2g})".format(*three) for three in quartiles)])
        print(rows[-1], flush=True)
    publish("bilevel regret", table(["Problem", "Queries", *(f"`{name}`" for name in METHODS)], rows), options.write)
    if options.write:
        draw(curves).savefig(RESULTS.with_name("bilevel-regret.png"), dpi=90)


def draw(curves):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    styles = [("#0072B2", "-"), ("#E69F00", "--"), ("#009E73", ":")]
    for axes, (title, methods) in zip(figure.subplots(2, 4).flat, curves.items(), strict=True):
        for (name, runs), (colour, dashes) in zip(methods.items(), styles, strict=True):
            low, middle, high = np.quantile(runs, [0.25, 0.5, 0.75], axis=0)
            steps = np.arange(1, len(middle) + 1)
            axes.plot(steps, middle, dashes, color=colour, label=name)
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
        axes.set(xlabel="queries", ylabel="regret", ylim=(-2e-4, None))
        axes.set_title(title, fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    figure.suptitle("Simulated. Median regret over seeds, with quartiles", x=0.01, ha="left")
    return figure


def declared_after(shape, seed):
    """The queries before infeasibility was declared, or None if 80 went by."""
    text = SQUARE + 'G = { at_least = 0, level = "upper" }'
    with tempfile.TemporaryDirectory() as folder, opened(folder, "peak", text, seed) as campaign:
        try:
            answer(campaign, peak(*shape), 80, seed)
        except Infeasible:
            return len(campaign.history())
    return None


def infeasibility(options):
    from tests.benchmarks.bilevel import declared_after  # under the name that workers can import

    rows = []
    for title, shape in PEAKS.items():
        runs = Workers(options.workers).map(declared_after, shape, range(FIRST_SEED, FIRST_SEED + 20))
        declared = [queries for _, queries in runs if queries]
        rows.append([title, f"{len(declared)} of 20", f"{min(declared)} to {max(declared)}" if declared else ""])
    publish("infeasibility", table(["Constraint", "Declared infeasible", "After queries"], rows), options.write)


def speed(options):
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.set_num_threads(1)
    rows = []
    for title in list(PROBLEMS)[:2]:
        with tempfile.TemporaryDirectory() as folder, opened(folder, "speed", PROBLEMS[title][0]) as campaign:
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
    publish("bilevel speed", table(headers, rows), options.write)


if __name__ == "__main__":
    parts = {"regret": regret, "infeasibility": infeasibility, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--folder", default=tempfile.mkdtemp(), help="where runs are kept, so that they resume")
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given)
