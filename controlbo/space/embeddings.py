"""How each input becomes the features that distances are measured in. The ends of a range are 1 apart.

Each takes unit coordinates (...,), and gives (..., width).
"""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from experiments_db.vocabulary.inputs import Descriptors, Variable
from experiments_db.vocabulary.records import Array

RADIUS = 0.3  # of a period's circle
PRESENCE = 0.3  # how far being absent is from the middle of a range: the root mean square distance within that range


class Embedding(Protocol):
    @property
    def width(self) -> int: ...

    def __call__(self, unit: Array) -> Array: ...


class Line:
    width = 1

    def __call__(self, unit: Array) -> Array:
        return unit[..., None]


class Circle:
    """RADIUS (cos 2 pi u, sin 2 pi u). A stationary kernel of these is periodic."""

    width = 2

    def __call__(self, unit: Array) -> Array:
        return RADIUS * np.stack([np.cos(2 * math.pi * unit), np.sin(2 * math.pi * unit)], axis=-1)


@dataclass(frozen=True)
class OneHot:
    """Any two choices are 1 apart."""

    width: int

    def __call__(self, unit: Array) -> Array:
        return (unit[..., None] == np.arange(self.width)) * math.sqrt(0.5)


@dataclass(frozen=True)
class Described:
    """Each choice has its own coordinates, and each other row of the table those at -2, -3 and so on.

    One that is unknown, or -1, lies at the mean, which is 0.
    """

    coordinates: Array  # (choices + others + 1, width)

    @property
    def width(self) -> int:
        return int(self.coordinates.shape[1])

    def __call__(self, unit: Array) -> Array:
        return np.asarray(self.coordinates[np.where(np.abs(unit) < len(self.coordinates), unit, -1).astype(int)])


@dataclass(frozen=True)
class Optional:
    """Of a parameter that may be absent. All settings without it meet in one point, which a last feature sets apart."""

    inner: Embedding

    @property
    def width(self) -> int:
        return self.inner.width + 1

    def __call__(self, unit: Array, absent: Any = False) -> Array:
        gone = np.broadcast_to(absent, unit.shape)[..., None]
        centre = 0.5 * isinstance(self.inner, Line)
        apart = math.sqrt(0.5) if isinstance(self.inner, OneHot) else PRESENCE  # there it is one more choice
        return np.concatenate([np.where(gone, centre, self.inner(unit)), gone * apart], axis=-1)


def embedding_of(variable: Variable) -> Embedding:
    found: Embedding
    if isinstance(variable.descriptors, Descriptors):
        choices, others = np.split(variable.descriptors.coordinates, [len(variable.choices or ())])
        found = Described(np.vstack([choices, others[::-1], 0 * choices[:1]]))
    elif not variable.numeric:
        found = OneHot(len(variable.choices or ()))
    else:
        found = Circle() if variable.periodic else Line()
    return Optional(found) if getattr(variable, "when", None) else found
