"""A culture with a trained model, as a lab or as a machine."""

import json
import sys
from pathlib import Path

import numpy as np

from controlbo import Campaign
from tests.benchmarks.multiscale.culture import EXAMPLE, MODEL

VIGOUR = 0.05
CULTURE = EXAMPLE.read_text() + "effort = 0.4\nwidth = 32\nmembers = 2\n"
GREEDY = {f"feed_{i}": value for i, value in enumerate([1, 1, 1.5, 3.5, 4, 4, 4, 4])}  # its lactate reaches 4 g/L
MODEST = {f"feed_{i}": value for i, value in enumerate([0, 0, 0, 1, 1, 1, 1, 1])}


def train(folder):
    rng = np.random.default_rng(0)
    MODEL["logged"](MODEL["grow"](MODEL["step_feeds"](rng), rng, VIGOUR), rng).to_csv(folder / "old.csv", index=False)
    (folder / "campaign.toml").write_text(CULTURE)
    with Campaign.open(folder / "campaign.toml") as campaign:
        campaign.import_files(folder / "old.csv")
        campaign.train()


def batch(trial, until=np.inf, luck=1):
    log = MODEL["batch"](trial.waveforms["feed"], luck, VIGOUR)
    return log[log["time"] <= until]


def reactor(how="obey", wait=60, hours=(72,)):
    """Gives the table of a program that streams."""
    command = [sys.executable, str(Path(__file__).with_name("reactor.py")), how, str(wait), *map(str, hours)]
    return f'[adapter]\nkind = "command"\nrun = {json.dumps(command)}\n'


def machine_log(folder):
    file = folder / "machine.log"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
