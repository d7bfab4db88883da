"""The acquisition function of `aim = "map"`: stepwise uncertainty reduction.

Let a constraint hold at a point with probability Phi(z). Then the likelier verdict there is wrong with probability
Phi(-|z|). After a shot whose result has a correlation of rho with the value at that point, this is expected to be

    2 T(z, sqrt(1 - rho^2) / rho)        where T is Owen's function

The score of a shot is the fall in that error, averaged over the allowed settings. Each constraint counts where the
others hold. A small share of the variance that the shot would remove is added, which decides without constraints.
"""

import numpy as np
from scipy.special import ndtri, owens_t

from controlbo.methods.bo.acquisition import Acquisition
from controlbo.surrogates.fitted import FittedModel, Predictive
from experiments_db.vocabulary.records import Array

SURVEY = 1024  # allowed settings, from which the reference points are drawn
REFERENCES = 160
EVEN = 0.2  # the share of them that is drawn without regard to the doubt
VARIANCE = 0.01  # the weight of the latent variance, beside that of the share of wrong verdicts
BLOCK = 160  # settings, whose joint posterior with the reference points is worked out at once


def error_reduction(model: FittedModel, survey: Array, rng: np.random.Generator) -> Acquisition:
    """`survey` is an even sample (m, inputs) of the settings that the map is to cover."""
    problem, log_holds = model.space.problem, model.predict(survey).log_holds
    holds = {name: np.exp(own) for name, own in log_holds.items() if problem.readings([name])}
    others = {name: np.prod([np.ones(len(survey)), *(holds[key] for key in holds if key != name)], 0) for name in holds}
    doubt = sum((np.minimum(own, 1 - own) * others[name] for name, own in holds.items()), np.full(len(survey), 1e-12))
    chances = EVEN / len(survey) + (1 - EVEN) * doubt / doubt.sum()
    # Systematic importance sampling: a point that is drawn less often stands for more of the settings.
    rows = np.searchsorted(np.cumsum(chances)[:-1], (np.arange(REFERENCES) + rng.random()) / REFERENCES)
    weights = 1 / (REFERENCES * len(survey) * chances[rows])

    def acquisition(predictive: Predictive) -> Array:
        gain = np.zeros(len(predictive.commanded))
        for name, mixture in predictive.outcomes.items():
            if not problem.readings([name]):
                continue
            noise = mixture.average(mixture.noise) + np.zeros(len(gain))
            for first in range(0, len(gain), BLOCK):
                block = slice(first, first + BLOCK)
                covariance = model.outcomes[name].joint(np.vstack([survey[rows], predictive.commanded[block]]))[1]
                variance = np.maximum(covariance.diagonal(), 1e-12)
                removed = covariance[REFERENCES:, :REFERENCES] ** 2 / (variance[REFERENCES:] + noise[block])[:, None]
                gain[block] += VARIANCE * removed @ weights
                if name in holds:
                    share = np.clip(removed / variance[:REFERENCES], 1e-12, 1)
                    gain[block] += _fall_in_error(holds[name][rows], share) @ (weights * others[name][rows])
        return np.log(np.maximum(gain, 1e-300))

    return acquisition


def _fall_in_error(holds: Array, share: Array) -> Array:
    """`share` is rho^2."""
    wrong = np.clip(np.minimum(holds, 1 - holds), 1e-12, 0.5)
    return np.asarray(wrong - 2 * owens_t(ndtri(wrong), np.sqrt(1 / share - 1)))
