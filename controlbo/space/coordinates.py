"""Coordinates for a problem's inputs.

values    numbers as the user writes them; a category is its index among the choices
unit      numbers scaled so that the declared bounds are 0 and 1, whatever the data's range
features  each input's embedding, over its `extent`

A parameter that is absent has a placeholder in `values` and `unit`, so that a setting has one row.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NewType

import numpy as np
import pandas as pd

from controlbo.space.embeddings import Line, Optional, embedding_of
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.problem import MEASURED, Problem
from experiments_db.vocabulary.records import Array

SMALLEST_MOVE = 3e-4  # in ranges: harmless on any machine whose ranges are not absurdly wide
FIDELITY_EXTENT = 2.5  # a run changes less over the whole range of a fidelity than over that of a parameter
DIFFERENCE = 1e-5  # in ranges, for a derivative
IGNORED = 1e9  # as an extent
FAR = 1e3  # junk lies no further than this from the bounds, in ranges

# Both are in unit coordinates. Steps and trust regions are commanded, and models learn from what was measured.
Commanded = NewType("Commanded", Array)
Measured = NewType("Measured", Array)


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The small part of the ranges that a local search keeps to."""

    extent: Array  # (parameters,) the share of each range
    single_shot: frozenset[str]  # the constraints that are judged for each shot with its noise, and not on average
    stride: float  # widths beyond the shots, at which the margin of those counts as one standard deviation


def squared_distances(a: Array, b: Array) -> Array:
    """(len(a), len(b)), between rows of features."""
    squares = a @ (-2 * b.T)
    squares += (a * a).sum(axis=1)[:, None]
    squares += (b * b).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


class Space:
    """Arrays are (..., inputs), with the parameters first. Those that hold only parameters work too."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.names = list(problem.inputs)
        self.variables: list[Variable] = list(problem.inputs.values())
        self.size = len(problem.parameters)
        self.numeric = np.array([v.numeric for v in self.variables], bool)
        self._log = np.array([v.log for v in self.variables], bool)
        ends = np.array([v.bounds if v.numeric else (0.0, 1.0) for v in self.variables]).reshape(-1, 2)
        ends[self._log] = np.log(ends[self._log])
        self._low, self._range = ends[:, 0], ends[:, 1] - ends[:, 0]
        self.periodic = np.array([bool(v.periodic) for v in self.variables], bool)
        self.described = np.array([v.descriptors is not None for v in self.variables], bool)
        self.levels = np.array([1 if v.numeric else len(v.choices or ()) for v in self.variables], int)
        self._embeddings = list(map(embedding_of, self.variables))
        self._straight = all(isinstance(one, Line) for one in self._embeddings)
        widths = np.array([one.width for one in self._embeddings], int)
        self.owner = np.repeat(np.arange(len(self.names)), widths)  # the input behind each feature
        self.extent = np.ones(len(self.names))  # the share of each range that distances are measured against
        self.extent[np.isin(self.names, list(problem.targets))] = FIDELITY_EXTENT
        self.shear: Array | None = None  # (inputs, inputs)
        self.neighbourhood: Neighbourhood | None = None

    def sheared(self, shear: Array | None) -> "Space":
        """Where distances are measured in unit - unit @ shear."""
        space = copy(self)
        space.shear = shear
        return space

    def ignoring(self, names: Collection[str]) -> "Space":
        """Where these inputs make no distance."""
        space = copy(self)
        space.extent = np.where(np.isin(self.names, list(names)), IGNORED, self.extent)
        return space

    def zoomed(self, neighbourhood: Neighbourhood) -> "Space":
        """Where distances are measured against the extent of a neighbourhood."""
        space = copy(self)
        space.neighbourhood = neighbourhood
        space.extent = np.where(self.numeric, np.append(neighbourhood.extent, self.extent[self.size :]), 1.0)
        return space

    def to_unit(self, values: Array) -> Array:
        k = values.shape[-1]
        if self._log[:k].any():
            # Zero and less have no logarithm. They count as half a range below the lower bound.
            floor = np.where(values > 0, values, np.exp(np.where(self._log, self._low - self._range / 2, 0))[:k])
            values = np.where(self._log[:k] & ~np.isnan(values), np.log(floor), values)
        return (values - self._low[:k]) / self._range[:k]

    def from_unit(self, unit: Array) -> Array:
        k = unit.shape[-1]
        values = self._low[:k] + unit * self._range[:k]
        return np.exp(values, out=values, where=self._log[:k])

    def features(self, unit: Array) -> Array:
        if self.shear is not None:
            unit = unit - unit @ self.shear
        return unit / self.extent if self._straight else self._embedded(unit, unit)

    def slopes(self, unit: Array) -> Array:
        """Gives the derivative of each feature by its own input, where `unit` is sheared already."""
        step = DIFFERENCE * self.numeric
        return (self._embedded(unit + step, unit) - self._embedded(unit - step, unit)) / (2 * DIFFERENCE)

    def _embedded(self, unit: Array, settles_presence: Array) -> Array:
        absent = unit
        if self.problem.conditions.rules:
            values = self.from_unit(settles_presence)  # which may miss 0 by a rounding, and so flip a condition
            absent = self.absent(np.where(~self._log & (np.abs(values) < 1e-12 * self._range), 0.0, values))
        blocks = [
            one(unit[..., i], absent[..., i]) if isinstance(one, Optional) else one(unit[..., i])
            for i, one in enumerate(self._embeddings)
        ]
        return np.concatenate(blocks, axis=-1) / self.extent[self.owner]

    def values(
        self, table: pd.DataFrame | Mapping[str, Sequence[Any]], suffix: str = "", k: int | None = None
    ) -> Array:
        """The first `k` inputs of a table. NaN marks a gap, and a code below 0 a choice that is no longer declared."""
        rows = len(table[next(iter(table))]) if not isinstance(table, pd.DataFrame) else len(table)
        values = np.full((rows, len(self.names[:k])), np.nan)
        for i, (name, variable) in enumerate(zip(self.names[:k], self.variables, strict=False)):
            if name + suffix not in table:
                continue
            column = np.asarray(table[name + suffix])
            if variable.numeric:
                values[:, i] = column
            else:
                index = {choice: code for code, choice in enumerate(variable.choices or ())}
                index |= {other: -2 - code for code, other in enumerate(getattr(variable.descriptors, "others", ()))}
                values[:, i] = np.where(pd.isna(column), np.nan, [index.get(cell, -1) for cell in column])
        values = np.where(np.isfinite(values), values, np.nan)
        return values if suffix else self.with_placeholders(values)

    def columns(self, values: Array) -> dict[str, Array]:
        """Gives the parameters of some settings by name, as rules take them: with choices, and gaps where absent."""
        return self.problem.conditions.masked(self._decoded(values))

    def absent(self, values: Array) -> Array:
        """Flags the cells of parameters whose `when` is false."""
        absent = np.zeros(values.shape, bool)
        if self.problem.conditions.rules:
            for name, rows in self.problem.conditions.absent(self._decoded(values)).items():
                absent[..., self.names.index(name)] = rows
        return absent

    def with_placeholders(self, values: Array) -> Array:
        if not self.problem.conditions.rules:
            return values
        return np.where(self.absent(values), self._placeholders[: values.shape[-1]], values)

    @cached_property
    def _placeholders(self) -> Array:
        """The allowed value nearest to the middle of each range, and the first of each category."""
        middles = self.from_unit(np.where(self.numeric, 0.5, 0.0))
        for i, one in enumerate(self.problem.parameters.values()):
            if one.numeric and one.choices:
                middles[i] = sorted(one.choices)[len(one.choices) // 2]
            elif one.step:
                middles[i] = round(one.bounds[0] + (middles[i] - one.bounds[0]) // one.step * one.step, 12)
        return middles

    @cached_property
    def _choices(self) -> list[Array]:
        """By input, with a last entry for what is unknown."""
        return [np.array([*(variable.choices or ()), None], object) for variable in self.variables]

    def _decoded(self, values: Array) -> dict[str, Array]:
        columns = {}
        for i, name in enumerate(self.names[: self.size]):
            cells = values[..., i]
            if not self.numeric[i]:
                cells = self._choices[i][np.where((cells >= 0) & (cells < self.levels[i]), cells, -1).astype(int)]
            columns[name] = cells
        return columns

    def wrapped(self, gaps: Array) -> Array:
        """Gives differences of unit coordinates the short way round each period."""
        return np.where(self.periodic[: gaps.shape[-1]], (gaps + 0.5) % 1 - 0.5, gaps)

    def row(self, setting: Mapping[str, Any]) -> Array:
        """One setting of the parameters, as values."""
        return self.values({name: [setting.get(name)] for name in self.names}, k=self.size)[0]

    def commanded(self, history: pd.DataFrame) -> Array:
        """Each shot's setting, as values. Where a record lacks the command, the measured value stands in."""
        values = self.values(history, k=self.size)
        return np.where(np.isnan(values), self.values(history, MEASURED, self.size), values)

    def delivered(self, history: pd.DataFrame) -> Measured:
        """Where each shot really was, in unit coordinates. What a condition names counts as it was commanded."""
        commanded, measured = self.values(history), self.values(history, MEASURED)
        deciding = np.isin(self.names, list(self.problem.conditions.deciding)) & ~np.isnan(commanded)
        unit = self.to_unit(np.where(np.isnan(measured) | deciding, commanded, measured))
        unit = np.where(self.numeric, np.clip(unit, -FAR, FAR), unit)
        return Measured(np.where(self.periodic & (np.abs(unit - 0.5) > 0.5), unit % 1, unit))

    def locate(self, values: Array, context: Mapping[str, Any]) -> Commanded:
        """The unit coordinates of some settings of the parameters, at one context."""
        if self.size == len(self.names):
            return Commanded(self.to_unit(values))
        full = np.repeat(self.values({name: [context.get(name)] for name in self.names}), len(values), axis=0)
        full[:, : self.size] = values
        return Commanded(self.to_unit(full))

    def setting(self, values: Array) -> dict[str, Any]:
        """One row of values by name, as plain Python."""
        setting = {}
        for name, variable, value in zip(self.names, self.variables, values.tolist(), strict=False):
            if not variable.numeric:
                setting[name] = (variable.choices or [])[int(value)]
            else:
                setting[name] = variable.spelled(value)
        return self.problem.conditions.present(setting)

    def smallest_moves(self, unit: Array) -> Array:
        """In unit coordinates, what each parameter needs to leave some settings: a step, or else a tiny share."""
        moves = np.full(self.size, SMALLEST_MOVE)
        for i, one in enumerate(self.problem.parameters.values()):
            if one.numeric and (one.choices or one.step):
                here = np.unique(self.from_unit(unit)[:, i])[:, None]
                others = np.array(one.choices, float)[None] if one.choices else here + (one.step or 0)
                gaps = np.abs(np.log(others / here) if one.log else others - here) / self._range[i]
                nearest = np.where(gaps > 1e-9, gaps, np.inf).min(axis=1)
                moves[i] = nearest.max(initial=SMALLEST_MOVE)
        return moves

    def spread_over(self, count: int) -> Array:
        """An even, fixed sample of all inputs, in unit coordinates."""
        rng = np.random.default_rng(0)  # a Latin hypercube, without the slow import of scipy.stats
        unit = (rng.permuted(np.tile(np.arange(count), (len(self.names), 1)), axis=1).T + 0.5) / count
        return np.where(self.numeric, unit, np.floor(unit * self.levels))
