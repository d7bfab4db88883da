"""Logs every write with its time and its operator, and sends each request's warnings back in a header."""

import json
import os
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from controlbo.web.guard import is_write
from controlbo.web.notices import collected_warnings
from experiments_db.vocabulary.errors import warn

FORMAT = 1
SHOWN = 30  # entries on the page
READ_BACK = 2_000_000  # bytes of an earlier log
MAX_VALUES = 400  # characters of a request on the page
MAX_NAME = 80  # characters
MAX_HEADER = 3000  # bytes; proxies refuse responses whose headers pass 4 kB


class Logbook:
    """A file with one JSON object per line, which only grows."""

    def __init__(self, campaign_file: Path, changed: Callable[[], None]) -> None:
        self.path, self._changed = campaign_file.with_suffix(".serve.log"), changed
        self.latest: tuple[dict[str, Any], ...] = ()  # the writes that have been answered, newest first
        self._turn = threading.Lock()
        self._requests: dict[tuple[object, ...], str] = {}  # that have no answer yet
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - READ_BACK, 0))
            for line in file:
                with suppress(ValueError, TypeError, KeyError, AttributeError):  # one that was cut short, or edited
                    self._list(json.loads(line))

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
        with self._turn:
            self._list(entry)
        self._changed()
        return entry

    def _list(self, entry: dict[str, Any]) -> None:
        """Shows a write once it has its answer, and what a run has had to say."""
        who = entry.get("operator"), entry.get("address"), entry.get("route"), entry.get("write")
        if "request" in entry:
            self._requests[who] = entry["request"]
            return
        said = [text for text in (entry.get("error"), *entry.get("warnings", ())) if text]
        if "route" in entry:
            action = re.sub(r"^trials/(\d+)/(.*)", r"\2, trial \1", entry["route"].removeprefix("/api/"))
            values = _values(self._requests.pop(who, ""))
            shown = {"who": entry["operator"] or f"no name, at {entry['address']}", "what": action.replace("/", " ")}
            shown |= {"values": values, "refused": entry["status"] != 200}
        elif said:
            shown = {"who": "the run", "what": f"trial {entry['trial']}" if "trial" in entry else "stopped"}
        else:
            return
        self.latest = ({"time": entry["time"], "said": said, **shown}, *self.latest)[:SHOWN]


def _values(request: str) -> str:
    """Puts what a request held into words. It is JSON, or for an upload a query."""

    def words(value: Any) -> str:
        if isinstance(value, dict):
            given = {key: one for key, one in value.items() if key != "identity" and one not in (None, "", {}, [])}
            return ", ".join(
                f"{key}: ({words(one)})" if isinstance(one, dict) else f"{key} = {one}"
                for key, one in given.items()
                if one is not False or key == "exclude"
            )
        return str(value)

    try:
        return words(json.loads(request))[:MAX_VALUES]
    except (ValueError, RecursionError):
        return words(dict(parse_qsl(request)))[:MAX_VALUES]


@dataclass(frozen=True)
class Logged:
    """A write has one line before it is made, which a crash cannot lose, and one with its answer."""

    app: ASGIApp
    logbook: Logbook

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = unquote(Headers(scope=scope).get("controlbo-operator", "")).strip()[:MAX_NAME]
        who = {"operator": name or None, "address": (scope["client"] or [None])[0], "route": scope["path"][:200]}
        who["write"] = secrets.token_hex(4)  # which pairs its two lines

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
