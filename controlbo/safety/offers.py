"""Whether a setting is on offer: among the candidates, and without a result where repeats are not allowed."""

import pandas as pd

from controlbo.safety.rules import Setting
from controlbo.space.coordinates import Space
from controlbo.space.region import SettingSet
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.records import Array


def is_listed(space: Space, candidates: pd.DataFrame, setting: Setting) -> bool:
    return bool(SettingSet(space, space.values(candidates, k=space.size)).has(space.row(setting)[None])[0])


def is_answered(space: Space, history: pd.DataFrame, setting: Setting) -> bool:
    return bool(SettingSet(space, answered_settings(space, history)).has(space.row(setting)[None])[0])


def answered_settings(space: Space, history: pd.DataFrame) -> Array:
    """Gives those of the shots with a result. A simulated dataset has tried nothing on the machine."""
    answered = history[list(space.problem.outcomes)].notna().any(axis=1) & (history[ORIGIN] != "simulated")
    return space.commanded(history[answered])
