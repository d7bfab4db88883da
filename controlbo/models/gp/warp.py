"""The monotonic map from an outcome's own unit to the latent scale, on which values have mean 0 and variance 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Warp:
    """latent = (value - centre) / scale, with the log of the value where there is a `floor`."""

    centre: float = 0.0
    scale: float = 1.0
    floor: float | None = None  # on a log scale, what stands for zero and less

    def latent(self, value: Array | float) -> Array:
        if self.floor is not None:
            value = np.log(np.where(np.asarray(value) > 0, value, self.floor))
        return np.asarray((value - self.centre) / self.scale)

    def outcome(self, latent: Array) -> Array:
        value = self.centre + self.scale * latent
        return value if self.floor is None else np.exp(value)


def standardise(values: Array, hint: Array, log: bool, junk: float, bounds: Sequence[float]) -> tuple[Warp, Array]:
    """The warp for `values`, and their latent values.

    `hint` holds more values of the same kind, which help to set the scale. A value that lies `junk` times further out
    than is usual is pulled in, but never across one of the `bounds`.
    """
    floor, edges = None, np.array(bounds, float)
    if log:
        floor = float(min((v for v in (*values, *hint, *edges) if v > 0), default=1.0)) / 10
        values, hint, edges = (np.log(np.maximum(v, floor)) for v in (values, hint, edges))
    values = _without_junk(values, junk, edges)
    pooled = np.concatenate([values, hint])
    size = float(np.abs(pooled).max()) or 1.0  # dividing by it keeps the squares finite
    centre, scale = size * float(np.mean(pooled / size)), size * float(np.std(pooled / size))
    scale = scale if scale > 1e-14 * size else size / 4
    return Warp(centre, scale, floor), values / scale - centre / scale


def _without_junk(values: Array, junk: float, bounds: Array) -> Array:
    """Pulls in values such as 1e35, which would flatten all other shots. Milder outliers are the noise model's."""
    if len(values) < 5:
        return values
    middle = np.median(values)
    distances = np.abs(values - middle)
    if (distances > 0).sum() < 3:
        return values
    usual = np.quantile(distances[distances > 0], 0.8, method="lower")
    for bound in bounds:
        usual = np.where((values > bound) == (middle > bound), usual, np.maximum(usual, abs(bound - middle)))
    return np.where(distances > junk * usual, middle + np.sign(values - middle) * 5 * usual, values)
