"""Moves settings that break a rule towards ones that keep it. The caller repeats that, and drops those that still fail.

Of an `or`, a setting follows the branch that holds, or else one at random. That leaves single comparisons. Those of
numbers are met together, by the shortest move dx at which their linearised margins g(x) + J dx are 0. A `count` is met
by setting the smallest of its parameters to 0, and all else that has no gradient by drawing values anew.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from controlbo.space.polytope import shortest_moves
from controlbo.space.rules import Rules
from experiments_db.vocabulary.evaluator import Evaluator
from experiments_db.vocabulary.expressions import names_in
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.rules import Rule

DIFFERENCE = 1e-7  # in ranges, for a gradient
SWAPS = 0.7  # the spread of the log of a factor on each size, by which a small part may take the place of a larger one
REDRAWS = 3


@dataclass(frozen=True)
class Aim:
    """A comparison, and the settings that are to meet it."""

    rule: Rule
    node: ast.Compare
    rows: Array  # (m,) flags

    @property
    def is_equality(self) -> bool:
        return isinstance(self.node.ops[0], ast.Eq)


@dataclass(frozen=True)
class Repair:
    """Arrays are (m, parameters), in the `values` coordinates of `Space`."""

    rules: Rules
    low: Array
    high: Array
    may_be_zero: Array  # (parameters,) flags
    draw: Callable[[int, np.random.Generator], Array]  # gives settings within the bounds

    @cached_property
    def counted(self) -> Array:
        """Flags the parameters for which it matters to be exactly 0. Once they are, no smooth move changes that."""
        nodes = (node for rule in self.rules.rules if not rule.linear for node in ast.walk(rule.tree))
        return self._flags([name for node in nodes if _wants_zeros(node) for name in names_in(node)]) & self.may_be_zero

    def step(self, values: Array, branches: Array, movable: Array, clearance: float, rng: np.random.Generator) -> Array:
        """`branches` is a random whole number for each setting. Margins aim at `clearance` ranges inside."""
        values, every = values.copy(), np.ones(len(values), bool)
        aims = [
            aim
            for rule in self.rules.rules
            for aim in _aims(rule, rule.tree, every, self.rules.evaluator(rule, values), branches)
        ]
        for aim in aims:
            if self.counted.any() and any(map(_wants_zeros, ast.walk(aim.node))):
                self._zero_smallest(aim, values, rng)
        moved, stuck = self._newton_step(aims, values, movable & ~(self.counted & (values == 0)), clearance)
        for aim, rows in zip(aims, stuck, strict=True):
            if rows.any():
                moved[rows] = self._redrawn(aim, moved[rows], rng)
        return moved

    def _flags(self, names: list[str] | frozenset[str]) -> Array:
        return np.array([name in names for name in self.rules.space.problem.parameters]) & (self.low < self.high)

    def _excess(self, aim: Aim, values: Array) -> Array:
        return aim.rule.excess_of(aim.node, self.rules.evaluator(aim.rule, values)) + np.zeros(len(values))

    def _zero_smallest(self, aim: Aim, values: Array, rng: np.random.Generator) -> None:
        columns = np.flatnonzero(self._flags(names_in(aim.node)) & self.counted)
        sizes = np.abs(values[:, columns]) / (self.high - self.low)[columns]
        order = columns[np.argsort(sizes * rng.lognormal(0, SWAPS, sizes.shape), axis=1)]
        excess = self._excess(aim, values) * aim.rows
        for smallest in order.T:
            if not len(rows := np.flatnonzero(excess)):
                break
            tried = values[rows]
            tried[np.arange(len(rows)), smallest[rows]] = 0
            after = self._excess(aim, tried)
            better = after < excess[rows]
            values[rows[better]], excess[rows[better]] = tried[better], after[better]

    def _newton_step(self, aims: list[Aim], values: Array, movable: Array, clearance: float) -> tuple[Array, Array]:
        """Also gives (aims, m): which settings break a comparison that has no gradient there."""
        space, count = self.rules.space, len(values)
        unit = space.to_unit(values)
        columns = np.flatnonzero(movable.any(axis=0) & self._flags(frozenset().union(*(a.rule.names for a in aims))))
        nudged = np.tile(values, (1 + len(columns), 1, 1))
        nudged[1 + np.arange(len(columns)), :, columns] = space.from_unit(unit + DIFFERENCE)[:, columns].T
        nudged = nudged.reshape(-1, space.size)
        jacobian, wanted = np.zeros((count, len(aims), space.size)), np.zeros((count, len(aims)))
        stuck = np.zeros((len(aims), count), bool)
        for k, aim in enumerate(aims):
            stuck[k] = broken = aim.rows & ~self.rules.evaluator(aim.rule, values).holds(aim.node)
            if not (aim.rule.is_numeric(aim.node) and (broken.any() or aim.is_equality)):
                continue
            margins = aim.rule.margin(aim.node, self.rules.evaluator(aim.rule, nudged)) + np.zeros(len(nudged))
            margins = margins.reshape(-1, count)
            slopes = np.zeros((count, space.size))
            slopes[:, columns] = np.nan_to_num((margins[1:] - margins[0]).T / DIFFERENCE, posinf=0, neginf=0)
            rising = slopes * (np.where(margins[0] > 0, -1, 1)[:, None] if aim.is_equality else 1) > 0
            blocked = np.where(rising, values >= self.high, values <= self.low) & broken[:, None]
            active = (aim.rows if aim.is_equality else broken) & np.isfinite(margins[0])
            jacobian[:, k] = slopes * (movable & ~blocked & active[:, None])
            inside = 0 if aim.is_equality else clearance * np.abs(jacobian[:, k]).sum(axis=1)
            wanted[:, k] = np.where(active & broken, inside - margins[0], 0)
            stuck[k] = broken & ~jacobian[:, k].any(axis=1)
        moves = np.clip(np.nan_to_num(shortest_moves(-jacobian, wanted)), -1, 1)
        return np.where(moves != 0, space.from_unit(unit + moves), values), stuck

    def _redrawn(self, aim: Aim, values: Array, rng: np.random.Generator) -> Array:
        """Tries the choices that a comparison names, and then new values for some of its parameters."""
        space = self.rules.space
        free = self._flags(aim.rule.names if aim.rule.formulas else names_in(aim.node))
        constants = [node.value for node in ast.walk(aim.node) if isinstance(node, ast.Constant)]
        named = [
            (i, choices.index(choice))
            for i in np.flatnonzero(free & ~space.numeric[: space.size])
            for constant in constants
            if (choice := space.variables[i].choice(constant)) in (choices := space.variables[i].choices or [])
        ]
        excess = self._excess(aim, values)
        for attempt in range(len(named) + REDRAWS):
            if not excess.any():
                break
            if attempt < len(named):
                tried = np.where(np.arange(space.size) == named[attempt][0], named[attempt][1], values)
            else:
                some = rng.random(values.shape) < max(1 / max(free.sum(), 1), rng.random())
                tried = np.where(free & some, self.draw(len(values), rng), values)
            after = self._excess(aim, tried)
            taken = (excess > 0) & (after <= excess)  # a setting may have to cross a plateau
            values, excess = np.where(taken[:, None], tried, values), np.where(taken, after, excess)
        return values


def _aims(rule: Rule, node: ast.expr, rows: Array, evaluator: Evaluator, branches: Array) -> Iterator[Aim]:
    if isinstance(node, ast.Compare):
        if rows.any():
            yield Aim(rule, node, rows)
        return
    assert isinstance(node, ast.BoolOp)
    count = len(node.values)
    followed = np.ones((count, len(rows)), bool)
    if isinstance(node.op, ast.Or) and count:
        branches, lot = np.divmod(branches, count)
        holds = np.array([evaluator.holds(part) & rows for part in node.values])
        followed = np.where(holds.any(axis=0), holds.argmax(axis=0), lot) == np.arange(count)[:, None]
    for part, own in zip(node.values, followed, strict=True):
        yield from _aims(rule, part, rows & own, evaluator, branches)


def _wants_zeros(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("count")) | ast.Compare(_, [ast.Eq()], [ast.Constant(0)]):
            return True
    return False
