"""The settings that are on offer: the candidates, and those without a result where repeats are not allowed."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from controlbo.space.coordinates import Space
from controlbo.space.region import SettingSet
from experiments_db.vocabulary.columns import ORIGIN
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.rounding import is_rounded, last_place

SAMPLED = 200  # values of a column, which show how many digits its log keeps


class Settings:
    """Some settings, for the operator `in`."""

    def __init__(self, space: Space, values: Array) -> None:
        self._space = space
        self._set = SettingSet(space, values)

    def __contains__(self, setting: Any) -> bool:
        return bool(self._set.has(self._space.row(setting)[None])[0])


def listed_settings(space: Space, candidates: pd.DataFrame) -> Settings:
    return Settings(space, space.values(candidates, k=space.size))


def answered_settings(space: Space, history: pd.DataFrame, listed: pd.DataFrame | None) -> Array:
    """Gives those of the shots with a result. A simulated dataset has tried nothing on the machine.

    A logged setting also stands for the nearest one on offer, if it equals that to the digits given.
    """
    answered = history[list(space.problem.outcomes)].notna().any(axis=1) & (history[ORIGIN] != "simulated")
    shots = history[answered]
    logged = space.commanded(shots)
    whole = np.isfinite(logged).all(axis=1)
    # Trials come by many ways, so each shows only its own digits.
    logs = np.where(shots[ORIGIN] == "campaign", "", shots["dataset"].to_numpy(str))[whole]
    offers = _nearest_offers(space, logged[whole], listed)
    return np.vstack([logged, *(_stood_for(space, logged[whole], nearest, logs) for nearest in offers)])


def _nearest_offers(space: Space, logged: Array, listed: pd.DataFrame | None) -> list[Array]:
    """Gives for each logged setting the nearest candidate, or else the nearest on the steps, and the working point."""
    if listed is not None:
        from scipy.spatial import KDTree

        candidates = space.values(listed, k=space.size)
        return [candidates[KDTree(space.to_unit(candidates)).query(space.to_unit(logged))[1]]]
    stepped = logged.copy()
    for column, parameter in zip(stepped.T, space.problem.parameters.values(), strict=True):
        if parameter.step:
            low = parameter.bounds[0]
            column[:] = low + np.round((column - low) / parameter.step) * parameter.step
        elif parameter.numeric and parameter.choices:
            choices = np.sort(np.array(parameter.choices, float))
            column[:] = choices[np.searchsorted((choices[1:] + choices[:-1]) / 2, column)]
    start = [np.broadcast_to(space.row(space.problem.start), logged.shape)] if space.problem.start else []
    return [stepped, *start]


def _stood_for(space: Space, logged: Array, exact: Array, logs: Array) -> Array:
    """Gives the rows of `exact` that differ from those of `logged` only by rounding."""
    kept = (logged != exact).any(axis=1)
    for i, parameter in enumerate(space.problem.parameters.values()):
        digits: dict[str, tuple[int, int]] = {}
        for row in np.flatnonzero(kept & (logged[:, i] != exact[:, i])):
            if not parameter.numeric:
                kept[row] = False
                continue
            value = float(logged[row, i])
            place = last_place(value)
            if log := logs[row]:
                digits[log] = digits.get(log) or _digits_kept(logged[logs == log, i])
                finest, significant = digits[log]
                place = min(place, max(finest, Decimal(value).adjusted() + 1 - significant) if value else finest)
            kept[row] = is_rounded(parameter, value, float(exact[row, i]), place)
    return exact[kept]


def _digits_kept(column: Array) -> tuple[int, int]:
    """Gives a column's finest place and its most significant digits. By those, 0.5 beside 0.333333 is 0.500000."""
    values = pd.unique(column)[:SAMPLED].tolist()
    places = list(map(last_place, values))
    return min(places), max(Decimal(value).adjusted() + 1 - place for value, place in zip(values, places, strict=True))
