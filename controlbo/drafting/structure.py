"""Finds in recorded shots what a plain range cannot say: a condition, a period, and a limit on a count."""

import re

import numpy as np
import pandas as pd

from controlbo.drafting.template import Draft, spelled
from experiments_db.importing.survey import Survey

FEWEST = 3  # rows with a parameter, and rows without it
MANY = 20  # rows, which show that a mixture never has more parts
_ANGLE = re.compile(r"phase|angle|azimuth|\bdeg", re.IGNORECASE)


def add_structure(draft: Draft, found: Survey) -> None:
    for header, table in draft.parameters.items():
        if header not in found.columns:  # a knot
            continue
        if condition := _condition(draft, found, header):
            draft.conditions[header] = condition
            draft.guesses.append(f"{header} has a value only with some choices of {condition[0]}, so it has a `when`.")
        if _ANGLE.search(header) and 300 < table.get("high", 0) - table.get("low", 0) <= 360:
            draft.guesses.append(f"If {header} goes round, make its range a whole turn, and add periodic = true.")
    for mixture in draft.mixtures:
        used = np.count_nonzero(np.nan_to_num([found.columns[part].astype(float) for part in mixture.parts]), axis=0)
        if len(used) >= MANY and used.max() < len(mixture.parts):
            limit = f"count({', '.join(map(spelled, mixture.parts))}) <= {used.max()}"
            draft.guesses.append(
                f"No mixture has more than {used.max()} parts. If that is a rule, add the limit {limit}"
            )


def _condition(draft: Draft, found: Survey, header: str) -> tuple[str, list[str | bool]] | None:
    """Gives a category, and those of its choices with which a column is filled, if it is empty with all others."""
    filled = ~pd.isna(found.columns[header])
    if header in found.varying or min(filled.sum(), (~filled).sum()) < FEWEST:
        return None
    for other, table in draft.parameters.items():
        if "choices" not in table or len(cells := found.columns[other]) != len(filled) or pd.isna(cells).any():
            continue
        choices = [choice for choice in table["choices"] if (cells[filled] == choice).any()]
        quotable = all(text.isprintable() and "'" not in text for text in map(str, choices))
        if quotable and (np.isin(cells, np.array(choices, object)) == filled).all():
            return other, choices
    return None
