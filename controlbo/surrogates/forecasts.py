"""What a model of the machine, learned or written by hand, must offer to be the prior of an outcome."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from experiments_db.vocabulary.records import Array

DOUBTED = 0.3  # a model whose chance of skill is lower has not shown any


@dataclass(frozen=True)
class Forecast:
    """What a model of the machine expects of some shots, before it has seen the campaign."""

    value: Callable[[], Array]  # (...,) the outcome, in its own unit; most callers need only the hazard
    hazard: Array | None = None  # (..., bins) the hazard that builds up in equal parts of the horizon
    spread: Array | None = None  # (...,) its own standard deviation: of the log total hazard, or on the record's scale

    @classmethod
    def of(cls, predicted: Array, horizon: float | None, log: bool = False, spread: Array | None = None) -> Forecast:
        """Of hazards (..., bins) over a `horizon`, or without one of values (..., 1), which may be logs."""
        if horizon:
            return cls(lambda: mean_time(predicted, horizon), predicted, spread)
        return cls(lambda: np.exp(predicted[..., 0]) if log else predicted[..., 0], None, spread)


@dataclass(frozen=True)
class Hindcasts:
    """What a learned model predicted of each of its own shots, in that shot's scenario, before it had seen it."""

    rows: Mapping[str, Mapping[int, int]] = field(default_factory=dict)  # by dataset and shot number
    predicted: Array | None = None  # (shots, bins) hazards, or (shots, 1) values on the record's scale

    @classmethod
    def of(cls, numbers: Mapping[str, Sequence[int]], predicted: Array | None) -> Hindcasts:
        starts = np.cumsum([0, *map(len, numbers.values())]).tolist()
        pairs = zip(numbers.items(), starts, strict=False)
        return cls({name: {shot: start + i for i, shot in enumerate(own)} for (name, own), start in pairs}, predicted)


@dataclass(frozen=True)
class TrackRecord:
    """What is known of a model's worth before the campaign's first shot. The defaults suit one written by hand."""

    earned: float = 1.0  # the chance that it has any skill
    error: float | None = None  # rms, of a value, on shots that it had not seen
    blind: float = 0.0  # the share of the parameters that it knows nothing of
    log: bool = False  # whether its errors are those of the value's log
    hindcasts: Hindcasts = Hindcasts()


class Prior(Protocol):
    @property
    def horizon(self) -> float | None:
        """In the outcome's unit, where forecasts have a hazard."""

    @property
    def source(self) -> str | None:
        """A digest of the code or the weights behind it."""

    @property
    def record(self) -> TrackRecord: ...

    def forecast(self, unit: Array) -> Forecast:
        """`unit` is (..., inputs), in the coordinates of `Space`."""


def mean_time(hazard: Array, horizon: float) -> Array:
    """The mean time to the event or the horizon, from the hazard (..., bins) in equal parts of the horizon."""
    hazard = np.maximum(hazard, 1e-12)
    alive = np.exp(hazard - np.cumsum(hazard, axis=-1))
    return (alive * -np.expm1(-hazard) / hazard).mean(axis=-1) * horizon
