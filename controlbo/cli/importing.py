"""The commands that start a campaign and bring recorded shots in."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from controlbo.cli.app import File, Json, app, opened, pairs
from controlbo.cli.terminal import harmless, one_line, report
from controlbo.presentation.imports import import_findings
from experiments_db.vocabulary.errors import InputError, listing


@app.command()
def init(
    file: File,
    more: Annotated[list[str] | None, typer.Argument(metavar="[DATA]...", help="Further files, after --from.")] = None,
    data: Annotated[
        list[str] | None, typer.Option("--from", metavar="DATA", help="Recorded shots to draft it from.")
    ] = None,
    header: Annotated[str | None, typer.Option(metavar="A,B", help="The columns of DATA, if it has no header.")] = None,
    maximize: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An objective; by default a guess. Repeat for each.")
    ] = None,
    minimize: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An objective, where less is better.")
    ] = None,
    parameters: Annotated[str | None, typer.Option(metavar="A,B", help="What is set; by default a guess.")] = None,
    recorded: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A [recorded] setting that DATA needs. Repeat for each."),
    ] = None,
    start: Annotated[bool, typer.Option("--start", help="Take the working point from DATA's last row.")] = False,
    as_json: Json = False,
) -> None:
    """Write a commented campaign file, drafted from data files if any are given."""
    from controlbo.drafting.draft import write_draft

    goals = [(name, "maximize") for name in maximize or ()] + [(name, "minimize") for name in minimize or ()]
    if more and not data:
        raise InputError(f"Put --from before {more[0]}, to draft the campaign from it.")
    files, settings = [*(data or ()), *(more or ())], pairs(recorded) | ({"header": header} if header else {})
    ask = _confirm if sys.stdin and sys.stdin.isatty() and not as_json else None
    report(write_draft(file, files, goals, parameters, settings, start, ask), as_json, _drafted)


def _confirm(question: str, usual: bool) -> bool:
    while True:
        print(harmless(one_line(question)), "[Y/n]" if usual else "[y/N]", end=" ", file=sys.stderr, flush=True)
        if (answer := sys.stdin.readline().strip().lower()) in ("", "y", "yes", "n", "no"):
            return answer.startswith("y") if answer else usual


def _drafted(draft: Mapping[str, Any]) -> str:
    goals = listing(f"{goal} {name}" for name, goal in draft["goals"].items())
    lines = [f"Wrote {draft['file']}: {goals} over {listing(draft['parameters'])}."]
    return "\n".join(
        map(
            one_line,
            [*lines, *(f"  {guess}" for guess in draft["guesses"]), f"Check the file, then run: {draft['next']}"],
        )
    )


@app.command("import")
def import_files(
    file: File,
    data: Annotated[
        list[str], typer.Argument(metavar="DATA...", help="Files of recorded shots, or mdsplus://host/tree/shots.")
    ],
    dataset: Annotated[str, typer.Option(help="The dataset to store them in.")] = "history",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report the same, and write nothing.")] = False,
    simulated: Annotated[bool, typer.Option("--simulated", help="The shots were simulated, not measured.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="The file's values win over stored ones, which stay on record.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Store recorded shots."""
    with opened(file) as campaign:
        result = campaign.import_files(data, dataset, dry_run=dry_run, simulated=simulated, replace=replace)
    report(result, as_json, imported)


def imported(report: Mapping[str, Any]) -> str:
    lines = import_findings(report)
    if report.get("dry_run"):
        lines.append("This was a dry run: nothing was written.")
    return "\n".join(map(one_line, lines))
