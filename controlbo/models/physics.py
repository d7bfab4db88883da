"""A user's own physics model as the prior."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adapters.user_code import load_object, source_digest
from controlbo.models.priors import Forecast, TrackRecord
from controlbo.space.coordinates import Space
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array


class UserPrior:
    """Calls `function(shots)`, where `shots` has a column per parameter and context, for one objective per row."""

    horizon: float | None = None
    record = TrackRecord()

    def __init__(self, reference: str, folder: Path, problem: Problem) -> None:
        self._reference, self._space = reference, Space(problem)
        self._folder, self._function = folder, load_object(reference, folder)
        self.source = source_digest(reference, folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker loads the function for itself, since its module has no name that could be imported."""
        return _reloaded, (self._reference, self._folder, self._space.problem, self.source)

    def forecast(self, unit: Array) -> Forecast:
        space = self._space
        # A model need not be defined outside the bounds, where old shots may lie.
        inside = np.where(space.numeric, np.clip(unit, 0, 1), np.maximum(unit, 0))
        values = space.from_unit(inside.reshape(-1, len(space.names)))
        if not len(values):
            return Forecast(lambda: np.empty(unit.shape[:-1]))
        shots = pd.DataFrame(
            {
                name: column if variable.numeric else np.array(variable.choices, object)[column.astype(int)]
                for name, variable, column in zip(space.names, space.variables, values.T, strict=True)
            }
        )
        needs = "It takes a DataFrame with a row per shot, and must give one finite number per row."
        try:
            expected = np.asarray(self._function(shots), dtype=float).reshape(len(values))
        except Exception as error:
            raise InputError(f"The prior {self._reference} failed: {type(error).__name__}: {error}. {needs}") from error
        if not np.isfinite(expected).all():
            row = np.argmin(np.isfinite(expected))
            raise InputError(
                f"The prior {self._reference} gave {expected[row]} at {space.setting(values[row])}. {needs}"
            )
        return Forecast(lambda: expected.reshape(unit.shape[:-1]))


def _reloaded(reference: str, folder: Path, problem: Problem, source: str | None) -> UserPrior:
    try:
        prior = UserPrior(reference, folder, problem)
    except InputError as error:
        raise ControlboError(f"A worker needs the prior's file at the same path. {error}") from None
    if prior.source != source:
        raise ControlboError(f"The prior {reference} has changed since the campaign was opened. Open it again.")
    return prior
