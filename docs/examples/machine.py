"""A made-up tokamak that stands in for yours in docs/tutorials/run-day.md. It predicts no real machine.

python machine.py archive               writes archive.csv, with the signals of 500 past shots
python machine.py fire trial.json 7001  takes a shot as `ask --json` has proposed it, and writes 7001.csv
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

STEP = 0.05  # s
TIME = np.arange(0, 3.5, STEP).round(2)  # the digitiser runs on after the plasma


def lagged(signal, seconds):
    return pd.Series(signal).ewm(alpha=STEP / seconds, adjust=False).mean().to_numpy()


def signals(waveforms, rng):
    """Pressure drives the mode and ECH holds it back, but ECH into a cold plasma raises impurities."""
    pech, pinj = (np.interp(TIME, *np.transpose(waveforms[name])) for name in ("pech", "pinj"))
    beta = lagged(0.35 * pinj, 0.25) * rng.normal(1, 0.02)
    impurities = np.cumsum(pech * np.clip(1.8 - beta, 0, 1)) * STEP
    rate = 0.4 * np.exp(2.2 * (beta - 2.2) - 1.1 * lagged(pech, 0.15) + 2 * impurities)  # of modes, per second
    torn = np.maximum.accumulate(rng.random(len(TIME)) < rate * STEP)
    plasma = (rng.uniform(1, 3) if rng.random() < 0.03 else 3.2) > TIME  # a few shots are lost for other reasons
    pickup = TIME < 0.2
    clean = {
        "ip": 1.2 * plasma,
        "beta": beta * plasma,
        "prad": impurities * plasma,
        "n1rms": 20 * (torn * plasma | pickup),
    }
    noisy = {name: values + rng.normal(0, 0.02, len(TIME)) for name, values in clean.items()}
    return pd.DataFrame({"time": TIME, **noisy, "pech": pech, "pinj": pinj}).round(3)


def past_shot(rng):
    on, power, beams, ramp = rng.uniform([0.2, 0, 4, 3], [2.5, 3, 10, 12])
    return signals({"pech": [[on, 0], [on, power]], "pinj": [[0.5, 2], [0.5 + (beams - 2) / ramp, beams]]}, rng)


class Plant:
    """The same machine for `controlbo simulate`."""

    simulated = True

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def run(self, trial):
        return {"outcomes": {}, "traces": signals(trial.waveforms, self.rng).to_dict("list")}


if __name__ == "__main__":
    if sys.argv[1] == "archive":
        shots = [past_shot(np.random.default_rng(number)).assign(shot=number) for number in range(6501, 7001)]
        pd.concat(shots).to_csv("archive.csv", index=False)
    else:
        trial, number = json.loads(Path(sys.argv[2]).read_text()), int(sys.argv[3])
        signals(trial["waveforms"], np.random.default_rng(number)).to_csv(f"{number}.csv", index=False)
