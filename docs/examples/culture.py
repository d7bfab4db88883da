"""A simulated fed-batch culture, with Monod growth and overflow to lactate. It predicts no real cell line.

`python culture.py` writes old_batches.csv: 100 batches, in each of which the feed was turned on once and left.
"""

import numpy as np
import pandas as pd

HOURS = np.arange(0, 241, 6)
STATES = ["cells", "glucose", "lactate", "titre"]  # g/L
STEP = 0.25  # h
SUGAR = 150.0  # g/L, in the feed
NOISE = 0.02  # of a reading


def grow(feed, rng=None, vigour=0.0):
    """Gives each signal (batches, hours) for `feed(hour)` in mL/h, one per batch.

    With `rng`, the inoculum varies, and so does the growth rate, by the share `vigour`.
    """
    ones = np.ones_like(feed(0.0))
    cells = 0.2 * ones * (1 if rng is None else rng.lognormal(0, 0.05, len(ones)))
    fastest = 0.035 * (rng.lognormal(0, vigour, len(ones)) if rng and vigour else 1)
    state, volume, course = np.array([cells, 5 * ones, 0.1 * ones, 0 * ones]), 2.0, []
    for hour in np.arange(0, HOURS[-1] + STEP, STEP):
        if hour in HOURS:
            course.append(state)
        cells, glucose, lactate, _ = state
        fed, excess = glucose / (0.5 + glucose), glucose / (8 + glucose)
        growth = fastest * fed / (1 + lactate / 6)
        death = 0.002 + 0.015 * (1 - fed) + 0.0003 * lactate**2
        uptake = growth / 0.5 + 0.01 * fed + 0.03 * excess
        overflow = 0.5 * uptake * excess - 0.012 * (1 - excess) * lactate / (1 + lactate)
        dilution = feed(hour) / 1000 / volume
        change = cells * np.array([growth - death, -uptake, overflow, 0.008 * fed]) - dilution * state
        change[1] += dilution * SUGAR
        state = np.maximum(state + STEP * change, 0)
        volume = volume + STEP * feed(hour) / 1000
    fed = {"feed": np.transpose([feed(hour) for hour in HOURS])}
    return dict(zip(STATES, np.transpose(course, (1, 2, 0)), strict=True)) | fed


def step_feeds(rng, count=100):
    start, rate = rng.uniform(0, 150, count), rng.uniform(0.3, 4, count)
    return lambda hour: rate * (hour >= start)


def logged(signals, rng):
    """Gives a row per sample, as the instruments read it."""
    batches = np.arange(len(signals["feed"]))
    log = pd.DataFrame({"shot": np.repeat(batches + 1, len(HOURS)), "time": np.tile(HOURS, len(batches))})
    for name, values in signals.items():
        log[name] = values.ravel() * (rng.normal(1, NOISE, values.size) if name in STATES else 1)
    return log.round(4)


def batch(points, seed=None, vigour=0.0):
    """Runs one batch with a feed of [seconds, mL/h] `points`, as a trial has them, and gives its log."""
    rng, (seconds, rates) = np.random.default_rng(seed), np.transpose(points)
    return logged(grow(lambda hour: np.interp([3600 * hour], seconds, rates), rng, vigour), rng).drop(columns="shot")


class Fermenter:
    """The culture as a machine that streams. A batch's seed decides its luck, so a new feed changes only its future."""

    simulated = True

    def __init__(self, seed=0, vigour=0.0):
        self.seed, self.vigour = seed, vigour

    def start(self, trial):
        self.luck, self.now, self.end = [self.seed, trial.id], 0.0, np.inf
        self.steer(trial)

    def steer(self, trial):
        self.log = batch(trial.waveforms["feed"], self.luck, self.vigour)
        self.log["time"] *= 3600

    def abort(self):
        self.end = self.now

    def read(self, until):
        self.now = max(self.now, 6 * 3600 * np.ceil(until / (6 * 3600)))
        return self._traces(self.now) if self.now < self.log["time"].max() else None

    def result(self):
        return {"traces": self._traces(self.end)}

    def _traces(self, until):
        return self.log[self.log["time"] <= until].to_dict("list")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    logged(grow(step_feeds(rng), rng), rng).to_csv("old_batches.csv", index=False)
