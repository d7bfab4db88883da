"""The inputs as a user's BoTorch model and acquisition function see them: in the unit cube, with categories one-hot."""

from dataclasses import dataclass

import numpy as np

from controlbo.space.coordinates import Space
from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Cube:
    space: Space
    low: Array  # (inputs,) the unit coordinates of the corner 0
    width: Array

    @classmethod
    def around(cls, space: Space, shots: Array) -> "Cube":
        """Spans the declared ranges, or in a safe search, which uses a sliver of those, the shots' surroundings."""
        low = np.zeros(len(space.names))
        high = np.ones(len(space.names))
        if space.neighbourhood and len(shots):
            near = space.numeric & (np.arange(len(low)) < space.size)
            inside = np.clip(shots, 0, 1)
            low = np.where(near, np.maximum(inside.min(axis=0) - space.extent, 0), low)
            high = np.where(near, np.minimum(inside.max(axis=0) + space.extent, 1), high)
        return cls(space, low, high - low)

    @property
    def owner(self) -> Array:
        """The input behind each column."""
        return np.repeat(np.arange(len(self.space.names)), self.space.levels)

    def encode(self, unit: Array) -> Array:
        """Gives (m, columns) for (m, inputs)."""
        space = self.space
        levels = np.concatenate([np.arange(width) for width in space.levels])
        scaled = ((unit - self.low) / self.width)[..., self.owner]
        return np.where(space.numeric[self.owner], scaled, scaled == levels)

    def decode(self, columns: Array) -> Array:
        """Gives (m, inputs) for (m, columns). A category has the choice with the largest column."""
        space = self.space
        blocks = np.split(columns, np.cumsum(space.levels)[:-1], axis=1)
        values = [
            own[:, 0] if numeric else own.argmax(axis=1) for own, numeric in zip(blocks, space.numeric, strict=True)
        ]
        return self.low + self.width * np.column_stack(values)
