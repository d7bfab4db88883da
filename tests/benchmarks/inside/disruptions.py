"""Warnings of a disruption on real shots, forward in time, beside boosted trees and the clock alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from controlbo import Campaign
from tests.benchmarks.multiscale import real
from tests.kit import DATA

CMOD = """
clock = "ms"
[parameters]
ip = { low = 0.3, high = 1.3 }
[outcomes]
life = { goal = "maximize", ceiling = 2000, unit = "ms" }
[recorded]
time_unit = "ms"
[method.dynamics]
states = ["n_e", "li", "Wmhd", "kappa"]
actuators = ["ip"]
"""


class Machine(NamedTuple):
    campaign: str
    shots: pd.DataFrame  # in order of time, with `life`, and `life.at_least` where some did not disrupt
    traces: pd.DataFrame
    within: float  # ms
    stride: int  # samples from one forecast to the next
    splits: list[tuple[int, int]]  # the shots that are known, and the end of those that follow


def hbtep():
    shots = pd.read_csv(DATA / "hbtep" / "shots.csv")
    splits = [(80, 120), (120, 160), (160, 200)]
    return Machine(real.HBTEP.replace("CEILING", "7.5"), shots, real.hbtep_traces(), 1.0, 3, splits)


def cmod():
    """Samples crowd before a disruption, which would give it away, so each shot is put on steps of 20 ms."""
    raw = pd.read_csv(DATA / "cmod100" / "raw.csv").sort_values(["shot", "time"])
    raw = raw.assign(ip=raw["ip"].abs() / 1e6, n_e=raw["n_e"] / 1e20, Wmhd=raw["Wmhd"] / 1e5)
    shots, traces = [], []
    for number, own in raw.groupby("shot"):
        time = 1000 * (own["time"] - own["time"].iloc[0]).to_numpy()
        life = (
            np.nanmedian(time + 1000 * own["time_until_disrupt"]) if own["time_until_disrupt"].notna().any() else None
        )
        shots.append({"shot": number, "life": life or time[-1], "life.at_least": life is None})
        grid = np.arange(0, min(life or np.inf, time[-1]), 20.0)
        rows = own.iloc[np.searchsorted(time, grid + 0.01) - 1]
        traces.append(rows[["shot", "ip", "n_e", "li", "Wmhd", "kappa"]].assign(time=grid))
    traces = pd.concat(traces, ignore_index=True).replace([np.inf, -np.inf], np.nan)
    return Machine(CMOD, pd.DataFrame(shots), traces, 100.0, 3, [(50, 75), (75, 100)])


MACHINES = {"HBT-EP": hbtep, "C-Mod": cmod}


def labelled(machine, ceiling):
    """Gives each sample whose next `within` is known, with the features that an expert would give the trees."""
    signals = machine.traces.drop(columns=["shot", "time"])
    by_shot = signals.groupby(machine.traces["shot"])
    trends = [(signals - by_shot.shift(lag)).add_suffix(f" {lag}") for lag in (1, 3, 10)]
    rows = pd.concat([machine.traces, *trends], axis=1)
    shots = machine.shots.set_index("shot").reindex(rows["shot"], columns=["life", "life.at_least"])
    left = shots["life"].to_numpy() - rows["time"]
    rows["soon"] = (left <= machine.within) & shots["life.at_least"].ne(True).to_numpy()
    return rows[(left > 0) & (rows["soon"] | (left > machine.within)) & (rows["time"] <= ceiling - machine.within)]


def run(folder, name, split):
    machine = MACHINES[name]()
    count, end = machine.splits[split]
    known, later = machine.shots[:count], machine.shots[count:end]
    file = folder / f"{name} {count}.toml"
    file.write_text(f'seed = {split}\n{machine.campaign}\n[method]\nkind = "multiscale"\n')
    with Campaign.open(file) as campaign:
        if not campaign.status()["model"]:
            files = [file.with_suffix(f".{i}.csv") for i in range(2)]
            known.to_csv(files[0], index=False)
            machine.traces[machine.traces["shot"].isin(known["shot"])].to_csv(files[1], index=False)
            campaign.import_files(files)
            campaign.train()
        ceiling = campaign.problem.outcomes["life"].ceiling
        rows = labelled(machine, ceiling)
        asked = rows[rows["shot"].isin(later["shot"]) & (rows.groupby("shot").cumcount() % machine.stride == 1)]
        found = pd.DataFrame(_forecasts(campaign, machine, later, asked, ceiling))

    past, features = rows[rows["shot"].isin(known["shot"])], rows.columns.drop(["shot", "soon"])
    trees = HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, max_iter=200, early_stopping=False)
    by_trees = trees.fit(past[features], past["soon"]).predict_proba(asked[features])[:, 1]
    clock = HistGradientBoostingClassifier(max_depth=2, early_stopping=False).fit(past[["time"]], past["soon"])
    by_clock = max(
        roc_auc_score(asked["soon"], one) for one in (asked["time"], clock.predict_proba(asked[["time"]])[:, 1])
    )
    return {
        "forecast": roc_auc_score(asked["soon"], found["event"]),
        "unplanned": roc_auc_score(asked["soon"], found["unplanned"]),
        "trees": roc_auc_score(asked["soon"], by_trees),
        "clock": by_clock,
        "life": found["life"].mean(),
        "states": found["inside"].sum() / found["samples"].sum(),
    }


def _forecasts(campaign, machine, later, asked, ceiling):
    """A life that was cut short counts for the intervals only where it reached the ceiling."""
    for _, shot in later.iterrows():
        whole = machine.traces[machine.traces["shot"] == shot["shot"]].drop(columns="shot")
        plan = {name: shot[name] for name in campaign.problem.parameters if name in shot}
        for now in asked.loc[asked["shot"] == shot["shot"], "time"]:
            seen = whole[whole["time"] <= now]
            said = campaign.forecast(seen, parameters=plan, within=machine.within)
            alone = campaign.forecast(seen, within=machine.within) if plan else said
            life, truth, inside = said["outcomes"]["life"], min(shot["life"], ceiling), []
            for name, own in said["states"].items():
                values = np.interp(own["time"], whole["time"], whole[name], right=np.nan)
                inside += ((own["low"] <= values) & (values <= own["high"]))[np.isfinite(values)].tolist()
            settled = shot.get("life.at_least") is not True or truth == ceiling
            yield {
                "event": said["events"]["life"],
                "unplanned": alone["events"]["life"],
                "life": float(life["low"] <= truth <= life["high"]) if settled else np.nan,
                "inside": sum(inside),
                "samples": len(inside),
            }
