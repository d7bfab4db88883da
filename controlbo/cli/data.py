"""The commands that query, correct and copy stored shots."""

import re
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from controlbo.cli import wording
from controlbo.cli.app import AtLeast, File, Json, Measured, Note, app, opened, pairs
from controlbo.cli.terminal import assignments, brief, one_line, report, say, table, tell_user
from controlbo.files import write_whole
from controlbo.phrasing import counted
from controlbo.results import Prediction
from experiments_db.vocabulary.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from controlbo.campaign import Campaign
    from experiments_db.database import Shot
    from experiments_db.vocabulary.problem import Problem


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


Style = Annotated[Format | None, typer.Option("--format", help="By default a table, or what --output's ending says.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")]
Dataset = Annotated[str | None, typer.Option(help="One dataset; by default all.")]
Where = Annotated[str | None, typer.Option(help="A filter, such as \"beta_n > 3 and gas == 'D'\".")]
Number = Annotated[str, typer.Argument(metavar="SHOT", help="The shot's number or key; for a trial, its id.")]


def emit(campaign: "Campaign", rows: "pd.DataFrame", style: Format | None, as_json: bool, output: Path | None) -> None:
    from experiments_db.queries import exports

    if (path := campaign.path) and not path.exists():
        tell_user(f"Warning: there is no database at {path} yet.")
    if output:
        target, name = campaign._output(output), exports.format_for(output, None if style == Format.table else style)
        write_whole(target, exports.WRITERS[name](rows))
        report(
            {"file": str(output), "rows": len(rows)},
            as_json,
            lambda _: f"Wrote {len(rows):,} rows to {output} as {name}.",
        )
    elif (style := Format.json if as_json else style or Format.table) == Format.table:
        say(table(list(rows.columns), exports.plain_rows(rows), digits=6))
    elif style == Format.parquet and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal. Give --output FILE.")
    elif style == Format.csv and sys.stdout.isatty():
        say(exports.WRITERS[style](rows.map(one_line).rename(columns=one_line)).decode().replace("\r\n", "\n").rstrip())
    else:
        sys.stdout.buffer.write(exports.WRITERS[style](rows))
        sys.stdout.flush()


def _names(texts: list[str] | None) -> list[str] | None:
    """Names between commas. One that holds a comma goes in backticks."""
    found = [name.strip().replace("`", "") for text in texts or () for name in re.findall(r"(?:`[^`]*`|[^,])+", text)]
    return found or None


@app.command()
def history(
    file: File,
    dataset: Dataset = None,
    where: Where = None,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Show only these.")] = None,
    sort: Annotated[list[str] | None, typer.Option(metavar="A,-B", help="Sort by these; a minus reverses.")] = None,
    limit: Annotated[int | None, typer.Option(help="Keep only the first rows.")] = None,
    style: Style = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """List shots, open trials included."""
    with opened(file) as campaign:
        shots = campaign.history(dataset, where=where, columns=_names(columns), sort=_names(sort), limit=limit)
        emit(campaign, shots, style, as_json, output)


@app.command()
def nearest(
    file: File,
    setting: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Any of the inputs.")],
    count: Annotated[int, typer.Option(help="How many shots to list.")] = 5,
    dataset: Dataset = None,
    where: Where = None,
    style: Style = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """List the shots nearest to a setting."""
    with opened(file) as campaign:
        emit(campaign, campaign.nearest(pairs(setting), count, dataset, where=where), style, as_json, output)


@app.command()
def sql(
    file: File,
    query: Annotated[
        str, typer.Argument(help="One SELECT over shots, withdrawn, sources, trials, amendments or signals.")
    ],
    style: Style = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Run read-only SQL."""
    with opened(file) as campaign:
        emit(campaign, campaign.sql(query), style, as_json, output)


@app.command()
def show(file: File, shot: Number, dataset: Dataset = None, as_json: Json = False) -> None:
    """Show one shot in full. With --json, that includes every sample of its traces."""
    with opened(file) as campaign:
        found = campaign.shot(shot, dataset)
        report(_plain(found) if as_json else None, as_json, lambda _: _in_full(campaign.problem, found))


def _plain(shot: "Shot") -> dict[str, Any]:
    """Gives a shot for JSON, with lists in place of arrays."""
    from experiments_db.queries.exports import plain_trace
    from experiments_db.vocabulary.records import Trace

    def plain(old: Any) -> Any:
        is_long_trace = isinstance(old, dict) and not isinstance(old["time"], list)
        return plain_trace(Trace(**old)) if is_long_trace else old

    amendments = [one | {"old": {name: plain(old) for name, old in one["old"].items()}} for one in shot.amendments]
    traces = {name: plain_trace(trace) for name, trace in shot.traces.items()}
    return vars(shot) | {"amendments": amendments, "traces": traces}


def _in_full(problem: "Problem", shot: "Shot") -> str:
    lines = [assignments({name: value}) for name, value in shot.values.items() if value is not None]
    lines += [f"Origin: {shot.origin}", *(f"From {row['file']}, imported {row['created_at']}" for row in shot.sources)]
    lines += [f"Amended {row['created_at']}: {wording.change(row)} ({brief(row['reason'])})" for row in shot.amendments]
    lines += [f"Proposed, and fired otherwise: {assignments(shot.proposed)}"] if shot.proposed else []
    lines += wording.prediction(problem, cast(Prediction, shot.prediction or {}))
    rows = [[name, " x ".join(map(str, t.values.shape)), t.time[0], t.time[-1]] for name, t in shot.traces.items()]
    return "\n".join(lines + [table(["trace", "samples", "from (s)", "to (s)"], rows)] * bool(rows))


@app.command()
def amend(
    file: File,
    shot: Annotated[str | None, typer.Argument(metavar="[SHOT]", help="Its number or key; or give --where.")] = None,
    values: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="NAME= blanks a value.")] = None,
    reason: Annotated[str, typer.Option(help="Why. Only a note needs none.")] = "",
    dataset: Dataset = None,
    where: Where = None,
    measured: Measured = None,
    at_least: AtLeast = None,
    exclude: Annotated[
        bool | None, typer.Option("--exclude/--include", help="Hide the shot from models, or undo that.")
    ] = None,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Correct, exclude or annotate stored shots. The old values are kept."""
    if shot is not None and "=" in shot:
        values = [shot, *(values or ())]
        shot = None
    with opened(file) as campaign:
        done = campaign.amend(
            shot,
            pairs(values),
            reason=reason,
            dataset=dataset,
            measured=pairs(measured),
            at_least=at_least or (),
            exclude=exclude,
            note=note,
            where=where,
        )
    report(done, as_json, _amended)


def _amended(done: dict[str, Any]) -> str:
    def said(one: dict[str, Any]) -> str:
        what = f"{wording.change(one)} ({brief(one['reason'])})" if one["new"] else "it was so already"
        return f"Shot {one['shot']} of {one['dataset']}: {what}."

    if "amended" not in done:
        return said(done)
    total = f"Amended {len(done['amended']):,} of the {counted(done['matched'], 'shot')} that the filter gave."
    return "\n".join([total, *wording.first_lines(list(map(said, done["amended"])))])


@app.command()
def convert(
    file: File,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name whose unit has changed, or a new name.")],
    times: Annotated[float | None, typer.Option(help="The factor from the old unit to the new.")] = None,
    plus: Annotated[float, typer.Option(help="What is added after that, as 273.15 from degC to K.")] = 0,
    former: Annotated[str | None, typer.Option("--from", metavar="NAME", help="The name that it had before.")] = None,
    as_json: Json = False,
) -> None:
    """Amend the stored values of a name that has changed its unit, or was renamed."""
    with opened(file) as campaign:
        done = campaign.convert(name, times, plus, former=former)
    report(
        done,
        as_json,
        lambda _: f"Converted {name} in {done['trials']:,} trials and {done['imported']:,} imported shots.",
    )


@app.command()
def drop(
    file: File,
    dataset: Annotated[str, typer.Option(help="An imported dataset.")],
    undo: Annotated[bool, typer.Option("--undo", help="Bring it back.")] = False,
    as_json: Json = False,
) -> None:
    """Withdraw a dataset from the history and the models. Its shots stay on record."""
    with opened(file) as campaign:
        done = campaign.drop(dataset, undo=undo)
    what = f"{done['dataset']}, with {counted(done['shots'], 'shot')}"
    back = shlex.join(["controlbo", "drop", str(file), "--dataset", done["kept_as"], "--undo"])
    report(done, as_json, lambda _: f"Restored {what}." if undo else f"Dropped {what}. To bring it back: {back}")


@app.command()
def prune(
    file: File,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report the same, and delete nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Delete stored runs and checkpoints that nothing uses. No shot or model is touched."""
    with opened(file) as campaign:
        done = campaign.prune(dry_run=dry_run)
    what = ", ".join(counted(done[f"{noun}s"], noun) for noun in ("run", "checkpoint", "map"))
    report(done, as_json, lambda _: f"{'Would delete' if dry_run else 'Deleted'} {what}: {done['bytes'] / 1e6:.1f} MB.")


@app.command()
def copy(
    file: File,
    target: Annotated[str, typer.Argument(help="A SQLite file, or a URL such as postgresql://host/name.")],
    as_json: Json = False,
) -> None:
    """Copy the campaign's database into another, to move it or to back it up."""
    with opened(file) as campaign:
        done = campaign.copy_to(target)
    report(
        done,
        as_json,
        lambda _: f"Copied {done['shots']:,} shots of {', '.join(done['datasets'])} to {done['database']}.",
    )
