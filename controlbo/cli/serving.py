"""The command that opens the control room."""

import signal
import sys
import time
from contextlib import ExitStack
from typing import Annotated, Any

import typer

from controlbo.cli.app import File, Json, app
from controlbo.cli.driving import _chatter_aside
from controlbo.cli.starting import lasting_imports
from controlbo.cli.terminal import report
from experiments_db.vocabulary.errors import ControlboError, warn
from experiments_db.vocabulary.extras import needs_extra

PORT = 8642


@app.command()
def serve(
    file: File,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = PORT,
    drive: Annotated[bool, typer.Option("--drive", help="Let operators fire shots through the adapter.")] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name of this server, such as a proxy's.")
    ] = None,
    new_tokens: Annotated[bool, typer.Option("--new-tokens", help="Make earlier links stop working.")] = False,
    as_json: Json = False,
) -> None:
    """Open the control room: a live page, and an HTTP API."""
    with needs_extra("serve", "The control room"), lasting_imports():
        from controlbo.web.server import serving

    signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        """The first lets a shot or a step finish, and the second stops at once."""
        signals.append(number)
        if len(signals) > 1:
            raise ControlboError("Stopped at once. A shot that was under way stays running: see `status`.")

    with ExitStack() as terminal:
        for number in (signal.SIGINT, signal.SIGTERM):
            terminal.callback(signal.signal, number, signal.signal(number, on_signal))
        with serving(file, host, port, drive=drive, names=allow_host or (), new_tokens=new_tokens) as server:
            if server.remote:
                warn(f"Other computers can reach {host}, and the tokens travel unencrypted. Prefer a tunnel or TLS.")
            address = {
                "url": server.url,
                "operator_token": server.tokens.operator,
                "viewer_token": server.tokens.viewer,
            }
            report(address, as_json, lambda _: _links(address, drive))
            terminal.enter_context(_chatter_aside())
            if server.room.control:
                server.room.control.resume()
            while not signals:
                time.sleep(0.2)
            phase = server.room.control.state()["phase"] if server.room.control else None
            if phase in ("firing", "moving"):
                unit = "shot" if phase == "firing" else "step"
                print(f"Stopping after this {unit}. Press Ctrl-C again to stop at once.", file=sys.stderr)


def _links(address: dict[str, Any], drive: bool) -> str:
    machine = (
        "This operators' link can fire shots." if drive else "It touches no machine. With --drive it can fire shots."
    )
    return f"""The control room is open. {machine} Ctrl-C closes it.
  Operators: {address["url"]}/#token={address["operator_token"]}
  Viewers:   {address["url"]}/#token={address["viewer_token"]}
  The wall:  {address["url"]}/#token={address["viewer_token"]}&tab=wall"""
