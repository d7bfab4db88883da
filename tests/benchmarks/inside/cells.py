"""Real batteries, replayed one cell after another on a budget of days, with and without stopping early."""

from itertools import product

import numpy as np
import pandas as pd

from controlbo import Campaign, InputError
from tests.benchmarks.multiscale import real

BUDGET = 2000  # cell-days
ORDERS = 200


def run(folder, seed):
    """The model knows 30 of the 63 conditions, and the cells of the others are on offer.

    A cell is stopped at the first check-up at which its forecast, `high` or `mean`, is below the best life so far.
    """
    split = real.batteries(seed, np.inf)
    file = folder / f"cells {seed}.toml"
    file.write_text(f'seed = {seed}\n{split.campaign}\n[method]\nkind = "multiscale"\n')
    log, cells = real.battery_log().drop(columns="group"), split.later
    with Campaign.open(file) as campaign:
        if not campaign.status()["model"]:
            split.archive[0].to_csv(file.with_suffix(".csv"), index=False)
            campaign.import_files(file.with_suffix(".csv"))
            campaign.train()
        checks = [_checks(campaign, log[log["shot"] == number], life) for number, life in cells["result"].items()]
        expected = campaign.predict(cells[list(campaign.problem.parameters)])["result"].to_numpy()
    lives, rng = cells["result"].to_numpy(), np.random.default_rng(seed)
    orders = {"random": [rng.permutation(len(lives)) for _ in range(ORDERS)], "ranked": [np.argsort(-expected)]}
    found = {"inside": float(np.mean(np.concatenate([own["inside"] for own in checks])))}
    for (name, some), rule in product(orders.items(), ("high", "mean")):
        whole, early = np.transpose([_days(order, lives, checks, rule) for order in some])
        days = {"whole": float(np.median(whole)), "early": float(np.median(np.minimum(early, 2 * BUDGET)))}
        found[f"{name} {rule}"] = days | {"missed": float(np.mean(early > BUDGET))}
    return found


def _checks(campaign, log, life):
    rows = []
    for now in log["time"][1:][lambda time: time < life]:
        try:
            said = campaign.forecast(log[log["time"] <= now].drop(columns="shot"))["outcomes"]["result"]
        except InputError:  # past the horizon, where a cell goes on
            break
        rows.append({"time": now, **said, "inside": said["low"] <= life <= said["high"]})
    return pd.DataFrame(rows, columns=["time", "mean", "high", "inside"]).astype(float)


def _days(order, lives, checks, rule):
    """Gives the days that it takes to finish the best cell that the budget reaches without stopping, in both ways."""
    spent = np.cumsum(lives[order])
    place = lives[order][: max((spent <= BUDGET).sum(), 1)].argmax()
    days = best = 0.0
    for cell in order:
        hopeless = checks[cell]["time"].to_numpy()[checks[cell][rule].to_numpy() < best]
        days += hopeless[0] if len(hopeless) else lives[cell]
        best = best if len(hopeless) else max(best, lives[cell])
        if best >= lives[order[place]]:
            return spent[place], days
    return spent[place], np.inf
