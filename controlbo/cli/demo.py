"""The demo: the whole job on the simulated tokamak."""

import itertools
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer

from controlbo.cli import wording
from controlbo.cli.app import Json, app, opened
from controlbo.cli.terminal import report
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import Problem

LIVE_SHOTS = 20


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A new folder; by default demo.")] = None,
    archive: Annotated[
        int, typer.Option(min=50, help="Shots in the archive. Fewer are quicker, and teach less.")
    ] = 4000,
    seeds: Annotated[int, typer.Option(min=1, help="Runs per method in the replay.")] = 8,
    as_json: Json = False,
) -> None:
    """Run the whole job on a simulated tokamak, and leave a campaign folder behind."""
    names = (Path("demo" if n == 1 else f"demo-{n}") for n in itertools.count(1))
    folder = folder or next(name for name in names if not name.exists())
    file = folder / "campaign.toml"
    if file.exists() or file.with_suffix(".db").exists():
        raise InputError(f"{folder} already holds a campaign. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file.write_bytes(resources.files("controlbo").joinpath("demo.toml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    with opened(file) as campaign:
        campaign.collect(archive)
        campaign.collect(archive // 2, scenario="campaign")
        result: dict[str, Any] = {"file": str(file), "simulated": True, "train": campaign.train()}
        methods = ["multiscale", "paper", "model", "gp", "botorch", "random"]
        result["replay"] = campaign.replay(methods, dataset="recorded", steps=12, seeds=seeds)
        campaign.run(LIVE_SHOTS)
        result["status"] = campaign.status()
        result["recorded_success_rate"] = float((campaign.history("recorded")["time_to_tearing"] >= 4).mean())
        campaign.report(folder / "report.html")
        result["report"] = str(folder / "report.html")
        report(result, as_json, lambda result: _story(campaign.problem, result))


def _story(problem: Problem, result: dict[str, Any]) -> str:
    file = shlex.quote(result["file"])
    return f"""
All figures are simulated, on a test bed that does not predict any real tokamak.

1. Training
{wording.trained(problem, result["train"])}

2. Replay
{wording.comparison(result["replay"])}

3. A live campaign, after the machine's aim has moved
{result["status"]["success_rate"]:.0%} of {LIVE_SHOTS} shots stayed stable, \
against {result["recorded_success_rate"]:.0%} at random settings.

4. The report
Open {result["report"]} in a browser.

Try next:
  controlbo ask {file} --context beta_n=3.3
  controlbo tell {file} {LIVE_SHOTS + 1} time_to_tearing=2.1
  controlbo run {file} --shots 5
  controlbo best {file} --context beta_n=3.3
  controlbo history {file} --dataset tearing

Or open the control room, and fire the simulator's next shots from a browser:
  controlbo serve {file} --drive"""
