"""Questions to a fitted model that a proposal never asks: its slices, and which inputs matter to it."""

from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.assessment import prior_forecast
from controlbo.surrogates.explanation import summarise
from controlbo.surrogates.fitted import FittedModel, numerics
from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.records import Array

POINTS = 41  # along a slice
PREDICTIONS = 8192  # for the importance of all inputs together


@dataclass(frozen=True)
class Slice:
    bands: dict[str, Array]  # by outcome, (3, m): the mean, and the ends of its 95% interval
    priors: dict[str, Array]  # by outcome, (m,)


def slice_through(model: FittedModel, unit: Array) -> Slice:
    """What is expected at each of (m, inputs), with the shots and before them."""
    said, bands, priors = summarise(model, unit), {}, {}
    for name, gp in model.outcomes.items():
        spans = [one["outcomes"][name] for one in said]
        bands[name] = np.array([[span["mean"], span["low"], span["high"]] for span in spans]).T
        alone = prior_forecast(model, name, unit)
        priors[name] = alone.value() if alone else gp.likelihood.outcome(np.zeros(len(unit)))
    return Slice(bands, priors)


@numerics()
def importance(model: FittedModel, outcome: str) -> dict[str, float]:
    """Each input's total Sobol index in the latent mean, over the whole space."""
    from scipy import stats

    space, gp = model.space, model.outcomes[outcome]
    count = 2 ** int(np.log2(np.clip(PREDICTIONS // len(space.names), 64, 1024)))

    def mean(shares: Array) -> Array:
        return gp.predict(np.where(space.numeric, shares.T, np.floor(shares.T * space.levels))).moments()[0]

    indices = np.ones(1)
    if len(space.names) > 1:  # which SciPy needs
        indices = stats.sobol_indices(func=mean, n=count, dists=[stats.uniform()] * len(space.names), rng=0).total_order
    flat = mean(space.spread_over(count).T / np.where(space.numeric, 1, space.levels)[:, None]).var() < 1e-12
    return dict(zip(space.names, (np.clip(np.nan_to_num(indices), 0, 1) * (not flat)).tolist(), strict=True))


def along(parameter: Parameter, within: tuple[float, float] = (-np.inf, np.inf)) -> Array:
    """Some allowed values, from end to end of the bounds, or of their part that is `within` a range."""
    if not parameter.numeric:
        values = np.arange(len(parameter.choices or ()), dtype=float)
        return values[values == values.clip(*within)]
    low, high = parameter.bounds
    first, last = np.clip(within, low, high).tolist()
    values = (np.geomspace if parameter.log else np.linspace)(first, last, POINTS)
    if parameter.choices:
        values = np.sort(np.array(parameter.choices, float))
        values = values[values == values.clip(*within)]
        return values[np.unique(np.linspace(0, len(values) - 1, POINTS).round().astype(int))]
    if parameter.step:
        last = np.floor((high - low) / parameter.step + 1e-9)
        return low + parameter.step * np.unique(np.minimum(((values - low) / parameter.step).round(), last))
    return values
