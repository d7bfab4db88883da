"""Which parameters a setting has. One with a `when` is absent where that condition is not true."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from experiments_db.vocabulary.evaluator import gaps
from experiments_db.vocabulary.inputs import Context, Parameter
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.rules import Rule


@dataclass(frozen=True)
class Conditions:
    parameters: Mapping[str, Parameter]
    rules: dict[str, Rule]  # by parameter, each after those that it depends on

    @classmethod
    def parsed(cls, parameters: Mapping[str, Parameter], context: Mapping[str, Context]) -> "Conditions":
        """Raises ValueError with the parameter and the cause."""
        rules = {}
        for name, parameter in parameters.items():
            if parameter.when is None:
                continue
            try:
                rules[name] = Rule.parsed(parameter.when, {**parameters, **context}, true_if_absent=False)
                if not rules[name].names or not rules[name].names <= parameters.keys():
                    raise ValueError("it must depend on other parameters, and on no context")
            except ValueError as error:
                raise ValueError(f"[parameters.{name}] when: {error}") from None
        try:
            order = list(TopologicalSorter({name: rule.inputs for name, rule in rules.items()}).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise ValueError(f"[parameters.{cycle[0]}] when: it is in a cycle, {' needs '.join(cycle)}") from None
        return cls(parameters, {name: rules[name] for name in order if name in rules})

    @property
    def deciding(self) -> frozenset[str]:
        """The parameters that some condition names."""
        return frozenset[str]().union(*(rule.names for rule in self.rules.values()))

    def absent(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Gives where each parameter with a `when` is known to be absent, for one setting or for columns."""
        known = dict(values)
        absent: dict[str, Array] = {}
        for name, rule in self.rules.items():
            absent[name] = ~rule.holds(known)
            for needed in rule.names:  # while that is only unknown, so is this
                absent[name] = absent[name] & (~gaps(known.get(needed)) | absent.get(needed, False))
            known[name] = self._blanked(name, known.get(name), absent[name])
        return absent

    def masked(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Gives columns with a gap wherever a parameter is absent."""
        absent = self.absent(columns)
        return {**columns, **{name: self._blanked(name, columns.get(name), rows) for name, rows in absent.items()}}

    def present(self, setting: Mapping[str, Any]) -> dict[str, Any]:
        """Gives a setting without the values of parameters that are absent from it."""
        absent = self.absent(setting)
        return {name: value for name, value in setting.items() if not absent.get(name)}

    def lacking(self, setting: Mapping[str, Any]) -> list[str]:
        """Lists the parameters that a setting needs in order to be whole."""
        absent = self.absent(setting)
        lacking = [name for name in self.parameters if name not in setting and not absent.get(name)]
        return [name for name in lacking if name not in self.rules or self.rules[name].names.isdisjoint(lacking)]

    def is_whole(self, setting: Mapping[str, Any]) -> bool:
        """Says whether a setting has just the parameters that it should."""
        absent = self.absent(setting)
        return setting.keys() == {name for name in self.parameters if not absent.get(name)}

    def _blanked(self, name: str, cells: Any, rows: Array) -> Array:
        return np.where(rows, np.nan, np.asarray(cells, float if self.parameters[name].numeric else object))
