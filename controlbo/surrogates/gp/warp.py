"""The monotonic map from an outcome's own unit to the latent scale, on which values have mean 0 and variance 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from controlbo.surrogates.gp.outliers import without_junk
from experiments_db.vocabulary.records import Array


class Tail(NamedTuple):
    """Shortens the tail of bad values, such as penalties, which would flatten the differences between good ones.

    With u = 1 + (the gap to the best value) / knee, the value becomes -log(u) for a power of 0, and 1 / u for -1.
    Beyond the best and the worst shot it goes on in a straight line.
    """

    best: float
    knee: float  # its sign is that of (worst - best)
    power: int
    worst: float  # as u

    def shortened(self, value: Array) -> Array:
        u = 1 + (value - self.best) / self.knee
        inside = np.clip(u, 1, self.worst)
        curve = np.log(inside) if self.power == 0 else 1 - 1 / inside
        return self.knee * (curve + (u - inside) * inside ** (self.power - 1.0))

    def restored(self, shortened: Array) -> Array:
        curve = shortened / self.knee
        inside = np.clip(curve, 0, np.log(self.worst) if self.power == 0 else 1 - 1 / self.worst)
        u = np.exp(inside) if self.power == 0 else 1 / (1 - inside)
        return self.best + self.knee * (u - 1 + (curve - inside) * u ** (1.0 - self.power))

    def log_slope(self, value: Array) -> Array:
        return (self.power - 1) * np.log(np.clip(1 + (value - self.best) / self.knee, 1, self.worst))


@dataclass(frozen=True)
class Warp:
    """value -> its log, if there is a `floor` -> (that - centre) / scale -> the shortened tail, standardised."""

    centre: float = 0.0
    scale: float = 1.0
    floor: float | None = None  # on a log scale, what stands for zero and less
    tail: Tail | None = None
    tail_centre: float = 0.0
    tail_scale: float = 1.0

    def standard(self, value: Array | float) -> Array:
        """The value before its tail is shortened."""
        if self.floor is not None:
            value = np.log(np.where(np.asarray(value) > 0, value, self.floor))
        return np.asarray(value / self.scale - self.centre / self.scale)

    def latent(self, value: Array | float) -> Array:
        standard = self.standard(value)
        return (self.tail.shortened(standard) - self.tail_centre) / self.tail_scale if self.tail else standard

    def outcome(self, latent: Array) -> Array:
        standard = self.tail.restored(self.tail_centre + self.tail_scale * latent) if self.tail else latent
        value = self.centre + self.scale * standard
        return value if self.floor is None else np.exp(value)

    def log_slope(self, value: Array) -> Array:
        """Of the latent value against the value, or against its log. It makes densities under two warps comparable."""
        tail = self.tail.log_slope(self.standard(value)) if self.tail else np.zeros(len(value))
        return tail - np.log(self.scale) - np.log(self.tail_scale)

    def with_tail(self, standard: Array, better: float, knee: float, power: int) -> "Warp":
        """For some `standard` values. `knee` is a share of their range."""
        best, span = better * float(np.max(better * standard)), float(np.ptp(standard))
        tail = Tail(best, -better * knee * span, power, 1 + 1 / knee)
        shortened = tail.shortened(standard)
        return replace(self, tail=tail, tail_centre=float(shortened.mean()), tail_scale=float(shortened.std()))


def standardise(
    values: Array,
    features: Array,
    hint: Array,
    log: bool,
    bounds: Sequence[float],
    better: float = 0,
    goal: bool = True,
) -> tuple[Warp, Array, Array]:
    """The warp for the values of shots at `features`, their latent values, and which of them were junk.

    `hint` holds more values of the same kind, which help to set the scale. `better` is the sign of good values.
    """
    floor, edges = None, np.array(bounds, float)
    if log:
        floor = float(min((v for v in (*values, *hint, *edges) if v > 0), default=1.0)) / 10
        values, hint, edges = (np.log(np.maximum(v, floor)) for v in (values, hint, edges))
    sound = without_junk(values, features, edges, better, goal)
    pooled = np.concatenate([sound, hint])
    size = float(np.abs(pooled).max()) or 1.0  # dividing by it keeps the squares finite
    centre, scale = size * float(np.mean(pooled / size)), size * float(np.std(pooled / size))
    scale = scale if scale > 1e-14 * size else size / 4
    return Warp(centre, scale, floor), sound / scale - centre / scale, sound != values
