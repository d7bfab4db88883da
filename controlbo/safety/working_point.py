"""The setting that a search begins at, and what the stored shots say of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from controlbo.phrasing import breaches
from controlbo.safety.commanded import IMPORTED, CommandedShots
from controlbo.safety.restarts import since_restart
from controlbo.space.coordinates import Commanded, Space
from controlbo.space.region import Region
from controlbo.space.tolerances import SAME
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.verdicts import constraint_verdicts

RECORDED_TRIED = 200  # of the best recorded shots


def working_point(problem: Problem, history: pd.DataFrame) -> dict[str, Any]:
    """Gives the `start`. Without one, it is the best recorded safe shot, until a trial has been safe."""
    if problem.start or not problem.critical:
        return problem.start
    met, broke = constraint_verdicts(problem, history, problem.critical)
    if (met & _from(history, "campaign")).any():
        return {}
    space = Space(problem)
    goal = problem.lead
    recorded = _from(history, "measured")
    values = space.commanded(history)
    region = Region(space, {})
    merit = np.nan_to_num(problem.outcomes[goal].sign * history[goal].to_numpy(float), nan=-np.inf)
    order = np.lexsort((merit, constraint_verdicts(problem, history).met))[::-1]
    for row in order[(met & recorded & region.within_bounds(values))[order]][:RECORDED_TRIED].tolist():
        allowed = region.legal(values[[row]])
        unchanged = (np.abs(space.to_unit(allowed) - space.to_unit(values[row])) <= SAME).all(axis=1).any()
        if unchanged and not broke[recorded & _at(space, values, values[row])][-1]:
            return space.setting(allowed[0])
    raise InputError(
        f"{listing(problem.critical)} is critical, and no setting is known to be safe. Give each parameter its value "
        "at the working point, as in `start = 2.4`, or import a measured shot that kept it and today's rules."
    )


def wants_measuring(problem: Problem, history: pd.DataFrame, point: Mapping[str, Any]) -> bool:
    """Tells whether the working point lacks a result or an open trial since the latest restart.

    A recorded best is measured anew.
    """
    space = Space(problem)
    shots = CommandedShots.of(space, history)
    counts = (shots.chooser != IMPORTED) | bool(problem.start)
    if problem.critical:
        counts &= since_restart(space, shots, point)
    answered = history[problem.required(problem.wanted)].notna().all(axis=1).to_numpy()[shots.row]
    return not (counts & (answered | ~shots.ended) & shots.at(_unit(space, point))).any()


def require_sound(problem: Problem, history: pd.DataFrame, point: Mapping[str, Any]) -> None:
    """Refuses a working point whose latest shot was a violation, unless the present search has had a safe one there."""
    if not (point and problem.critical):
        return
    space = Space(problem)
    shots = CommandedShots.of(space, history)
    here = shots.at(_unit(space, point)) & (shots.met | shots.broke)
    if not shots.broke[here][-1:].any():
        return
    if not (here & shots.met & (shots.chooser != IMPORTED) & since_restart(space, shots, point)).any():
        shot = history.iloc[shots.row[here][-1:]]
        raise InputError(
            f"The working point itself breaks a critical constraint: in shot {shot['shot'].item()} of "
            f"{shot['dataset'].item()}, {breaches(problem, shot)}. Give a `start` that keeps it. If that shot was "
            "wrong, or the machine has been mended, leave it out with `amend(exclude=True)`."
        )


def _unit(space: Space, point: Mapping[str, Any]) -> Commanded:
    return Commanded(space.to_unit(space.row(point)))


def _from(history: pd.DataFrame, origin: str) -> Array:
    return (history[ORIGIN] == origin).to_numpy(bool)


def _at(space: Space, values: Array, setting: Array) -> Array:
    return np.asarray((np.abs(space.to_unit(values) - space.to_unit(setting)) <= SAME).all(axis=1))
