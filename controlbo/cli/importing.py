"""The commands that start a campaign and bring recorded shots in."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from controlbo.cli.app import File, Json, app, opened
from controlbo.cli.terminal import report


@app.command("import")
def import_files(
    file: File,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Files of recorded shots.")],
    dataset: Annotated[str, typer.Option(help="The dataset to store them in.")] = "history",
    as_json: Json = False,
) -> None:
    """Store recorded shots."""
    with opened(file) as campaign:
        result = campaign.import_files(data, dataset)
    report(result, as_json, imported)


def imported(report: Mapping[str, Any]) -> str:
    parts = [f"{report['added']:,} new"]
    parts += [
        f"{report[key]:,} {label}"
        for key, label in (("extended", "with new columns"), ("unchanged", "already there"))
        if report[key]
    ]
    return f"Read {report['shots']:,} shots into {report['dataset']}: {', '.join(parts)}."
