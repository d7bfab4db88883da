"""Says what is expected of a setting, and on what grounds."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from controlbo.methods.gp.knowledge import Knowledge
from controlbo.methods.gp.likelihoods import Likelihood
from controlbo.methods.gp.surrogate import Belief
from experiments_db.errors import listing
from experiments_db.records import Array

NEAREST = 3
_SPREAD = ndtri((np.arange(64) + 0.5) / 64)


def explain(knowledge: Knowledge, setting: Array, about: str | None = None) -> dict[str, Any]:
    """The `prediction` of a trial, with the nearest shots that gave `about`, or else the first goal.

    Intervals hold 95% of the belief about a value's average over many shots.
    """
    problem = knowledge.space.problem
    outlook = knowledge.outlook(setting[None])
    prediction: dict[str, Any] = {"outcomes": {}}
    for name, belief in outlook.beliefs.items():
        scale, ends = knowledge.models[name].scale, _interval(belief)
        [mean] = expected(belief, scale)
        noise = belief.average(belief.noise)
        low, high = scale.outcome(ends[:, None] + np.sqrt(noise) * _SPREAD).mean(axis=1)
        prediction["outcomes"][name] = _spanned("mean", *np.minimum([mean, low, high], scale.outcome(np.array(np.inf))))
        if name == problem.goals[0] and (chances := knowledge.success(name, belief)) is not None:
            prediction["success"] = _spanned("chance", belief.average(chances)[0], *scale.success(ends, noise))
    if unmeasured := knowledge.unmeasured:
        prediction["note"] = unmeasured_note(unmeasured)
    elif any(problem.outcomes[name].constrained for name in outlook.beliefs):
        prediction["feasible"] = float(np.exp(outlook.log_feasible[0]))
    if len(knowledge.failed):
        prediction["failure"] = float(1 - outlook.works[0])
    unit = knowledge.space.locate(setting[None], knowledge.context)
    if knowledge.prior:
        prediction["model"] = _model_alone(knowledge, unit)
    if about:
        prediction["nearest_of"] = about
    return prediction | {"nearest": nearest_shots(knowledge, unit, about)}


def unmeasured_note(names: list[str]) -> str:
    return f"No shot has {listing(names)} yet, so this setting may break that constraint."


def expected(belief: Belief, scale: Likelihood) -> Array:
    """The mean outcome of many shots at each of the belief's points."""
    noisy = belief.mean[..., None] + np.sqrt(belief.variance + belief.noise)[..., None] * _SPREAD
    return belief.average(scale.outcome(noisy).mean(axis=-1))


def _spanned(label: str, centre: Any, low: Any, high: Any) -> dict[str, float]:
    return {label: float(centre), "low": float(min(low, centre)), "high": float(max(high, centre))}


def _interval(belief: Belief) -> Array:
    deviation = np.sqrt(belief.variance)
    grid = np.linspace((belief.mean - 3 * deviation).min(), (belief.mean + 3 * deviation).max(), 400)
    return np.interp([0.025, 0.975], belief.average(ndtr((grid - belief.mean) / deviation)), grid)


def _model_alone(knowledge: Knowledge, unit: Array) -> dict[str, Any]:
    space, goal = knowledge.space, knowledge.space.problem.goals[0]
    assert knowledge.prior
    forecast, hypotheses = knowledge.prior.forecast(unit), knowledge.models[goal].hypotheses
    alone: dict[str, Any] = {"expects": float(forecast.value()[0])}
    if forecast.hazard is not None and space.problem.outcomes[goal].ceiling is not None:
        alone["chance"] = float(np.exp(-forecast.hazard[0].sum()))
    shift = (space.from_unit(unit + hypotheses.weight @ hypotheses.shift) - space.from_unit(unit))[0]
    shifts = {name: float(shift[i]) for i, name in enumerate(space.problem.parameters) if space.numeric[i]}
    return alone | {"trust": min(float(hypotheses.weight @ hypotheses.trust), 1.0), "shift": shifts}


def nearest_shots(knowledge: Knowledge, unit: Array, about: str | None = None) -> list[dict[str, Any]]:
    space, history = knowledge.space, knowledge.history
    shots = knowledge.shots[about or space.problem.goals[0]]
    distances = np.linalg.norm(space.features(shots.unit) - space.features(unit), axis=1)
    closest = len(distances) - 1 - np.argsort(distances[::-1], kind="stable")[:NEAREST]
    datasets, numbers = history["dataset"].array, history["shot"].to_numpy()
    return [
        {
            "dataset": datasets[int(shots.order[i])],
            "shot": int(numbers[int(shots.order[i])]),
            "distance": float(distances[i]),
            "outcome": float(shots.values[i]),
            "at_least": bool(shots.at_least[i]),
        }
        for i in closest
    ]
