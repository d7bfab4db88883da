"""The commands that look inside a shot: `forecast`, `replan` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from controlbo.cli import wording
from controlbo.cli.app import File, Json, app, opened, pairs
from controlbo.cli.shots import TrialId
from controlbo.cli.terminal import assignments, one_line, report, table
from controlbo.results import Exported, Forecast
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import whole

Data = Annotated[str, typer.Argument(metavar="DATA", help="A file with the shot's traces so far.")]


@app.command()
def forecast(
    file: File,
    data: Data,
    setting: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Parameters or contexts of the plan.")
    ] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="The trial whose plan the shot follows.")] = None,
    within: Annotated[
        float | None, typer.Option(metavar="T", help="How far ahead events count, on the campaign's clock.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Foresee the rest of a shot from its traces so far. Nothing is stored."""
    with opened(file) as campaign:
        found = campaign.forecast(data, trial=trial, parameters=pairs(setting), within=within)
        report(found, as_json, lambda _: _foreseen(campaign.problem, found, within))


def _foreseen(problem: Problem, found: Forecast, within: float | None) -> str:
    from controlbo.presentation.under_way import foreseen

    lines = [f"At {found['time']:.6g} {problem.clock}:"]
    lines += [one_line(str(fact)) for fact in foreseen(problem, found, within)]
    rows = [
        [name, *(own[key][-1] for key in ("time", "mean", "low", "high"))]
        for name, own in found["states"].items()
        if own["time"]
    ]
    lines += [table(["state", f"at ({problem.clock})", "expected", "5%", "95%"], rows)] * bool(rows)
    return "\n".join([*lines, *filter(None, [found.get("note")])])


@app.command()
def replan(file: File, trial: TrialId, data: Data, as_json: Json = False) -> None:
    """Choose the rest of a running shot's waveforms anew, and record that."""
    with opened(file) as campaign:
        before = campaign.trial(trial).parameters
        now = campaign.replan(trial, data)
        changes = {name: value for name, value in now.parameters.items() if value != before[name]}
        title = f"Trial {trial} goes on " + (f"with {assignments(changes)}" if changes else "as planned")
        report(
            whole(now),
            as_json,
            lambda one: wording.setting(campaign.problem, title, one | {"prediction": {"outcomes": {}}}),
        )


@app.command()
def export(
    file: File,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The .onnx file to write.")],
    as_json: Json = False,
) -> None:
    """Write one step of the trained model as ONNX, for a real-time system. It is no protection system."""
    with opened(file) as campaign:
        report(campaign.export(output), as_json, _exported)


def _exported(model: Exported) -> str:
    parts = {"Channels of `states`": model["states"], "Channels of `actuators`": model["actuators"]}
    lines = [f"Wrote {model['file']}. Call it every {model['step']:.6g} s, from a `memory` of {model['memory']} zeros."]
    lines += [f"{title}: {assignments(channels)}" for title, channels in parts.items()]
    lines += [f"`warning` is of {one_line(name)} within {time:.3g} s." for name, time in model["events"].items()]
    return "\n".join([*lines, "It is a forecast, and no protection system."])
