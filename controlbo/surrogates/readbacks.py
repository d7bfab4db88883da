"""Places the shots of a local search, whose steps may be far smaller than the errors of its readbacks.

    measured = commanded + offset + scatter

The offset is the median gap. The scatter is either real, so that the outcomes follow it, or the readback's own error.
The marginal likelihood of a GP on each set of places decides. While in doubt, the scatter is left out of the places. It
then counts as noise of the outcomes, which is also what it means for the risk of a command.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Measured, Space, squared_distances
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.problem import MEASURED
from experiments_db.vocabulary.records import OPEN, Array

LATEST = 60  # shots
EVIDENCE = 5.0  # the log of the Bayes factor by which the outcomes must show that the scatter is real
LENGTHS = (0.3, 1.0, 3.0)  # in extents, times the root of the number of inputs
NOISE_RATIOS = np.geomspace(1e-5, 10, 13)[:, None]  # of the noise's variance to the signal's


class Placed(NamedTuple):
    unit: Measured  # (shots, inputs)
    offset: Array  # (inputs,)
    scatters: bool  # whether the hardware delivers one command in several ways


def placed(space: Space, shots: pd.DataFrame) -> Placed:
    """Gives where the shots were. Outside a neighbourhood, that is where their readbacks say."""
    measured = space.delivered(shots)
    offset = np.zeros(len(space.names))
    if not (space.neighbourhood and any(name + MEASURED in shots for name in space.problem.parameters)):
        return Placed(measured, offset, scatters=True)
    real = (shots[ORIGIN] != "simulated").to_numpy()
    is_open = shots["state"].isin(OPEN).to_numpy()
    commanded = space.to_unit(space.values(shots))
    has_gap = np.isfinite(commanded) & real[:, None] & space.numeric & (np.arange(len(offset)) < space.size)
    completed = (shots["state"] == "completed").to_numpy(bool, na_value=False)
    witnesses = completed if completed.any() else shots["state"].isna().to_numpy()
    for i in np.flatnonzero(has_gap[witnesses].any(axis=0)):
        offset[i] = np.median(space.wrapped(measured - commanded)[witnesses & has_gap[:, i], i][-LATEST:])
    steady = np.where(has_gap, commanded + offset, measured)
    scattered = np.where(is_open[:, None], steady, measured)
    evidence = 0.0
    for name in space.problem.wanted:
        values = shots[name].to_numpy(float)
        rows = np.flatnonzero(real & np.isfinite(values) & np.isfinite(measured).all(axis=1))[-LATEST:]
        evidence += _log_evidence(space.features(scattered[rows]), values[rows])
        evidence -= _log_evidence(space.features(steady[rows]), values[rows])
    scatters = evidence > EVIDENCE
    return Placed(Measured(scattered if scatters else steady), offset, scatters)


def _log_evidence(features: Array, values: Array) -> float:
    """Gives max -(n log(y^T K^-1 y) + log|K|) / 2 over a grid of Matérn 5/2 kernels K, each at its best amplitude."""
    if len(values) < 3 or not np.ptp(values):
        return 0.0
    centred = (values - values.mean()) / np.ptp(values)
    distances = np.sqrt(5 * squared_distances(features, features) / features.shape[1])
    best = -np.inf
    for length in LENGTHS:
        r = distances / length
        eigenvalues, vectors = np.linalg.eigh((1 + r + r**2 / 3) * np.exp(-r) + 1)
        spectra = np.maximum(eigenvalues, 0) + NOISE_RATIOS
        misfit = ((centred @ vectors) ** 2 / spectra).sum(axis=1)
        best = max(best, np.max(-len(values) * np.log(misfit) - np.log(spectra).sum(axis=1)) / 2)
    return float(best)
