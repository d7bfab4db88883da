"""A user's own physics model as the prior of some outcomes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adapters.user_code import load_object, source_digest
from controlbo.space.coordinates import Space
from controlbo.spec import UnknownConstant
from controlbo.surrogates.forecasts import Forecast, TrackRecord
from controlbo.surrogates.priors.emulator import Emulator
from experiments_db.vocabulary.errors import ControlboError, InputError, nearest, warn
from experiments_db.vocabulary.inputs import Context
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

SLOW = 2e-4  # s a row: beyond this, an `ask` would take many seconds
FEW, MORE = 4, 36  # rows, to tell the time of a row from that of a call
NEEDS = "It takes a DataFrame with a row per shot, and must give one finite number per row, or a dict of such arrays."


class UserModel:
    """Calls `function(shots)`, where `shots` has a column per parameter, context and unknown."""

    def __init__(self, reference: str, folder: Path, problem: Problem, unknowns: Mapping[str, UnknownConstant]) -> None:
        self.reference, self.problem, self.unknowns = reference, problem, unknowns
        constants = {
            name: Context(**one.model_dump(exclude_unset=True, exclude={"drift"})) for name, one in unknowns.items()
        }
        self.space = Space(
            Problem.model_construct(
                parameters=problem.parameters, context=problem.context | constants, outcomes=problem.outcomes
            )
        )
        self._folder, self._function = folder, load_object(reference, folder)
        self.source = source_digest(reference, folder)
        self.emulator: Emulator | None = None  # answers in its place
        self._last: tuple[bytes | None, dict[str, Array]] = None, {}  # each outcome asks the same in turn

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker loads the function for itself, since its module has no name that could be imported."""
        return _reloaded, (self.reference, self._folder, self.problem, self.unknowns, self.source, self.emulator)

    def priors(self) -> dict[str, "UserPrior"]:
        """Of each outcome that it gives and a campaign needs. A formula is computed where its readings are given."""
        problem, given = self.problem, self.outputs(self.space.spread_over(FEW)).keys()
        own = [name for name in given if name not in problem.computed or not set(problem.readings([name])) & given]
        for name in filter(problem.computed.__contains__, own):
            warn(
                f"The prior {self.reference} gives {name} itself, so that is modelled directly, and not through its "
                "formula. To model its readings, return a dict of them by name."
            )
        if not (priors := {name: UserPrior(self, name) for name in own if name in problem.modelled}):
            raise InputError(f"The prior {self.reference} gives no goal or constraint, and no reading of one.")
        return priors

    def is_slow(self) -> bool:
        """A load on the computer can only add time, so one quick answer settles it."""

        def seconds(rows: int) -> float:
            start = time.perf_counter()
            self.called(self.space.spread_over(rows))
            return time.perf_counter() - start

        seconds(FEW)  # it may compile or load something first
        call = seconds(FEW)
        if (first := seconds(MORE)) - call < SLOW * (MORE - FEW):
            return False
        # A function that is fast may have met a hiccup, which would not grow with the rows.
        return first > 0.25 or min(seconds(8 * MORE) for _ in range(2)) - call > SLOW * 8 * MORE

    def outputs(self, unit: Array) -> dict[str, Array]:
        """By outcome, at (m, inputs and unknowns)."""
        # A model need not be defined outside the bounds, where old shots may lie.
        inside = np.where(self.space.numeric, np.clip(unit, 0, 1), np.maximum(unit, 0))
        key, found = self._last
        if key != (asked := inside.tobytes()):
            found = self.emulator.outputs(inside) if self.emulator else self.called(inside)
            self._last = asked, found
        return found

    def called(self, unit: Array) -> dict[str, Array]:
        space, values = self.space, self.space.from_unit(unit)
        shots = pd.DataFrame(
            {
                name: column if variable.numeric else np.array(variable.choices, object)[column.astype(int)]
                for name, variable, column in zip(space.names, space.variables, values.T, strict=True)
            }
        )
        try:
            answer = self._function(shots)
        except (Exception, SystemExit) as error:
            raise InputError(f"The prior {self.reference} failed: {type(error).__name__}: {error}. {NEEDS}") from error
        table = isinstance(answer, pd.DataFrame) and (answer.shape[1] > 1 or answer.columns[0] in self.problem.outcomes)
        named = dict(answer.items()) if table or isinstance(answer, Mapping) else {self.problem.lead: answer}
        return {name: self._checked(name, own, values) for name, own in named.items()}

    def _checked(self, name: str, given: Any, values: Array) -> Array:
        who = f"The prior {self.reference}"
        if name not in self.problem.outcomes:
            raise InputError(f"{who} gave {name!r}, which is no outcome. {nearest(str(name), self.problem.outcomes)}")
        try:
            numbers = np.asarray(given.detach() if hasattr(given, "detach") else given, dtype=float).copy()
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{who} gave no numbers for {name}: {error}. {NEEDS}") from error
        if numbers.size != len(values) or (numbers.ndim and max(numbers.shape) != numbers.size):
            raise InputError(f"{who} gave {name} in the shape {numbers.shape}, for {len(values)} rows. {NEEDS}")
        if not np.isfinite(numbers := numbers.ravel()).all():
            row = np.argmin(np.isfinite(numbers))
            raise InputError(f"{who} gave {numbers[row]} at {self.space.setting(values[row])}, for {name}. {NEEDS}")
        return numbers


@dataclass(frozen=True, eq=False)
class UserPrior:
    model: UserModel
    name: str
    horizon: float | None = None

    @property
    def source(self) -> str | None:
        return self.model.source

    @cached_property
    def record(self) -> TrackRecord:
        return TrackRecord()

    def forecast(self, unit: Array) -> Forecast:
        """`unit` may go on with the unknowns. Without them, each is in the middle of its range."""
        rows = np.full((unit.size // unit.shape[-1], len(self.model.space.names)), 0.5)
        rows[:, : unit.shape[-1]] = unit.reshape(-1, unit.shape[-1])
        found = self.model.outputs(rows) if len(rows) else {self.name: np.empty(0)}
        if self.name not in found:
            raise InputError(f"The prior {self.model.reference} gave {self.name} before, and now does not.")
        return Forecast(lambda: found[self.name].reshape(unit.shape[:-1]))


def _reloaded(
    reference: str, folder: Path, problem: Problem, unknowns: Any, source: str | None, emulator: Emulator | None
) -> UserModel:
    try:
        model = UserModel(reference, folder, problem, unknowns)
    except InputError as error:
        raise ControlboError(f"A worker needs the prior's file at the same path. {error}") from None
    if model.source != source:
        raise ControlboError(f"The prior {reference} has changed since the campaign was opened. Open it again.")
    model.emulator = emulator
    return model
