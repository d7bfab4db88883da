"""Tells the samples of one run from a logbook, and settles samples that share a time."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from experiments_db.importing.readers.chunks import Chunk
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array


def is_one_run(opening: Chunk, time: str, problem: Problem) -> bool:
    """Judges by its first rows whether a table with times and no shot numbers holds the samples of one shot."""
    columns = {h: pd.Series(cells) for h, cells in zip(opening.headers, opening.columns, strict=True)}
    found = declared_headers(problem, opening.headers)

    def vary(names: Iterable[str]) -> bool:
        return any(columns[found[name]].nunique() > 1 for name in names if name in found)

    if not found or columns[time].nunique() < 2:
        return False
    times = pd.to_numeric(columns[time], errors="coerce").dropna().drop_duplicates().sort_values().to_numpy(float)
    signals = [name for name, outcome in problem.outcomes.items() if outcome.signal in found]
    if signals and not any(name in found for name in (*signals, *problem.readings(problem.goals))):
        # As shots, its rows would have no result. Times that are no numbers are refused later, unless it is a plan.
        return len(times) > 1 or not vary(problem.inputs)
    # A run's clock starts within a step of 0, and a time of day does not.
    if len(times) < 2 or times[0] > 1.5 * np.median(np.diff(times)):
        return False
    changing = [vary(problem.inputs), vary(problem.outcomes)]
    expected = bool(signals) or "time" in problem.recorded.model_fields_set
    return not (all(changing) if expected else any(changing))


def restart(times: Array) -> int | None:
    """Finds the row at which a clock starts again, as where runs follow each other. Shuffled rows have none."""
    steps = np.diff(times)
    back = np.flatnonzero(steps < 0)
    if len(back) and 4 * len(back) < len(steps) and steps[steps > 0].sum() > 1.25 * np.ptp(times):
        return int(back[np.argmin(steps[back])]) + 1
    return None


def channel_column(columns: Mapping[str, Array], repeats: Array) -> str | None:
    """Finds a column that names the rows of one time, as in a table with a row per channel.

    `repeats` marks each row that has the time of the next one.
    """
    edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False))
    firsts, lasts = edges[::2], edges[1::2]
    if len(firsts) < 3 or 3 * repeats.sum() < len(repeats):
        return None
    for header, column in columns.items():
        ends = [pd.Series(column[rows]).dropna().unique() for rows in (firsts, lasts)]
        if len(ends[0]) == len(ends[1]) == 1 and ends[0][0] != ends[1][0]:
            return header
    return None


def latest_values(values: Array, repeats: Array) -> Array:
    """Keeps one value per time: the last that is not a gap. `repeats` marks each row with the time of the next."""
    starts = np.flatnonzero(np.append(True, ~repeats))
    filled = ~pd.isna(values).reshape(len(values), -1).all(axis=1)
    latest = np.maximum.reduceat(np.where(filled, np.arange(len(values)), -1), starts)
    return values[np.maximum(latest, starts)]
