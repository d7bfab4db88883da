"""Puts the application together, and serves it from a thread. Signals belong to the command."""

import ipaddress
import socket
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import anyio.to_thread
import uvicorn
from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from controlbo.web.guard import Guard
from controlbo.web.logbook import Logged
from controlbo.web.replies import Reply, explain_error
from controlbo.web.room import Room
from controlbo.web.routes import driving, following, reading, recording, upkeep
from controlbo.web.served import ServedCampaign
from controlbo.web.tokens import LinkTokens, tokens_for
from experiments_db.vocabulary.errors import ControlboError, InputError

STATIC = Path(__file__).with_name("static")
THREADS = 400  # each viewer may hold one while it waits for a fit, and a result must still get through
GRACE = 5  # s, for requests that are under way when the server stops


@dataclass(frozen=True)
class Serving:
    url: str
    tokens: LinkTokens
    room: Room
    remote: bool  # whether other computers can reach it


def application(room: Room) -> FastAPI:
    # The interactive documentation would load its scripts from another site.
    version = metadata.version("controlbo")
    app = FastAPI(title="controlbo", version=version, docs_url=None, redoc_url=None, default_response_class=Reply)
    app.state.room = room
    for routes in (reading, recording, upkeep, driving, following):
        # The bearer is for the schema. `Guard` has checked it.
        app.include_router(routes.router, prefix="/api", dependencies=[Depends(HTTPBearer())])
    for error in (ControlboError, RequestValidationError):
        app.add_exception_handler(error, explain_error)
    app.add_api_route("/", lambda: FileResponse(STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    return app


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        await super().startup(sockets)


@contextmanager
def serving(
    file: Path,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    drive: bool = False,
    names: Collection[str] = (),
    new_tokens: bool = False,
) -> Iterator[Serving]:
    """Listens until the block ends, and then lets a shot or a step finish. The run is the caller's to start."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        campaign = stack.enter_context(ServedCampaign.open(file))
        if drive and campaign.config.adapter.kind == "manual":
            raise InputError(f"{file} has no [adapter] to drive. Leave out --drive, and enter results on the page.")
        campaign.revision()  # a database that cannot be read is refused here
        listener = stack.enter_context(_listening(host, port))
        address, port = listener.getsockname()[:2]
        bound = ipaddress.ip_address(address)
        room, tokens = Room(campaign, file.absolute(), drive), tokens_for(campaign.file, new_tokens)
        own = [socket.gethostname()] * (not bound.is_loopback)
        known = {name.lower() for name in ("localhost", host, *own, *names)} - {""}
        proxies = {name.lower() for name in names}
        app = Guard(Logged(application(room), room.logbook), tokens, known, proxies, not bound.is_loopback)
        options = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,  # or any client could choose the address that is logged
            timeout_graceful_shutdown=GRACE,
        )
        server = _Server(options)
        threads = [
            threading.Thread(target=room.watch, name="watch", daemon=True),
            threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True),
        ]
        for thread in threads:
            thread.start()
        try:
            shown = own[0] if bound.is_unspecified else f"[{host}]" if ":" in host else host
            yield Serving(f"http://{shown}:{port}", tokens.for_links(drive), room, not bound.is_loopback)
        finally:
            if room.control:
                room.control.close()
            room.close()
            server.should_exit = True
            for thread in threads:
                thread.join()


def _listening(host: str, port: int) -> socket.socket:
    if not host.strip():  # which would mean every interface
        raise InputError("--host needs an address, such as 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        advice = "Choose another --host or --port; port 0 takes a free one."
        raise InputError(f"Cannot listen on {host}, port {port}: {cause.partition(' (')[0]}. {advice}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    return listener
