"""The commands that learn from recorded shots, and compare methods on them."""

from typing import Annotated

import typer

from controlbo.cli import wording
from controlbo.cli.app import File, Json, Processes, Scheduler, app, opened
from controlbo.cli.importing import imported
from controlbo.cli.terminal import report


@app.command()
def collect(
    file: File,
    shots: Annotated[int, typer.Option(help="How many shots or episodes to simulate.")] = 4000,
    scenario: Annotated[str, typer.Option(help="archive (many scenarios) or campaign (today's).")] = "archive",
    dataset: Annotated[
        str | None, typer.Option(help="By default archive, recorded for the campaign's scenario, or episodes.")
    ] = None,
    workers: Processes = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Fill the database from a simulated machine."""
    with opened(file) as campaign:
        result = campaign.collect(shots, dataset=dataset, scenario=scenario, workers=workers, scheduler=scheduler)
    report(result, as_json, imported)


@app.command()
def train(
    file: File,
    update: Annotated[
        bool, typer.Option("--update", help="Go on from the stored model, with the shots that came since.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fit the dynamics model or the policy on stored traces, and store it."""
    with opened(file) as campaign:
        result = campaign.train(update=update)
        report(result, as_json, lambda trained: wording.trained(campaign.problem, trained))


@app.command()
def replay(
    file: File,
    dataset: Annotated[str | None, typer.Option(help="The pool of recorded shots; by default history.")] = None,
    methods: Annotated[
        str | None, typer.Option(help="Such as gp,random; by default the file's method and random.")
    ] = None,
    steps: Annotated[int, typer.Option(help="Picks per run.")] = 20,
    seeds: Annotated[int, typer.Option(help="Runs per method, counted from the file's seed.")] = 10,
    chronological: Annotated[bool, typer.Option("--chronological", help="Move the pool through time.")] = False,
    workers: Processes = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Compare methods on recorded shots."""
    with opened(file) as campaign:
        result = campaign.replay(
            None if methods is None else methods.split(","),
            dataset=dataset,
            steps=steps,
            seeds=seeds,
            chronological=chronological,
            workers=workers,
            scheduler=scheduler,
        )
    report(result, as_json, wording.comparison)
