"""The gain that further shots can still be expected to bring: E[max f] - E[f at the setting that now seems best].

The maximum is over a sample of settings, and f is drawn jointly at all of them. So it is what the model thinks is left
to find, and in many dimensions less than that.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controlbo.methods.bo.acquisition import signed_moments
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.surrogates.composite import Composite
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.protocol import Surrogate
from experiments_db.vocabulary.records import Array

DRAWS = 64
SAMPLE = 40  # settings near the promising ones, and as many from anywhere
STANDS_OUT = 3  # times the noise's variance
FENCED_IN = 0.25  # with a smaller share of its surroundings likely to be safe, a search cannot tell what is left
LIKELY = 0.5  # to meet the constraints, and to give a result


def expected_gain(
    model: FittedModel, promising: Array, offered: Array | None, context: Mapping[str, Any], rng: np.random.Generator
) -> dict[str, float] | None:
    """By goal and in its own unit. None while the shots say too little, or no setting seems feasible."""
    problem = model.space.problem
    if not problem.goals or not all(_can_tell(model.outcomes[name]) for name in problem.goals):
        return None
    unit = model.space.locate(_sample(model.space, promising, offered, context, rng), context)
    predictive = model.predict(unit)
    chance = np.exp(predictive.log_feasible) * predictive.chance_of_result
    if not (likely := chance >= LIKELY).any() or (problem.critical and likely.mean() < FENCED_IN):
        return None
    feasible = rng.random((DRAWS, 1)) < chance
    gains = {}
    for name, means in zip(problem.goals, signed_moments(model, predictive)[0].T, strict=True):
        gp = model.outcomes[name]
        sign = problem.outcomes[name].sign
        variances, directions = np.linalg.eigh(gp.joint(model.data.as_measured(unit))[1])  # it may be singular
        root = directions * np.sqrt(np.maximum(variances, 0))
        drawn = sign * gp.likelihood.outcome(sign * means + rng.normal(size=(DRAWS, len(unit))) @ root.T)
        chosen = drawn[:, [np.argmax(np.where(likely, means, -np.inf))]]
        gains[name] = float(np.max(np.where(feasible, drawn - chosen, 0), axis=1, initial=0).mean())
    return gains if np.isfinite(list(gains.values())).all() else None


def _can_tell(gp: Surrogate) -> bool:
    """Shots that are few, or that differ only by noise as the first safe ones do, would make any gain seem small."""
    space = gp.specification.space
    likelihood = gp.likelihood
    if isinstance(gp, Composite):
        return all(map(_can_tell, gp.readings.values()))
    if gp.specification.mean:
        return True
    stands_out = not likelihood.exact.all() or np.var(likelihood.values) > STANDS_OUT * gp.noise[0]
    return len(gp.specification.shots) >= space.size + 2 and bool(stands_out or not space.problem.critical)


def _sample(
    space: Space, promising: Array, offered: Array | None, context: Mapping[str, Any], rng: np.random.Generator
) -> Array:
    """Settings as values. Under critical constraints, the model knows only the surroundings of the shots."""
    region = Region(space, {}, space.problem.targets, context=context)
    if offered is not None:
        return np.concatenate([region.legal(promising), offered[: 2 * SAMPLE]])
    centres = space.to_unit(promising[rng.integers(min(len(promising), 3), size=SAMPLE)])
    moves = 10 ** rng.uniform(-1.5, -0.3, (SAMPLE, 1)) * rng.normal(size=centres.shape)
    near = space.from_unit(centres + moves * (space.extent * space.numeric)[: space.size])
    anywhere = [] if space.problem.critical else [region.sample(SAMPLE, rng)]
    return np.concatenate([region.legal(np.concatenate([promising, near])), *anywhere])
