"""What the shots say of a prior model: what it expects by itself, the trust in it, and its unknowns."""

import numpy as np

from controlbo.results import PriorAlone, Unknown
from controlbo.surrogates.composite import Composite, formula_value
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.forecasts import Forecast
from controlbo.surrogates.priors.physics import UserPrior
from controlbo.surrogates.priors.shape import prior_gain
from experiments_db.vocabulary.records import Array

DETERMINED = 0.45  # of an unknown's range: half of the interval that it has before any shot


def prior_forecast(model: FittedModel, name: str, unit: Array) -> Forecast | None:
    """Of an outcome at (m, inputs), with the unknowns at their mean. A formula needs a prior of every reading."""
    gp = model.outcomes[name]
    if isinstance(gp, Composite):
        parts = {key: found.value() for key in gp.readings if (found := prior_forecast(model, key, unit))}
        whole = parts and len(parts) == len(gp.readings)
        return Forecast(lambda: formula_value(model.space, name, unit, parts)) if whole else None
    if model.calibration and name in model.priors:
        unknowns = np.tile(model.calibration.unknowns.mean(axis=0), (len(unit), 1))
        return model.priors[name].forecast(np.hstack([unit, unknowns]))
    prior = gp.specification.mean.prior if gp.specification.mean else model.priors.get(name)
    return prior.forecast(unit) if prior else None


def prior_alone(model: FittedModel, name: str, unit: Array) -> PriorAlone | None:
    """At one setting (1, inputs). A formula is trusted as its least trusted reading is."""
    if (forecast := prior_forecast(model, name, unit)) is None or not np.isfinite(forecast.value()[0]):
        return None
    space, gp = model.space, model.outcomes[name]
    weakest = min(gp.readings if isinstance(gp, Composite) else [name], key=lambda key: _trust(model, key))
    hypotheses = model.gp(weakest).hypotheses
    shift = (space.from_unit(unit + hypotheses.weight @ hypotheses.shift) - space.from_unit(unit))[0]
    alone: PriorAlone = {
        "expects": float(forecast.value()[0]),
        "trust": _trust(model, weakest),
        "shift": {key: float(shift[i]) for i, key in enumerate(space.problem.parameters) if space.numeric[i]},
    }
    if forecast.hazard is not None and space.problem.outcomes[name].ceiling is not None:
        alone["chance"] = float(np.exp(-forecast.hazard[0].sum()))
    return alone


def _trust(model: FittedModel, name: str) -> float:
    if (gain := prior_gain(model.gp(name))) is not None:
        return min(max(gain, 0.0), 1.0)
    hypotheses = model.gp(name).hypotheses
    return model.calibration.trust[name] if model.calibration else min(float(hypotheses.weight @ hypotheses.trust), 1.0)


def unknowns_of(model: FittedModel) -> dict[str, Unknown]:
    prior = next(iter(model.priors.values()), None)
    if not (model.calibration and isinstance(prior, UserPrior)):
        return {}
    space, sample, known = prior.model.space, model.calibration.unknowns, len(model.space.names)
    # The k-th of n draws has k / (n + 1) of the posterior below it.
    low, high = np.quantile(sample, [0.05, 0.95], axis=0, method="weibull")
    values = space.from_unit(np.hstack([np.zeros((3, known)), [sample.mean(axis=0), low, high]]))[:, known:]
    useful = bool(model.calibration.useful)  # the constants of a wrong model mean nothing
    return {
        name: {
            "mean": mean,
            "low": min(start, mean),
            "high": max(end, mean),
            "determined": useful and bool(width < DETERMINED),
        }
        for name, (mean, start, end), width in zip(prior.model.unknowns, values.T.tolist(), high - low, strict=True)
    }
