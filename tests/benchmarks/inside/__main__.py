"""python -m tests.benchmarks.inside --work FOLDER [--write] [PART...]

Each finished run is kept in the folder, so any part can resume.
"""

from functools import partial
from itertools import product

import pandas as pd

from tests.benchmarks.inside import cells, cultures, disruptions, kills, speed
from tests.benchmarks.publishing import Excerpt, StoredRuns, estimate, run_parts, table
from tests.inside.kit import train

ORDERS = {"random": "At random", "ranked": "As the model ranks them"}
RULES = {"high": "life.high", "mean": "life"}
EXCERPTS = {
    "warned": Excerpt(rows="mean|from 80", without=["Without a plan"]),
    "stopped": Excerpt(rows="life.high", without=["Days", "Of the budget"]),
    "killed": None,
    "timed": None,
}


def warned(runs):
    rows, keys = [], ("forecast", "unplanned", "trees", "clock")
    for name, machine in disruptions.MACHINES.items():
        splits = machine().splits
        stored = StoredRuns(runs.folder, range(len(splits)))
        found = pd.DataFrame(stored.of((name,), partial(disruptions.run, runs.folder, name))).drop(columns="cell")
        titles = [f"{name}, from {count} shots" for count, _ in splits] + [f"{name}, mean"]
        for title, own in zip(titles, [*found.to_dict("records"), found.mean()], strict=True):
            rows.append([title, *(f"{own[key]:.3f}" for key in keys), f"{own['states']:.0%}", f"{own['life']:.0%}"])
    headers = ["", "AUC", "Without a plan", "Boosted trees", "The clock", "States inside", "Lives inside"]
    return table(headers, rows)


def stopped(runs):
    found, rows = list(runs.of(("cells",), partial(cells.run, runs.folder))), []
    for (order, title), (rule, name) in product(ORDERS.items(), RULES.items()):
        own = pd.DataFrame([run[f"{order} {rule}"] for run in found])
        days = [estimate(own[key], ".0f") for key in ("whole", "early")]
        ratios = [estimate(own["early"] / whole, ".2f") for whole in (cells.BUDGET, own["whole"])]
        rows.append([title, f"`{name} < life.best`", *days, *ratios, f"{own['missed'].mean():.0%}"])
    inside = estimate([100 * run["inside"] for run in found], ".0f")
    headers = ["Cells are taken", "Stop if", "Days, whole", "Days, stopping", "Of the budget", "Of whole", "Missed"]
    return f"{table(headers, rows)}\n\nThe intervals held {inside}% of the lives."


def replanned(runs):
    found = pd.DataFrame(runs.of(("culture",), partial(cultures.run, runs.folder)))
    alone, steered, inside = (estimate(100 * found[key], ".0f") for key in ("violations alone", "violations", "inside"))
    cost = estimate(100 * (1 - found["titre"] / found["titre alone"]), ".1f")
    return (
        f"Left alone, {alone}% of the batches pass the limit, and replanned {steered}%. That costs {cost}% of the "
        f"titre. The intervals held {inside}% of the outcomes."
    )


def killed(runs):
    def run(seed):
        (folder := runs.folder / f"kills {seed}").mkdir()
        train(folder)
        return kills.run(folder, 50, seed)

    found = pd.DataFrame(StoredRuns(runs.folder, runs.seeds[:2]).of(("kills",), run))
    faults = [fault for own in found["faults"] for fault in own]
    return (
        f"In {found['kills'].sum()} kills, over {found['shots'].sum()} shots with {found['orders'].sum()} orders, "
        f"the check found {len(faults)} faults. {'. '.join(faults)}"
    ).strip()


def timed(runs):
    own = speed.run(runs.folder, runs.seeds[0])
    exported = own["exported"]
    return (
        f"A warm `forecast` takes {1000 * own['forecast']:.0f} ms, which is {own['forecast'] / own['ask']:.2f} of an "
        f"`ask`. In onnxruntime, the exported step takes {1e6 * exported:.0f} µs. That is "
        f"{exported / own['trained']:.2f} of the time of the model's torch modules, and {exported / own['torch']:.2f} "
        f"of that of the stacked torch module that was exported. Over a whole shot, the two differ by at most "
        f"{own['gap']:.0e}."
    )


if __name__ == "__main__":
    run_parts("inside", (warned, stopped, replanned, killed, timed), 6, __doc__, EXCERPTS)
