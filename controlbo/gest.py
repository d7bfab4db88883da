"""controlbo as a gest-api generator, for Xopt, libEnsemble and optimas. `Generator` is public."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from controlbo.campaign import Campaign
from controlbo.drafting.vocs import Tables, max_changes, vocs_tables
from controlbo.phrasing import breaches
from controlbo.vocs_file import VocsFile
from experiments_db.importing.readers.dumps import DUMP_PRECISION, RUNTIME, evaluations
from experiments_db.queries.exports import records
from experiments_db.vocabulary.columns import VIOLATION, usable
from experiments_db.vocabulary.errors import InputError, warn
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.junk import as_overload
from experiments_db.vocabulary.problem import SEM
from experiments_db.vocabulary.records import OPEN, Trial
from experiments_db.vocabulary.repeats import pooled, violating
from experiments_db.vocabulary.tables import as_number

with needs_extra("gest", "The generator"):
    import gest_api
    from gest_api import vocs as gest

__all__ = ["Generator"]
INGESTED = "ingested"  # the dataset of points that were not suggested here

Point = dict[str, Any]
Shot = tuple[str, int]  # a dataset and a number


@dataclass(eq=False)  # whose fields Xopt writes into its dumps
class Generator(gest_api.Generator):  # type: ignore[misc]
    """Offers controlbo as a generator of gest-api 0.2, for Xopt or libEnsemble. It needs the extra `gest`.

    It keeps everything in an ordinary campaign, so that a loop can stop and go on. `file` is written from `vocs` unless
    it exists. Edit it for steps, limits, or another method. Nothing is suggested while it allows more than `vocs` does.
    A later change to the ranges or constraints of `vocs` is written into it, unless that would loosen a constraint, or
    a range that you set there.

    `max_travel_distances` and `fixed_features` mean what they do in Xopt's own generators.
    """

    vocs: gest.VOCS
    file: str | Path
    seed: int = 0
    max_travel_distances: list[float] | None = None
    fixed_features: dict[str, Any] | None = None

    name: ClassVar[str] = "controlbo"
    returns_id = True

    def __post_init__(self) -> None:
        self._validate_vocs(self.vocs)
        self.file = str(Path(self.file).resolve())
        self._constants: dict[str, str] = {}  # each as it first was
        self._held: set[Shot] = set()  # the points that the loop has handed in, and still has
        self._removed: set[Shot] = set()
        with _value_errors():
            self._vocs_file = VocsFile(Path(self.file), self._tables(), self.seed)
        self._follow_vocs()
        with self._campaign() as campaign:
            # The points of an earlier session, which a loop that resumes hands in again.
            self._earlier = set(range(1, campaign.status()["datasets"].get(INGESTED, 0) + 1))

    @classmethod
    def model_validate(cls, dumped: Mapping[str, Any]) -> Self:
        """How `Xopt.from_file` makes a generator. Its travel distances are in the campaign file already."""
        vocs = gest.VOCS(**{part: own for part, own in dumped["vocs"].items() if own})
        return cls(vocs, dumped["file"], dumped["seed"], fixed_features=dumped.get("fixed_features"))

    @property
    def data(self) -> pd.DataFrame:
        """The points that count. Xopt's `remove_data` assigns those that stay, and the others are excluded."""
        with self._campaign() as campaign:
            return usable(campaign.history()).rename(columns={"trial": "_id"})

    @data.setter
    def data(self, kept: pd.DataFrame | None) -> None:
        points: list[Any] = [] if kept is None else kept.to_dict("records")
        with self._campaign() as campaign:
            gone = self._held - {(campaign.name, point["_id"]) for point in points if _has_id(point)}
            stored = {number: row for number, row in _ingested(campaign).items() if (INGESTED, number) in gone}
            for row in _foreign_rows(campaign, points):
                if (number := _match(row, stored, stored)) is not None:
                    del stored[number]
                    gone.remove((INGESTED, number))
            for dataset, number in sorted(gone):
                campaign.amend(number, dataset=dataset, exclude=True, reason="removed from Xopt's data")
        self._held -= gone
        self._removed |= gone
        self._earlier |= {number for dataset, number in gone if dataset == INGESTED}

    def add_data(self, data: pd.DataFrame | None) -> None:
        """How Xopt hands in the data that it starts with."""
        if data is not None and len(data):
            self.ingest(data.to_dict("records"))  # type: ignore[arg-type]

    def _validate_vocs(self, vocs: gest.VOCS) -> None:
        if not vocs.objectives or any(isinstance(o, gest.ExploreObjective) for o in vocs.objectives.values()):
            raise ValueError("controlbo needs at least one objective, and each must be MINIMIZE or MAXIMIZE.")
        for name, variable in vocs.variables.items():
            if isinstance(variable, gest.ContinuousVariable) and not all(map(math.isfinite, variable.domain)):
                raise ValueError(f"controlbo needs a finite domain for {name}.")
            if name in vocs.constants:
                raise ValueError(f"The VOCS has {name} as a variable and as a constant. Remove one of the two.")

    def suggest(self, num_points: int | None = None) -> list[Point]:
        """Proposes new points. A contextual variable is taken to be as `Campaign.usual_context` gives it."""
        if num_points == 0:
            return []
        self._follow_vocs()
        with self._campaign() as campaign:
            fixed = dict(self.fixed_features or {})
            context = {name: fixed.pop(name, value) for name, value in campaign.usual_context().items()}
            trials = campaign.ask_many(1 if num_points is None else num_points, context, new=True, fix=fixed)
        constants = {name: constant.value for name, constant in self.vocs.constants.items()}
        return [trial.parameters | constants | {"_id": trial.id} for trial in trials]

    def ingest(self, results: list[Point]) -> None:
        """Records results. A point without a finite objective has failed, and one that is stored changes nothing.

        Points without `_id` go to the dataset "ingested".
        """
        by_id: dict[Any, list[Point]] = {}
        for point in filter(_has_id, results):
            by_id.setdefault(point["_id"], []).append(point)
        with self._campaign() as campaign:
            problem = campaign.problem
            for point in results:
                if (lacking := set(problem.goals) - point.keys()) and not point.get("xopt_error"):
                    raise ValueError(f"A result lacks {lacking.pop()!r}. Give NaN for a point that failed.")
            for trial, rows in [(campaign.trial(number), rows) for number, rows in by_id.items()]:
                _record(campaign, trial, rows)
                self._held.add((campaign.name, trial.id))
            if foreign := _foreign_rows(campaign, results):
                self._import(campaign, foreign)
            for dataset, number in sorted(self._removed & self._held):
                campaign.amend(number, dataset=dataset, exclude=False, reason="added to Xopt's data again")
                self._removed.remove((dataset, number))

    def _import(self, campaign: Campaign, rows: Sequence[Point]) -> None:
        """Equal points are replicates, unless Xopt's timing shows one evaluation, or an earlier session gave them."""
        count = campaign.status()["datasets"].get(INGESTED, 0)
        stored = _ingested(campaign)
        new: list[Point] = []
        numbers = []
        for row in rows:
            if (number := _match(row, stored, self._earlier)) is None:
                number = count + len(new) + 1
                new.append(row | {campaign.problem.recorded.shot: number})
            else:
                self._earlier.discard(number)
                del stored[number]
            numbers.append(number)
        if new:
            table = pd.DataFrame(new)
            campaign.import_files(table if table[RUNTIME].notna().any() else table.drop(columns=RUNTIME), INGESTED)
            _heed(campaign, len(new))
        self._held |= {(INGESTED, number) for number in numbers}

    def _tables(self) -> Tables:
        tables = vocs_tables(self.vocs.model_dump())
        if self.max_travel_distances is not None:
            free = {n: keys for n, keys in tables["parameters"].items() if n not in (self.fixed_features or {})}
            for name, distance in max_changes(free, self.max_travel_distances).items():
                free[name]["max_change"] = distance
        return tables

    def _spelled_constants(self) -> dict[str, str]:
        """As texts, since a constant may be an array, or be changed in place."""
        values = {name: constant.value for name, constant in self.vocs.constants.items()}
        return {name: repr(float(value) if isinstance(value, int | float) else value) for name, value in values.items()}

    def _follow_vocs(self) -> None:
        """Brings the file in line with the VOCS as it is now, or raises `ValueError`."""
        self._validate_vocs(self.vocs)
        for name, value in self._spelled_constants().items():
            if self._constants.setdefault(name, value) != value:
                raise ValueError(
                    f"The constant {name} has changed from {self._constants[name]:.60} to {value:.60}, and the results "
                    f"in {self.file} hold for the old value. Restore it, or make a generator with another file."
                )
        with _value_errors():
            self._vocs_file.follow(self._tables(), self.vocs.output_names)

    @contextmanager
    def _campaign(self) -> Iterator[Campaign]:
        """Opened for each call, because Xopt copies its generator and libEnsemble moves it between processes."""
        with _value_errors(), Campaign.open(self.file) as campaign:
            yield campaign


@contextmanager
def _value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from error


def _heed(campaign: Campaign, count: int) -> None:
    """Announces violations among the last ingested points. In mid-loop, the machine is taken to be at the last."""
    problem = campaign.problem
    limited = any(parameter.max_change for parameter in problem.parameters.values())
    if not (problem.critical or limited):
        return
    points = campaign.history(INGESTED).tail(count)
    for row in np.flatnonzero(points[VIOLATION]).tolist() if problem.critical else ():
        warn(f"VIOLATION in an ingested point: {breaches(problem, points.iloc[[row]])}.")
    setting = {name: value for name in problem.parameters if (value := records(points)[-1].get(name)) is not None}
    if campaign.status()["machine"] and not problem.conditions.lacking(setting):
        campaign.moved(setting)


def _has_id(point: Point) -> bool:
    return not math.isnan(as_number(point.get("_id")))


def _foreign_rows(campaign: Campaign, points: Sequence[Point]) -> list[Point]:
    """Gives a row for each evaluation that was not suggested here."""
    problem = campaign.problem
    foreign = [point for point in points if not _has_id(point)]
    merged = evaluations(problem, foreign, list(problem.parameters), [*problem.context, *problem.wanted])
    errors = [name + SEM for name in problem.outcomes if any(name + SEM in point for point in merged)]
    names = (*problem.names, *errors, RUNTIME)
    return [{name: _cell(point.get(name)) for name in names} for point in merged]


def _ingested(campaign: Campaign) -> dict[int, Point]:
    if not campaign.status()["datasets"].get(INGESTED):
        return {}
    return {row["shot"]: row for row in records(campaign.history(INGESTED))}


def _match(row: Point, stored: Mapping[int, Point], repeatable: Container[int]) -> int | None:
    """Finds the stored evaluation that a row is. Without a runtime in both, only a `repeatable` one can be."""
    for number, old in stored.items():
        timed = None not in (row[RUNTIME], old.get(RUNTIME))
        compared = [name for name in row if timed or name != RUNTIME]
        if (timed or number in repeatable) and all(_close(row[name], old.get(name)) for name in compared):
            return number
    return None


def _record(campaign: Campaign, trial: Trial, rows: Sequence[Point]) -> None:
    """Xopt spreads a list over rows. The values of a goal or a constraint are then repeats."""
    problem, point, outcomes, lists = campaign.problem, rows[0], {}, []
    errors = {}
    repeats = {}
    for name, outcome in problem.outcomes.items():
        cells = point[name] if isinstance(point.get(name), list | tuple) else [row.get(name) for row in rows]
        values = [as_number(cell) for cell in cells]
        varies = len(set(map(repr, values))) > 1
        if varies:
            lists.append(f"{name} = {values}")
            repeats[name] = np.array(values)
        value, error = pooled(values if varies else values[:1], outcome)
        if value is not None and (not varies or name in problem.wanted):
            outcomes[name] = as_overload(outcome, value)
            errors[name] = _cell(point.get(name + SEM, error))
    for name, worst in violating(problem, repeats, trial.parameters | trial.context | outcomes).items():
        outcomes[name] = as_overload(problem.outcomes[name], worst)
        errors[name] = None
    if not outcomes.keys() >= set(problem.goals):
        readings = {name: value for name, value in outcomes.items() if name in problem.readings(problem.critical)}
        campaign.fail(trial.id, str(point.get("xopt_error_str") or "no finite objective"), readings)
    elif trial.state in OPEN or not all(_close(value, trial.outcomes.get(name)) for name, value in outcomes.items()):
        asked = trial.parameters | trial.context
        measured = {n: point[n] for n in asked if _cell(point.get(n)) is not None and not _close(point[n], asked[n])}
        campaign.tell(trial.id, outcomes, sem=errors, measured=measured, note="; ".join(lists)[:10_000])


def _close(one: Any, other: Any) -> bool:
    return one == other or math.isclose(as_number(one), as_number(other), rel_tol=1e-9, abs_tol=DUMP_PRECISION)


def _cell(value: object) -> float | str | None:
    return value if isinstance(value, str) else None if math.isnan(as_number(value)) else as_number(value)


with suppress(ImportError):  # Xopt finds the generator of a dump by its name
    from xopt.generators import generators

    generators[Generator.name] = Generator
