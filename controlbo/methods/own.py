"""A method of the user's or of another package, held to the campaign's rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from adapters.user_code import UserCode
from controlbo.methods.protocols import Proposal, Situation
from controlbo.space.coordinates import Space, squared_distances
from controlbo.space.rounding import FINE, tidy
from experiments_db.vocabulary.entries import checked_parameters
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

SPARE = 256  # allowed settings, of which the nearest stands in for one that cannot be moved onto the rules


class Request:
    """What a method is told of the next shot. `context` is that shot's context, as a dict."""

    def __init__(self, space: Space, situation: Situation, rng: np.random.Generator) -> None:
        self.context = dict(situation.context)
        self._space = space
        self._rng = rng
        self._offered = situation.offered(space)
        self._region = situation.region(space)

    def sample(self, count: int) -> pd.DataFrame:
        """Gives from 1 to `count` settings that are allowed now, drawn at random, with a column for each parameter."""
        settings = [self._space.setting(values) for values in self._draw(count)]
        return pd.DataFrame(settings, columns=list(self._space.problem.parameters))

    def nearest(self, setting: Mapping[str, Any]) -> dict[str, Any]:
        """Gives an allowed setting that is near to one."""
        space = self._space
        wanted = space.row(setting)[None]
        if self._offered is None and len(moved := self._region.legal(wanted)):
            return space.setting(tidy(self._region, moved[0], FINE))
        allowed = self._draw(SPARE) if self._offered is None else self._offered
        here, others = (space.features(space.locate(values, self.context)) for values in (wanted, allowed))
        return space.setting(allowed[squared_distances(here, others).argmin()])

    def _draw(self, count: int) -> Array:
        if self._offered is None:
            return self._region.sample(count, self._rng)
        return self._rng.permutation(self._offered)[:count]


@dataclass(frozen=True)
class OwnMethod:
    """Builds the class anew for each proposal, so that one depends only on the history and the seed."""

    code: UserCode
    problem: Problem

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        request = Request(Space(self.problem), situation, rng)
        build = self.code.target
        with self.code.running("to propose"):
            answer = build(self.problem).propose(history.copy(), request, rng)
        return Proposal(request.nearest(self._checked(answer)), {"note": f"Proposed by {self.code.reference}."})

    def _checked(self, answer: Any) -> dict[str, Any]:
        if not isinstance(answer, Mapping | pd.Series):
            raise self.code.fault(f"must propose a dict of the parameters, and gave {answer!r:.60}")
        try:
            setting = checked_parameters(self.problem, dict(answer))
        except InputError as error:
            raise self.code.fault(f"proposed a wrong setting: {str(error).rstrip('.')}") from None
        if lacking := self.problem.conditions.lacking(setting):
            raise self.code.fault(f"proposed no value of {listing(lacking)}")
        for name, parameter in self.problem.parameters.items():
            if name in setting and parameter.numeric and parameter.far_outside(setting[name]):
                raise self.code.fault(f"proposed {name} = {setting[name]:g}, which is far outside its bounds")
        return setting
