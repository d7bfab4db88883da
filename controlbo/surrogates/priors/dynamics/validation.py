"""Predicts each shot by members that never saw its period, and scores the latest period, which lay in their future."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
PRECURSOR_SIZE = 0.5  # in standard deviations of a rollout's error
LONGEST_PRECURSOR = 0.4  # of the horizon
BLOCK = 256  # shots per pass
CONVINCING = 2.5  # standard errors by which a concordance must beat chance for the model to be trusted by half


@dataclass(frozen=True)
class Hindcast:
    """The rollouts of some shots from their start and their actuators, each by one member."""

    shots: Sequences  # with the rollouts' mean for their states
    deviation: Array  # (N, T, S)
    unseen: Array  # (N,) whether that member never learned from the shot

    @classmethod
    def of(cls, model: ShotModel, shots: Sequences, cross_validated: bool) -> "Hindcast":
        """Unless `cross_validated`, the shots are new to every member."""
        members = len(model.dynamics)
        fold = dynamics_folds(model, len(shots)) if cross_validated else np.arange(len(shots)) % members
        mean, deviation = np.empty((2, *shots.actuators.shape[:2], shots.states.shape[2]), np.float32)
        for member in range(members):
            own = np.flatnonzero(fold % members == member)
            for rows in np.split(own, range(BLOCK, len(own), BLOCK)) if len(own) else ():
                mean[rows], deviation[rows] = model.roll_out(member, shots.states[rows, 0], shots.actuators[rows])
        return cls(replace(shots, states=mean), deviation, fold < members)

    def predicted(self, model: ShotModel, index: int, path: int) -> Array:
        """Gives one target, as `ShotModel.predict` does."""
        blocks = [slice(first, first + BLOCK) for first in range(0, len(self.shots), BLOCK)]
        states, actuators = self.shots.states, self.shots.actuators
        return np.hstack([model.predict(index, states[b], self.deviation[b], actuators[b], path) for b in blocks])


def predictions(model: ShotModel, paths: Sequence[Hindcast], cross_validated: bool) -> list[Array]:
    """By target, (N, BINS) hazards or else (N, 1). NaN where no member could be tested on the shot."""
    found, fold = [], folds(len(paths[0].shots), FOLDS)
    for index, target in enumerate(model.targets):
        each = np.array([one.predicted(model, index, path) for path, one in enumerate(paths)])
        members = np.log(cumulative_hazard(each)) if target.way == "hazard" else each.mean(axis=0)
        if not target.has_network:
            found.append(np.where(paths[0].unseen[:, None], members[0], np.nan))
            continue
        tested = (np.arange(len(members))[:, None] % FOLDS == fold) | (not cross_validated)
        mean = (members * tested[..., None]).sum(axis=0) / tested.sum(axis=0)[:, None]
        found.append(np.diff(np.exp(mean), prepend=0).clip(min=1e-9) if target.way == "hazard" else mean)
    return found


def precursor_steps(model: ShotModel, shots: Sequences, hindcast: Hindcast) -> int:
    """Finds how long before an event the states leave the course that a rollout gives them. It is at least the lead."""
    layout, errors = model.layout, np.ma.masked_invalid(shots.states - hindcast.shots.states)
    errors = (errors - errors.mean(axis=0)) / errors.std(axis=(0, 1))
    longest = layout.lead
    for i in (i for i, target in enumerate(model.targets) if target.way == "hazard"):
        rows = np.flatnonzero(~shots.at_least[:, i])
        for before in range(layout.lead + 1, int(LONGEST_PRECURSOR * layout.steps)):
            rows = rows[shots.values[rows, i] > before]
            then = errors[rows, shots.values[rows, i].astype(int) - before]
            least = np.maximum(PRECURSOR_SIZE, 3 / np.sqrt(np.maximum(then.count(axis=0), 1)))
            if not (np.abs(then.mean(axis=0)).filled(0) > least).any():
                break
            longest = max(longest, before)
    return longest


def state_figures(layout: Layout, shots: Sequences, hindcast: Hindcast, tested: Array) -> dict[str, Any]:
    """Of the shots that are marked as `tested`, each rolled out from its own start."""
    rows = np.flatnonzero(tested)[-AT_MOST:]
    states = shots.states[rows]
    error, unchanged = np.abs(states - hindcast.shots.states[rows])[:, 1:], (states - held(states[:, :1]))[:, 1:]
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
    layout: Layout, targets: Sequence[Target], shots: Sequences, hindcasts: Sequence[Array]
) -> dict[str, dict[str, Any]]:
    """What is read off a state is held against the recorded state, so a shot without its event counts too."""
    figures = {}
    for i, (target, predicted) in enumerate(zip(targets, hindcasts, strict=True)):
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
