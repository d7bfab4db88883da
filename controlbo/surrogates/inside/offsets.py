"""What the campaign's own traces have shown of today's machine, for a shot under way.

state today = the model's state + h(z)        h is the GP of `residuals.py`, one for each feature
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from controlbo.surrogates.priors.dynamics.carry_over import scores_of
from controlbo.surrogates.priors.dynamics.continuation import Continuation
from controlbo.surrogates.priors.dynamics.residuals import Residuals, regressors, sampled_steps
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from experiments_db.vocabulary.records import Array, Trace


@dataclass(frozen=True)
class Offsets:
    by_feature: dict[int, Residuals]
    scores: Array  # (N, T, S) of those shots beside h, as `carry_over.py` has them
    share: float  # of h that is believed. As much of the members' disagreement is then settled

    @classmethod
    def learned(cls, model: ShotModel, shots: Sequence[Mapping[str, Trace]]) -> "Offsets":
        layout, (at, _) = model.layout, sampled_steps(model.layout.steps)
        width = layout.width(layout.states)
        found = cls({}, np.empty((0, layout.steps, width)), _share(len(shots)))
        if not shots:
            return found
        starts, actuators = layout.openings(shots)
        rollouts = Continuation.of(model, starts, actuators, 1 - _share(len(shots)))
        recorded = layout.features([layout.gridded(traces) for traces in shots], layout.states)
        errors, deviation, z = (recorded - rollouts.mean)[:, at], rollouts.deviation[:, at], regressors(actuators, at)
        for i in np.flatnonzero(np.isfinite(errors).any(axis=(0, 1))).tolist():
            found.by_feature[i] = Residuals.fitted(z, errors[..., i], deviation[..., i], at / layout.steps)
        offsets = found.along(actuators, 0, range(width))[0]
        return replace(found, scores=scores_of(recorded, rollouts.mean + offsets, rollouts.deviation))

    def along(self, actuators: Array, step: int, features: Iterable[int]) -> tuple[Array, Array]:
        """Gives h (B, T, S) for some features, and the variance of its change since `step`. The rest are 0."""
        at, between = sampled_steps(actuators.shape[1])
        mean, variance = np.zeros((2, *actuators.shape[:2], self.scores.shape[2]), np.float32)
        for feature in self.by_feature.keys() & features:
            change, covariance = self.by_feature[feature].at(regressors(actuators, at))
            own, shared = np.diagonal(covariance, axis1=1, axis2=2), covariance @ between[:, step]
            since = own - 2 * shared + (shared @ between[:, step])[:, None]
            mean[..., feature] = change @ between * np.minimum(np.arange(actuators.shape[1]) / at[0], 1)
            variance[:, step + 1 :, feature] = (np.clip(since, 0, np.maximum(own, 0)) @ between)[:, step + 1 :]
        unsure = (1 - self.share) * (mean - mean[:, step, None])[:, step + 1 :]
        variance[:, step + 1 :] += 2 * unsure**2
        return self.share * mean, variance


def _share(shots: int) -> float:
    """One or two traces cannot show how far what they miss holds for other plans."""
    return shots**2 / (shots**2 + 3)
