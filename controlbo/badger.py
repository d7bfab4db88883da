"""controlbo as an algorithm in Badger. `python -m controlbo.badger` starts Badger with it. `register` is public."""

import math
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, Optional

import pandas as pd
import xopt
from pydantic import Field, PrivateAttr
from xopt.generators import generators

from controlbo import gest
from controlbo.campaign import Campaign
from experiments_db.importing.readers.dumps import DUMP_PRECISION
from experiments_db.vocabulary.records import OPEN, Trial
from experiments_db.vocabulary.tables import as_number

__all__ = ["Algorithm", "register"]


class Algorithm(xopt.Generator):  # type: ignore[misc]
    """Bayesian optimisation by controlbo, which keeps each run in a campaign.

    `file` is the campaign file. Codes such as %Y stand for the time of the run, so by default each run has a new
    campaign. Give a fixed name to go on with one. `max_travel_distances` has, for each variable, the largest step as a
    share of its range.
    """

    name: ClassVar[str] = "controlbo"
    returns_id: ClassVar[bool] = False  # or Badger would offer it as a parameter
    supports_single_objective: bool = Field(True, exclude=True)
    supports_multi_objective: bool = Field(True, exclude=True)
    supports_constraints: bool = Field(True, exclude=True)
    supports_discrete_variables: bool = Field(True, exclude=True)

    file: str = Field("~/controlbo/badger-%Y-%m-%d-%H%M%S.toml", description="the campaign file")
    seed: int = Field(0, ge=0, description="the seed of a new campaign")
    # Badger's editor takes `list[float] | None` for a text.
    max_travel_distances: Optional[list[float]] = Field(None, description="as shares of the ranges")  # noqa: UP045

    # Badger builds an algorithm at each edit, and for each old run that it shows. So only `generate` opens a campaign.
    _generator: gest.Generator | None = PrivateAttr(None)
    _loaded: list[gest.Point] = PrivateAttr([])  # the points of earlier runs
    _evaluated: list[gest.Point] = PrivateAttr([])  # the points of this run that are not stored yet
    _suggested: list[gest.Point] = PrivateAttr([])  # those without a result, with their `_id`

    def generate(self, n_candidates: int) -> list[gest.Point]:
        """Gives points without `_id`, which Badger would try to set on the machine."""
        if self._generator is None:
            file = Path(time.strftime(self.file)).expanduser()
            file.parent.mkdir(parents=True, exist_ok=True)
            self._generator = gest.Generator(self.vocs, file, self.seed, self.max_travel_distances)
        self._generator.vocs = self.vocs
        self._store()
        points = self._generator.suggest(n_candidates)
        self._suggested += points
        return [{name: value for name, value in point.items() if name != "_id"} for point in points]

    def add_data(self, new_data: pd.DataFrame) -> None:
        """Takes the points of a saved run."""
        super().add_data(new_data)
        self._loaded += new_data.to_dict("records")  # type: ignore[arg-type]

    def ingest(self, results: list[gest.Point]) -> None:
        """Takes points that have just been evaluated. One that was suggested completes its trial."""
        super().add_data(pd.DataFrame(results))
        for point in results:
            asked = next((one for one in self._suggested if _agree(point, one, self.vocs.variable_names)), None)
            if asked:
                self._suggested.remove(asked)
            self._evaluated.append(point | {"_id": asked["_id"] if asked else None})
        self._store()

    def _store(self) -> None:
        if self._generator is None:
            return
        if self._loaded:
            with Campaign.open(self._generator.file) as campaign:
                numbers = campaign.history().get("trial", pd.Series()).dropna()
                trials = [campaign.trial(int(number)) for number in numbers]
                amended = [one.id for one in trials if campaign.shot(one.id, campaign.name).amendments]
            self._generator.ingest(_without_settled(self._loaded, trials, amended))
            self._loaded = []
        if self._evaluated:
            self._generator.ingest(self._evaluated)
            self._evaluated = []


def register() -> None:
    """Puts the algorithm into Xopt's table, which Badger lists, and in which it finds that of a saved routine."""
    generators[Algorithm.name] = Algorithm


def _without_settled(
    points: Sequence[gest.Point], trials: Sequence[Trial], amended: Collection[int]
) -> list[gest.Point]:
    """Leaves out the point of each trial that has its result. A saved run does not say which points those are."""
    left = list(points)
    for trial in trials:
        alike = [point for point in left if _agree(point, trial.parameters, list(trial.parameters))]
        if alike and trial.fired and trial.state not in OPEN:
            same = (point for point in alike if _agree(point, trial.outcomes, list(trial.outcomes)))
            own = next(same, alike[-1] if trial.id in amended else None)
            left = [point for point in left if point is not own]
    return left


def _agree(one: dict[str, Any], other: dict[str, Any], names: Sequence[str]) -> bool:
    return all(
        one.get(name) == other[name]
        or math.isclose(as_number(one.get(name)), as_number(other[name]), abs_tol=DUMP_PRECISION)
        for name in names
    )


if __name__ in ("__main__", "__mp_main__"):  # the second is a process that Badger has spawned for a run
    register()
if __name__ == "__main__":
    from badger.__main__ import main

    main()
