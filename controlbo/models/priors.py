"""What a model of the machine, learned or written by hand, must offer to be the prior of an outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Forecast:
    """What a model of the machine expects of some shots, before it has seen the campaign."""

    value: Callable[[], Array]  # (...,) the outcome, in its own unit; most callers need only the hazard
    hazard: Array | None = None  # (..., bins) the hazard that builds up in equal parts of the horizon
    spread: Array | None = None  # (...,) the ensemble's standard deviation of the log total hazard


class Prior(Protocol):
    horizon: float | None  # in the outcome's unit, where forecasts have a hazard
    source: str | None  # a digest of the code or the weights behind it

    def forecast(self, unit: Array) -> Forecast:
        """`unit` is (..., inputs), in the coordinates of `Space`."""
