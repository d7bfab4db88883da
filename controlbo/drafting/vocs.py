"""Turns a VOCS, in which Xopt and gest-api state a problem, into the tables of a campaign file."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.tables import as_number

Tables = dict[str, dict[str, dict[str, Any]]]  # by table, name and key


def vocs_tables(vocs: Mapping[str, Any]) -> Tables:
    """`vocs` is plain data, with a `type` for each entry or in the short form. A range may be infinite."""
    tables: Tables = {"parameters": {}, "context": {}, "outcomes": {}}
    for part, read in (("variables", _variable), ("objectives", _objective), ("constraints", _constraint)):
        for name, stated in (vocs.get(part) or {}).items():
            try:
                table, keys = read(stated)
            except (KeyError, IndexError, TypeError, ValueError):
                fault = f"The VOCS has {stated!r:.80} for {name}, which is none of its known forms."
                remedy = " A constraint needs a bound or two: in a copy of the file, turn an equality into BOUNDS."
                raise InputError(fault + remedy if part == "constraints" else fault) from None
            tables[table][name] = tables[table].get(name, {}) | keys
    for name in vocs.get("observables") or ():
        if name not in tables["parameters"] | tables["context"]:
            tables["outcomes"].setdefault(name, {})
    for name in vocs.get("critical") or ():
        if tables["outcomes"].get(name, {}).keys() & {"at_most", "at_least"}:
            tables["outcomes"][name]["critical"] = True
    return tables


def max_changes(parameters: Mapping[str, Mapping[str, Any]], shares: Sequence[Any]) -> dict[str, float]:
    """Converts Xopt's max_travel_distances, which are shares of the parameters' ranges in their order."""
    if len(shares) != len(parameters) or not all(as_number(share) > 0 for share in shares):
        raise InputError(
            f"max_travel_distances is {shares!r:.80}. It needs a number above 0 for each of {listing(parameters)}."
        )
    changes = {}
    for (name, keys), share in zip(parameters.items(), shares, strict=True):
        ends = [as_number(end) for end in keys.get("choices") or (keys["low"], keys["high"])]
        change = float(f"{as_number(share) * (max(ends) - min(ends)):.12g}")
        if change > 0:  # words have no distance
            changes[name] = max(change, keys.get("step", 0))
    return changes


def _number(value: object) -> float:
    if math.isnan(number := as_number(value)):
        raise ValueError
    return number


def _variable(stated: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(stated, str) and stated.upper() == "CONTEXTUAL":
        stated = {"type": "ContextualVariable"}
    if not isinstance(stated, Mapping):
        stated = {"domain" if len(stated) == 2 else "values": stated}
    if "values" in stated:
        return "parameters", {"choices": sorted(stated["values"], key=lambda value: (isinstance(value, str), value))}
    contextual = stated.get("type") == "ContextualVariable"
    low, high = map(_number, stated.get("domain") or (-math.inf, math.inf) if contextual else stated["domain"])
    if (
        not contextual
        and re.search(r"(?<![a-z])u?int|^[<>]?[iu]\d", str(stated.get("dtype")))
        and math.isfinite(high - low)
    ):
        return "parameters", {"low": math.ceil(low), "high": math.floor(high), "step": 1}
    return "context" if contextual else "parameters", {"low": low, "high": high}


def _objective(stated: Any) -> tuple[str, dict[str, Any]]:
    word = str(stated["type"] if isinstance(stated, Mapping) else stated).lower().removesuffix("objective")
    return "outcomes", {"minimize": {"goal": word}, "maximize": {"goal": word}, "explore": {}}[word]


def _constraint(stated: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(stated, Mapping):
        stated = [stated["type"], *(stated["range"] if "range" in stated else [stated["value"]])]
    critical = str(stated[-1]).upper() == "CRITICAL"  # as Badger 0.x marks it
    bounds = stated[1:-1] if critical else stated[1:]
    word = str(stated[0]).lower().replace("_", "").removesuffix("constraint")
    keys = {"lessthan": ["at_most"], "greaterthan": ["at_least"], "bounds": ["at_least", "at_most"]}[word]
    table: dict[str, Any] = dict(zip(keys, map(_number, bounds), strict=True))
    return "outcomes", table | ({"critical": True} if critical else {})
