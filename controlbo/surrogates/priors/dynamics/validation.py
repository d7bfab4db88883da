"""Predicts each shot from its start and its actuators alone, by members that never saw it, and scores that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from controlbo.surrogates.priors.dynamics.heads import FOLDS
from controlbo.surrogates.priors.dynamics.sequences import Layout, Sequences, held
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel, cumulative_hazard
from controlbo.surrogates.priors.dynamics.targets import BINS, Target
from controlbo.surrogates.priors.dynamics.training import dynamics_folds, folds
from experiments_db.vocabulary.records import Array

AT_MOST = 1500  # the latest shots, for the figures
BLOCK = 256  # shots per pass
CONVINCING = 2.5  # standard errors by which a concordance must beat chance for the model to be trusted by half


@dataclass(frozen=True)
class Hindcast:
    """The rollouts of some shots, each by one member."""

    mean: Array  # (N, T, S)
    deviation: Array
    unseen: Array  # (N,) whether that member never learned from the shot

    @classmethod
    def of(cls, model: ShotModel, shots: Sequences, cross_validated: bool) -> "Hindcast":
        """Unless `cross_validated`, the shots are new to every member."""
        fold, members = dynamics_folds(model, len(shots)), len(model.dynamics)
        mean, deviation = np.empty_like(shots.states), np.empty_like(shots.states)
        for member in range(members):
            own = np.flatnonzero(fold % members == member)
            for rows in np.split(own, range(BLOCK, len(own), BLOCK)) if len(own) else ():
                mean[rows], deviation[rows] = model.roll_out(member, shots.states[rows, 0], shots.actuators[rows])
        return cls(mean, deviation, (fold < members) | (not cross_validated))

    def predictions(self, model: ShotModel, shots: Sequences, cross_validated: bool) -> list[Array]:
        """By target, (N, BINS) hazards or else (N, 1). NaN where no member could be tested on the shot."""
        blocks = [slice(first, first + BLOCK) for first in range(0, len(shots), BLOCK)]
        found, fold = [], folds(len(shots), FOLDS)
        for index, target in enumerate(model.targets):
            paths = np.array(
                [
                    np.hstack(
                        [
                            model.predict(index, self.mean[b], self.deviation[b], shots.actuators[b], path)
                            for b in blocks
                        ]
                    )
                    for path in range(2 if target.way == "hazard" else 1)
                ]
            )
            members = np.log(cumulative_hazard(paths)) if target.way == "hazard" else paths[0]
            if not target.has_network:
                found.append(np.where(self.unseen[:, None], members[0], np.nan))
                continue
            tested = (np.arange(len(members))[:, None] % FOLDS == fold) | (not cross_validated)
            mean = (members * tested[..., None]).sum(axis=0) / tested.sum(axis=0)[:, None]
            found.append(np.diff(np.exp(mean), prepend=0).clip(min=1e-9) if target.way == "hazard" else mean)
        return found


def state_figures(layout: Layout, shots: Sequences, hindcast: Hindcast) -> dict[str, Any]:
    rows = np.flatnonzero(hindcast.unseen)[-AT_MOST:]
    states = shots.states[rows]
    error, unchanged = np.abs(states - hindcast.mean[rows])[:, 1:], (states - held(states[:, :1]))[:, 1:]
    inside, figures = error <= 1.645 * hindcast.deviation[rows, 1:], {}
    for name, columns in layout.columns(layout.states).items():
        if (known := ~np.isnan(error[..., columns])).any():
            own, naive = (np.sqrt(np.mean(x[..., columns][known] ** 2)) for x in (error, unchanged))
            basis = layout.scalings[name].basis
            size = np.sqrt(basis.shape[1] / len(basis)) / np.linalg.norm(basis[:, 0])  # to the signal's own unit
            figures[name] = {
                "error": float(own * size),
                "error_if_nothing_changes": float(naive * size),
                "coverage_90": float(inside[..., columns][known].mean()),
            }
    return {"shots": len(rows), "states": figures}


def outcome_figures(
    layout: Layout, targets: Sequence[Target], shots: Sequences, predictions: Sequence[Array]
) -> dict[str, dict[str, Any]]:
    """What is read off a state is held against the recorded state, so a shot without its event counts too."""
    figures = {}
    for i, (target, predicted) in enumerate(zip(targets, predictions, strict=True)):
        values, exact = shots.values[:, i], ~shots.at_least[:, i]
        if not target.has_network:
            values = np.where(exact & np.isfinite(values), values, target.read_off(layout, shots.states))
            exact = np.ones(len(shots), bool)
        rows = np.flatnonzero(np.isfinite(values + predicted[:, 0]))[-AT_MOST:]
        values, exact, predicted = values[rows], exact[rows], predicted[rows]
        if target.way == "hazard":
            curves, share = predicted.cumsum(axis=1), values / target.steps(layout)
            score = -curves[:, np.minimum((share * BINS).astype(int), BINS - 1)].T  # [i, j]: j's risk by i's time
            own = _ranking(score, values, exact) | {"calibration": _calibration(np.exp(-curves[:, -1]), share, exact)}
        else:
            own = _ranking(np.tile(predicted[:, 0], (len(rows), 1)), values, exact)
            errors = (predicted[:, 0] - values)[exact]
            own["error"] = float(np.sqrt(np.mean(errors**2))) if len(errors) else None
        figures[target.name] = {"predicted_as": target.way, **own}
    return figures


def _ranking(score: Array, values: Array, exact: Array) -> dict[str, Any]:
    """Harrell's concordance, and the trust that it earns. By chance, 2c - 1 has a standard error of 2 / (3 sqrt(n))."""
    pairs = exact[:, None] & (values[:, None] < values)
    if not pairs.any():
        return {"concordance": None, "trust": 0.0}
    concordance = float(((np.sign(score - score.diagonal()[:, None]) + 1) / 2)[pairs].mean())
    # Among shots that mostly last, each event is ranked against many, and its rank alone is what varies.
    standard_error = 2 / (3 * np.sqrt(exact.sum()))
    return {"concordance": concordance, "trust": float(ndtr((2 * concordance - 1) / standard_error - CONVINCING))}


def _calibration(chance: Array, lasted: Array, happened: Array) -> list[dict[str, float]]:
    """By thirds of the predicted chance of lasting. What is observed is Kaplan and Meier's, as some shots end early."""
    found = []
    for rows in filter(len, np.array_split(np.argsort(chance), 3)):
        times = stats.CensoredData.right_censored(lasted[rows], ~happened[rows])
        found.append(
            {"predicted": float(chance[rows].mean()), "observed": float(stats.ecdf(times).sf.probabilities[-1])}
        )
    return found
