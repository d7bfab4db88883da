"""What the campaign's own traces have shown of today's machine, for a shot under way.

    state today = the model's state + h(z)        h is the GP of `residuals.py`, one for each feature

So h is taken off what has been seen before the network gets it, and added to what the network foresees.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.priors.dynamics.continuation import Continuation
from controlbo.surrogates.priors.dynamics.residuals import Residuals, regressors, sampled_steps
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from experiments_db.vocabulary.records import Array, Trace


@dataclass(frozen=True)
class Offsets:
    by_feature: dict[int, Residuals]

    @classmethod
    def learned(cls, model: ShotModel, shots: Sequence[Mapping[str, Trace]]) -> "Offsets":
        if not shots:
            return cls({})
        layout, (at, _) = model.layout, sampled_steps(model.layout.steps)
        starts, actuators = layout.openings(shots)
        rollouts = Continuation.of(model, range(len(model.dynamics)), starts[:, None], actuators)
        errors = (layout.features([layout.gridded(traces) for traces in shots], layout.states) - rollouts.mean)[:, at]
        z = regressors(actuators, at)
        return cls(
            {
                feature: Residuals.fitted(
                    z, errors[..., feature], rollouts.deviation[:, at, feature], at / layout.steps
                )
                for feature in np.flatnonzero(np.isfinite(errors).any(axis=(0, 1))).tolist()
            }
        )

    def along(self, actuators: Array, step: int, width: int, features: Iterable[int]) -> tuple[Array, Array]:
        """Gives h (B, T, `width`) for some features, and the variance of its change since `step`. The rest are 0."""
        at, between = sampled_steps(actuators.shape[1])
        mean, variance = np.zeros((2, *actuators.shape[:2], width), np.float32)
        for feature in self.by_feature.keys() & features:
            change, covariance = self.by_feature[feature].at(regressors(actuators, at))
            own, shared = np.diagonal(covariance, axis1=1, axis2=2), covariance @ between[:, step]
            since = own - 2 * shared + (shared @ between[:, step])[:, None]
            mean[..., feature] = change @ between * np.minimum(np.arange(actuators.shape[1]) / at[0], 1)
            variance[:, step + 1 :, feature] = (np.clip(since, 0, np.maximum(own, 0)) @ between)[:, step + 1 :]
        return mean, variance
