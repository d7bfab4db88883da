"""The settings that may be proposed: on their steps, and within bounds, limits and `max_change`."""

import itertools
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from controlbo.space.coordinates import Space
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.records import Array

SMALL_GRID = 4096


def _decimals(number: float) -> int:
    return max(0, -int(Decimal(repr(number)).as_tuple().exponent))


class Region:
    """All arrays are (settings, parameters), in the `values` coordinates of `Space`."""

    def __init__(self, space: Space, previous: Mapping[str, Any]) -> None:
        self._space = space
        self._parameters = list(space.problem.parameters.values())
        self._numeric = space.numeric[: space.size]
        self._smooth = np.array([not p.step and not p.choices for p in self._parameters])
        ends = [self._ends(name, previous.get(name)) for name in space.problem.parameters]
        self.low, self.high = np.array(ends, dtype=float).T
        rules = space.problem.rules
        weights = [[rule.weights.get(name, 0.0) for name in space.problem.parameters] for rule in rules]
        self._weights = np.array(weights).reshape(len(rules), space.size)
        self._bounds = np.array([rule.bound for rule in rules])
        self._slack = 1e-13 * (np.abs(self._weights) @ np.maximum(np.abs(self.low), np.abs(self.high)))

    def _ends(self, name: str, previous: Any) -> tuple[float, float]:
        parameter = self._space.problem.parameters[name]
        if not parameter.numeric:
            return 0, len(parameter.choices or ()) - 1
        low, high = parameter.bounds
        reach = (low, high)
        if parameter.max_change and isinstance(previous, int | float):
            last, change = Decimal(repr(previous)), Decimal(repr(parameter.max_change))
            reach = (max(low, float(last - change)), min(high, float(last + change)))
        if parameter.choices:
            near = [choice for choice in parameter.choices if reach[0] <= choice <= reach[1]] or [math.nan]
            reach = (min(near), max(near))
        elif parameter.step:
            origin, step = Decimal(repr(low)), Decimal(repr(parameter.step))
            first, last = ((Decimal(repr(end)) - origin) / step for end in reach)
            tiny = Decimal("1e-9")
            reach = (float(origin + math.ceil(first - tiny) * step), float(origin + math.floor(last + tiny) * step))
        if reach[0] <= reach[1]:
            return reach
        warn(
            f"{name} was {previous:g} in the last shot, and no allowed value is within max_change of that. "
            "The proposal takes the nearest allowed value."
        )
        nearest = np.clip(previous, *self._ends(name, None))
        return (float(self._snap_one(list(self._space.problem.parameters).index(name), nearest)),) * 2

    def _snap_one(self, i: int, values: Array) -> Array:
        parameter = self._parameters[i]
        if self._smooth[i]:
            return values
        if not parameter.numeric:
            return np.round(values)
        if parameter.choices:
            choices = np.sort(np.array(parameter.choices, dtype=float))
            return choices[np.searchsorted((choices[1:] + choices[:-1]) / 2, values)]
        low, step = parameter.bounds[0], parameter.step or 0.0
        return np.round(low + np.round((values - low) / step) * step, max(map(_decimals, (low, step))))

    def snap(self, values: Array) -> Array:
        values = np.clip(values, self.low, self.high)
        for i in np.flatnonzero(~self._smooth):
            values[:, i] = np.clip(self._snap_one(int(i), values[:, i]), self.low[i], self.high[i])
        return values

    def within_limits(self, values: Array) -> Array:
        return (values @ self._weights.T <= self._bounds + self._slack).all(axis=1)

    def _project(self, values: Array, movable: Array) -> Array:
        """Alternating projections onto the limits and the box."""
        for _ in range(25):
            if self.within_limits(values).all():
                break
            for weights, bound, slack in zip(self._weights, self._bounds, self._slack, strict=True):
                direction = weights * movable * (self.high - self.low) ** 2
                if direction.any():
                    excess = np.maximum(values @ weights - bound + slack / 2, 0)
                    values = np.clip(values - np.outer(excess, direction / (direction @ weights)), self.low, self.high)
        return values

    def legal(self, values: Array) -> Array:
        """Each setting moved to an allowed one nearby. Those for which none was found are dropped."""
        values = self.snap(values)
        if not len(self._bounds):
            return values
        if not self._smooth.all():
            values = self.snap(self._project(values, self._numeric))
        values = self._project(values, self._smooth)
        return values[self.within_limits(values)]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """From 1 to `count` allowed settings, uniform wherever the limits leave room for that."""
        share = rng.random((count * (4 if len(self._bounds) else 1), len(self.low)))
        low, high = self._space.to_unit(np.array([self.low, self.high]))
        values = self._space.from_unit(low + share * (high - low))
        for i, parameter in enumerate(self._parameters):
            if parameter.choices or (parameter.step and not parameter.log):
                values[:, i] = self._level(i, np.floor(share[:, i] * self._levels(i)))
        values = self.snap(values)
        inside = self.within_limits(values)
        found = np.concatenate([values[inside], self.legal(values[~inside][:count])])[:count]
        return found if len(found) else self._any_setting()

    def _ordered(self, i: int) -> list[float]:
        return sorted(c for c in self._parameters[i].choices or () if self.low[i] <= c <= self.high[i])

    def _levels(self, i: int) -> float:
        if self._smooth[i]:
            return math.inf
        if self._numeric[i] and self._parameters[i].choices:
            return len(self._ordered(i))
        return float(round((self.high[i] - self.low[i]) / (self._parameters[i].step or 1)) + 1)

    def _level(self, i: int, index: Array) -> Array:
        if self._numeric[i] and self._parameters[i].choices:
            return np.array(self._ordered(i), dtype=float)[index.astype(int)]
        return self.low[i] + index * (self._parameters[i].step or 1)

    def grid(self, most: int = SMALL_GRID) -> Array | None:
        """Every allowed setting, where there are few."""
        counts = [self._levels(i) for i in range(len(self.low))]
        if math.prod(counts) > most:
            return None
        axes = [self._level(i, np.arange(count)) for i, count in enumerate(counts)]
        values = self.snap(np.array(list(itertools.product(*axes))))
        inside = values[self.within_limits(values)]
        return inside if len(inside) else self._any_setting()

    def near(self, centres: Array, radius: Array, rng: np.random.Generator) -> Array:
        """An allowed neighbour of each centre, less those for which none was found."""
        return self.legal(self.wander(centres, radius, rng))

    def wander(self, centres: Array, radius: Array, rng: np.random.Generator) -> Array:
        """A random move from each centre. Some are along a few axes only, which suits many dimensions."""
        moves = rng.random(centres.shape) < rng.choice([1.0, 0.4], (len(centres), 1))
        moves[np.arange(len(centres)), rng.integers(centres.shape[1], size=len(centres))] = True
        unit = self._space.to_unit(centres) + moves * radius[:, None] * rng.normal(size=centres.shape)
        values = self._space.from_unit(np.clip(unit, -0.1, 1.1))
        for i in np.flatnonzero(~self._smooth):
            jump = moves[:, i] & (rng.random(len(centres)) < 0.25)
            if self._parameters[i].step:
                values[:, i] += jump * rng.choice([-1, 1], len(centres)) * (self._parameters[i].step or 0)
            else:
                other = self._level(int(i), rng.integers(int(self._levels(int(i))), size=len(centres)))
                values[:, i] = np.where(jump, other, centres[:, i])
        return values

    def tidy(self, setting: Array) -> Array:
        """One setting with no more digits than a machine could use, unless that would break a rule."""
        short = setting.copy()
        for i, parameter in enumerate(self._parameters):
            if parameter.numeric and not parameter.choices:
                size = setting[i] if parameter.log else parameter.bounds[1] - parameter.bounds[0]
                digits = 5 - math.floor(math.log10(size))
                if parameter.step:
                    digits = max(map(_decimals, (parameter.bounds[0], parameter.step)))
                short[i] = round(float(setting[i]), digits)
        short = np.where(self._smooth, np.clip(short, self.low, self.high), short)
        return short if not self._smooth.any() or (self._weights @ short <= self._bounds).all() else setting

    def _any_setting(self) -> Array:
        """Finds a needle that sampling missed, by integer programming, or shows that there is none."""
        # Each parameter is low + columns @ unknowns: a share of its range, a count of steps, or one flag per choice.
        columns, owner, upper = [], [], []
        for i, parameter in enumerate(self._parameters):
            if parameter.numeric and parameter.choices:
                sizes, most = [choice - self.low[i] for choice in self._ordered(i)], 1.0
            elif self._smooth[i]:
                sizes, most = [self.high[i] - self.low[i]], 1.0
            else:
                sizes, most = [parameter.step or 1.0], self._levels(i) - 1
            columns += sizes
            owner += [i] * len(sizes)
            upper += [most] * len(sizes)
        belongs = np.arange(len(self.low))[:, None] == np.array(owner)
        rows = self._weights @ (belongs * np.array(columns))
        scale = np.maximum(np.abs(rows).max(axis=1), 1e-300)
        limits = LinearConstraint(rows / scale[:, None], ub=(self._bounds - self._weights @ self.low) / scale)
        one_choice = LinearConstraint(belongs, ub=np.where(belongs.sum(axis=1) > 1, 1, np.inf))
        answer = milp(
            np.zeros(len(owner)),
            constraints=[limits, one_choice],
            integrality=~self._smooth[owner],
            bounds=Bounds(0, upper),
            options={"time_limit": 10},
        )
        if answer.success and len(found := self.legal((self.low + (belongs * np.array(columns)) @ answer.x)[None])):
            return found
        rules = listing(map(repr, self._space.problem.limits))
        raise InputError(f"No setting meets the limits {rules} within the bounds, the steps and max_change.")
