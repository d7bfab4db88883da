"""The shots as a safe search sees them: where each was commanded, who chose it, and whether it was safe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Commanded, Space
from controlbo.space.tolerances import SAME
from experiments_db.vocabulary.columns import CHOOSER, ORIGIN
from experiments_db.vocabulary.records import OPEN, Array
from experiments_db.vocabulary.verdicts import constraint_verdicts

SEARCH = "search"
WORKING_POINT = "working point"
PERSON = "person"
IMPORTED = "imported"


@dataclass(frozen=True)
class CommandedShots:
    """The imported shots, and then the campaign's own in order of time. Simulated and abandoned ones are left out."""

    unit: Commanded  # (shots, parameters)
    row: Array  # in the history
    number: Array  # of the trial, which is the order in which they were proposed
    chooser: Array  # SEARCH, WORKING_POINT, PERSON or IMPORTED
    ended: Array  # False for an open trial
    goal: Array  # the first, with higher better
    met: Array  # known to have met the critical constraints
    broke: Array  # known to have broken one
    margins: Array  # (shots, bounds): how far each stayed inside each bound of those

    @classmethod
    def of(cls, space: Space, history: pd.DataFrame) -> "CommandedShots":
        problem = space.problem
        own, simulated = ((history[ORIGIN] == origin).to_numpy(bool) for origin in ("campaign", "simulated"))
        ended, kept = (~history["state"].isin(states).to_numpy(bool) for states in (OPEN, ["abandoned"]))
        unit = Commanded(space.to_unit(space.commanded(history)))
        codes, choosers = history[CHOOSER].factorize()
        chooser = np.array([*choosers, IMPORTED, SEARCH])[np.where(own, codes, -2)]  # a gap has the code -1
        met, broke = constraint_verdicts(problem, history, problem.critical)
        margins = [
            side * (history[name].to_numpy(float) - bound)
            for name in problem.critical
            for side, bound in problem.outcomes[name].edges
        ]
        every = cls(
            unit=unit,
            row=np.arange(len(history)),
            number=history["shot"].to_numpy(float),
            chooser=chooser,
            ended=ended,
            goal=problem.outcomes[problem.lead].sign * history[problem.lead].to_numpy(float),
            met=met & ended,
            broke=broke,
            margins=np.reshape(margins, (len(margins), len(history))).T,
        )
        counts = ~simulated & kept & np.isfinite(unit).all(axis=1)
        return every.take(np.append(np.flatnonzero(counts & ~own), np.flatnonzero(counts & own)))

    def __len__(self) -> int:
        return len(self.row)

    def take(self, rows: Any) -> "CommandedShots":
        return replace(self, **{name: array[rows] for name, array in vars(self).items()})

    def at(self, setting: Commanded) -> Array:
        """Gives which shots were at one setting."""
        return np.asarray((np.abs(self.unit - setting) <= SAME).all(axis=1))

    def interventions(self) -> Array:
        """Gives which shots a person chose once the search was under way."""
        return np.asarray((self.chooser == PERSON) & np.logical_or.accumulate((self.chooser == SEARCH) & self.ended))


class ViolatedSettings:
    """The settings whose latest shot with a verdict broke a critical constraint."""

    def __init__(self, shots: CommandedShots) -> None:
        self._tree = None
        if not shots.broke.any():
            return
        from scipy.spatial import KDTree

        judged = shots.take(shots.met | shots.broke)
        rows = np.flatnonzero(judged.broke)
        repeats = KDTree(judged.unit).query_ball_point(judged.unit[rows], SAME, p=np.inf)
        self._tree = KDTree(judged.unit[rows[judged.broke[[max(near) for near in repeats]]]])

    def has(self, unit: Commanded) -> Array:
        """Gives which of (m, parameters) are among them."""
        if self._tree is None or not len(unit):
            return np.zeros(len(unit), bool)
        return np.asarray(np.isfinite(self._tree.query(unit, p=np.inf, distance_upper_bound=SAME)[0]))
