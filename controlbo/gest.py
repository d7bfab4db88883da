"""controlbo as a gest-api generator, for Xopt, libEnsemble and optimas. `Generator` is public."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from controlbo.campaign import Campaign
from controlbo.drafting.toml_text import entry
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.problem import as_number

with needs_extra("gest", "The generator"):
    import gest_api
    from gest_api import vocs as gest

__all__ = ["Generator"]
INGESTED = "ingested"  # the dataset of points that were not suggested here


class Generator(gest_api.Generator):  # type: ignore[misc]
    """Keeps everything in an ordinary campaign, so that a loop can stop and go on.

    `file` is written from `vocs` unless it exists. Edit it for steps, limits, or another method.
    """

    returns_id = True

    def __init__(self, vocs: gest.VOCS, file: str | Path, seed: int = 0) -> None:
        self._validate_vocs(vocs)
        self.vocs, self._file = vocs, Path(file).resolve()
        if not self._file.exists():
            self._file.write_text(_campaign_file(vocs, seed), encoding="utf-8")
        with self._campaign() as campaign:
            problem = campaign.problem
        if set(problem.inputs) != set(vocs.variables) or not set(problem.wanted) <= set(vocs.output_names):
            raise ValueError(f"{self._file} declares other names than the VOCS. Edit it, or name another file.")
        for name, declared in _tables(vocs)["parameters"].items():
            own = problem.inputs[name]
            if "low" in declared and not (
                own.numeric and declared["low"] <= own.bounds[0] and own.bounds[1] <= declared["high"]
            ):
                raise ValueError(
                    f"{self._file} lets {name} leave its domain in the VOCS. Edit it, or name another file."
                )
        goals = {name: own["goal"] for name, own in _tables(vocs)["outcomes"].items() if "goal" in own}
        if goals != {name: problem.outcomes[name].goal for name in problem.goals}:
            raise ValueError(f"{self._file} has other goals than the VOCS. Edit it, or name another file.")

    def _validate_vocs(self, vocs: gest.VOCS) -> None:
        if not vocs.objectives or any(isinstance(o, gest.ExploreObjective) for o in vocs.objectives.values()):
            raise ValueError("controlbo needs at least one objective, and each must be MINIMIZE or MAXIMIZE.")
        for name, variable in vocs.variables.items():
            if isinstance(variable, gest.ContinuousVariable) and not all(map(math.isfinite, variable.domain)):
                raise ValueError(f"controlbo needs a finite domain for {name}.")

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """A contextual variable is taken to be as `Campaign.usual_context` gives it."""
        if num_points == 0:
            return []
        with self._campaign() as campaign:
            trials = campaign.ask_many(1 if num_points is None else num_points, campaign.usual_context(), new=True)
        constants = {name: constant.value for name, constant in self.vocs.constants.items()}
        return [trial.parameters | constants | {"_id": trial.id} for trial in trials]

    def ingest(self, results: list[dict[str, Any]]) -> None:
        """A point without a finite objective has failed. Points without `_id` go to the dataset "ingested"."""
        own = [point for point in results if not math.isnan(as_number(point.get("_id")))]
        foreign = [point for point in results if math.isnan(as_number(point.get("_id")))]
        with self._campaign() as campaign:
            problem = campaign.problem
            for point in results:
                if (lacking := set(problem.goals) - point.keys()) and not point.get("xopt_error"):
                    raise ValueError(f"A result lacks {lacking.pop()!r}. Give NaN for a point that failed.")
            for trial, point in [(campaign.trial(point["_id"]), point) for point in own]:
                outcomes = {n: point[n] for n in problem.outcomes if math.isfinite(as_number(point.get(n)))}
                if outcomes.keys() >= set(problem.goals):
                    asked = trial.parameters | trial.context
                    measured = {
                        n: point[n] for n in asked if point.get(n, asked[n]) != asked[n] and _cell(point[n]) is not None
                    }
                    campaign.tell(trial.id, outcomes, measured=measured)
                else:
                    campaign.fail(trial.id, str(point.get("xopt_error_str") or "no finite objective"))
            if foreign:
                rows = pd.DataFrame([{name: _cell(point.get(name)) for name in problem.names} for point in foreign])
                # Equal points in two calls are replicates, so each gets a number of its own.
                first = campaign.status()["datasets"].get(INGESTED, 0) + 1
                campaign.import_files(rows.assign(**{problem.recorded.shot: rows.index + first}), INGESTED)

    @contextmanager
    def _campaign(self) -> Iterator[Campaign]:
        """Opened for each call, because Xopt copies its generator and libEnsemble moves it between processes."""
        try:
            with Campaign.open(self._file) as campaign:
                yield campaign
        except InputError as error:
            raise ValueError(str(error)) from error


def _cell(value: object) -> float | str | None:
    return value if isinstance(value, str) else None if math.isnan(as_number(value)) else as_number(value)


def _tables(vocs: gest.VOCS) -> dict[str, dict[str, Mapping[str, Any]]]:
    tables: dict[str, dict[str, Mapping[str, Any]]] = {"parameters": {}, "context": {}, "outcomes": {}}
    for name, variable in vocs.variables.items():
        if isinstance(variable, gest.DiscreteVariable):
            tables["parameters"][name] = {"choices": sorted(variable.values, key=lambda v: (str(type(v)), v))}
        else:
            table = "context" if isinstance(variable, gest.ContextualVariable) else "parameters"
            tables[table][name] = dict(zip(("low", "high"), variable.domain, strict=True))
    for name in vocs.output_names:
        outcome: dict[str, Any] = {}
        if name in vocs.objectives:
            outcome["goal"] = "minimize" if isinstance(vocs.objectives[name], gest.MinimizeObjective) else "maximize"
        constraint = vocs.constraints.get(name)
        if isinstance(constraint, gest.BoundsConstraint):
            outcome["at_least"], outcome["at_most"] = constraint.range
        elif constraint is not None:
            outcome["at_most" if isinstance(constraint, gest.LessThanConstraint) else "at_least"] = constraint.value
        tables["outcomes"][name] = outcome
    return tables


def _campaign_file(vocs: gest.VOCS, seed: int) -> str:
    lines = [entry("seed", seed)]
    for title, own in _tables(vocs).items():
        lines += ["", f"[{title}]", *(entry(name, declaration) for name, declaration in own.items())]
    return "\n".join(lines) + "\n"
