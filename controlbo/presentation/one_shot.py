"""One shot in full."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from controlbo.presentation.facts import EXACT, change, expectations, grounds, quantity, written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.latest import remarks_on, title_of
from controlbo.presentation.parts import Section, Table
from controlbo.presentation.under_way import interventions_of
from controlbo.presentation.views.traces import of_shot
from controlbo.results import Prediction
from experiments_db.database import Shot
from experiments_db.vocabulary.columns import EXCLUDED, KEY, MACHINE, NOTE, REASON, VIOLATION, declared_columns
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED, SEM

MAX_CHARTS = 24
MAX_OTHERS = 60
LABELS = {NOTE: "Note", REASON: "Reason", KEY: "Key", MACHINE: "The machine's shot number"}


def one_shot(inputs: Inputs, shot: Shot) -> Section:
    config, values = inputs.config, shot.values
    dataset, number = values["dataset"], values["shot"]
    traces = of_shot(inputs, dataset, number, MAX_CHARTS)
    shots = inputs.shots[inputs.shots["dataset"] == dataset]
    [remarks] = remarks_on(config, shots, shots.index[shots["shot"] == number])
    origin = [shot.origin] * (shot.origin != "measured")
    said = [f"{title_of(config, dataset, number)}: {', '.join([values['state'] or 'imported', *origin, *remarks])}."]
    fired = values["state"] not in ("proposed", "abandoned")
    proposal: dict[str, Any] = {}
    changes: list[str] = []
    if shot.prediction is not None:
        trial = inputs.history.log(dataset).unamended(number)
        changes = interventions_of(config, trial)
        if trial.proposed or trial._chooser != "person":
            proposal = (trial.proposed or trial.parameters) | trial.context
    setting = [
        [name, *(quantity(config, name, x, EXACT) for x in _three(name, proposal, values, fired))]
        for name in config.inputs
    ]
    # A prediction says nothing of another setting that a person fired in its place.
    prediction = cast(Prediction, {} if shot.proposed else shot.prediction or {})
    known = {*RESERVED, *LABELS, EXCLUDED, VIOLATION, *declared_columns(inputs.shots, config)}
    others = [[name, written(value, 6)] for name, value in values.items() if name not in known and value is not None]
    tables = [
        Table("The setting", ["", "Proposed", "Fired", "Measured"], setting),
        Table("While it ran", [""], [[sentence] for sentence in changes]),
        Table("Outcomes", ["", "Result"], [[name, _result(inputs, values, name)] for name in config.outcomes]),
        Table(
            "What was expected", ["", "", ""], [[f.name, f.value, f.detail] for f in expectations(config, prediction)]
        ),
        Table("On what grounds", [""], [[sentence] for sentence in grounds(config, prediction)]),
        Table("Notes", ["", ""], [[title, written(values[key])] for key, title in LABELS.items() if values.get(key)]),
        Table(
            "Corrections",
            ["Time (UTC)", "Change", "Reason"],
            [[one["created_at"], change(one["old"], one["new"]), one["reason"]] for one in shot.amendments],
        ),
        Table(
            "Files", ["Imported (UTC)", "File"], [[one["created_at"], Path(one["file"]).name] for one in shot.sources]
        ),
        Table("Other values", ["", ""], others[:MAX_OTHERS]),
    ]
    return Section(" ".join([*said, traces.caption]).strip(), traces.charts, [table for table in tables if table.rows])


def _three(name: str, proposal: Mapping[str, Any], values: Mapping[str, Any], fired: bool) -> tuple[Any, ...]:
    """Gives an input as proposed, as fired and as measured."""
    return proposal.get(name), values.get(name) if fired else None, values.get(name + MEASURED)


def _result(inputs: Inputs, values: Mapping[str, Any], name: str) -> str:
    error = values.get(name + SEM)
    text = "≥ " * bool(values.get(name + AT_LEAST)) + quantity(inputs.config, name, values.get(name), 6)
    return text + (f" ± {written(error, 2)}" if error else "")
