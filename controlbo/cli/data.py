"""The commands that query, correct and copy stored shots."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from controlbo.cli import wording
from controlbo.cli.app import File, Json, app, opened, pairs
from controlbo.cli.terminal import assignments, brief, report, say, table, tell_user
from controlbo.results import Prediction
from experiments_db.vocabulary.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from controlbo.campaign import Campaign
    from experiments_db.database import Shot


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


Style = Annotated[Format | None, typer.Option("--format", help="By default a table, or what --output's ending says.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")]
Dataset = Annotated[str | None, typer.Option(help="One dataset; by default all.")]
Where = Annotated[str | None, typer.Option(help="A filter, such as \"beta_n > 3 and gas == 'D'\".")]
Number = Annotated[int, typer.Argument(metavar="SHOT", help="The shot's number; for a trial, its id.")]


def emit(campaign: "Campaign", rows: "pd.DataFrame", style: Format | None, as_json: bool, output: Path | None) -> None:
    from experiments_db.queries import exports

    if (path := campaign.path) and not path.exists():
        tell_user(f"Warning: there is no database at {path} yet.")
    if output:
        if output.exists() and str(output.resolve()) in set(campaign.sql("SELECT DISTINCT file FROM sources")["file"]):
            raise InputError(f"{output} is a file that was imported, and will not be overwritten.")
        name = exports.export(rows, output, None if style in (None, Format.table) else style)
        report(
            {"file": str(output), "rows": len(rows)},
            as_json,
            lambda _: f"Wrote {len(rows):,} rows to {output} as {name}.",
        )
    elif (style := Format.json if as_json else style or Format.table) == Format.table:
        say(table(list(rows.columns), exports.plain_rows(rows), digits=6))
    elif style == Format.parquet and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal. Give --output FILE.")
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
    query: Annotated[str, typer.Argument(help="One SELECT over shots, sources, trials, amendments or signals.")],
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
    from experiments_db.queries.exports import plain_trace

    with opened(file) as campaign:
        found = campaign.shot(shot, dataset)
    traces = {name: plain_trace(trace) for name, trace in found.traces.items()} if as_json else {}
    report(vars(found) | {"traces": traces}, as_json, lambda _: _in_full(found))


def _in_full(shot: "Shot") -> str:
    lines = [assignments({name: value}) for name, value in shot.values.items() if value is not None]
    lines += [f"Origin: {shot.origin}", *(f"From {row['file']}, imported {row['created_at']}" for row in shot.sources)]
    lines += [f"Amended {row['created_at']}: {_change(row)}" for row in shot.amendments]
    lines += [f"Proposed, and fired otherwise: {assignments(shot.proposed)}"] if shot.proposed else []
    lines += wording.prediction(cast(Prediction, shot.prediction or {}))
    rows = [[name, " x ".join(map(str, t.values.shape)), t.time[0], t.time[-1]] for name, t in shot.traces.items()]
    return "\n".join(lines + [table(["trace", "samples", "from (s)", "to (s)"], rows)] * bool(rows))


def _change(amendment: dict[str, Any]) -> str:
    old, new = ({k: brief(v, 15) or "empty" for k, v in amendment[side].items()} for side in ("old", "new"))
    return ", ".join(f"{name} from {old[name]} to {new[name]}" for name in new) + f" ({amendment['reason']})"


@app.command()
def amend(
    file: File,
    shot: Number,
    reason: Annotated[str, typer.Option(help="Why.")],
    values: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="NAME= blanks a value.")] = None,
    dataset: Dataset = None,
    measured: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="What an input really was.")] = None,
    at_least: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An outcome that is a lower bound.")
    ] = None,
    exclude: Annotated[
        bool | None, typer.Option("--exclude/--include", help="Hide the shot from models, or undo that.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Correct or exclude a stored shot. The old value is kept."""
    with opened(file) as campaign:
        done = campaign.amend(
            shot,
            pairs(values),
            reason=reason,
            dataset=dataset,
            measured=pairs(measured),
            at_least=at_least or (),
            exclude=exclude,
        )
    said = _change(done) if done["new"] else "it was so already"
    report(done, as_json, lambda _: f"Shot {done['shot']} of {done['dataset']}: {said}.")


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
