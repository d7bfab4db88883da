"""Finds the parameters and the results in the tables of trials that Ax and Optuna export.

Neither table has the bounds, nor says whether more is better.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from controlbo.drafting.guessing import bookkeeping, named, sounds_like_result
from controlbo.drafting.knobs import Verdict
from experiments_db.importing.readers.trial_tables import AX, CONSTRAINTS, FAILED, OPTUNA, states_of, tool_of
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.records import Array

_AX_OWN = r"^(trial (index|status)|arm name|(status |fail )?reason|generation (node|method)|is feasible)$| sem$"
_SOBOL_BITS = 30


@dataclass
class Layout:
    tool: str
    results: list[str]
    knobs: dict[str, Verdict]
    goal: str  # what the tool does unless it is told otherwise
    names: dict[str, str] = field(default_factory=dict)  # by header, where the tool has put something before the name
    all_goals: bool = False  # else a result may also be a constraint, or a mere reading
    constraints: list[str] = field(default_factory=list)  # which hold at 0 or less


def trial_layout(found: Survey, goals: Sequence[str]) -> Layout | None:
    tool = tool_of(list(found.columns))
    return _optuna(found) if tool == OPTUNA else _ax(found, goals) if tool == AX else None


def _optuna(found: Survey) -> Layout:
    knobs = {header: Verdict(True, "Optuna set it") for header in found.columns if re.match(r"(?i)params[_ ]", header)}
    results = [header for header in found.columns if re.fullmatch(r"(?i)values?([_ ].+)?", header)]
    names = {h: short[1] for h in (*knobs, *results) if (short := re.fullmatch(r"[a-zA-Z]+[_ ](\D.*)", h))}
    constraints = [header for header in found.columns if header.startswith(f"{CONSTRAINTS}:")]
    for header in constraints:
        name = header.partition(":")[2]
        names[header] = name if re.match(r"\D", name) else f"constraint_{name}"
    return Layout(OPTUNA.name, results, knobs, "minimize", names, all_goals=True, constraints=constraints)


def _ax(found: Survey, goals: Sequence[str]) -> Layout:
    """Ax lists the metrics, and then the parameters, with nothing between them."""
    columns = {h: cells for h, cells in found.columns.items() if not named(_AX_OWN, h) and not _added(h, cells)}
    headers = list(columns)
    failed = np.isin(states_of(AX, found.columns), list(FAILED))
    nodes = [cells == "Sobol" for header, cells in found.columns.items() if named("generation (node|method)", header)]
    drawn = np.any([*nodes, np.zeros(found.shots, bool)], axis=0)
    # A failed trial has all its parameters, and may have some metrics or all.
    gaps = {header: pd.isna(cells) for header, cells in columns.items()}
    lost = [header for header in headers if gaps[header][failed].any() and not gaps[header][~failed].any()]
    start = first = 1 + max((place for place, header in enumerate(headers) if header in (*goals, *lost)), default=0)
    while start < len(headers) - 1 and (
        (failed.any() and gaps[headers[start]][failed].all())
        or sounds_like_result(headers[start])
        or _not_from_sobol(columns[headers[start]][drawn])
    ):
        start += 1
    shown = bool(lost) and start == first
    why = "Ax does not mark where its metrics end"
    knobs = {
        h: Verdict(place >= start, why, shown or place > start) for place, h in enumerate(headers) if place >= first
    }
    return Layout(AX.name, headers[:start], knobs, "maximize")


def _added(header: str, cells: Array) -> bool:
    """By pandas or by a person. A parameter may have a name such as "seed" too, but it would be a number."""
    return (
        header.startswith("column ") or (bookkeeping(header) and cells.dtype == object) or pd.isna(cells).all().item()
    )


def _not_from_sobol(cells: Array) -> bool:
    """A Sobol point is low + (high - low) k / 2^30, unless its range is on a log scale, and so spans decades."""
    if cells.dtype.kind != "f" or len(set(cells)) < max(len(cells), 3) or (cells == np.round(cells)).all():
        return False
    if (np.abs(cells * 1e4 - np.round(cells * 1e4)) < 1e-9).all():  # rounded, as a person reports a result
        return True
    lattice = np.ldexp(cells, _SOBOL_BITS) * 100
    spans_decades = cells.min() > 0 and cells.max() > 20 * cells.min()
    return not spans_decades and bool((np.abs(lattice - np.round(lattice)) > 0.05).any())
