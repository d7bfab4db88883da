"""The rules that one context settles, on settings (m, parameters) in the `values` coordinates of `Space`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from controlbo.space.coordinates import Space
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.evaluator import Evaluator
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.rules import Rule


@dataclass(frozen=True)
class Rules:
    space: Space
    context: Mapping[str, Any]
    rules: Sequence[Rule]

    @classmethod
    def of(cls, space: Space, context: Mapping[str, Any], fixed: Collection[str] = ()) -> "Rules":
        """Gives the limits and the known constraints. A parameter that is `fixed` must also be present."""
        problem = space.problem
        context = {name: value for name, value in context.items() if value is not None}
        rules = [rule for rule in problem.known_rules if rule.names <= {*problem.parameters, *context}]
        rules += [rule for name, rule in problem.conditions.rules.items() if name in fixed]
        return cls(space, context, rules)

    def only(self, rules: Sequence[Rule]) -> "Rules":
        return replace(self, rules=rules)

    def evaluator(self, rule: Rule, values: Array) -> Evaluator:
        return rule.evaluator({**self.context, **self.space.columns(values)})

    def hold(self, values: Array) -> Array:
        """Gives which settings keep them all."""
        kept = np.ones(len(values), bool)
        columns = {**self.context, **self.space.columns(values)} if self.rules else {}
        for rule in self.rules:
            kept &= rule.holds(columns)
        return kept

    def kept(self, candidates: Array) -> Array:
        """Gives the candidates that keep them all, and raises if there is none."""
        kept = candidates[self.hold(candidates)]
        if len(candidates) and not len(kept):
            broken = [rule for rule in self.rules if not self.only([rule]).hold(candidates).all()]
            raise InputError(f"No candidate meets {self.only(broken).wording()}.")
        return kept

    def wording(self) -> str:
        outcomes = self.space.problem.outcomes
        limits = dict.fromkeys(repr(rule.text) for rule in self.rules if not rule.formulas)
        constrained = dict.fromkeys(list(rule.formulas)[-1] for rule in self.rules if rule.formulas)
        parts = [f"the limits {listing(limits)}"] if limits else []
        parts += [f"the constraint on {name} = {outcomes[name].formula}" for name in constrained]
        needed = set[str]().union(*(rule.names for rule in self.rules))
        where = listing(f"{name} = {value}" for name, value in self.context.items() if name in needed)
        return " and ".join(parts) + (f" at {where}" if where else "")
