"""The constraints on a formula of parameters and contexts alone. They are known beforehand, so they always hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controlbo.space.coordinates import Space
from controlbo.space.polytope import shortest_moves
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.records import Array

DIFFERENCE = 1e-7  # in ranges, for a gradient
CLEARANCE = 1e-5  # in ranges: how far inside a bound a step aims, which is more than rounding a setting takes back


class KnownConstraints:
    """Those that one context settles. Settings are (m, parameters), in the `values` coordinates of `Space`."""

    def __init__(self, space: Space, context: Mapping[str, Any]) -> None:
        self._space = space
        self._problem = space.problem
        self._context = {name: value for name, value in context.items() if value is not None}
        self.names = space.problem.known_from([*space.problem.parameters, *self._context])

    def hold(self, values: Array) -> Array:
        """Gives which settings keep them all. One where a formula has no value does not."""
        if not self.names:
            return np.ones(len(values), bool)
        return np.asarray((self._margins(values) >= 0).all(axis=1))

    def kept(self, candidates: Array) -> Array:
        """Gives the candidates that keep them all, and raises if there is none."""
        kept = candidates[self.hold(candidates)]
        if len(candidates) and not len(kept):
            raise InputError(f"No candidate meets {self.wording()}.")
        return kept

    def wording(self) -> str:
        formulas = (f"{name} = {self._problem.outcomes[name].formula}" for name in self.names)
        needed = self._problem.computed.needed(self.names)
        where = listing(f"{name} = {value}" for name, value in self._context.items() if name in needed)
        return f"the constraint on {listing(formulas)}" + (f" at {where}" if where else "")

    def newton_step(self, values: Array, movable: Array, low: Array, high: Array) -> Array:
        """Gives the nearest settings at which the linearised margins g(x) + J dx of the broken constraints are 0."""
        space = self._space
        unit = space.to_unit(values)
        margins = self._margins(values)
        jacobian = np.zeros((*margins.shape, space.size))
        for i in np.flatnonzero(movable):
            moved = values.copy()
            moved[:, i] = space.from_unit(unit + DIFFERENCE)[:, i]
            jacobian[..., i] = (self._margins(moved) - margins) / DIFFERENCE
        broken = margins < 0
        blocked = np.where(jacobian > 0, (values >= high)[:, None], (values <= low)[:, None])
        jacobian = np.where(np.isfinite(jacobian) & broken[..., None] & ~blocked, jacobian, 0)
        clearance = np.minimum(CLEARANCE * np.abs(jacobian).sum(axis=2), self._half_widths())
        moves = shortest_moves(-jacobian, np.where(broken, clearance - margins, 0))
        return np.where(movable, space.from_unit(unit + np.clip(np.nan_to_num(moves), -1, 1)), values)

    def _margins(self, values: Array) -> Array:
        """(m, constraints), with NaN where a formula has no value."""
        inputs = self._context | dict(zip(self._problem.parameters, values.T, strict=True))
        margins = np.empty((len(values), len(self.names)))
        for i, name in enumerate(self.names):
            value = self._problem.computed.value(name, inputs)
            margins[:, i] = self._problem.outcomes[name].margin(np.where(np.isfinite(value), value, np.nan))
        return margins

    def _half_widths(self) -> Array:
        bounds = ([bound for _, bound in self._problem.outcomes[name].edges] for name in self.names)
        return np.array([np.ptp(own) / 2 if len(own) == 2 else np.inf for own in bounds])
