"""The commands that query, correct and copy stored shots."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from controlbo.cli.app import File, Json, app, opened
from controlbo.cli.terminal import say, table
from experiments_db.errors import InputError


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


@app.command()
def history(
    file: File,
    dataset: Annotated[str | None, typer.Option(help="One dataset; by default all.")] = None,
    style: Annotated[Format, typer.Option("--format")] = Format.table,
    as_json: Json = False,
) -> None:
    """List shots, open trials included."""
    from experiments_db import exports

    with opened(file) as campaign:
        shots = campaign.history(dataset)
    style = Format.json if as_json else style
    if style == Format.table:
        say(table(list(shots.columns), exports.plain_rows(shots), digits=6))
    elif style == Format.parquet and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal. Send it to a file.")
    else:
        sys.stdout.buffer.write(exports.WRITERS[style](shots))
