"""What a hold keeps in a proposal's memory, and when one begins."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from controlbo.safety.commanded import IMPORTED, PERSON, WORKING_POINT, CommandedShots
from controlbo.safety.rules import broken_rules
from controlbo.space.tolerances import SAME
from controlbo.surrogates.fitted import FittedModel
from controlbo.surrogates.gp.model import GP
from controlbo.surrogates.tracking import CURVATURE
from controlbo.surrogates.training_data import OWN, TrainingData
from experiments_db.vocabulary.records import Array

KEY = "dataset"  # in the memory: a reserved name, so no outcome has it
SEARCH = 8, 4  # without a `start`, the peak is first sought for this many shots, and this many for each parameter
SETTLED = 8, 0.02  # `every_shot` has settled once so many shots lie within so much of each range
COST_OF_STEP = 2.0  # in standard deviations of noise: at most this is expected of a parameter's smallest step


@dataclass(frozen=True)
class State:
    """Lists have an entry for each parameter, and settings in them are in unit coordinates."""

    centre: dict[str, Any]  # the setting that is held
    since: float  # the time of the first shot that counts
    start: dict[str, Any]  # as it was declared then
    goal: list[Any]  # likewise
    shifts: list[float]  # of the log of each curvature's prior median
    fit: dict[str, Any] = field(default_factory=dict)  # of the `Track`
    aside: list[list[float]] = field(default_factory=list)  # shots with fixed values, which are no probes
    check: dict[str, Any] = field(default_factory=dict)  # a shot that tests the model, whose result is awaited
    returned: float = -1  # the time of the latest return to a good shot
    swept: float = 0  # the time at which the tests of the axes began
    tests: list[list[float]] = field(default_factory=list)  # of the axes that are left: the axis, a step, the tries

    @classmethod
    def begun(cls, data: TrainingData, centre: Array) -> "State":
        space = data.space
        steps = space.smallest_moves(space.to_unit(centre[None]))
        shifts = np.minimum(np.log(2 * COST_OF_STEP / steps**2 / CURVATURE), 0)
        now = data.outcomes[space.problem.lead].now
        return cls(space.setting(centre), now, space.problem.start, _goal(data), shifts.tolist())

    @classmethod
    def resumed(cls, data: TrainingData, memory: Mapping[str, Any]) -> "State | None":
        """Gives None where the model is to say where a hold begins: after a search, or for another goal."""
        space, start, latest = data.space, data.space.problem.start, chosen(data, 5)
        if not memory.get(KEY):
            at_start = start and (latest.chooser[-1:] == WORKING_POINT).all()
            return cls.begun(data, space.row(start)) if at_start else None
        state = cls(**memory[KEY])
        if any(state.start.get(name, value if state.start else None) != value for name, value in start.items()):
            return cls.begun(data, space.row(start))
        if state.goal != _goal(data):
            return None
        if not broken_rules(space.problem, state.centre) and len(state.shifts) == space.size:
            return state
        # The parameters or their rules have changed. The history has the last result under today's names.
        last = space.commanded(data.shots.iloc[data.outcomes[space.problem.lead].row[-1:]])
        centre = space.row(start)
        for known in (*last, space.row(state.centre)):
            centre = np.where(np.isnan(known), centre, known)
        sound = np.isfinite(centre).all() and (centre[~space.numeric] >= 0).all()
        return cls.begun(data, centre) if sound else None

    def to_json(self) -> dict[str, Any]:
        return {KEY: asdict(self)}


def searched_enough(data: TrainingData) -> bool:
    seen = data.outcomes[data.space.problem.lead]
    return bool(data.space.problem.start or (seen.source == OWN).sum() >= SEARCH[0] + SEARCH[1] * data.space.size)


def stands_under_drift(model: FittedModel) -> bool:
    """Whether `every_shot` has settled on a machine that drifts. It would then see the goal fall, but not why."""
    problem, (count, width) = model.space.problem, SETTLED
    gp = model.outcomes[problem.lead]
    if not (isinstance(gp, GP) and gp.kernel.drifts and gp.likelihood.exact.all()):
        return False
    latest = chosen(model.data, count)
    return len(latest) == count and bool((np.ptp(latest.unit, axis=0) <= width).all())


def probed_ranges(data: TrainingData) -> dict[str, tuple[float, float]]:
    """Gives each parameter's range of shots, with half as much again on both sides. A category's is of indices.

    A GP takes its scale from the shots. Where all are near a peak, it would expect that peak everywhere.
    """
    space = data.space
    unit = space.to_unit(space.commanded(data.shots.iloc[data.outcomes[space.problem.lead].row]))
    low, high = unit.min(axis=0), unit.max(axis=0)
    margin = np.maximum((high - low) / 2, space.smallest_moves(unit[-1:]) + SAME) * space.numeric[: space.size]
    ends = space.from_unit(np.array([low - margin, high + margin]))
    return {name: (first, last) for name, (first, last) in zip(space.problem.parameters, ends.T.tolist(), strict=True)}


def chosen(data: TrainingData, count: int) -> CommandedShots:
    """Of the last shots, those that the method chose, and that have ended."""
    first = max(len(data.shots) - count - len(data.pending), 0)
    shots = CommandedShots.of(data.space, data.shots.iloc[first:])
    shots = replace(shots, row=shots.row + first)
    return shots.take(shots.ended & ~np.isin(shots.chooser, (PERSON, IMPORTED)))


def _goal(data: TrainingData) -> list[Any]:
    goal = data.space.problem.outcomes[data.space.problem.lead]
    return [data.space.problem.lead, goal.goal, goal.formula, goal.log]
