"""The `simulate` command."""

from typing import Annotated

import typer

from controlbo.cli import wording
from controlbo.cli.app import File, Json, Processes, Scheduler, app, opened
from controlbo.cli.terminal import report


@app.command()
def simulate(
    file: File,
    methods: Annotated[
        str | None, typer.Option(help="Such as gp,random; by default the file's method and random.")
    ] = None,
    shots: Annotated[int, typer.Option(help="Shots per campaign; for policies, episodes of each size.")] = 20,
    seeds: Annotated[int, typer.Option(help="Campaigns per method, counted from the file's seed.")] = 10,
    workers: Processes = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Compare methods in whole campaigns on a built-in simulator, or on a plant that is declared simulated."""
    with opened(file) as campaign:
        kinds = None if methods is None else methods.split(",")
        result = campaign.simulate(kinds, shots=shots, seeds=seeds, workers=workers, scheduler=scheduler)
    report(result, as_json, wording.comparison)
