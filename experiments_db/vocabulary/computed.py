"""The outcomes that are a `formula` of a shot's other values: their order, what they need, and their values."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from experiments_db.vocabulary.formulas import Formula

TRIALS = 256  # sets of numbers, at some of which a sound formula has a value


@dataclass(frozen=True)
class Computed:
    formulas: dict[str, Formula]  # each after those that it uses

    @classmethod
    def parsed(cls, given: Mapping[str, Any], names: Collection[str]) -> "Computed":
        """Raises ValueError with the outcome and the cause."""
        formulas = {}
        for name, text in given.items():
            try:
                formulas[name] = _sound(Formula.parsed(text, names))
            except ValueError as error:
                raise ValueError(f"[outcomes.{name}] formula: {error}") from None
        try:
            order = list(TopologicalSorter({name: one.names for name, one in formulas.items()}).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise ValueError(f"[outcomes.{cycle[0]}] formula: it is in a cycle, {' needs '.join(cycle)}") from None
        return cls({name: formulas[name] for name in order if name in formulas})

    def __contains__(self, name: object) -> bool:
        return name in self.formulas

    def needed(self, names: Iterable[str]) -> set[str]:
        """These, and all names that their formulas use, however indirectly."""
        needed = set(names)
        for name, formula in reversed(self.formulas.items()):
            needed |= set(formula.names) if name in needed else set()
        return needed

    def value(self, name: str, values: Mapping[str, Any]) -> Any:
        """From numbers or arrays of all that is not computed."""
        return self._with_parts(name, values)[name]

    def why_undefined(self, name: str, values: Mapping[str, float]) -> str:
        found = self._with_parts(name, values)
        first = next((own for own in self.formulas if own in found and not np.isfinite(found[own])), name)
        where = ", ".join(f"{key} = {float(found[key]):g}" for key in self.formulas[first].names)
        return f"{self.formulas[first].why_undefined(found)} at {where}"

    def _with_parts(self, name: str, values: Mapping[str, Any]) -> dict[str, Any]:
        found, needed = {key: value for key, value in values.items() if key not in self}, self.needed([name])
        for own, formula in self.formulas.items():
            if own in needed:
                found[own] = formula(found)
        return found


def _sound(formula: Formula) -> Formula:
    """One that divides by zero whatever its names are is a slip. One that is undefined only in places may be meant."""
    rng = np.random.default_rng(0)
    values = {name: 10 ** rng.uniform(-3, 3, TRIALS) for name in formula.names}
    if not np.isfinite(formula(values)).any():
        why = formula.why_undefined({name: own[0] for name, own in values.items()})
        if "division" in why or not values:
            raise ValueError(why)
    return formula
