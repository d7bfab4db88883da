"""Logs every write with its time and its operator, and sends each request's warnings back in a header."""

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from controlbo.web.guard import is_write
from controlbo.web.notices import collected_warnings
from experiments_db.vocabulary.errors import warn

FORMAT = 1
SHOWN = 30  # entries on the page
MAX_NAME = 80  # characters
MAX_HEADER = 3000  # bytes; proxies refuse responses whose headers pass 4 kB


class Logbook:
    """A file with one JSON object per line, which only grows."""

    def __init__(self, campaign_file: Path, changed: Callable[[], None]) -> None:
        self.path, self._changed = campaign_file.with_suffix(".serve.log"), changed
        self.latest: tuple[dict[str, Any], ...] = ()  # the writes that have been answered, newest first
        self._turn = threading.Lock()

    def append(self, **entry: Any) -> dict[str, Any]:
        """A log that cannot be written must not cost a result, so that is only a warning."""
        entry = {"format": FORMAT, "time": datetime.now(UTC).isoformat(timespec="milliseconds"), **entry}
        try:
            with self._turn, self.path.open("a", encoding="ascii") as file:
                file.write(json.dumps(entry) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            warn(f"The log {self.path} cannot be written: {error.strerror}.")
        if "status" in entry:
            with self._turn:
                self.latest = (entry, *self.latest)[:SHOWN]
            self._changed()
        return entry


@dataclass(frozen=True)
class Logged:
    """A write has one line before it is made, which a crash cannot lose, and one with its answer."""

    app: ASGIApp
    logbook: Logbook

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = unquote(Headers(scope=scope).get("controlbo-operator", "")).strip()[:MAX_NAME]
        who = {"operator": name or None, "address": (scope["client"] or [None])[0], "route": scope["path"][:200]}

        async def send_with_warnings(message: Message) -> None:
            if message["type"] == "http.response.start":
                if is_write(scope):
                    await run_in_threadpool(self.logbook.append, **who, status=message["status"], warnings=said[:])
                if said:
                    message["headers"] = [*message["headers"], (b"controlbo-warnings", _header(said))]
            await send(message)

        with collected_warnings() as said:
            if is_write(scope):
                request = (scope.get("body") or scope["query_string"]).decode(errors="replace")
                await run_in_threadpool(self.logbook.append, **who, request=request)
            await self.app(scope, receive, send_with_warnings)


def _header(said: list[str]) -> bytes:
    """A JSON list of as many as fit."""
    shown = list(said)
    while len(json.dumps(shown)) > MAX_HEADER:
        shown.pop()
    rest = [f"There are {len(said) - len(shown)} more warnings, too long for a header."] * (shown != said)
    return json.dumps(shown + rest).replace("\x7f", "\\u007f").encode()
