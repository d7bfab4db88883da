"""The Typer application, and the arguments that its commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from controlbo.cli.starting import lasting_imports
from controlbo.cli.terminal import progress_bars, say
from experiments_db.vocabulary.errors import InputError

if TYPE_CHECKING:
    from controlbo.campaign import Campaign

app = typer.Typer(
    help="Tells you which shot to try next. Start with `controlbo demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"controlbo {metadata.version('controlbo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


File = Annotated[Path, typer.Argument(metavar="FILE", help="The campaign file.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Context = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A context of the shot. Repeat for each.")
]
Measured = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="What an input really was.")]
AtLeast = Annotated[list[str] | None, typer.Option(metavar="NAME", help="An outcome that is a lower bound.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="A note to keep with the shot.")]
Processes = Annotated[int, typer.Option("--workers", help="How many processes on this machine share the work.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers share it, as tcp://node:8786.")
]


@contextmanager
def opened(file: Path) -> Iterator["Campaign"]:
    with lasting_imports():
        from controlbo.campaign import Campaign

    with progress_bars() as progress, Campaign.open(file, progress=progress) as campaign:
        yield campaign


def pairs(texts: list[str] | None) -> dict[str, str]:
    """NAME=VALUE arguments. A name that holds = goes in backticks."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text[1:].partition("`=") if text.startswith("`") else text.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{text!r} must have the form NAME=VALUE.")
        if values.setdefault(name.strip(), value) != value:
            raise InputError(f"{name} is given twice.")
    return values
