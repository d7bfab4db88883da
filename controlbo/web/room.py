"""What the routes share: the campaign, the run, and the state that every open page is sent."""

import asyncio
import hashlib
import json
import threading
import time
import traceback
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Request

from controlbo.web.control import RunControl
from controlbo.web.logbook import Logbook
from controlbo.web.notices import collected_warnings
from controlbo.web.overview import overview
from controlbo.web.served import ServedCampaign
from experiments_db.vocabulary.errors import ControlboError, InputError

LOOK_EVERY = 0.4  # s, for what a shell has changed. The server's own changes are sent at once
SEND_EVERY = 0.1  # s, at most
HEARTBEAT = 3.0  # s; a stream of events is never silent for longer


class Published(NamedTuple):
    """The state as JSON, and a digest that changes with it."""

    text: str = "null"
    digest: str = ""


class Room:
    def __init__(self, campaign: ServedCampaign, file: Path, drive: bool) -> None:
        self._campaign, self._file = campaign, file
        self._text: bytes | None = None  # of the campaign file, when it was last found sound
        self._overview: dict[str, Any] = {}
        self.published = Published()
        self._wake, self._closed = threading.Event(), False
        self.editing = threading.RLock()  # of the campaign file
        self.logbook = Logbook(campaign.file, self._wake.set)
        self.control = RunControl(file, self._wake.set, self.logbook.append) if drive else None
        self.warnings: dict[int, list[str]] = {}  # by trial, those of the `ask` that made it

    def current(self) -> ServedCampaign:
        """Under the campaign file as it is now. Raises `InputError` if that has a mistake."""
        with self.editing:
            try:
                text = self._file.read_bytes()
            except OSError:
                text = None
            if text is None or text != self._text:
                self._campaign, self._text = self._campaign.renewed(), text
            return self._campaign

    def campaign(self) -> ServedCampaign:
        """Under the last file that was sound. Someone's typo there must not keep a result from being stored."""
        try:
            return self.current()
        except InputError:
            return self._campaign

    def state(self) -> dict[str, Any]:
        run = self.control and self.control.state()  # first, so that the trial that it names is in the overview
        with collected_warnings() as troubles:
            try:
                campaign = self.campaign()
                self._overview = campaign.remembered("overview").get(lambda: overview(campaign))
                self.current()
            except ControlboError as error:
                troubles.append(str(error))
        shown = self._overview
        waiting = [one | {"warnings": self.warnings.get(one["id"], [])} for one in shown.get("open", ())]
        return shown | {"open": waiting, "run": run, "troubles": troubles, "log": self.logbook.latest}

    def watch(self) -> None:
        """One thread looks at the database for all pages, until the room is closed."""
        while not self._closed:
            self._wake.clear()
            try:
                text = json.dumps(self.state(), allow_nan=False)
            except Exception as fault:  # pages must not take an old state for the present one
                text = json.dumps({"troubles": [f"The campaign cannot be shown ({type(fault).__name__}: {fault})."]})
                if text != self.published.text:
                    traceback.print_exc()
            self.published = Published(text, hashlib.sha256(text.encode()).hexdigest()[:16])
            self._wake.wait(LOOK_EVERY)

    async def events(self) -> AsyncIterator[str]:
        """Streams the state to a program. Each event is the whole state, so one that is missed loses nothing."""
        sent, at = Published(), time.monotonic()
        while not self._closed:
            if self.published != sent:
                sent, at = self.published, time.monotonic()
                yield f"event: state\ndata: {sent.text}\n\n"
            elif time.monotonic() - at > HEARTBEAT:
                at = time.monotonic()
                yield ": still here\n\n"
            await asyncio.sleep(SEND_EVERY)

    def close(self) -> None:
        self._closed = True
        self._wake.set()


async def _room(request: Request) -> Room:
    return request.app.state.room


TheRoom = Annotated[Room, Depends(_room)]
