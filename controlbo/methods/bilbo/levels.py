"""Makes candidate settings for both levels: an exact grid while that is small, and otherwise fresh ones each time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from controlbo.methods.bilbo.sets import Candidates, TrustedSets
from controlbo.space.coordinates import Space
from controlbo.space.region import Region
from controlbo.surrogates.fitted import FittedModel
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.tables import Level

WHOLE_GRID = 20_000  # settings
LEADER_GRID = 48  # a level with no more values than this is taken whole, whatever the other is
FOLLOWER_GRID = 512
FRESH_X = 12  # drawn anywhere
NEAR_X = 7  # per anchor
FRESH_Z = 64
NEAR_Z = 12


def _region(problem: Problem, level: Level) -> Region:
    """One level's parameters, under the limits that name no others."""
    own = {name: parameter for name, parameter in problem.parameters.items() if parameter.level == level}
    shared = {rule.text for rule in problem.rules if not rule.names <= own.keys()}
    limits = [text for text in problem.limits if text not in shared]
    return Region(Space(Problem.model_construct(parameters=own, limits=limits)), {})


class Levels:
    """Arrays are in the `values` coordinates of `Space`. x and z hold one level's columns."""

    def __init__(self, space: Space, fixed: Mapping[str, Any] = {}) -> None:
        """If the leader's parameters are `fixed`, every candidate has that x."""
        self.names = list(space.problem.parameters)
        self.upper = np.array([parameter.level == "upper" for parameter in space.problem.parameters.values()])
        self.whole = Region(space, {}, fixed)
        self.leader, self.follower = _region(space.problem, "upper"), _region(space.problem, "lower")
        self._x_grid, self._z_grid = self.leader.grid(WHOLE_GRID), self.follower.grid(WHOLE_GRID)
        if fixed:
            self._x_grid = space.row(fixed)[None, self.upper]
        elif self._x_grid is None or self._z_grid is None or len(self._x_grid) * len(self._z_grid) > WHOLE_GRID:
            self._x_grid, self._z_grid = self.leader.grid(LEADER_GRID), self.follower.grid(FOLLOWER_GRID)
        self.size = None if self._x_grid is None or self._z_grid is None else len(self._x_grid) * len(self._z_grid)
        self.exact = self.size is not None
        self._kept: dict[str, Any] = {}

    def join(self, x: Array, z: Array) -> Array:
        values = np.empty((len(x), len(self.upper)))
        values[:, self.upper], values[:, ~self.upper] = x, z
        return values

    def onto_limits(self, values: Array) -> Array:
        """Moves each z onto the limits that it breaks at its x, and then inwards onto its steps."""
        moved = self.whole.project(values, self.whole.limited & ~self.upper)
        steps = np.array([one.step or 0.0 for one in self.whole.space.problem.parameters.values()])
        moved += np.sign(moved - values) * steps * 0.499  # so that the nearest step is the next one inside
        return self.join(values[:, self.upper], self.follower.snap(moved[:, ~self.upper]))

    def groups(self, values: Array) -> Array:
        table = pd.DataFrame(values[:, self.upper])
        return table.groupby(list(table.columns), sort=False).ngroup().to_numpy()

    def leaders(self, anchors: Array, times: int, rng: np.random.Generator) -> Array:
        """Values of x: their grid, or else `times` as many as usual, anywhere and around the `anchors`."""
        if self._x_grid is not None:
            return self._x_grid
        return _around(self.leader, anchors[:, self.upper], times * NEAR_X, times * FRESH_X, rng)

    def survey(
        self,
        model: FittedModel,
        context: Mapping[str, Any],
        x: Array,
        anchors: Array,
        sets_of: Callable[[Candidates], TrustedSets],
        rng: np.random.Generator,
        also: Array | None = None,
    ) -> TrustedSets:
        """The sets over some x, each with many z. Off a grid, z is tried around the `anchors`, and as in `also`."""
        z = self._z_grid
        if z is None:
            z = _around(self.follower, anchors[:, ~self.upper], NEAR_Z, FRESH_Z, rng)
            if also is not None:
                z = np.unique(np.concatenate([z, self.follower.legal(also[:, ~self.upper])]), axis=0)
        values = self.join(np.repeat(x, len(z), axis=0), np.tile(z, (len(x), 1)))
        group = np.repeat(np.arange(len(x)), len(z))
        inside = self.whole.within_limits(values)
        values, group = values[inside], group[inside]
        if len(values) < FRESH_Z and not (self.exact and len(values)):  # limits that span the levels leave little room
            values = np.concatenate([values, self.whole.sample(FRESH_Z, rng)])
            group = self.groups(values)
        candidates = Candidates.predicted(model, context, values, group, self._kept if self.exact else None)
        return self.refined(sets_of(candidates), rng)

    def refined(self, sets: TrustedSets, rng: np.random.Generator) -> TrustedSets:
        """Off a grid, with more z, ever nearer to those that are worth it."""
        if self._z_grid is None:
            for radius in np.geomspace(0.1, 0.004, 2 + min((~self.upper).sum(), 6)):
                sets = self._with_neighbours(sets, radius, rng)
        return sets

    def _with_neighbours(self, sets: TrustedSets, radius: float, rng: np.random.Generator) -> TrustedSets:
        known = sets.candidates
        rows = np.concatenate([np.repeat(np.unique(rows), copies) for rows, copies in sets.worth_refining()])
        z = known.values[rows][:, ~self.upper]
        z = self.follower.snap(self.follower.wander(z, radius * rng.lognormal(0, 0.5, len(z)), rng))
        values = self.join(known.values[rows][:, self.upper], z)
        inside = self.whole.within_limits(values)
        if not inside.any():
            return sets
        more = Candidates.predicted(sets.model, known.context, values[inside], known.group[rows][inside])
        return replace(sets, candidates=known.plus(more))


def _around(region: Region, anchors: Array, near: int, fresh: int, rng: np.random.Generator) -> Array:
    parts = [region.sample(fresh, rng)]
    if len(anchors):
        centres = np.repeat(anchors, near, axis=0)
        parts += [anchors, region.near(centres, np.exp(rng.uniform(np.log(0.003), np.log(0.2), len(centres))), rng)]
    return np.unique(np.concatenate(parts), axis=0)
