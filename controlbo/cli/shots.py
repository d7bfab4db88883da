"""The commands of the day's work: propose a shot, record it, and see where things stand."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from controlbo.cli import wording
from controlbo.cli.app import AtLeast, Context, File, Json, Measured, Note, app, opened, pairs
from controlbo.cli.terminal import assignments, one_line, report, table
from controlbo.results import FilePreview
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.records import whole

TrialId = Annotated[int, typer.Argument(metavar="TRIAL", help="The id that `ask` printed.")]
MachineShot = Annotated[int | None, typer.Option(metavar="N", help="The machine's own number for the shot.")]
Fired = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="What a person commanded instead.")]
Partial = Annotated[bool, typer.Option("--partial", help="Accept a result that lacks a goal, to be told later.")]
Sem = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="An outcome's known standard error. Repeat for each.")
]
Key = Annotated[str | None, typer.Option(metavar="TEXT", help="A label of the shot, such as JD-001.")]
When = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When it was fired, as 2026-03-14T08:00, if it is not the latest shot."),
]


@app.command()
def ask(
    file: File,
    context: Context = None,
    count: Annotated[int | None, typer.Option(help="Top the proposed trials up to this many.")] = None,
    new: Annotated[bool, typer.Option("--new", help="Make another trial even if one is proposed.")] = False,
    fix: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Hold a parameter at this value. Repeat for each.")
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SHEET", help="Write an .xlsx or .csv sheet to fill in.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Propose the next shot, with its prediction."""
    with opened(file) as campaign:
        batch = campaign.ask_many(1 if count is None else count, pairs(context), new=new, fix=pairs(fix), sheet=sheet)
        problem = campaign.problem
    trials = [trial.to_json() for trial in batch]
    report(
        trials[0] if count is None else trials,
        as_json,
        lambda _: (
            wording.sheet(trials, file, sheet)
            if sheet
            else "\n\n".join(wording.proposal(problem, t, file) for t in trials)
        ),
    )


@app.command()
def tell(
    file: File,
    trial: Annotated[int | None, typer.Argument(metavar="[TRIAL]", help="The id that `ask` printed.")] = None,
    outcomes: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="The outcomes.")] = None,
    sem: Sem = None,
    measured: Measured = None,
    at_least: AtLeast = None,
    fired: Fired = None,
    sheet: Annotated[
        Path | None, typer.Option("--from", metavar="SHEET", help="A sheet from `ask -o`, filled in.")
    ] = None,
    data: Annotated[
        str | None, typer.Option("--file", metavar="DATA", help="The shot's data file, with its result and traces.")
    ] = None,
    shot: MachineShot = None,
    partial: Partial = False,
    note: Note = None,
    key: Key = None,
    when: When = None,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="It was ended early, so it has only lower bounds and settled outcomes.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="The file takes the place of the trial's, which stays on record.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what the file gives, and store nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Record the result of a shot, or the filled rows of a sheet."""
    if (replace or dry_run) and data is None:
        raise InputError("--replace and --dry-run are for a shot's file, which --file names.")
    if sheet is not None:
        if any(option is not None for option in (trial, data, shot, note, key)) or any(
            (sem, measured, at_least, fired, stopped)
        ):
            raise InputError("--from takes everything from the sheet, and goes only with --partial and --when.")
        with opened(file) as campaign:
            changed = list(map(whole, campaign.tell_many(sheet, partial=partial, when=when)))
            waiting = [one["id"] for one in campaign.status()["open"]]
        report(changed, as_json, lambda _: wording.told_sheet(changed, waiting))
        return
    if trial is None:
        raise InputError("Missing argument: give a TRIAL with its result, or a sheet with --from.")
    with opened(file) as campaign:
        if dry_run and data is not None:
            report(campaign.preview_file(trial, data, shot=shot, fired=pairs(fired)), as_json, _previewed)
            return
        told = campaign.tell(
            trial,
            pairs(outcomes),
            sem=pairs(sem),
            measured=pairs(measured),
            at_least=at_least or (),
            fired=pairs(fired),
            file=data,
            shot=shot,
            partial=partial,
            note=note,
            key=key,
            when=when,
            replace=replace,
            stopped=stopped,
        )
    report(whole(told), as_json, wording.ending)


def _previewed(found: FilePreview) -> str:
    labels = {"shot": found["machine"], "key": found["key"]}
    parts = {
        "Label": assignments({name: label for name, label in labels.items() if label is not None}),
        "Outcomes": assignments(found["outcomes"], 6),
        "Lower bounds": listing(found["at_least"]),
        "Measured": assignments(found["measured"], 6),
        "Missing": listing(found["missing"]),
        "Otherwise in the trial, so it needs --replace": listing(found["differing"]),
    }
    lines = [one_line(f"{title}: {text}") for title, text in parts.items() if text]
    if rows := [[name, own["samples"], own["start"], own["end"]] for name, own in found["traces"].items()]:
        lines.append(table(["trace", "samples", "from (s)", "to (s)"], rows))
    return "\n".join([*lines, *map(one_line, found["doubts"]), "This was a dry run: nothing was stored."])


@app.command()
def add(
    file: File,
    values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Parameters, context and outcomes.")],
    sem: Sem = None,
    measured: Measured = None,
    at_least: AtLeast = None,
    shot: MachineShot = None,
    partial: Partial = False,
    note: Note = None,
    key: Key = None,
    when: When = None,
    as_json: Json = False,
) -> None:
    """Record a shot of your own, which was not asked for."""
    with opened(file) as campaign:
        added = campaign.add(
            pairs(values),
            sem=pairs(sem),
            measured=pairs(measured),
            at_least=at_least or (),
            shot=shot,
            partial=partial,
            note=note,
            key=key,
            when=when,
        )
    report(whole(added), as_json, wording.ending)


@app.command()
def fail(
    file: File,
    trial: TrialId,
    reason: Annotated[str, typer.Option(help="What went wrong.")],
    outcomes: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="What it did give, such as a loss.")
    ] = None,
    measured: Measured = None,
    at_least: AtLeast = None,
    fired: Fired = None,
    shot: MachineShot = None,
    note: Note = None,
    key: Key = None,
    when: When = None,
    as_json: Json = False,
) -> None:
    """Record that a shot ran and gave no result."""
    with opened(file) as campaign:
        failed = campaign.fail(
            trial,
            reason,
            pairs(outcomes),
            measured=pairs(measured),
            at_least=at_least or (),
            fired=pairs(fired),
            shot=shot,
            note=note,
            key=key,
            when=when,
        )
    report(whole(failed), as_json, wording.ending)


@app.command()
def abandon(file: File, trial: TrialId, as_json: Json = False) -> None:
    """Record that a proposed shot never ran."""
    with opened(file) as campaign:
        report(whole(campaign.abandon(trial)), as_json, wording.ending)


@app.command()
def status(file: File, as_json: Json = False) -> None:
    """Show where the campaign stands."""
    with opened(file) as campaign:
        report(campaign.status(), as_json, wording.status)


@app.command()
def best(file: File, context: Context = None, as_json: Json = False) -> None:
    """Show the setting that the model believes is best."""
    with opened(file) as campaign:
        found = campaign.best(pairs(context))
        report(asdict(found), as_json, lambda one: wording.best(campaign.problem, one))
