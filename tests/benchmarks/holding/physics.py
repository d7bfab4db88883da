"""A line with an exact model, in which the offset of each knob is an unknown that drifts."""

import warnings

import numpy as np

from controlbo import Campaign
from tests.benchmarks.holding.lines import Line

REACH = 4  # widths, by which an offset may be off at most


def covered(path, seed):
    """Gives the share of shots at which an offset's 90% interval held the truth, and the beam that was kept."""
    line = Line(2, path, seed, shots=120)
    offsets = line.optimum @ line.axes.T / line.width
    unknowns = {f"offset{i}": {"low": -REACH, "high": REACH, "drift": True} for i in range(2)}

    def model(shots):
        away = shots[line.names].to_numpy() - line.start - line.width * shots[list(unknowns)].to_numpy()
        return 100 * np.exp(-(np.linalg.solve(line.axes, away.T) ** 2).sum(axis=0) / 2)

    ranges = {
        n: {"low": x - REACH * line.width, "high": x + REACH * line.width, "start": x}
        for n, x in zip(line.names, line.start.tolist(), strict=True)
    }
    method, held = {"kind": "multiscale", "aim": "hold", "prior": model, "unknowns": unknowns}, []
    with (
        Campaign(parameters=ranges, outcomes={"beam": "maximize"}, method=method, seed=seed) as campaign,
        warnings.catch_warnings(action="ignore"),
    ):
        for truth in offsets:
            trial = campaign.ask()
            said = trial.prediction.get("unknowns", {})
            held += [one["low"] <= value <= one["high"] for one, value in zip(said.values(), truth, strict=False)]
            campaign.tell(trial, line.at(trial.parameters)["beam"])
    return {"held": 100 * float(np.mean(held)), "beam": line.scores()["beam"]}
