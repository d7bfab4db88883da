"""Finds the shots of the present trust region. A working point outside it restarts the search with a new one.

The machine may have changed by then, as with new optics, so earlier shots show nothing to be safe. In many dimensions
the region is wide enough to hold such a working point. So an untried one also restarts the search if its shot has lost
more than half of what the search had gained. No model takes part, so a restart stays where it is as the history grows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controlbo.safety.commanded import IMPORTED, PERSON, SEARCH, WORKING_POINT, CommandedShots, ViolatedSettings
from controlbo.safety.trust_region import RESHAPING, ROUNDING, TrustRegion, extent
from controlbo.space.coordinates import Commanded, Space
from experiments_db.vocabulary.records import Array

TRIED = 0.2  # radii: a working point this near to a centre repeats it
RECENT = 10  # safe shots, whose median goal is what the search has come to


def since_restart(space: Space, shots: CommandedShots, point: Mapping[str, Any]) -> Array:
    """Gives which shots are not older than the latest restart. Imported ones are older than any."""
    present = np.ones(len(shots), bool)
    at_working_point = shots.chooser == WORKING_POINT
    for index in np.flatnonzero(at_working_point).tolist():
        if present[index]:
            present = _after(space, shots, present, Commanded(shots.unit[index]), index)
    if not point:
        return present
    setting = Commanded(space.to_unit(space.row(point)))
    if (present & at_working_point & shots.at(setting)).any():
        return present
    # It has no trial of its own. If the search has set out from it all the same, it dates from that first step.
    first_steps = np.linalg.norm((shots.unit - setting) / space.smallest_moves(setting[None]), axis=1)
    set_out = present & shots.ended & (shots.chooser == SEARCH) & (first_steps <= 1 + 2 * ROUNDING)
    return _after(space, shots, present, setting, int(np.argmax(np.append(set_out, True))))


def _after(space: Space, shots: CommandedShots, present: Array, setting: Commanded, index: int) -> Array:
    """Gives the `present` shots once `setting` has become the working point, just before the shot at `index`."""
    number = shots.number[index] if index < len(shots) else np.inf
    own = shots.chooser != IMPORTED
    # The trials of a batch may end in any order, whereas a person's shot may be entered long after it was fired.
    later = own & (shots.number >= number) & ((shots.chooser != PERSON) | (np.arange(len(shots)) >= index))
    before = shots.take(present & own & shots.ended & ~later)
    if (before.chooser == PERSON).all():
        return present
    safe = before.met & ~before.interventions() & ~ViolatedSettings(before).has(before.unit)
    if safe.any():
        centres = Commanded(before.unit[safe])
        region = TrustRegion.of(space, before, centres, extent(space, centres))
        distance = region.distance(Commanded(setting[None]))[0]
        result = shots.goal[later & shots.at(setting)][:1]
        if distance <= TRIED or (distance <= RESHAPING and not _loses_gain(before.goal[safe], result)):
            return present
    return present & later


def _loses_gain(goals: Array, result: Array) -> bool:
    """Tells whether a `result`, if there is one, is nearer to the first of the `goals` than to the recent ones."""
    goals = goals[np.isfinite(goals)]
    if len(goals) <= RECENT:
        return False
    recent = np.median(goals[-RECENT:])
    return bool(recent > goals[0] and (result < (goals[0] + recent) / 2).any())
