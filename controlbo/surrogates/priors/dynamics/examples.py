"""Rolls a stored model out on some of the latest shots, to set beside what really happened."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from controlbo.surrogates.priors.dynamics.archive import candidate_shots
from controlbo.surrogates.priors.dynamics.sequences import shot_traces
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.stored import StoredModel
from experiments_db.queries.history import History
from experiments_db.vocabulary.records import Array

LATEST = 40  # shots, among which the examples are sought


@dataclass(frozen=True)
class StateRollout:
    """One state in one shot, in the signal's own unit. A profile is the mean of its channels."""

    recorded: Array  # (T,), NaN in gaps
    mean: Array
    deviation: Array
    channels: int


@dataclass(frozen=True)
class ExampleRollout:
    dataset: str
    shot: int
    event: float  # s: when the shot had its first, or NaN
    time: Array  # (T,) in s
    states: dict[str, StateRollout]


def example_rollouts(
    history: History, stored: StoredModel, campaign: str, count: int
) -> tuple[list[ExampleRollout], bool]:
    """Of the latest `count` shots that the model has never seen, or else of its latest. Also says which they are."""
    known, dynamics = set(stored.shots), stored.dynamics
    if stored.format == 1:
        known -= set(stored.shots[-stored.details["validation"]["shots"] :])
    shots = candidate_shots(history, list(stored.details["shots"]), campaign).iloc[-LATEST:]
    traced = [row for row, _ in shot_traces(history, shots, dynamics.states, dynamics.actuators)]
    unseen = [row for row in traced if (shots["dataset"].iat[row], shots["shot"].iat[row]) not in known]
    return rollouts_of(history, stored, shots.iloc[sorted(unseen or traced)[-count:]]), bool(unseen)


def rollouts_of(history: History, stored: StoredModel, shots: pd.DataFrame) -> list[ExampleRollout]:
    """Rolls out those of some rows of the history that have a state and every actuator."""
    model, found = ShotModel.from_stored(stored), []
    layout = model.layout
    hazards = [one for one in stored.targets if one.way == "hazard" and one.name in history.problem.outcomes]
    for row, traces in sorted(shot_traces(history, shots, layout.states, layout.actuators)):
        gridded, shot = layout.gridded(traces), shots.iloc[row]
        start, actuators = layout.openings([traces])
        rollouts = np.array([model.roll_out(member, start, actuators) for member in range(len(model.dynamics))])
        means, deviations = rollouts[:, 0, 0], rollouts[:, 1, 0]
        mean, variance = means.mean(axis=0), (deviations**2).mean(axis=0) + means.var(axis=0)
        states = {}
        for name, columns in layout.columns(layout.states).items():
            if name in gridded:
                scaling = layout.scalings[name]
                recorded = np.ma.masked_invalid(gridded[name].astype(float)).mean(axis=1).filled(np.nan)
                rollout = scaling.mean_of_channels(mean[:, columns], np.sqrt(variance[:, columns]))
                states[name] = StateRollout(recorded, *rollout, len(scaling.centre))
        event = min((shot[one.name] / one.outcome.per_second for one in hazards), default=np.nan)
        time = np.arange(layout.steps) * layout.step
        found.append(ExampleRollout(shot["dataset"], int(shot["shot"]), event, time, states))
    return found
