"""Keeps a campaign file at least as tight as a VOCS that may change."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from controlbo.config import edit_config, load_config
from controlbo.drafting.toml_text import document, entry
from controlbo.drafting.vocs import Tables
from controlbo.files import write_new
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.inputs import Parameter
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.tables import as_number

RANGE_KEYS = ("low", "high", "choices")
UNCONSTRAINED = {"at_least": -math.inf, "at_most": math.inf}
UNLIMITED = UNCONSTRAINED | {"max_change": math.inf}  # the keys that are only ever tightened
ADVICE = "Make the two agree, or name another file."

Bounds = dict[tuple[str, str, str], Any]  # by table, name and key


class VocsFile:
    """The campaign file of a VOCS, which is written from it unless it exists."""

    def __init__(self, path: Path, tables: Tables, seed: int) -> None:
        self._path = path
        self._followed = _bounds(tables)  # the VOCS at the last look
        self._written: Bounds = {}  # what this object last put into the file
        self._users: Bounds = {}  # what the file held when someone else had put it there
        if not path.exists():
            write_new(path, document({"seed": seed, **tables}).encode())
            self._written = dict(self._followed)

    def follow(self, tables: Tables, outputs: Collection[str]) -> None:
        """Writes changes of the VOCS into the file, and raises `InputError` if that then allows more than the VOCS.

        A constraint is only ever tightened. A range may widen, as far as the bound that a person gave it in the file.
        """
        problem = load_config(self._path)
        self._require_same_problem(problem, tables, outputs)
        before = self._followed
        stated = _bounds(tables)
        if stated != before:
            self._write_changes(problem, stated)
            problem = load_config(self._path)
        self._require_ranges_inside(problem, tables)
        self._require_constraints_inside(problem, tables)
        for place in stated | before:
            table, name, key = place
            held = getattr(getattr(problem, table).get(name), key, None)
            if held is not None and stated.get(place) not in (held, before.get(place)):
                warn(f"{name} keeps {key} = {held}, which is tighter than the VOCS. To loosen it, edit {self._path}.")

    def _write_changes(self, problem: Problem, stated: Bounds) -> None:
        changes: Bounds = {}
        for place, new in stated.items():
            table, name, key = place
            declared = getattr(problem, table).get(name)
            if new == self._followed.get(place) or declared is None:
                continue
            own = getattr(declared, key)
            if key in UNLIMITED:
                changes[place] = _tighter(key, own, new)
            elif own is not None:  # a range does not become choices, nor the reverse
                if own != self._written.get(place):
                    self._users[place] = own
                changes[place] = _tighter(key, self._users.get(place), new)
                if key == "low" and isinstance(declared, Parameter) and not declared.on_step(changes[place]):
                    raise InputError(f"The VOCS begins {name} at {new:g}, off its steps in {self._path}. {ADVICE}")
        if changes:
            edit_config(self._path, changes, "The campaign file cannot follow the VOCS")
        self._written |= changes
        self._followed = stated

    def _require_same_problem(self, problem: Problem, tables: Tables, outputs: Collection[str]) -> None:
        differing = set(problem.wanted) - set(outputs)
        differing |= problem.parameters.keys() ^ tables["parameters"].keys()
        differing |= problem.context.keys() ^ tables["context"].keys()
        if differing:
            raise InputError(f"{self._path} declares other names than the VOCS: {listing(sorted(differing))}. {ADVICE}")
        goals = {(name, keys["goal"]) for name, keys in tables["outcomes"].items() if "goal" in keys}
        if goals != {(name, problem.outcomes[name].goal) for name in problem.goals}:
            wanted = listing([f"{goal} {name}" for name, goal in sorted(goals)])
            raise InputError(f"{self._path} has other goals than the VOCS, which is to {wanted}. {ADVICE}")
        for name, outcome in problem.outcomes.items():
            own = {key for key in UNCONSTRAINED if getattr(outcome, key) is not None}
            stated = UNCONSTRAINED.keys() & tables["outcomes"].get(name, {}).keys()
            if own and stated and not own & stated:
                raise InputError(f"{self._path} has {own.pop()} for {name}, and the VOCS has {stated.pop()}. {ADVICE}")

    def _require_ranges_inside(self, problem: Problem, tables: Tables) -> None:
        for name, stated in tables["parameters"].items():
            own = problem.parameters[name]
            if "choices" in stated:
                inside = own.choices is not None and set(own.choices) <= set(stated["choices"])
            else:
                inside = own.numeric and stated["low"] <= own.bounds[0] and own.bounds[1] <= stated["high"]
                values = own.choices or (own.low, own.step or math.nan)
                inside = inside and ("step" not in stated or all(as_number(x).is_integer() for x in values))
            if not inside:
                raise InputError(
                    f"{self._path} lets {name} leave its domain in the VOCS, which is {entry(name, stated)}. {ADVICE}"
                )
            if (own.max_change or math.inf) > stated.get("max_change", math.inf):
                raise InputError(
                    f"{self._path} lets {name} move further than max_travel_distances does. "
                    f"Give {name} max_change = {stated['max_change']!r} under [parameters], or name another file."
                )

    def _require_constraints_inside(self, problem: Problem, tables: Tables) -> None:
        for name, stated in tables["outcomes"].items():
            for key, unconstrained in UNCONSTRAINED.items():
                own = _tighter(key, getattr(problem.outcomes.get(name), key, None), unconstrained)
                if _tighter(key, own, stated.get(key, unconstrained)) != own:
                    raise InputError(
                        f"{self._path} lets {name} break its constraint in the VOCS. "
                        f"Give {name} {key} = {stated[key]!r} under [outcomes], or name another file."
                    )


def _bounds(tables: Tables) -> Bounds:
    """The ends of all ranges and constraints, the lists of choices, and each max_change."""
    return {
        (table, name, key): value
        for table, entries in tables.items()
        for name, keys in entries.items()
        for key, value in keys.items()
        if key in RANGE_KEYS or key in UNLIMITED
    }


def _tighter(key: str, own: Any, new: Any) -> Any:
    """The tighter of two bounds, of which `own` may be None."""
    if own is None:
        return new
    if key == "choices":
        return [choice for choice in own if choice in new]
    return max(own, new) if key in ("low", "at_least") else min(own, new)
