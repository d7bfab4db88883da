"""The settings that are on offer: the candidates, and those without a result where repeats are not allowed."""

from typing import Any

import pandas as pd

from controlbo.space.coordinates import Space
from controlbo.space.region import SettingSet
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.records import Array


class Settings:
    """Some settings, for the operator `in`."""

    def __init__(self, space: Space, values: Array) -> None:
        self._space = space
        self._set = SettingSet(space, values)

    def __contains__(self, setting: Any) -> bool:
        return bool(self._set.has(self._space.row(setting)[None])[0])


def listed_settings(space: Space, candidates: pd.DataFrame) -> Settings:
    return Settings(space, space.values(candidates, k=space.size))


def answered_settings(space: Space, history: pd.DataFrame) -> Array:
    """Gives those of the shots with a result. A simulated dataset has tried nothing on the machine."""
    answered = history[list(space.problem.outcomes)].notna().any(axis=1) & (history[ORIGIN] != "simulated")
    return space.commanded(history[answered])
