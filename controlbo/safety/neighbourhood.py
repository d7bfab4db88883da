"""Tells the model of a safe search at what scale to look, and which constraints each single shot must keep."""

import numpy as np
import pandas as pd

from controlbo.safety.commanded import IMPORTED, CommandedShots
from controlbo.safety.restarts import since_restart
from controlbo.safety.trust_region import extent
from controlbo.space.coordinates import Commanded, Neighbourhood, Space
from controlbo.surrogates.training_data import FORGOTTEN_TOGETHER, TrainingData

STRIDE = 4  # widths beyond its shots, at which a critical constraint's margin counts as one standard deviation


def training_data(
    space: Space, history: pd.DataFrame, quiet: bool = False, latest: int | None = None, local: bool = False
) -> TrainingData:
    """Gives the history for a model. Under critical constraints, or if `local`, it zooms in on the safe shots.

    Trials from before a restart are a dataset of their own, which counts as far as the later ones bear it out. Only
    about the `latest` shots count.
    """
    problem = space.problem
    if not (problem.critical or local):
        return TrainingData.of(space, history, quiet=quiet).forgetting(latest)
    shots = CommandedShots.of(space, history)
    present = since_restart(space, shots, problem.start) if problem.critical else np.ones(len(shots), bool)
    safe = Commanded(shots.unit[present & shots.met & ~shots.interventions()])
    if latest and len(safe) > 2 * FORGOTTEN_TOGETHER:  # a scale that stays for a while saves fits
        safe = Commanded(safe[: len(safe) - len(safe) % FORGOTTEN_TOGETHER][-latest:])
    neighbourhood = Neighbourhood(extent(space, safe), frozenset(problem.critical), STRIDE)
    apart = np.zeros(len(history), bool)
    apart[shots.row[~present & shots.ended & (shots.chooser != IMPORTED)]] = True
    return TrainingData.of(space.zoomed(neighbourhood), history, apart, quiet).forgetting(latest)
