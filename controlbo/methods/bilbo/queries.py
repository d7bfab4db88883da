"""One round of a bilevel method: which queries may be asked in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from controlbo.methods.bilbo.levels import Levels
from controlbo.methods.bilbo.sets import Candidates, TrustedSets
from controlbo.methods.protocols import Situation
from controlbo.space.coordinates import squared_distances
from controlbo.space.rounding import tidy
from controlbo.space.search import best_first
from experiments_db.vocabulary.records import Array

APART = 0.01  # in ranges: how far a query keeps from pending and failed ones, off a grid
FORGIVE_AFTER = 6  # results in a row, for each failure so far


@dataclass(frozen=True)
class Query:
    outcome: str
    setting: Array
    note: str
    state: dict[str, Any] = field(default_factory=dict)  # what the method wants back in the next round


@dataclass(frozen=True)
class Round:
    """Where the situation offers candidates, the rows of `sets` are theirs."""

    levels: Levels
    sets: TrustedSets
    situation: Situation
    rng: np.random.Generator

    @property
    def state(self) -> Mapping[str, Any]:
        """What the last query left, unless the parameters have changed since."""
        memory = self.situation.memory
        return memory.get("state", {}) if list(memory.get("recommended", ())) == self.levels.names else {}

    @cached_property
    def ahead(self) -> TrustedSets:
        """The sets once the pending queries have come out as expected."""
        model, known = self.sets.model, self.sets.candidates
        if len(model.data.pending):
            model = model.with_pending(model.data.pending[-200:])
            known = Candidates.predicted(model, known.context, known.values, known.group)
        if self._forgiving:
            known = replace(known, chance_of_result=np.ones_like(known.chance_of_result))
        return self.sets if known is self.sets.candidates else replace(self.sets, model=model, candidates=known)

    @property
    def _forgiving(self) -> bool:
        """A failure may have been chance, so after a long run of results its setting may be tried again."""
        model = self.sets.model
        return 0 < len(model.data.failed) <= model.data.results_in_a_row / FORGIVE_AFTER

    def first_open(self, ranked: Iterable[tuple[str, int]], note: str) -> Query | None:
        """The first pair of outcome and row that can be answered, is not under way, and is not likely to fail."""
        offered = self.situation.candidates
        for name, row in ranked:
            if self._free[row] and (offered is None or offered[name].iat[row]):
                return Query(name, self.sets.candidates.values[row], note.format(name))
        return None

    def check(self, rows: Array | None = None) -> Query | None:
        """The least measured outcome, far from its earlier shots. It finds what a model that is too sure has missed."""
        shots, outcomes = self.sets.model.data.outcomes, self.sets.problem.outcomes
        name = min(shots, key=lambda name: len(shots[name]) * (outcomes[name].cost or 1))
        order = np.argsort(-self.remoteness(name), kind="stable")
        remote = ((name, int(row)) for row in (order if rows is None else order[np.isin(order, rows)]))
        return self.first_open(remote, "Measure {} far from earlier shots, as a check on its model.")

    def remoteness(self, name: str) -> Array:
        """How far each candidate is from where an outcome was measured. A model's own uncertainty may be too small."""
        model, space, here = self.sets.model, self.sets.model.space, self.sets.unit
        seen = np.concatenate([model.data.outcomes[name].unit[-500:], model.data.pending])
        gaps = squared_distances(space.features(here), space.features(seen)).min(axis=1)
        # A setting on the edge has less unknown ground around it.
        rim = np.minimum(here, 1 - here)[:, np.flatnonzero(space.numeric[: space.size])]
        return np.minimum(np.sqrt(gaps), 0.05 + 3 * rim.mean(axis=1) if rim.size else np.inf)

    def series(self, names: Sequence[str], setting: Array, state: Mapping[str, Any]) -> Query | None:
        """Starts to measure several outcomes at one setting. `resumed` gives the others."""
        model = self.sets.model
        if (model.data.pending == model.space.locate(setting[None], self.situation.context)).all(axis=1).any():
            return None
        return self._next_of(names, setting, state)

    def resumed(self) -> Query | None:
        state = self.state
        return self._next_of(state["left"], np.array(state["at"]), state) if state.get("left") else None

    def _next_of(self, names: Sequence[str], setting: Array, state: Mapping[str, Any]) -> Query | None:
        offered = self.situation.candidates
        there = (self.sets.candidates.values == setting).all(axis=1)
        names = [name for name in dict.fromkeys(names) if name in self.sets.candidates.mean]
        if not (left := [name for name in names if offered is None or offered[name][there].any()]):
            return None
        return Query(left[0], setting, f"Measure {left[0]}.", {**state, "left": left[1:], "at": setting.tolist()})

    def nearest(self, setting: Array) -> Array:
        """The allowed setting nearest to this one."""
        if self.situation.candidates is None and len(legal := self.levels.whole.legal(setting[None])):
            return tidy(self.levels.whole, legal[0])
        values, space = self.sets.candidates.values, self.sets.model.space
        gaps = (space.to_unit(values) - space.to_unit(setting)) ** 2
        return values[best_first((-gaps @ self.levels.upper, -gaps.sum(axis=1)))[0]]

    @cached_property
    def _free(self) -> Array:
        model, space = self.sets.model, self.sets.model.space
        taken = model.data.pending if self._forgiving else np.concatenate([model.data.pending, model.data.failed[-2:]])
        if not len(taken):
            return ~self.ahead.failing
        gaps = squared_distances(space.features(self.sets.unit), space.features(taken)).min(axis=1)
        return (gaps > (1e-12 if self.levels.exact else APART**2)) & ~self.ahead.failing
