"""The settings that may be proposed: on their steps, within bounds, limits, known constraints and `max_change`."""

import ast
import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from controlbo.space.coordinates import Space
from controlbo.space.polytope import Polytope, shortest_moves
from controlbo.space.repair import Repair
from controlbo.space.rules import Rules
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.records import Array

FEW = 256  # settings, for which many more can be drawn
SMALL_GRID = 4096  # settings, which are quicker to score than to search
LARGE_GRID = 200_000  # and as many as are worth listing to count those that are left
PROJECTIONS = 12  # rounds, in each of which a setting may meet further limits and bounds
# In ranges, by round of a repair: how far inside a rule it aims. The first is more than rounding a setting takes back.
# The smallest finds a thin band, and the largest get past a step.
CLEARANCES = (1e-5, 1e-5, 1e-5, 1e-8, 1e-3, 1e-2, 1e-5, 1e-8, 1e-5, 5e-2, 1e-5, 1e-8, 1e-5, 1e-5, 1e-5, 1e-8)
TRY = 4  # rounds, after which a repair may take another branch of an `or`
MANY_CHOICES = 16  # which random moves would seldom all try
MOST_BLAMED = 20  # rules, of which a refusal asks whether each is part of the conflict


class NoStep(InputError):
    """The rules allow no setting that is within `max_change` of the machine."""


def decimals(number: float) -> int:
    return max(0, -int(Decimal(repr(number)).as_tuple().exponent))


class SettingSet:
    """A set of settings. Those that differ only by rounding, under 1e-9 of each range, are the same."""

    def __init__(self, space: Space, values: Array) -> None:
        self._space = space
        self._members = set(self._keys(values))

    def has(self, values: Array) -> Array:
        if not self._members:
            return np.zeros(len(values), bool)
        return np.array([key in self._members for key in self._keys(values)], bool)

    def _keys(self, values: Array) -> list[bytes]:
        unit = self._space.to_unit(values).round(9)
        unit = np.where(self._space.periodic[: unit.shape[1]] & (unit == 1), 0.0, unit)
        return [row.tobytes() for row in unit + 0.0]  # adding 0 turns -0 into 0


class Region:
    """All arrays are (settings, parameters), in the `values` coordinates of `Space`.

    `max_change` counts from `previous`. Where the machine may be at any of several values of a parameter, that holds
    them all as a tuple. The `fixed` values must have been checked against the rules. A rule that uses a context
    counts only if `context` has it.
    """

    def __init__(
        self,
        space: Space,
        previous: Mapping[str, Any],
        fixed: Mapping[str, Any] = {},
        barred: Array | None = None,
        context: Mapping[str, Any] = {},
    ) -> None:
        self.space = space
        self._fixed = fixed
        self._barred = SettingSet(space, np.empty((0, space.size)) if barred is None else barred)
        self._parameters = list(space.problem.parameters.values())
        self._numeric = space.numeric[: space.size]
        self.smooth = np.array([not p.step and not p.choices for p in self._parameters])
        ends = [
            (value, value) if name in fixed else self._ends(name, previous.get(name))
            for name, value in zip(space.problem.parameters, space.row(fixed), strict=True)
        ]
        self.low, self.high = np.array(ends, dtype=float).T
        self._keep(Rules.of(space, context, fixed))

    def _keep(self, every: Rules) -> None:
        """Linear limits become a matrix, and the other rules are evaluated and repaired."""
        space = self.space
        self._rules = every.only(
            [rule for rule in every.rules if not (rule.linear and rule.names <= self._fixed.keys())]
        )
        self.nonlinear = every.only([rule for rule in every.rules if not rule.linear])
        may_be_zero = np.array([one.numeric and one.takes(0) for one in self._parameters], bool)
        self._repair = Repair(
            self._rules, self.low, self.high, may_be_zero & (self.low <= 0) & (self.high >= 0), self._box
        )
        rules = [inequality for rule in self._rules.rules for inequality in rule.linear]
        weights = [[rule.weights.get(name, 0.0) for name in space.problem.parameters] for rule in rules]
        self._weights = np.array(weights).reshape(len(rules), space.size)
        self._bounds = np.array([rule.bound for rule in rules])
        self._slack = 1e-13 * (np.abs(self._weights) @ np.maximum(np.abs(self.low), np.abs(self.high)))
        self._equality = np.array([rule.equality for rule in rules], bool)
        self.limited = self._weights.any(axis=0) & (self.low < self.high)  # the parameters that limits can move

    def _ends(self, name: str, previous: Any) -> tuple[float, float]:
        parameter = self.space.problem.parameters[name]
        if not parameter.numeric:
            return 0, len(parameter.choices or ()) - 1
        low, high = parameter.bounds
        ends = (low, high)
        if parameter.max_change and previous is not None:
            values = [Decimal(repr(value)) for value in (previous if isinstance(previous, tuple) else [previous])]
            change = Decimal(repr(parameter.max_change))
            ends = (max(low, float(max(values) - change)), min(high, float(min(values) + change)))
        if parameter.choices:
            near = [choice for choice in parameter.choices if ends[0] <= choice <= ends[1]] or [math.nan]
            ends = (min(near), max(near))
        elif parameter.step:
            origin, step = Decimal(repr(low)), Decimal(repr(parameter.step))
            first, last = ((Decimal(repr(end)) - origin) / step for end in ends)
            tiny = Decimal("1e-9")
            ends = (float(origin + math.ceil(first - tiny) * step), float(origin + math.floor(last + tiny) * step))
        if not ends[0] <= ends[1]:
            raise NoStep(f"The machine has {name} = {previous}, and no allowed value is within max_change of that.")
        return ends

    def _snap_one(self, i: int, values: Array) -> Array:
        parameter = self._parameters[i]
        if self.smooth[i]:
            return values
        if not parameter.numeric:
            return np.round(values)
        if parameter.choices:
            choices = np.sort(np.array(parameter.choices, dtype=float))
            return choices[np.searchsorted((choices[1:] + choices[:-1]) / 2, values)]
        low, step = parameter.bounds[0], parameter.step or 0.0
        return np.round(low + np.round((values - low) / step) * step, max(map(decimals, (low, step))))

    def snap(self, values: Array) -> Array:
        inside = np.clip(values, self.low, self.high)
        for i in np.flatnonzero(self.space.periodic[: self.space.size]):
            low, high = self._parameters[i].bounds
            turned = low + (values[:, i] - low) % (high - low)
            goes_round = (inside[:, i] != values[:, i]) & (self.low[i] <= turned) & (turned <= self.high[i])
            inside[:, i] = np.where(goes_round, turned, inside[:, i])
        for i in np.flatnonzero(~self.smooth):
            inside[:, i] = np.clip(self._snap_one(int(i), inside[:, i]), self.low[i], self.high[i])
        return self.space.with_placeholders(inside)

    def within_limits(self, values: Array) -> Array:
        """Gives which settings keep the limits and the known constraints."""
        return self._within_linear_limits(values) & self.nonlinear.hold(values)

    def _within_linear_limits(self, values: Array) -> Array:
        return (values @ self._weights.T <= self._bounds + self._slack).all(axis=1)

    def within_bounds(self, values: Array) -> Array:
        """And within `max_change`, and at the fixed values."""
        rounding = 1e-12 * np.abs(values)
        return ((self.low - rounding <= values) & (values <= self.high + rounding)).all(axis=1)

    def project(self, values: Array, movable: Array) -> Array:
        """The shortest moves onto the limits. A setting stays on each limit and each bound that it has crossed."""
        values = values.copy()
        span = self.high - self.low
        on_limit = np.zeros((len(values), len(self._bounds)), bool)
        free = movable & ~(self._repair.counted & (values == 0))
        for _ in range(PROJECTIONS):
            excess = values @ self._weights.T - self._bounds
            broken = excess > self._slack
            if not len(rows := np.flatnonzero((broken & (free @ (self._weights != 0).T)).any(axis=1))):
                break
            on_limit |= broken
            weights = self._weights * span * on_limit[rows, :, None] * free[rows, None]
            moved = values[rows] + span * shortest_moves(weights, excess[rows] + self._slack * ~self._equality / 2)
            values[rows] = np.clip(moved, self.low, self.high)
            free[rows] &= values[rows] == moved
        return values

    def legal(self, values: Array) -> Array:
        """Each setting moved to an allowed one nearby. Those for which none was found are dropped."""
        values = self._onto_limits(values)
        free = self._numeric & (self.low < self.high)
        rng, rows = None, np.arange(len(values) if self.nonlinear.rules else 0)
        for done, clearance in enumerate(CLEARANCES):
            if not len(rows) or not len(rows := rows[~self.within_limits(values[rows])]):
                break
            rng = rng or np.random.default_rng(len(values))
            if done % TRY == 0:
                branches = rng.integers(2**62, size=len(values))
            # Parameters with steps go first. Where they round back outside, the smooth ones make up for it.
            movable = free & self.smooth if done % TRY >= TRY // 2 and (free & self.smooth).any() else free
            with np.errstate(all="ignore"):
                moved = self._repair.step(values[rows], branches[rows], movable, clearance, rng)
            values[rows] = self._onto_limits(np.clip(moved, self.low, self.high))
        return self._allowed(values)

    def _onto_limits(self, values: Array) -> Array:
        """Moves each setting onto the bounds, the steps and the linear limits."""
        values = self.snap(values)
        if (outside := ~self._within_linear_limits(values)).any():
            # One parameter at a time goes back on its steps, the coarsest first, and the rest make up for it.
            movable = self.limited.copy()
            moved = values[outside]
            for i in sorted(np.flatnonzero(movable & ~self.smooth).tolist(), key=self._levels):
                moved = self.project(moved, movable)
                moved[:, i] = np.clip(self._snap_one(i, moved[:, i]), self.low[i], self.high[i])
                movable[i] = False
            values[outside] = self.project(moved, movable)
        return values

    def _allowed(self, values: Array) -> Array:
        return values[self.within_limits(values) & ~self._barred.has(values)]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """From 1 to `count` allowed settings, about uniform."""
        if len(found := self._draw(count, rng)):
            return found
        grid = self.grid(LARGE_GRID)
        found = self._draw(SMALL_GRID, rng) if grid is None else rng.permutation(grid)
        return found[:count] if len(found) else self._any_setting()

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from the box. Where the limits refuse too many of those, the rest come from inside the limits."""
        spare = 16 if self.nonlinear.rules and count < FEW else 4 if self._rules.rules else 1
        values = self.snap(self._box(count * spare, rng))
        found = self._allowed(values)[:count]
        if len(found) == count or not (self.limited.any() or self.nonlinear.rules):
            return found
        if (grid := self.grid()) is not None:
            return rng.permutation(grid)[:count]
        if not self.limited.any():
            return np.concatenate([found, self.legal(values[len(found) - count :])])
        inside = self._polytope.sample(count - len(found), rng)
        values = values[len(values) - len(inside) :]
        values[:, self.limited] = self.low[self.limited] + inside * (self.high - self.low)[self.limited]
        return np.concatenate([found, self.legal(values)])

    def _box(self, count: int, rng: np.random.Generator) -> Array:
        share = rng.random((count, len(self.low)))
        low, high = self.space.to_unit(np.array([self.low, self.high]))
        values = self.space.from_unit(low + share * (high - low))
        for i, parameter in enumerate(self._parameters):
            if parameter.choices or (parameter.step and not parameter.log):
                values[:, i] = self._level(i, np.floor(share[:, i] * self._levels(i)))
        return values

    @cached_property
    def _polytope(self) -> Polytope:
        weights = (self._weights * (self.high - self.low))[:, self.limited]
        used = weights.any(axis=1)
        return Polytope(weights[used], (self._bounds - self._weights @ self.low)[used])

    def _ordered(self, i: int) -> list[float]:
        """Lists the numeric choices on offer. A fixed value may lie between them."""
        return sorted(c for c in self._parameters[i].choices or () if self.low[i] <= c <= self.high[i]) or [self.low[i]]

    def _levels(self, i: int) -> float:
        if self.smooth[i]:
            return math.inf if self.low[i] < self.high[i] else 1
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
        settings = np.ones((1, 0))
        for axis in axes:
            settings = np.column_stack([np.repeat(settings, len(axis), axis=0), np.tile(axis, len(settings))])
        settings = self.snap(settings)
        if self.space.problem.conditions.rules:
            settings = np.unique(settings, axis=0)
        if not len(allowed := self._allowed(settings)):
            raise self._refusal(exhausted=bool(self.within_limits(settings).any()))
        return allowed

    def near(self, centres: Array, radius: Array, rng: np.random.Generator) -> Array:
        """An allowed neighbour of each centre, less those for which none was found."""
        return self.legal(self.wander(centres, radius, rng))

    def neighbours(self, centre: Array) -> Array:
        """The allowed settings that differ from `centre` by one step, or by the next number among the choices."""
        found = [np.empty((0, len(centre)))]
        for i in np.flatnonzero(~self.smooth & self._numeric & (self.low < self.high)).tolist():
            here, step = centre[i], self._parameters[i].step
            levels = np.array([here - step, here + step] if step else self._ordered(i))
            for value in (*levels[levels < here][-1:], *levels[levels > here][:1]):
                found.append(np.where(np.arange(len(centre)) == i, value, centre)[None])
        return self.legal(np.concatenate(found))

    def other_choices(self, centre: Array, rng: np.random.Generator) -> Array:
        """Gives the allowed settings that differ from `centre` in one category that has very many choices."""
        found = [np.empty((0, len(centre)))]
        for i in np.flatnonzero(~self._numeric & (self.high - self.low >= MANY_CHOICES)):
            choices = rng.permutation(self.space.levels[i])[:SMALL_GRID, None]
            found.append(np.where(np.arange(len(centre)) == i, choices, centre))
        return self.legal(np.concatenate(found))

    def wander(self, centres: Array, radius: Array, rng: np.random.Generator) -> Array:
        """A random move from each centre. Some are along a few axes only, which suits many dimensions."""
        moves = rng.random(centres.shape) < rng.choice([1.0, 0.4], (len(centres), 1))
        moves[np.arange(len(centres)), rng.integers(centres.shape[1], size=len(centres))] = True
        unit = self.space.to_unit(centres) + moves * radius[:, None] * rng.normal(size=centres.shape)
        values = self.space.from_unit(np.clip(unit, -0.1, 1.1))
        for i in np.flatnonzero(~self.smooth):
            jump = moves[:, i] & (rng.random(len(centres)) < 0.25)
            if self._parameters[i].step:
                values[:, i] += jump * rng.choice([-1, 1], len(centres)) * (self._parameters[i].step or 0)
            else:
                other = self._level(int(i), rng.integers(int(self._levels(int(i))), size=len(centres)))
                values[:, i] = np.where(jump, other, centres[:, i])
        return values

    def strictly_allowed(self, setting: Array) -> bool:
        """An inequality must hold as the user would compute it, unless only steps are left to choose from."""
        slack = self._slack * (self._equality | ~self.smooth.any())
        within = (self._weights @ setting <= self._bounds + slack).all() and self._unrounded.hold(setting[None])[0]
        return bool(within and not self._barred.has(setting[None])[0])

    @cached_property
    def _unrounded(self) -> Rules:
        """The nonlinear rules, and once more without rounding each that a smooth parameter can meet exactly."""
        smooth = {name for name, flag in zip(self.space.names, self.smooth, strict=False) if flag}
        exact = [
            replace(rule, rounding=0.0)
            for rule in self.nonlinear.rules
            if rule.names & smooth and not any(isinstance(node, ast.Eq) for node in ast.walk(rule.tree))
        ]
        return self.nonlinear.only([*self.nonlinear.rules, *exact])

    def _any_setting(self) -> Array:
        """Finds a needle that sampling missed, by integer programming, or shows that there is none."""
        # Each parameter is low + columns @ unknowns: a share of its range, a count of steps, or one flag per choice.
        columns, owner, upper = [], [], []
        for i, parameter in enumerate(self._parameters):
            if parameter.numeric and parameter.choices:
                sizes, most = [choice - self.low[i] for choice in self._ordered(i)], 1.0
            elif self.smooth[i]:
                sizes, most = [self.high[i] - self.low[i]], 1.0
            else:
                sizes, most = [parameter.step or 1.0], self._levels(i) - 1
            columns += sizes
            owner += [i] * len(sizes)
            upper += [most] * len(sizes)
        belongs = np.arange(len(self.low))[:, None] == np.array(owner)
        rows = self._weights @ (belongs * np.array(columns))
        scale = np.maximum(np.abs(rows).max(axis=1, initial=0), 1e-300)
        limits = LinearConstraint(rows / scale[:, None], ub=(self._bounds - self._weights @ self.low) / scale)
        one_choice = LinearConstraint(belongs, ub=np.where(belongs.sum(axis=1) > 1, 1, np.inf))
        answer = milp(
            np.zeros(len(owner)),
            constraints=[limits, one_choice],
            integrality=~self.smooth[owner],
            bounds=Bounds(0, upper),
            options={"time_limit": 10},
        )
        if not answer.success:
            raise self._refusal(exhausted=False)
        needle = (self.low + (belongs * np.array(columns)) @ answer.x)[None]
        if not len(found := self.legal(needle)):
            raise self._refusal(exhausted=bool(self._barred.has(self.snap(needle))[0]))
        return found

    def _refusal(self, exhausted: bool) -> InputError:
        held = listing(f"{name} = {value}" for name, value in self._fixed.items())
        setting = f"setting with {held}" if held else "setting"
        if exhausted:
            return InputError(
                f"No {setting} is left to propose: each that the rules allow next has a result or is an open trial. "
                "Widen the parameters, or allow repeats."
            )
        rules = self._conflict()
        within = f"{rules.wording()} within the bounds, the steps and max_change"
        if all(rule.linear for rule in rules.rules):
            return InputError(f"No {setting} meets {within}.")
        return InputError(f"No {setting} meets {within}, or too few do to be found.")

    def _conflict(self) -> Rules:
        """Gives rules that together seem to leave nothing. Each one without which that is still so is left out."""
        rules, rng = self._rules, np.random.default_rng(0)
        for text in list(dict.fromkeys(rule.text for rule in rules.rules))[:MOST_BLAMED]:
            others = copy(self)
            for cached in ("_polytope", "_unrounded"):
                vars(others).pop(cached, None)
            others._keep(rules.only([rule for rule in rules.rules if rule.text != text]))
            if others._rules.rules and not len(others.legal(self._box(FEW, rng))):
                rules = others._rules
        return rules
