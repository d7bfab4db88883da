"""Runs of controlbo on a line."""

import resource
import time
import warnings

import numpy as np

from controlbo import Campaign, ControlboError
from tests.benchmarks.holding.lines import MOST_LOSS, Line


def campaign_on(line, aim="hold", critical=True, seed=0, **keywords):
    return Campaign(
        parameters={
            name: {"low": 0, "high": 1, "start": float(x)} for name, x in zip(line.names, line.start, strict=True)
        },
        outcomes={"beam": "maximize"} | ({"loss": {"at_most": MOST_LOSS, "critical": True}} if critical else {}),
        method={"aim": aim},
        seed=seed,
        **keywords,
    )


def controlbo(line, aim="hold", critical=True, seed=0):
    """A run that stops counts as no beam from there on."""
    with campaign_on(line, aim, critical, seed) as campaign, warnings.catch_warnings(action="ignore"):
        try:
            campaign.optimize(line.at, len(line.optimum), max_violations=len(line.optimum))
        except ControlboError as error:
            stopped = str(error)
            line.true += [0.0] * (len(line.optimum) - len(line.true))
            return line.scores() | {"stopped": stopped}
    return line.scores()


def lasting(folder, seed, shots=10_000):
    """One run on SQLite, with its journal. A turn's time is the mean over the 300 around it, or the last."""
    line, clock = Line(3, "sine", seed, shots), []

    def measure(setting):
        clock.append(time.process_time())
        return line.at(setting)

    with campaign_on(line, database=folder / f"lasting {seed}.db") as campaign:
        campaign.optimize(measure, shots, max_violations=shots)
    turns, memory = np.diff(clock), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return line.scores() | {"early": turns[350:650].mean(), "late": turns[-300:].mean(), "memory": memory}
