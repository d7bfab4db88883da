"""Rolls a stored model out on shots that it never learned from, to set beside what really happened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from controlbo.models.dynamics.sequences import shot_traces
from controlbo.models.dynamics.shot_model import ShotModel
from experiments_db.queries.history import History
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.records import Array, Artifact


@dataclass(frozen=True)
class StateRollout:
    """One state in one shot, in the signal's own unit. A profile is the mean of its channels."""

    recorded: Array  # (T,), NaN in gaps
    mean: Array
    deviation: Array
    channels: int


@dataclass(frozen=True)
class HeldOutRollout:
    shot: Mapping[Any, Any]  # its row of the history
    time: Array  # (T,) in s
    states: dict[str, StateRollout]


@torch.no_grad()
def held_out_rollouts(history: History, stored: Artifact, count: int) -> list[HeldOutRollout]:
    """Up to `count` shots, evenly spaced among those on which the model was validated."""
    model = ShotModel.from_artifact(stored).cpu()
    layout, members = model.layout, list[Any](model.dynamics)
    trained = [(dataset, number) for dataset, numbers in stored.details["shots"].items() for number in numbers]
    unseen = set(trained[-stored.details["validation"]["shots"] :])
    shots = usable(history.frame(sorted({dataset for dataset, _ in unseen})))
    shots = shots[[who in unseen for who in zip(shots["dataset"], shots["shot"], strict=True)]]
    shots = shots.iloc[np.unique(np.linspace(0, len(shots) - 1, min(count, len(shots))).round().astype(int))]
    found = []
    for row, traces in shot_traces(history, shots, layout.states, layout.actuators):
        gridded = layout.gridded(traces)
        start = torch.from_numpy(layout.features([gridded], layout.states)[:, 0])
        actuators = torch.from_numpy(layout.features([gridded], layout.actuators)).nan_to_num()
        means, deviations = np.array([[x[0].numpy() for x in m.roll_out(start, actuators)] for m in members]).swapaxes(
            0, 1
        )
        mean, variance = means.mean(axis=0), (deviations**2).mean(axis=0) + means.var(axis=0)
        states = {}
        for name, columns in layout.columns(layout.states).items():
            if name in gridded:
                scaling = layout.scalings[name]
                back = np.linalg.pinv(scaling.basis).mean(axis=1)  # from features to the mean of the channels
                recorded = np.ma.masked_invalid(gridded[name].astype(float)).mean(axis=1).filled(np.nan)
                rollout = scaling.centre.mean() + mean[:, columns] @ back, np.sqrt(variance[:, columns] @ back**2)
                states[name] = StateRollout(recorded, *rollout, len(scaling.centre))
        found.append(HeldOutRollout(shots.iloc[row].to_dict(), np.arange(layout.steps) * layout.step, states))
    return found
