"""The `report` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from controlbo.cli import terminal
from controlbo.cli.app import Context, File, Json, app, opened, pairs


@app.command()
def report(
    file: File,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    context: Context = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Sum up and list all shots from today, or from a date or time, on."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write one page of figures and tables, which works offline."""
    with opened(file) as campaign:
        result = campaign.report(output, pairs(context), since=since)
    terminal.report(result, as_json, _written)


def _written(result: dict[str, Any]) -> str:
    lines = [
        f"No {name} was given, so the report takes {terminal.brief(result['context'][name], 6)} ({why})."
        for name, why in result["assumed"].items()
    ]
    return "\n".join([*lines, f"Wrote {result['file']} ({result['bytes'] / 1e3:,.0f} kB). Open it in a browser."])
