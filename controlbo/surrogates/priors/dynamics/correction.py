"""Corrects a learned prior by the whole traces of the shots that have come since it was trained.

It serves the outcomes that are read off a state. The rollouts of many settings are read with and without what
`residuals.py` has found, and a quadratic in the setting stands for the difference.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import qmc

from controlbo.space.coordinates import Space
from controlbo.surrogates.forecasts import Prior
from controlbo.surrogates.priors.corrected import Corrected, quadratic
from controlbo.surrogates.priors.dynamics.residuals import Residuals, regressors, sampled_steps
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from controlbo.surrogates.priors.dynamics.steering import Steering
from experiments_db.vocabulary.records import Trace

SETTINGS = 256
DRAWS = 8
OVERSHOOT = 0.15  # ranges, by which the settings' box is widened and then cut back, since optima often lie on bounds
RIDGE = 0.1


def corrected(
    priors: Mapping[str, Prior],
    model: ShotModel,
    references: Sequence[Mapping[str, Trace]],
    steering: Steering,
    space: Space,
    shots: Sequence[Mapping[str, Trace]],
) -> dict[str, Prior]:
    layout, inputs = model.layout, [i for i, name in enumerate(space.names) if name in steering.inputs]
    steered = {name: own for name, own in layout.columns(layout.actuators).items() if name in steering.waveforms}
    starts, borrowed = layout.openings(references)
    at, between = sampled_steps(layout.steps)

    # The shots come first, and then the settings. Both are rolled out as the prior's maps were.
    unit = np.zeros((SETTINGS, len(space.names)))
    unit[:, inputs] = np.clip((1 + 2 * OVERSHOOT) * qmc.Sobol(len(inputs), rng=0).random(SETTINGS) - OVERSHOOT, 0, 1)
    planned = steering.courses(layout, dict(zip(space.names, space.from_unit(unit).T, strict=True)))
    fired, count = layout.openings(shots)[1], len(shots)
    courses = {name: np.concatenate([fired[..., own], planned[name]]) for name, own in steered.items()}
    paths = []
    for path in range(max(len(references), len(model.dynamics))):
        actuators = np.tile(borrowed[path % len(references)], (count + SETTINGS, 1, 1))
        for name, course in courses.items():
            actuators[..., steered[name]] = course
        start = np.tile(starts[path % len(references)], (count + SETTINGS, 1))
        paths.append(model.roll_out(path % len(model.dynamics), start, actuators))
    mean, deviation = np.mean(paths, axis=0)
    errors = layout.features([layout.gridded(traces) for traces in shots], layout.states) - mean[:count]
    z = regressors(np.concatenate(list(courses.values()), axis=2), at)

    found, terms, rollouts = dict(priors), quadratic(unit[:, inputs]), mean[count:]
    normal = np.random.default_rng(0).standard_normal((len(at), DRAWS // 2))
    for target in (one for one in model.targets if not one.has_network and one.name in priors):
        state = layout.columns(layout.states)[target.outcome.signal or ""].start
        if np.isnan(seen := errors[:, at, state]).all():
            continue
        change, covariance = Residuals.fitted(z[:count], seen, deviation[:count, at, state], at / layout.steps).at(
            z[count:]
        )
        draws = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(at))) @ np.hstack([normal, -normal])
        readings = [
            target.read_off(layout, rollouts + (one @ between)[..., None])
            for one in (change, *np.moveaxis(change[..., None] + draws, 2, 0))
        ]
        wanted = np.column_stack([readings[0] - target.read_off(layout, rollouts), np.std(readings[1:], axis=0)])
        gram = terms.T @ terms + RIDGE * np.eye(terms.shape[1])
        found[target.name] = Corrected(
            priors[target.name], inputs, np.linalg.solve(gram, terms.T @ np.nan_to_num(wanted))
        )
    return found
