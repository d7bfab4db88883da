"""Finds today's name for a value that was stored under another.

Two names are one quantity if `[recorded] columns` maps one to the other or both to one header, or if both are
worked out from a signal in the same way.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from experiments_db.vocabulary.headers import fold
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, SEM, Problem


def headers_in(file: Mapping[str, Any]) -> dict[str, str]:
    """Gives what the names of a campaign file stand for, where that is not a header of the same name."""
    definitions = {
        name: json.dumps(outcome[way], sort_keys=True)
        for name, outcome in file.get("outcomes", {}).items()
        for way in ("event", "mean")
        if way in outcome
    }
    return definitions | dict(file.get("recorded", {}).get("columns", {}))


def headers_of(problem: Problem) -> dict[str, str]:
    """Does the same for today's file."""
    return headers_in(problem.model_dump(include={"outcomes", "recorded"}, exclude_none=True))


def split_suffix(column: str) -> tuple[str, str]:
    """Splits `x.measured`, `y.at_least` or `y.sem` into the name and its suffix. Any other column has none."""
    suffix = next((suffix for suffix in (MEASURED, AT_LEAST, SEM) if column.endswith(suffix)), "")
    return column.removesuffix(suffix), suffix


class Renaming:
    """Maps former names to those that a problem declares. `earlier` has what they stood for in their day."""

    def __init__(self, problem: Problem, earlier: Mapping[str, str] = {}) -> None:
        self._declared = set(problem.names)
        self.headers = {**earlier, **headers_of(problem)}
        self._chains = {name: self._chain(name) for name in problem.names}
        self._found: dict[str, str] = {}

    def __call__(self, column: str) -> str:
        """Gives today's name for a column. One that is declared, or that fits several names or none, stays."""
        if column not in self._found:
            name, suffix = split_suffix(column)
            chain = set() if name in self._declared else self._chain(name)
            fits = [declared for declared, own in self._chains.items() if own & chain]
            self._found[column] = fits[0] + suffix if len(fits) == 1 else column
        return self._found[column]

    def among(self, columns: Iterable[str]) -> dict[str, str]:
        """Gives the new names within one record, where no value may displace another."""
        taken = dict.fromkeys(columns)
        renamed: dict[str, str] = {}
        for column in taken:
            if (name := self(column)) not in taken and name not in renamed.values():
                renamed[column] = name
        return renamed

    def applied(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Gives some values under today's names."""
        renamed = self.among(values)
        return {renamed.get(name, name): value for name, value in values.items()}

    def _chain(self, name: str) -> set[str]:
        """Gives a name, its header, and whatever that stood for when it was itself a name."""
        chain = [name]
        while (header := self.headers.get(chain[-1])) and header not in chain:
            chain.append(header)
            if header in self._declared:
                break
        return set(map(fold, chain))
