"""How far the states stray from a forecast because the actuators do not go on as it assumes.

A forecast has them follow the plan, or else hold. So the archive's shots are rolled out that way from each mark, and
compared with the rollouts under their recorded actuators. The mean squared gap is added to a forecast's variance.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from controlbo.surrogates.priors.dynamics.archive import Archive
from controlbo.surrogates.priors.dynamics.sequences import held
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.validation import Hindcast
from experiments_db.vocabulary.records import Array

MARKS = np.array([0.05, 0.25, 0.45, 0.65, 0.85])  # in horizons
LAGS = np.linspace(0, 1, 9) ** 2  # in horizons, from a mark
LATEST = 100  # shots


def measured(model: ShotModel, archive: Archive, planned: Array, steered: Collection[str]) -> Array:
    """Gives (marks, lags, S). `planned` (N, T, A) has the commanded course of the `steered` actuators."""
    layout = model.layout
    rows = np.arange(len(planned))[-LATEST:]
    shots, lasting = archive.sequences.take(rows), np.isfinite(archive.recorded[rows])
    has_plan = np.zeros(planned.shape[2], bool)
    for name in steered:
        has_plan[layout.columns(layout.actuators)[name]] = True
    followed = Hindcast.of(model, shots, cross_validated=False).shots.states
    found = np.empty((len(MARKS), len(LAGS), followed.shape[2]))
    for mark, step in enumerate((MARKS * layout.steps).astype(int)):
        actuators = shots.actuators.copy()
        actuators[:, step + 1 :] = np.where(has_plan, planned[rows, step + 1 :], actuators[:, step, None])
        assumed = Hindcast.of(model, replace(shots, actuators=actuators), cross_validated=False).shots.states
        later = np.minimum(step + (LAGS * layout.steps).round().astype(int), layout.steps - 1)
        squares = np.ma.masked_invalid(np.where(lasting, (assumed - followed) ** 2, np.nan))
        found[mark] = squares[:, later].mean(axis=0).filled(np.nan)
    return held(found)


def variance(straying: Array, step: int, steps: int) -> Array:
    """Interpolates what was `measured`, to (T, S) for a forecast at one step."""
    by_mark = [np.interp(step / steps, MARKS, own) for own in np.eye(len(MARKS))]
    by_lag = [np.interp((np.arange(steps) - step) / steps, LAGS, own) for own in np.eye(len(LAGS))]
    return np.asarray(np.einsum("m,lt,mls->ts", by_mark, by_lag, straying))
