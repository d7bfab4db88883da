"""The commands that touch the machine. `run` has a live view, and gives the operator a say on each shot."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from controlbo.cli import wording
from controlbo.cli.app import Context, File, Json, app, opened, pairs
from controlbo.cli.terminal import assignments, harmless, report, table, tell_user
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.records import whole

if TYPE_CHECKING:
    from controlbo.campaign import Campaign
    from experiments_db.vocabulary.records import Trial

SHOWN = 10  # shots in the live view


@app.command()
def run(
    file: File,
    shots: Annotated[int | None, typer.Option(help="How many more shots to fire. 0 only recovers open ones.")] = None,
    every: Annotated[str | None, typer.Option(metavar="TIME", help="The pace of the shots, such as 5s.")] = None,
    duration: Annotated[str | None, typer.Option("--for", metavar="TIME", help="How long to run, such as 8h.")] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Accept, edit or skip each shot.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the next shot, and touch nothing.")] = False,
    context: Context = None,
    max_failures: Annotated[int, typer.Option(help="Stop at this many failed shots in a row.")] = 3,
    max_violations: Annotated[int, typer.Option(help="Stop at this many shots that break a critical constraint.")] = 1,
    until: Annotated[
        str | None, typer.Option(metavar="FILTER", help='Stop after a shot that meets this, such as "gain > 4".')
    ] = None,
    finish: Annotated[
        str | None, typer.Option(metavar="start|best", help="Where to leave the machine, however the run ends.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Drive shots through the adapter, resuming where it stopped."""
    if context and not dry_run:
        raise InputError("--context is for --dry-run. In a real run, the adapter gives the context.")
    with opened(file) as campaign:
        if dry_run:
            trial = campaign.preview(pairs(context)).to_json()
            report(
                [trial],
                as_json,
                lambda _: wording.setting(campaign.problem, "A dry run, which touched nothing. The next shot", trial),
            )
            return
        prompts = confirm or campaign.status()["adapter"] == "manual"
        try:
            with _watching(campaign, shots, live=sys.stderr.isatty() and not prompts) as on_shot, _chatter_aside():
                trials = campaign.run(
                    shots,
                    every=every,
                    duration=duration,
                    on_shot=on_shot,
                    confirm=partial(_confirmed, campaign) if confirm else None,
                    max_failures=max_failures,
                    max_violations=max_violations,
                    until=until,
                    finish=finish,
                )
        except KeyboardInterrupt:
            raise ControlboError("Stopped at once. A shot that was under way stays running: see `status`.") from None
        report([whole(trial) for trial in trials], as_json, lambda _: wording.status(campaign.status()))


@app.command()
def apply(
    file: File,
    which: Annotated[
        list[str],
        typer.Argument(metavar="start|best|safe|TRIAL|NAME=VALUE...", help="The setting, or values to change."),
    ],
    context: Context = None,
    as_json: Json = False,
) -> None:
    """Put the machine at a setting, without firing."""
    with opened(file) as campaign, _chatter_aside():
        try:
            applied = campaign.apply(
                which[0] if len(which) == 1 and "=" not in which[0] else pairs(which), pairs(context)
            )
        except KeyboardInterrupt:
            raise ControlboError("Stopped at once. `status` says where the machine was left.") from None
    report(applied, as_json, wording.position)


@app.command()
def moved(
    file: File,
    values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Where the machine is now.")],
    as_json: Json = False,
) -> None:
    """Record that someone has moved the machine, without a shot."""
    with opened(file) as campaign:
        report(campaign.moved(pairs(values)), as_json, wording.position)


@app.command()
def acknowledge(file: File, as_json: Json = False) -> None:
    """Record that you have seen the violations, so that a run may go on."""
    with opened(file) as campaign:
        trials = campaign.acknowledge()
    said = f"Acknowledged the violation in trial {listing(trials)}." if trials else "No violation is unacknowledged."
    report(trials, as_json, lambda _: said)


@app.command("read-start")
def read_start(file: File, as_json: Json = False) -> None:
    """Write the machine's present setting into the campaign file, as its start."""
    with opened(file) as campaign:
        start = campaign.read_start()
    report(start, as_json, lambda _: f"{file} now starts at {assignments(start)}")


@contextmanager
def _chatter_aside() -> Iterator[None]:
    """What a user's code and its children print goes to standard error, so that the result stands alone."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def _watching(campaign: "Campaign", shots: int | None, live: bool) -> Iterator[Callable[["Trial"], None]]:
    from experiments_db.queries.exports import plain_rows, records

    problem = campaign.problem

    def log(trial: "Trial") -> None:
        [row] = records(campaign.history(campaign.name).iloc[[trial.id - 1]])  # with the outcomes that traces give
        outcomes = {name: row[name] for name in problem.outcomes if row[name] is not None}
        ending = wording.ending(whole(trial) | {"outcomes": outcomes}).rstrip(".")
        solved: dict[str, Any] = {name: row[name] for name in ("function", "instance", "dimension") if name in row}
        tell_user(f"{ending}, at {assignments(trial.parameters | trial.context or solved)}")

    if not live:
        yield log
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    done: list[Trial] = []

    def view() -> Text:
        latest = campaign.history(campaign.name, columns=["trial", "state", *problem.names]).tail(SHOWN)
        lines = [
            f"{campaign.name}: {len(done)}{f' of {shots}' if shots else ''} shots. Ctrl-C stops after the present one.",
            "",
        ]
        lines += [table(list(latest.columns), plain_rows(latest)), "", *wording.achievements(campaign.status())]
        return Text(harmless("\n".join(lines)))

    with Live(view(), console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as screen:

        def refresh(trial: "Trial") -> None:
            done.append(trial)
            if trial.state != "completed":
                log(trial)
            screen.update(view(), refresh=True)

        yield refresh


def _confirmed(campaign: "Campaign", trial: "Trial") -> Mapping[str, Any] | None:
    from adapters.live.prompts import prompt
    from controlbo.engine.operators import Stopped
    from controlbo.results import Override
    from experiments_db.vocabulary.entries import checked_parameters

    setting, edited = trial.parameters, True

    def understand(line: str) -> Mapping[str, Any] | None:
        nonlocal edited
        word, edited = line.lower(), "=" in line
        if word in ("q", "quit"):
            raise Stopped
        if edited:
            given = checked_parameters(
                campaign.problem, {**setting, **pairs([part.strip() for part in line.split(",")])}
            )
            verdict = campaign.verdict(given, trial.context)
            if not (verdict.passed or verdict.overridable):
                raise InputError(f"That setting is not allowed: {verdict}.")
            return given
        if word in ("s", "skip", "n", "no"):
            return None
        if word == "override" and risky:
            return Override(setting, shown)
        if word not in ("y", "yes", "a", "accept") or risky:
            raise InputError(f"Answer {'override' if risky else 'y'}, s or q, or edit with NAME=VALUE, NAME=VALUE.")
        return setting

    tell_user(wording.setting(campaign.problem, f"Trial {trial.id}", trial.to_json()))
    while True:
        shown = campaign.verdict(setting, trial.context) if campaign.problem.critical else None
        if risky := bool(shown and shown.overridable):
            tell_user(f"This shot is at your own risk: {shown}.")
        question = f"Fire {assignments(setting)}? {'override' if risky else '[y]es'}, [s]kip, [q]uit, or NAME=VALUE:"
        try:
            answer = prompt(harmless(question), understand)
        except EOFError:
            raise Stopped from None
        if answer is None or not edited:
            return answer
        setting = dict(answer)
        try:
            tell_user("\n".join(wording.prediction(campaign.problem, campaign.predict(setting, trial.context))))
        except ControlboError as error:
            tell_user(f"There is no prediction for it. {error}")
