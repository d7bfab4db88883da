"""Where shots bear out that the constraints hold, in a campaign that begins at a working point.

Such a machine may work in only a sliver of its ranges. One good shot among distant bad ones says nothing of how wide
that sliver is, so the probability that a GP gives beside it rests on its hyperprior alone. A setting is supported if

    |setting - x| <= s,   for a setting x that met the constraints

where s is the distance from x to the next such setting. It is 0 if there is none within ISOLATED times the distance
from x to the nearest setting that broke one.
"""

from dataclasses import dataclass

import numpy as np

from controlbo.space.coordinates import Space, squared_distances
from controlbo.space.tolerances import NEAR, SAME
from controlbo.surrogates.training_data import TrainingData
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import constraint_verdicts

ISOLATED = 2.0
LATEST = 1000  # shots of each verdict


@dataclass(frozen=True)
class Support:
    space: Space
    settings: Array  # (n, parameters) that met the constraints, in the `values` coordinates of `Space`
    radii: Array  # (n,) in ranges

    @classmethod
    def of(cls, data: TrainingData) -> "Support | None":
        """Gives None without a `start`, a constraint that must be learned, or a shot that met it."""
        space = data.space
        problem = space.problem
        constraints = [name for name, outcome in problem.outcomes.items() if outcome.constrained]
        learned = [name for name in constraints if name not in problem.known_constraints]
        if not (problem.start and learned):
            return None
        values = space.commanded(data.shots)
        real = (data.shots[ORIGIN] != "simulated").to_numpy() & np.isfinite(values).all(axis=1)
        met, broke = constraint_verdicts(problem, data.shots, learned)
        settings = np.unique(values[met & real][-LATEST:], axis=0)
        if not len(settings):
            return None
        among = _distances(space, settings, settings)
        spacing = np.where(among > NEAR, among, np.inf).min(axis=1)
        to_broken = _distances(space, settings, values[broke & real][-LATEST:]).min(axis=1, initial=np.inf)
        return cls(space, settings, np.where(np.isfinite(spacing) & (spacing <= ISOLATED * to_broken), spacing, 0))

    def prefers(self, values: Array, likely: Array) -> Array:
        """Gives which settings have met the constraints, or are supported and `likely` to by the model."""
        radii = self.radii * likely[:, None]
        return np.asarray((_distances(self.space, values, self.settings) <= radii + SAME).any(axis=1))

    def has(self, setting: Array) -> bool:
        """Tells whether one setting is supported, or was before it was rounded."""
        return bool((_distances(self.space, setting[None], self.settings) <= self.radii + NEAR).any())


def _distances(space: Space, a: Array, b: Array) -> Array:
    """Gives (len(a), len(b)) distances between settings, in ranges."""

    def features(values: Array) -> Array:
        unit = np.zeros((len(values), len(space.names)))
        unit[:, : space.size] = space.to_unit(values)
        return space.features(unit)

    return np.sqrt(squared_distances(features(a), features(b)))
