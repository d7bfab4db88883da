"""Real traces. A model learns from some runs, and predicts later ones or other groups from their settings."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from controlbo import Campaign
from tests.kit import DATA

HBTEP = """
clock = "ms"
[parameters]
oh0 = { low = -2.2, high = -0.9 }
oh1 = { low = -0.4, high = 1.2 }
vf0 = { low = -2.3, high = 0.7 }
vf1 = { low = -1.0, high = 3.5 }
[waveforms]
oh = [[0, "oh0"], [2.7, "oh1"]]
vf = [[0, "vf0"], [2.7, "vf1"]]
[outcomes]
life = { goal = "maximize", ceiling = CEILING, unit = "ms" }
[recorded]
time_unit = "ms"
[method.dynamics]
states = ["ip", "q", "mr", "lv", "spect", "sxrmid", "n1amp", "bpli"]
actuators = ["oh", "vf"]
"""
# For runs that keep one setting throughout, and have one state.
HELD = """
clock = "d"
[parameters]
{parameters}
[outcomes]
{outcome}
[recorded]
time_unit = "d"
[method.dynamics]
states = ["state"]
actuators = {names}
"""


class Split(NamedTuple):
    campaign: str
    archive: list[pd.DataFrame]
    later: pd.DataFrame  # the settings of the runs to predict, and what they gave
    outcome: str


def hbtep_traces():
    return pd.read_csv(DATA / "hbtep" / "traces.csv")


def hbtep(number, ceiling):
    """The first 70, 80 and so on to 160 shots, and the next 40."""
    shots, traces = pd.read_csv(DATA / "hbtep" / "shots.csv"), hbtep_traces()
    known, later = shots[: (count := 70 + 10 * (number % 10))], shots[count : count + 40]
    archive = [known, traces[traces["shot"].isin(known["shot"])]]
    return Split(HBTEP.replace("CEILING", str(ceiling)), archive, later, "life")


def _held(log, known, later, outcome):
    """`log` has a row per measurement, with the shot, the time, the state and then the settings."""
    names = list(log.columns[3:])
    parameters = "\n".join(f"{name} = {{ low = {log[name].min()}, high = {log[name].max()} }}" for name in names)
    text = HELD.format(parameters=parameters, outcome=f'result = {{ goal = "maximize", {outcome} }}', names=names)
    return Split(text, [log[known]], later, "result")


def _some_groups(groups, number, count):
    return groups.isin(np.random.default_rng(number).permutation(np.unique(groups))[:count])


def release(number):
    """The days until half of a drug is released. 22 of the 34 pairs of drug and polymer are known."""
    table = pd.read_csv(DATA / "release" / "Dataset_17_feat.csv", encoding="utf-8-sig")
    table = table.drop_duplicates(["Experimental_index", "Time"])
    settings = table.loc[:, "LA/GA":"Drug_LogP"].rename(columns=lambda name: "".join(filter(str.isalnum, name)))
    log = table[["Experimental_index", "Time", "Release"]].set_axis(["shot", "time", "state"], axis=1).join(settings)
    known = _some_groups(table["DP_Group"], number, 22)
    later = log[~known & (log["state"] >= 0.5)].groupby("shot").first().rename(columns={"time": "result"})
    return _held(log, known, later, 'log = true, event = { signal = "state", above = 0.5 }')


def concrete(number):
    """The strength at day 28. The first 63, 71 and so on to 135 mixes are known, and the next 39 are predicted."""
    table = pd.read_csv(DATA / "concrete" / "boxcrete_data.csv")
    parts = ["Material", "Cement", "Fly", "Slag", "Water", "HRWR (kg", "Fine", "Coarse", "Temp"]
    settings = {part.split()[0]: table[next(name for name in table if name.startswith(part))] for part in parts}
    shot = pd.factorize(table["Mix Name"])[0]
    log = pd.DataFrame({"shot": shot, "time": table["Time"], "state": table["Strength (Mean)"]} | settings).dropna()
    count = 63 + 8 * (number % 10)
    later = log[log["shot"].between(count, count + 38) & (log["time"] == 28)].rename(columns={"state": "result"})
    return _held(log, log["shot"] < count, later, 'final = { signal = "state" }')


def battery_log():
    folder = DATA / "batteries"
    table = pd.read_csv(folder / "NMC_data.csv").rename(columns={"cellNum": "shot", "t": "time", "qdis": "state"})
    table["group"] = table["cellID"].str.extract(r"G(\d+)").astype(int)
    rates = pd.read_csv(folder / "cycling_conditions_wo_DoD.csv").iloc[:, [0, 1, 3]]
    depths = pd.read_csv(folder / "empirical_DoD.csv").set_axis(["cellID", "depth"], axis=1)
    table = table.merge(rates.set_axis(["group", "charge", "discharge"], axis=1)).merge(depths)
    return table[["shot", "time", "state", "charge", "discharge", "depth", "group"]]


def batteries(number, days):
    """The days until a cell has 80% of its capacity. 30 of the 63 conditions are known, for so many `days`."""
    log = battery_log()
    known = _some_groups(log.pop("group"), number, 30)
    later = log[~known & (log["state"] < 0.8)].groupby("shot").first().rename(columns={"time": "result"})
    return _held(log, known & (log["time"] <= days), later, 'log = true, event = { signal = "state", below = 0.8 }')


SETS = {
    "HBT-EP, 5.5 ms": lambda number: hbtep(number, 5.5),
    "HBT-EP, 6.5 ms": lambda number: hbtep(number, 6.5),
    "HBT-EP, 7 ms": lambda number: hbtep(number, 7.0),
    "Drug release": release,
    "Concrete": concrete,
    "Batteries": lambda number: batteries(number, np.inf),
    "Batteries, cut at day 30": lambda number: batteries(number, 30),
}


def file_of(folder, name, method, seed):
    return folder / f"{name.replace('.', '')} {method} {seed}.toml"


def run(folder, name, method, seed):
    """Spearman's correlation of the predictions with the truth. Under a ceiling, also Brier scores of reaching it."""
    split, file = SETS[name](seed), file_of(folder, name, method, seed)
    file.write_text(f'seed = {seed}\n{split.campaign}\n[method]\nkind = "{method}"\n')
    with Campaign.open(file) as campaign:
        if not campaign.status()["datasets"]:
            files = [file.with_suffix(f".{i}.csv") for i in range(len(split.archive))]
            for table, path in zip(split.archive, files, strict=True):
                table.to_csv(path, index=False)
            campaign.import_files(files)
        if method != "gp" and not campaign.status()["model"]:
            campaign.train()
        predicted, truth = campaign.predict(split.later[list(campaign.problem.parameters)]), split.later[split.outcome]
        found = {"correlation": spearmanr(predicted[split.outcome], truth).statistic}
        if ceiling := campaign.problem.outcomes[split.outcome].ceiling:
            lasted, usual = truth >= ceiling, (split.archive[0][split.outcome] >= ceiling).mean()
            found["brier"] = ((predicted["success"] - lasted) ** 2).mean()
            found["brier_of_base_rate"] = ((usual - lasted) ** 2).mean()
    return found
