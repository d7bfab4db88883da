"""Says what is expected of settings, in the outcomes' own units, and on what grounds.

Intervals hold 95% of the posterior of a value's average over many shots.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from controlbo.results import DatasetTrust, NearShot, Prediction
from controlbo.surrogates.assessment import prior_alone, unknowns_of
from controlbo.surrogates.composite import Composite
from controlbo.surrogates.fitted import FittedModel, numerics
from controlbo.surrogates.gp.likelihoods import Likelihood
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.priors.stacking import Stacked
from controlbo.surrogates.protocol import Surrogate
from controlbo.surrogates.training_data import Source, TrainingData
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.records import Array

NEAREST = 3
BLOCK = 256  # settings at a time, which bounds the memory
NORMAL_QUANTILES = ndtri((np.arange(64) + 0.5) / 64)  # an average over these stands for one over a standard normal


@numerics()
def summarise(model: FittedModel, unit: Array) -> list[Prediction]:
    """For each of (m, inputs): every outcome with its interval, and the chances that apply."""
    return [one for start in range(0, len(unit), BLOCK) for one in _summaries(model, unit[start : start + BLOCK])]


def explain(model: FittedModel, unit: Array, about: str | None = None) -> Prediction:
    """The prediction at one point (1, inputs), with the nearest shots that gave `about`, or else the first goal."""
    for name, gp in model.outcomes.items():
        if isinstance(gp, Composite) and (why := gp.why_undefined(unit)):
            raise InputError(f"The formula of {name} has no value here: {why}.")
    [prediction] = summarise(model, unit)
    if unmeasured := model.unmeasured:
        prediction["note"] = unmeasured_note(unmeasured)
    goal = model.space.problem.lead
    alone = {name: found for name in model.outcomes if (found := prior_alone(model, name, unit))}
    if goal in alone:
        prediction["model"] = alone.pop(goal)
    if alone:
        prediction["models"] = alone
    if unknowns := unknowns_of(model):
        prediction["unknowns"] = unknowns
    if trust := {**model.trust[goal], **_trust_in_archives(model, goal)}:
        prediction["datasets"] = {_name(source, model.data.sources): trust[source].copy() for source in sorted(trust)}
    if delivered := _delivered(model, unit):
        prediction["delivered"] = delivered
    if corrections := [text for name, gp in model.outcomes.items() for text in _corrections(model.data, name, gp)]:
        prediction["corrections"] = corrections
    if about:
        prediction["nearest_of"] = about
    prediction["nearest"] = nearest_shots(model.data, unit, about)
    return prediction


def _trust_in_archives(model: FittedModel, name: str) -> dict[Source, DatasetTrust]:
    """The datasets whose tables are part of the prior are believed as far as it is."""
    mean = model.outcomes[name].specification.mean
    if not (mean and isinstance(prior := mean.prior, Stacked)):
        return {}
    gp = model.gp(name)
    trust = min(float(gp.hypotheses.weight @ gp.hypotheses.trust), 1.0)
    said = DatasetTrust(trust=trust, account="related" if trust > 0.4 else "unrelated")
    return {source: said for source in model.data.sources if source.dataset in prior.prior.record.hindcasts.rows}


def unmeasured_note(names: list[str]) -> str:
    return f"No shot has {listing(names)} yet, so this setting may break that constraint."


def average_outcome(likelihood: Likelihood, mean: Array, variance: Array) -> Array:
    """Of shots whose latent values are normal."""
    return likelihood.outcome(mean[..., None] + np.sqrt(variance)[..., None] * NORMAL_QUANTILES).mean(axis=-1)


def _summaries(model: FittedModel, unit: Array) -> list[Prediction]:
    problem, predictive = model.space.problem, model.predict(unit)
    said: list[Prediction] = [{"outcomes": {}} for _ in unit]
    for name, mixture in predictive.outcomes.items():
        likelihood, ends, noise = (
            model.outcomes[name].likelihood,
            mixture.interval(),
            mixture.average(mixture.noise)[:, None],
        )
        mean = mixture.average(average_outcome(likelihood, mixture.mean, mixture.variance + mixture.noise))
        highest = likelihood.outcome(np.array(np.inf))  # rounding must not lift an average past the ceiling
        spans = np.minimum(_around(mean, average_outcome(likelihood, ends, noise)), highest)
        for one, (centre, low, high) in zip(said, spans.tolist(), strict=True):
            one["outcomes"][name] = {"mean": centre, "low": low, "high": high}
        if name == problem.lead and (chances := model.chance_of_success(name, mixture)) is not None:
            spans = _around(mixture.average(chances), likelihood.success(ends, noise))
            for one, (centre, low, high) in zip(said, spans.tolist(), strict=True):
                one["success"] = {"chance": centre, "low": low, "high": high}
        if allowed := problem.outcomes[name].risk:
            shares = _breaking(problem.outcomes[name], likelihood, mixture.mean, mixture.variance + mixture.noise)
            at_ends = np.sort(_breaking(problem.outcomes[name], likelihood, ends, noise), axis=1)
            for one, (centre, low, high) in zip(said, _around(mixture.average(shares), at_ends).tolist(), strict=True):
                one.setdefault("risk", {})[name] = {"share": centre, "low": low, "high": high, "allowed": allowed}
    judged = any(problem.outcomes[name].constrained for name in model.outcomes) and not model.unmeasured
    for one, log_feasible, result in zip(said, predictive.log_feasible, predictive.chance_of_result, strict=True):
        if judged:
            one["feasible"] = min(float(np.exp(log_feasible)), 1.0)
        if len(model.data.failed):
            one["failure"] = float(1 - result)
    return said


def _breaking(outcome: Outcome, likelihood: Likelihood, mean: Array, variance: Array) -> Array:
    """The share of shots with such latent values that break the outcome's constraint."""
    shares = [(side < 0) + side * likelihood.below(bound, mean, variance) for side, bound in outcome.edges]
    return np.clip(np.sum(shares, axis=0), 0, 1)


def _around(centre: Array, ends: Array) -> Array:
    """(m, 3): each centre and the ends of its interval, which is widened to hold it where a skew put it outside."""
    return np.column_stack([centre, np.minimum(ends[:, 0], centre), np.maximum(ends[:, 1], centre)])


def _name(source: Source, sources: list[Source]) -> str:
    mixed = source.simulated and source._replace(simulated=False) in sources
    return f"{source.dataset} (simulated)" if mixed else source.dataset


def _delivered(model: FittedModel, unit: Array) -> dict[str, float]:
    """What the hardware is expected to make of each parameter that it does not deliver as commanded."""
    space, delivery = model.space, model.delivery
    expected = delivery.weight @ space.from_unit(delivery.of(unit))[:, 0]
    differs = (delivery.gain != 1).any(axis=0) | delivery.offset.any(axis=0)
    return {space.names[i]: float(expected[i]) for i in np.flatnonzero(differs)}


def _corrections(data: TrainingData, name: str, gp: Surrogate) -> Iterator[str]:
    """Each way in which the model does not take the shots at face value."""
    if not isinstance(gp, GP):
        if gp.specification.shots.at_least.any() and not isinstance(gp, Composite):
            yield f"The model takes each lower bound of {name} as its value."
        return
    if gp.specification.mean and isinstance(prior := gp.specification.mean.prior, Stacked) and prior.adds:
        yield f"The archive's table corrects the dynamics for {name}, and scales their prediction by {prior.gain:.2f}."
    if gp.kernel.drifts:
        yield f"{name} drifts, so older shots count for less."
    if gp.tuning and gp.tuning.tail:
        yield f"{name} is skewed, so differences between its bad values count for less."
    if len(gp.outliers):
        latest = data.shots.iloc[gp.specification.shots.row[gp.outliers][::-1][:NEAREST]]
        shots = listing(
            f"shot {shot} of {dataset}" for dataset, shot in zip(latest["dataset"], latest["shot"], strict=True)
        )
        more = f" and {len(gp.outliers) - len(latest):,} more" * (len(gp.outliers) > len(latest))
        yield f"{name} counts for little where other shots contradict it: {shots}{more}."


def nearest_shots(data: TrainingData, unit: Array, about: str | None = None) -> list[NearShot]:
    space = data.space
    shots = data.outcomes[about or space.problem.lead]
    distances = np.linalg.norm((space.features(shots.unit) - space.features(unit)) * space.extent[space.owner], axis=1)
    closest = len(distances) - 1 - np.argsort(distances[::-1], kind="stable")[:NEAREST]  # among equals, the latest
    datasets, numbers = data.shots["dataset"].array, data.shots["shot"].to_numpy()
    return [
        {
            "dataset": datasets[int(shots.row[i])],
            "shot": int(numbers[shots.row[i]]),
            "distance": float(distances[i]),
            "outcome": float(shots.values[i]),
            "at_least": bool(shots.at_least[i]),
        }
        for i in closest
    ]
