"""A prior of a value, plus a quadratic in the setting."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from controlbo.surrogates.forecasts import Forecast, Prior, TrackRecord
from experiments_db.vocabulary.records import Array

PAIRS_UP_TO = 16  # inputs. With more, the quadratic has no products of two


@dataclass(frozen=True, eq=False)
class Corrected:
    prior: Prior
    inputs: list[int]  # the columns that steer
    coefficients: Array  # (terms, 2) of the correction and of its standard deviation, on the record's scale

    @property
    def horizon(self) -> float | None:
        return None

    @property
    def source(self) -> str | None:
        return self.prior.source

    @property
    def record(self) -> TrackRecord:
        return self.prior.record

    def forecast(self, unit: Array) -> Forecast:
        alone, log = self.prior.forecast(unit), self.record.log
        change, doubt = np.moveaxis(quadratic(unit[..., self.inputs]) @ self.coefficients, -1, 0)
        value = (np.log(alone.value()) if log else alone.value()) + change
        spread = np.hypot(0 if alone.spread is None else alone.spread, np.maximum(doubt, 0))
        return Forecast.of(value[..., None], None, log, spread)


def quadratic(unit: Array) -> Array:
    x = np.concatenate([np.ones((*unit.shape[:-1], 1)), 2 * np.clip(unit, 0, 1) - 1], axis=-1)
    first, second = np.transpose(list(combinations_with_replacement(range(x.shape[-1]), 2)))
    kept = (first == 0) | (first == second) | (unit.shape[-1] <= PAIRS_UP_TO)
    return np.asarray(x[..., first[kept]] * x[..., second[kept]])
