"""Rounds a proposal to the digits that matter, without leaving its region."""

import math
from collections.abc import Callable

import numpy as np

from controlbo.space.region import Region, decimals
from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.records import Array

GRAIN = 5e-4  # of the range in use: a proposal is rounded to the power of ten below this
MORE_DIGITS = 9
SLACK = 5  # grains, by which a rounded setting may be moved to keep a rule
FINE = 0.02  # the zoom where the last digits count, as in a safe search or at the sharp optimum of a formula


def tidy(
    region: Region, setting: Array, zoom: float = 1.0, accepts: Callable[[Array], bool] = lambda setting: True
) -> Array:
    """Rounds one setting to the digits that matter, or to the fewest more that the rules and `accepts` allow.

    `zoom` is the share of each range that the search is working in.
    """
    parameters = region.space.problem.parameters.values()
    grains = np.array([_grain(one, value, zoom) for one, value in zip(parameters, setting, strict=True)])
    for more in range(MORE_DIGITS):
        for option in _roundings(region, setting, grains / 10**more):
            if region.strictly_allowed(option) and accepts(option):
                return option
    return setting


def _roundings(region: Region, setting: Array, grains: Array) -> list[Array]:
    parameters, low, high = region.space.problem.parameters.values(), region.low, region.high
    digits = [_digits(one, grain) for one, grain in zip(parameters, grains, strict=True)]

    # A fidelity that is rounded off its target would not count as at it.
    at_target = [not one.choices and value == one.target for value, one in zip(setting, parameters, strict=True)]

    def rounded(values: Array) -> Array:
        short = [v if n is None else round(v, n) for v, n in zip(values.tolist(), digits, strict=True)]
        inside = np.where(region.smooth | (low == high), np.clip(short, low, high), short)
        return np.where(at_target, setting, inside)

    options = [rounded(setting)]
    if not region.strictly_allowed(options[0]):
        # One parameter, the roomiest first, may take up what rounding the others has cost.
        room = np.minimum(setting - low, high - setting)
        for i in sorted(np.flatnonzero(region.smooth & region.limited), key=lambda i: -room[i]):
            mended = region.project(options[0][None], np.arange(len(setting)) == i)[0]
            if abs(mended[i] - setting[i]) <= SLACK * grains[i]:
                inward = np.sign(mended - options[0]) * 10.0 ** -(digits[i] or 0)
                options += [rounded(mended), rounded(mended + inward)]
        if not region.nonlinear.hold(options[0][None])[0]:
            near = region.legal(options[0][None])
            options += [rounded(one) for one in near if (abs(one - setting) <= SLACK * grains).all()]
    return options


def _grain(parameter: Parameter, value: float, share: float) -> float:
    """Gives the largest change of a parameter that is too small to matter."""
    if parameter.step or parameter.choices:
        return parameter.step or 1.0
    low, high = parameter.bounds
    span = share * (value * math.log(high / low) if parameter.log else high - low)
    return GRAIN * min(span, 10 * (parameter.max_change or math.inf))


def _digits(parameter: Parameter, grain: float) -> int | None:
    if parameter.choices:
        return None
    if parameter.step:
        return max(map(decimals, (parameter.bounds[0], parameter.step)))
    return -math.floor(math.log10(grain) + 1e-9)
