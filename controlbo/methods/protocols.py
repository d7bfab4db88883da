"""What a method is asked, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from experiments_db.records import Array


@dataclass(frozen=True)
class Situation:
    """All that a proposal depends on, beside the history and the seed."""

    context: Mapping[str, Any]
    previous: Mapping[str, Any] = field(default_factory=dict)  # the setting that `max_change` counts from
    candidates: pd.DataFrame | None = None  # the only settings on offer
    memory: Mapping[str, Any] = field(default_factory=dict)  # as stored with the last trial
    awaited: Sequence[str] = ()  # the outcomes that open trials want


@dataclass(frozen=True)
class Proposal:
    parameters: dict[str, Any]
    prediction: dict[str, Any] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    wanted: list[str] | None = None  # by default every goal and constraint


class Method(Protocol):
    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        """`history` is in shot order, and holds failed and pending trials too."""


@dataclass(frozen=True)
class Forecast:
    """What a model of the machine expects of some shots, before it has seen the campaign."""

    value: Callable[[], Array]  # (...,) the objective, in its own unit; most callers need only the hazard
    hazard: Array | None = None  # (..., bins) the hazard that builds up in equal parts of the horizon
    spread: Array | None = None  # (...,) the ensemble's standard deviation of the log total hazard


class Prior(Protocol):
    horizon: float | None  # in the objective's unit, where forecasts have a hazard

    def forecast(self, unit: Array) -> Forecast:
        """`unit` is (..., inputs), in the coordinates of `Space`."""
