"""The commands that ask the model: `predict`, `validate` and `importance`."""

from pathlib import Path
from typing import Annotated

import typer

from controlbo.cli import wording
from controlbo.cli.app import Context, File, Json, app, opened, pairs
from controlbo.cli.data import Output, Style, emit
from controlbo.cli.terminal import report
from experiments_db.vocabulary.errors import InputError


@app.command()
def predict(
    file: File,
    setting: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...", help="Every parameter, or only a leader's to predict the follower's reply."
        ),
    ] = None,
    context: Context = None,
    table: Annotated[
        Path | None, typer.Option("--from", metavar="TABLE", help="A file with a setting per row.")
    ] = None,
    style: Style = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Show what the model expects of a setting, or of each row of a table. Nothing is stored."""
    if bool(setting) == bool(table):
        raise InputError("Give either a setting as NAME=VALUE, or a table with --from.")
    if table is None and (output or style):
        raise InputError("--output and --format are for a table, which --from names.")
    with opened(file) as campaign:
        if table is None:
            report(
                campaign.predict(pairs(setting), pairs(context)),
                as_json,
                lambda one: wording.predicted(campaign.problem, one),
            )
            return
        from experiments_db.importing.readers import read_table
        from experiments_db.importing.sources import naming

        if output and output.exists() and table.exists() and output.samefile(table):
            raise InputError(f"{output} is the table itself, and will not be overwritten.")
        rows = read_table(table, campaign.problem)
        with naming(str(table)):
            predicted = campaign.predict(rows, pairs(context))
        # A column that the table has of an outcome stays beside the prediction.
        rows = rows.rename(columns={name: f"{name}.recorded" for name in predicted})
        emit(
            campaign,
            rows.assign(**{str(name): column.to_numpy() for name, column in predicted.items()}),
            style,
            as_json,
            output,
        )


@app.command()
def validate(file: File, style: Style = None, output: Output = None, as_json: Json = False) -> None:
    """Show each shot beside what a model that had not seen it predicts, with the 95% interval of a single shot."""
    with opened(file) as campaign:
        emit(campaign, campaign.cross_validate(), style, as_json, output)


@app.command()
def importance(file: File, style: Style = None, output: Output = None, as_json: Json = False) -> None:
    """Show how much each input matters to each outcome, as total Sobol indices."""
    with opened(file) as campaign:
        emit(campaign, campaign.importance().reset_index(allow_duplicates=True), style, as_json, output)
