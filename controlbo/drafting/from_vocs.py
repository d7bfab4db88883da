"""Drafts a campaign from the problem that a dump of Xopt or Badger states."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from controlbo.drafting import guessing
from controlbo.drafting.template import Draft, Table
from controlbo.drafting.vocs import max_changes, vocs_tables
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.errors import InputError, listing

FIDELITY = "s"  # Xopt's multi-fidelity generator adds it as a variable, and as an objective to maximise
_UNBOUNDED = {"low": -math.inf, "high": math.inf}


def from_vocs(found: Survey, goals: Mapping[str, str], headers: Sequence[str]) -> Draft:
    """`goals` and `headers` are what the user has named, which wins over the VOCS."""
    tables = vocs_tables(found.vocs)
    guesses = ["The bounds, goals and constraints are those of the file's VOCS."]
    draft = Draft(tables["parameters"], tables["outcomes"], guesses, dict(found.recorded), tables["context"])
    draft.stated = [name for name, table in draft.parameters.items() if _bounded(table)]
    _follow_generator(draft, found.vocs["generator"])
    _set_outcomes(draft, found, goals)
    if headers:
        draft.parameters = {header: draft.parameters.get(header, _UNBOUNDED) for header in headers}
        draft.context = {name: table for name, table in draft.context.items() if name not in headers}
        draft.fixed = {name: value for name, value in draft.fixed.items() if name in headers}
    for inputs in (draft.parameters, draft.context):
        for name in [name for name, table in inputs.items() if not _bounded(table)]:
            if not (table := guessing.declaration(found.columns.get(name, np.empty(0)))):
                raise InputError(f"The VOCS gives {name} no finite range, and the data have no value of it.")
            inputs[name] = table
            guesses.append(f"{name} has no range in the VOCS, so it has the one that the shots span.")
    if not draft.parameters:
        raise InputError("The VOCS has no variables. Name some with --parameters.")
    if both := [name for name in draft.outcomes if name in draft.parameters and name not in goals]:
        raise InputError(
            f"The VOCS has {listing(both)} both as a variable and as an objective or a constraint. Remove the second "
            "from a copy of the dump, and give the draft an outcome with a `formula` in its place."
        )
    if constants := found.vocs.get("constants"):
        guesses.append(f"Its constants are left to you: {listing(constants)}.")
    return draft


def _bounded(table: Mapping[str, Any]) -> bool:
    return math.isfinite(table.get("high", 0) - table.get("low", 0))


def _set_outcomes(draft: Draft, found: Survey, goals: Mapping[str, str]) -> None:
    for name in [name for name, table in draft.outcomes.items() if not table]:
        if any(isinstance(cell, str) for cell in found.columns.get(name, ())):
            del draft.outcomes[name]
            draft.guesses.append(f"{name} is no single number. It is stored, and not declared.")
    outcomes: Table = {name: draft.outcomes.get(name, {}) | {"goal": goal} for name, goal in goals.items()}
    outcomes |= {name: table for name, table in draft.outcomes.items() if "goal" in table and name not in goals}
    if not outcomes:
        raise InputError("The VOCS has nothing to minimise or maximise. Name that with --maximize or --minimize.")
    draft.outcomes = outcomes | {name: table for name, table in draft.outcomes.items() if name not in outcomes}


def _follow_generator(draft: Draft, generator: Mapping[str, Any]) -> None:
    """Takes over the generator's fidelity, its fixed features and its travel distances."""
    fidelity = draft.parameters.get(FIDELITY, {})
    if "high" in fidelity and draft.outcomes.get(FIDELITY) == {"goal": "maximize"}:
        del draft.outcomes[FIDELITY]
        fidelity |= {"target": fidelity["high"], "cost": [1.0, 2.0]}
        draft.guesses.append(f"{FIDELITY} is a fidelity. A dump lacks its cost, so that is Xopt's default: correct it.")
    fixed = generator.get("fixed_features") or {}
    if not isinstance(fixed, dict):
        raise InputError(f"fixed_features is {fixed!r:.80}. It needs a value by name.")
    for name, value in fixed.items():
        if name in draft.parameters:
            draft.fixed[name] = value
            draft.guesses.append(f"Xopt's fixed_features hold {name} at {value}, which is now a limit.")
        else:
            draft.outcomes = {other: table for other, table in draft.outcomes.items() if table or other != name}
            draft.context.setdefault(name, _UNBOUNDED)
            draft.guesses.append(f"Xopt's fixed_features take {name} to be {value}. It is now a context.")
    if generator.get("max_travel_distances"):
        _limit_moves(draft, generator)


def _limit_moves(draft: Draft, generator: Mapping[str, Any]) -> None:
    """The distances have no names. Xopt 2 lists them in the order of the alphabet, and Xopt 3 in that of its VOCS."""
    shares = generator["max_travel_distances"]
    shares = shares if isinstance(shares, list) else [shares]
    names = list(draft.parameters) if "vocs" in generator else sorted(draft.parameters)
    if len(shares) != len(names):
        names = [name for name in names if name not in draft.fixed]
    moving = {name: draft.parameters[name] for name in names}
    changes = max_changes(moving, shares)
    draft.guesses.append("Each max_change is Xopt's max_travel_distances, as a share of the range.")
    sorted_by_dump = "vocs" in generator and all(list(keys) == sorted(keys) for keys in (generator, draft.parameters))
    if sorted_by_dump and len(set(shares)) > 1:
        changes = max_changes(moving, [min(shares, key=float)] * len(shares))
        draft.guesses.append(
            f"The dump has sorted the variables, so it cannot tell which of {listing(shares, 20)} is whose. "
            "All have the smallest: raise those that may move further."
        )
    for name, change in changes.items():
        draft.parameters[name]["max_change"] = change
