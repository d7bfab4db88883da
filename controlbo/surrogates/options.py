"""How a campaign's models are fitted: with which rules, and where finished fits are kept."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

FITS_KEPT = 12  # of each step, for the other datasets, the rest of a batch, and the next question
ALWAYS_DRIFTS = "always drifts"  # a rule: drift is taken for granted, and need not show first

Value = TypeVar("Value")


class FitCache:
    """The latest fits of one declaration of one campaign. Threads may share it, and a worker starts with none."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._steps: dict[object, dict[Hashable, Any]] = {}

    def __reduce__(self) -> tuple[type["FitCache"], tuple[()]]:
        return FitCache, ()

    def call(self, step: Callable[..., Value], *arguments: Hashable) -> Value:
        """Gives `step(*arguments)`, which is worked out only if it is not among the latest."""
        with self._guard:
            kept = self._steps.setdefault(step, {})
            found = kept.pop(arguments, None)
            if found is not None:
                kept[arguments] = found
                return found
        value = step(*arguments)
        with self._guard:
            kept[arguments] = value
            if len(kept) > FITS_KEPT:
                del kept[next(iter(kept))]
        return value


@dataclass(frozen=True)
class FitOptions:
    rules: frozenset[str] = frozenset()  # those that are switched on, as [method] without names them
    cache: FitCache = field(default_factory=FitCache, compare=False)

    def __contains__(self, rule: str) -> bool:
        return rule in self.rules

    def without(self, *rules: str) -> Self:
        return replace(self, rules=self.rules - set(rules))

    def only(self, *rules: str) -> Self:
        return replace(self, rules=self.rules & set(rules))
