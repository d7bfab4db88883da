"""Real traces with an event: the lives of battery cells under conditions that the model has not seen."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from controlbo import Campaign
from tests.kit import DATA

KNOWN_CONDITIONS = 30
SETTINGS = ["charge", "discharge", "depth"]
CAMPAIGN = """
[parameters]
charge = { low = 0.5, high = 3.0 }
discharge = { low = 0.5, high = 3.0 }
depth = { low = 0.03, high = 1.0 }

[outcomes.life]
goal = "maximize"
log = true
event = { signal = "capacity", below = 0.8 }

[method]
kind = "KIND"

[method.dynamics]
states = ["capacity"]
actuators = ["charge", "discharge", "depth"]
"""


def cells():
    """A row per measurement. `time` is in days."""
    folder = DATA / "batteries"
    log = pd.read_csv(folder / "NMC_data.csv").rename(columns={"cellNum": "shot", "t": "time", "qdis": "capacity"})
    log["group"] = log["cellID"].str.extract(r"G(\d+)").astype(int)
    rates = pd.read_csv(folder / "cycling_conditions_wo_DoD.csv").iloc[:, [0, 1, 3]]
    depths = pd.read_csv(folder / "empirical_DoD.csv").set_axis(["cellID", "depth"], axis=1)
    log = log.merge(rates.set_axis(["group", "charge", "discharge"], axis=1)).merge(depths)
    return log[["shot", "group", "time", "capacity", *SETTINGS]]


def run(days, method, seed):
    """Spearman's correlation over the other conditions' cells, from an archive that is cut after some `days`."""
    log = cells()
    known = log["group"].isin(np.random.default_rng(seed).permutation(log["group"].unique())[:KNOWN_CONDITIONS])
    lives = log[~known & (log["capacity"] < 0.8)].groupby("shot").first()
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "cells.toml").write_text(f"seed = {seed}\n" + CAMPAIGN.replace("KIND", method))
        log[known & (log["time"] <= days)].drop(columns="group").to_csv(
            archive := file.with_suffix(".csv"), index=False
        )
        with Campaign.open(file) as campaign:
            campaign.import_files([archive])
            if method != "gp":
                campaign.train()
            predicted = campaign.predict(lives[SETTINGS])["life"]
    return {"correlation": spearmanr(predicted, lives["time"]).statistic}
