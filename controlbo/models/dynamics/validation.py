"""Measures a trained model on the latest shots, by rollouts that see only each shot's start and actuators."""

from typing import Any

import numpy as np
import torch
from scipy import stats

from controlbo.models.dynamics.sequences import Sequences, held
from controlbo.models.dynamics.shot_model import BINS, ShotModel
from experiments_db.vocabulary.records import Array

PATHS = 6
AT_MOST = 1000  # shots


@torch.no_grad()
def validate(model: ShotModel, shots: Sequences, hazard: bool) -> dict[str, Any]:
    shots = shots.take(slice(-AT_MOST, None))
    device = next(model.parameters()).device
    start, actuators = (torch.from_numpy(x).to(device) for x in (shots.states[:, 0], shots.actuators))
    members: Any = model.dynamics
    means, deviations = np.array([[x.cpu().numpy() for x in m.roll_out(start, actuators)] for m in members]).swapaxes(
        0, 1
    )
    error = np.abs(shots.states - means.mean(axis=0))[:, 1:]
    deviation = np.sqrt((deviations**2).mean(axis=0) + means.var(axis=0))[:, 1:]
    unchanged = (shots.states - held(shots.states[:, :1]))[:, 1:]
    figures: dict[str, Any] = {"shots": len(shots), "states": {}}
    for name, columns in model.layout.columns(model.layout.states).items():
        known = ~np.isnan(error[..., columns])
        if known.any():
            own, naive = (np.sqrt(np.mean(x[..., columns][known] ** 2)) for x in (error, unchanged))
            basis = model.layout.scalings[name].basis
            size = np.sqrt(basis.shape[1] / len(basis)) / np.linalg.norm(basis[:, 0])  # to the signal's own unit
            figures["states"][name] = {
                "error": float(own * size),
                "error_if_nothing_changes": float(naive * size),
                "coverage_90": float((error[..., columns] <= 1.645 * deviation[..., columns])[known].mean()),
            }
    if hazard and (timed := np.isfinite(shots.lasted)).any():
        paths = [model.binned_hazard(model.roll_out(start, actuators, path), actuators) for path in range(PATHS)]
        curves = model.cumulative_hazard(paths).clamp(min=1e-6).log().mean(dim=0).exp().cpu().numpy()[timed]
        figures["hazard"] = _hazard_figures(curves, shots.lasted[timed] / model.layout.steps, shots.happened[timed])
    return figures


def _hazard_figures(curves: Array, lasted: Array, happened: Array) -> dict[str, Any]:
    """Concordance compares each pair of shots at the earlier one's event. Calibration is by thirds of the risk."""
    at_event = curves[:, np.minimum((lasted * BINS).astype(int), BINS - 1)].T  # [i, j]: j's risk by i's time
    pairs = happened[:, None] & (lasted[:, None] < lasted)
    agrees = (np.sign(at_event.diagonal()[:, None] - at_event) + 1) / 2
    chance = np.exp(-curves[:, -1])
    thirds = [rows for rows in np.array_split(np.argsort(chance), 3) if len(rows)]
    return {
        "concordance": float(agrees[pairs].mean()) if pairs.any() else None,
        "calibration": [
            {"predicted": float(chance[rows].mean()), "observed": _kaplan_meier(lasted[rows], happened[rows])}
            for rows in thirds
        ],
    }


def _kaplan_meier(lasted: Array, happened: Array) -> float:
    """The share of shots that last the whole horizon, allowing for those that ended early."""
    times = stats.CensoredData.right_censored(lasted, ~happened)
    return float(stats.ecdf(times).sf.probabilities[-1])
