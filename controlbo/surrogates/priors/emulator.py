"""Stands in for a slow model of the machine: a GP per outcome, through a stored table of that model's answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from controlbo.progress import Progress
from controlbo.space.coordinates import Space
from controlbo.surrogates.gp.fitting import fit_gp
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.gp.specification import of_values
from controlbo.surrogates.training_data import OWN, Observations
from experiments_db.vocabulary.records import Array, Artifact

ROWS = 512
ROWS_PER_CALL = 64
BLOCK = 512  # settings at a time, which fit a cache


def tabulate(model: Callable[[Array], dict[str, Array]], space: Space, progress: Progress) -> Artifact:
    from scipy.stats import qmc

    unit, parts = qmc.Sobol(len(space.names), rng=0).random(ROWS), []
    unit = np.where(space.numeric, unit, np.floor(unit * space.levels))
    for first in range(0, ROWS, ROWS_PER_CALL):
        parts.append(model(unit[first : first + ROWS_PER_CALL]))
        progress("Tabulating the prior", first + ROWS_PER_CALL, ROWS)
    values = np.array([np.concatenate([part[name] for part in parts]) for name in parts[0]])
    return Artifact(safetensors.numpy.save({"unit": unit, "values": values}), {"outcomes": list(parts[0])})


@dataclass(frozen=True)
class Emulator:
    space: Space
    table: Artifact

    @cached_property
    def _fits(self) -> dict[str, GP]:
        arrays = safetensors.numpy.load(self.table.weights)
        unit, rows, fits = arrays["unit"], np.arange(len(arrays["unit"])), {}
        for name, values in zip(self.table.details["outcomes"], arrays["values"], strict=True):
            shots = Observations(unit, rows, np.full(len(rows), OWN), 0.0 * rows, values, np.zeros(len(rows), bool), 0)
            fits[name] = fit_gp(of_values(self.space, shots), None)
        return fits

    def outputs(self, unit: Array) -> dict[str, Array]:
        blocks = np.split(unit, range(BLOCK, len(unit), BLOCK))
        return {name: np.concatenate([_mean(gp, block) for block in blocks]) for name, gp in self._fits.items()}


def _mean(gp: GP, unit: Array) -> Array:
    assert gp.posterior
    return gp.likelihood.outcome(
        gp.prior_now(unit).covariance(gp.kernel, gp.posterior.basis)[0] @ gp.posterior.weights[0]
    )
