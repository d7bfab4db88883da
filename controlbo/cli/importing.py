"""The commands that start a campaign and bring recorded shots in."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from controlbo.cli import wording
from controlbo.cli.app import File, Json, app, opened, pairs
from controlbo.cli.terminal import harmless, one_line, report
from controlbo.phrasing import counted
from experiments_db.vocabulary.errors import InputError, listing

_FILES_SHOWN = 10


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
    parts = [f"{report['added']:,} new"]
    parts += [
        f"{report[key]:,} {label}"
        for key, label in (("extended", "with new values"), ("replaced", "replaced"), ("unchanged", "already there"))
        if report.get(key)
    ]
    lines = [f"Read {counted(report['shots'], 'shot')} into {report['dataset']}: {', '.join(parts)}."]
    for place, file in enumerate(report.get("files", ())):
        if place < _FILES_SHOWN or file["notes"]:
            held = [counted(len(file[f"{noun}s"]), noun) for noun in ("column", "signal") if file[f"{noun}s"]]
            lines.append(f"  {file['name']}: {', '.join([counted(file['shots'], file['origin'] + ' shot'), *held])}.")
            lines += [f"    {note}" for note in file["notes"]]
    if trials := [one["trial"] for one in report.get("trials", ())]:
        lines.append(f"The dataset also has the shots of trial {listing(trials)}, which count once.")
    if changes := report.get("changes"):
        lines.append(f"Changes to {counted(len(changes), 'stored shot')}, whose old values stay on record:")
        lines += wording.first_lines([f"Shot {one['shot']}: {wording.change(one)}" for one in changes])
    for key, label in (("missing", "Missing"), ("out_of_bounds", "Out of bounds, and kept")):
        if report.get(key):
            lines.append(f"{label}: {listing(f'{name} in {counted(n)}' for name, n in report[key].items())}.")
    if junk := [
        f"{name} in {counted(j['shots'])} (such as {j['example']})" for name, j in report.get("junk", {}).items()
    ]:
        lines.append(f"Looks like junk, and kept: {listing(junk)}.")
    for key, label in (("no_value", "as no value"), ("worst", "as worse than any other result")):
        if report.get(key):
            lines.append(
                f"Models take junk {label}: {listing(f'{n} in {counted(k)}' for n, k in report[key].items())}."
            )
    if report.get("dry_run"):
        lines.append("This was a dry run: nothing was written.")
    return "\n".join(map(one_line, lines))
