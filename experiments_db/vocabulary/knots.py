"""A profile that is declared by its knots, and stands for their parameters, its points and its limits."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from experiments_db.vocabulary.tables import Settings


class Knots(Settings):
    """Evenly spaced from `start` to `end`, on the campaign's clock, with straight lines between them."""

    knots: int = Field(ge=2, le=100)
    """How many there are. Each becomes a parameter."""
    start: float = 0.0
    """The time of the first, on the `clock`."""
    end: float
    """The time of the last."""
    low: float
    """The least value of each knot."""
    high: float
    """The greatest value of each knot."""
    unit: str = ""
    """A label for the values."""
    max_slope: float | None = Field(default=None, gt=0)
    """The steepest rise or fall, per unit of the `clock`. It becomes `limits`."""
    max_integral: float | None = None
    """The largest integral over time on the `clock`. It becomes one of the `limits`."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.end <= self.start:
            raise ValueError("end must be later than start")
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.max_integral is not None and self.max_integral <= (least := self.low * (self.end - self.start)):
            raise ValueError(f"max_integral must be above {least:g}, which it is when every knot is at low")
        return self

    def names(self, waveform: str) -> list[str]:
        return [f"{waveform}_{i}" for i in range(self.knots)]

    def parameters(self, waveform: str) -> dict[str, dict[str, Any]]:
        return {name: {"low": self.low, "high": self.high, "unit": self.unit} for name in self.names(waveform)}

    def points(self, waveform: str) -> list[list[Any]]:
        times = np.linspace(self.start, self.end, self.knots).tolist()
        return [[time, _quoted(name)] for time, name in zip(times, self.names(waveform), strict=True)]

    def limits(self, waveform: str) -> list[str]:
        """|y[i+1] - y[i]| <= max_slope * gap, and gap * (y[0] / 2 + y[1] + ... + y[n] / 2) <= max_integral."""
        names, gap = [_quoted(name) for name in self.names(waveform)], (self.end - self.start) / (self.knots - 1)
        limits = []
        if self.max_slope is not None:
            most = self.max_slope * gap
            limits += [f"{-most!r} <= {later} - {earlier} <= {most!r}" for earlier, later in pairwise(names)]
        if self.max_integral is not None:
            terms = [f"{names[0]} / 2", *names[1:-1], f"{names[-1]} / 2"]
            limits.append(f"{gap!r} * ({' + '.join(terms)}) <= {self.max_integral!r}")
        return limits


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
