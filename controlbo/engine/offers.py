"""Narrows what a method may propose to the working point, the campaign's candidates, and untried settings."""

from dataclasses import replace

import numpy as np
import pandas as pd

from controlbo.methods.protocols import Proposal, Situation
from controlbo.phrasing import counted
from controlbo.safety.offers import answered_settings, listed_settings
from controlbo.safety.rules import broken_by_part
from controlbo.safety.state import MachineState
from controlbo.safety.working_point import require_sound, wants_measuring, working_point
from controlbo.space.coordinates import Space
from controlbo.space.region import LARGE_GRID, Region, SettingSet
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.records import OPEN, Array


def tried_settings(space: Space, history: pd.DataFrame, listed: pd.DataFrame | None) -> Array:
    """Gives those of shots with a result, and of open trials."""
    waiting = space.commanded(history[history["state"].isin(OPEN)])
    return np.vstack([answered_settings(space, history, listed), waiting])


def first_shot(
    space: Space,
    history: pd.DataFrame,
    situation: Situation,
    machine: MachineState,
    listed: pd.DataFrame | None,
    begun: bool,
) -> Proposal | None:
    """The working point, if it is to be measured now. Without a critical constraint, only before a shot has `begun`."""
    problem = space.problem
    if situation.candidates is not None or not (problem.critical or (problem.start and not begun)):
        return None
    point = working_point(problem, history)
    require_sound(problem, history, point)
    if not (point and situation.fixed.items() <= point.items() and wants_measuring(problem, history, point)):
        return None
    if listed is not None and point not in listed_settings(space, listed):
        return None
    if situation.barred is not None and SettingSet(space, situation.barred).has(space.row(point)[None])[0]:
        return None
    if broken_by_part(problem, point, situation.context):  # a formula of the setting rules it out in this context
        return None
    if far := machine.too_far(problem, point):
        if problem.critical:
            raise InputError(
                f"The working point is to be measured next, but {listing(far)}. `apply('start')` goes there."
            )
        return None
    note = "This measures the working point." if problem.start else "This repeats the best recorded shot that was safe."
    return Proposal(point, {"note": note})


def narrowed(space: Space, situation: Situation, listed: pd.DataFrame | None, batch: int) -> Situation:
    """`listed` holds the campaign's candidates. `batch` trials are still to be made, this one included."""
    offered, barred = situation.candidates, situation.barred
    if offered is None and listed is None:
        if barred is None or batch == 1:
            return situation
        # `max_change` moves with each trial of a batch, so the whole grid counts.
        grid = Region(space, {}, situation.fixed, barred).grid(LARGE_GRID)
        if grid is None:
            return situation
        return replace(situation, barred=np.vstack([barred, grid[~_fills_batch(space, grid, batch, True)]]))
    table = listed if offered is None else offered
    assert table is not None
    values = space.values(table, k=space.size)
    kept = np.ones(len(table), bool)

    def keep(rows: Array, otherwise: str) -> None:
        kept[:] &= rows
        if not kept.any():
            raise InputError(f"No candidate is left to propose: {otherwise}.")

    if offered is not None and listed is not None:
        keep(SettingSet(space, space.values(listed, k=space.size)).has(values), "the machine offers none of them")
    if situation.fixed:
        held = listing(f"{name} = {value}" for name, value in situation.fixed.items())
        keep(Region(space, {}, situation.fixed).within_bounds(values), f"none has {held}")
    if barred is not None:
        those = f"each with {held}" if situation.fixed else "each"
        advice = "Add rows to the table, or allow repeats"
        keep(~SettingSet(space, barred).has(values), f"{those} has a result or is an open trial. {advice}")
    if offered is None:  # a machine with its own candidates has applied `max_change` to them
        kept[kept] = _fills_batch(space, values[kept], batch, barred is not None)
        keep(situation.region(space).within_bounds(values), "none is within max_change of the last shot")
    return replace(situation, candidates=table[kept].assign(**situation.fixed), barred=None)


def _fills_batch(space: Space, values: Array, batch: int, must: bool) -> Array:
    """Which settings share their `per_batch` values with enough others. If none does: all, unless they `must`."""
    shared = values[:, [bool(parameter.per_batch) for parameter in space.problem.parameters.values()]]
    _, group, sizes = np.unique(shared, axis=0, return_inverse=True, return_counts=True)
    if must and sizes.max() < batch:
        alike = " with the same per_batch values" * bool(shared.size)
        raise InputError(
            f"The batch needs {batch} more, and there is room for only {counted(int(sizes.max()), 'untried setting')}"
            f"{alike}. Ask for fewer, or allow repeats."
        )
    return sizes[group.ravel()] >= (batch if sizes.max() >= batch else 1)
