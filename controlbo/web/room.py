"""What the routes share: the campaign, the run, and the state that every open page is sent."""

import asyncio
import hashlib
import json
import re
import threading
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Request

from controlbo.engine.operators import Glimpse
from controlbo.presentation.remedies import REMEDIES
from controlbo.presentation.under_way import charts_of, foreseen, interventions_of
from controlbo.results import Verdict
from controlbo.web.control import RunControl
from controlbo.web.gallery import Gallery, listed
from controlbo.web.logbook import Logbook
from controlbo.web.notices import collected_warnings
from controlbo.web.overview import overview
from controlbo.web.served import ServedCampaign
from experiments_db.queries.unfinished import last_sample
from experiments_db.vocabulary.entries import checked_context
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Trial

LOOK_EVERY = 0.4  # s, for what a shell has changed. The server's own changes are sent at once
SEND_EVERY = 0.1  # s, at most
OVERDUE = 0.5  # s, after which the state of the run is published without waiting for the campaign
HEARTBEAT = 3.0  # s; a stream of events is never silent for longer


class Published(NamedTuple):
    """The state as JSON, and a digest that changes with it."""

    text: str = "null"
    digest: str = ""

    @classmethod
    def of(cls, state: dict[str, Any]) -> "Published":
        text = json.dumps(state, allow_nan=False)
        return cls(text, hashlib.sha256(text.encode()).hexdigest()[:16])


class Room:
    def __init__(self, campaign: ServedCampaign, file: Path, drive: bool) -> None:
        self._campaign, self._file = campaign, file
        self._text: bytes | None = None  # of the campaign file, when it was last found sound
        self._overview: dict[str, Any] = {}
        self._published = Published()
        self._troubles: list[str] = []  # as of the last look
        self._looking_since: float | None = None
        self._wake, self._closed = threading.Event(), False
        self.editing = threading.RLock()  # of the campaign file
        self.logbook = Logbook(campaign.file, self._wake.set)
        self.control = RunControl(file, self._wake.set, self.logbook.append) if drive else None
        self.working = threading.Lock()  # at training or collecting
        self.gallery = Gallery()
        self._pictured: tuple[Glimpse | None, dict[str, Any] | None] = None, None
        self._opened = time.time()
        self._asked: dict[int, list[str]] = {}  # what was said of each trial
        self._at_rest: tuple[int, str] | None = None  # the run's latest turn, and the revision that it came to rest at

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

    def heard_at_asking(self, trials: list[Trial], said: list[str]) -> None:
        """Keeps what only the method can say of new trials. It is shown for as long as they wait."""
        campaign = self.campaign()
        with collected_warnings() as others, suppress(InputError):  # which the overview repeats while they hold
            checked_context(campaign.config, trials[0].context)
        others += campaign.advice()
        own = [text for text in said if text not in others and not re.search(r"\b[Tt]rial \d", text)]
        for trial in trials:
            self._asked.setdefault(trial.id, own)

    def state(self) -> dict[str, Any]:
        """Gives what the page shows. After a change, it may wait for the gate's model."""
        run = self._run()  # first, so that the trial that it names is in the overview
        checked = False
        with collected_warnings() as troubles:
            try:
                campaign = self.campaign()
                self._overview = campaign.remembered("overview").get(lambda: overview(campaign))
                self.current()
                checked = True
            except ControlboError as error:
                troubles.append(str(error))
        return self._shown(run, troubles, checked)

    def published(self) -> Published:
        """Gives the state at once. While a look at the campaign takes long, only the run in it is up to date."""
        if (since := self._looking_since) is None or time.monotonic() - since < OVERDUE:
            return self._published
        return Published.of(self._shown(self._run(), self._troubles, checked=False))

    def watch(self) -> None:
        """Looks at the database for all pages, in one thread, until the room is closed."""
        while not self._closed:
            self._wake.clear()
            since = self._looking_since = self._looking_since or time.monotonic()
            try:
                state = self.state()
                published = Published.of(state)
                self._keep_run_in_step(state)
            except Exception as fault:  # pages must not take an old state for the present one
                troubles = [f"The campaign cannot be shown ({type(fault).__name__}: {fault})."]
                if troubles != self._troubles:
                    traceback.print_exc()
                self._overview = {}
                state = self._shown(self._run(), troubles, checked=False)
                published = Published.of(state)
            self._published = published
            self._troubles = state["troubles"]
            # Pages that have been shown a later state of the run must not be taken back to this one.
            if time.monotonic() - since < OVERDUE or state["run"] == self._run():
                self._looking_since = None
                self._wake.wait(LOOK_EVERY)

    def _run(self) -> dict[str, Any] | None:
        if not self.control:
            return None
        glimpse, live = self.control.glimpse, self._campaign.config.method.live
        if glimpse is not self._pictured[0]:
            within = live.every / self._campaign.config.tick if live else None
            self._pictured = glimpse, glimpse and self.pictured(glimpse, within)
        return self.control.state() | {"shot": self._pictured[1]}

    def pictured(self, glimpse: Glimpse, within: float | None) -> dict[str, Any]:
        """Gives a shot under way as the page shows it."""
        config, (trial, traces, forecast, orders) = self._campaign.config, glimpse
        now = last_sample(config, traces)
        return {
            "trial": trial.id,
            "at": config.time_in_words(now),
            "forecast_at": forecast and config.time_in_words(forecast["time"] * config.tick),
            "orders": list(orders),
            "changes": interventions_of(config, trial),
            "facts": [asdict(fact) for fact in foreseen(config, forecast, within)] if forecast else [],
            "charts": self.gallery.offer(listed(charts_of(config, config.method.signals, trial, traces, forecast))),
        }

    def _shown(self, run: dict[str, Any] | None, troubles: list[str], checked: bool) -> dict[str, Any]:
        """Completes the last overview. Unless that has been `checked` just now, it promises nothing of a proposal."""
        shown = self._overview
        withheld: dict[str, Any] = {} if checked else {"prediction": {}, "expected": [], "grounds": []}
        waiting = []
        for one in shown.get("open", ()):
            warnings = list(dict.fromkeys(one["warnings"] + self._asked.get(one["id"], [])))
            waiting.append(one | withheld | {"warnings": warnings, "charts": self.gallery.offer(one["charts"])})
        return shown | {
            "open": waiting,
            "checked": checked,
            "run": run,
            "troubles": troubles,
            "log": self.logbook.latest,
            "working": self.working.locked(),
            "opened": self._opened,
            "remedies": {name: [remedy.words, remedy.control] for name, remedy in REMEDIES.items()},
        }

    def _keep_run_in_step(self, state: dict[str, Any]) -> None:
        """Tells the run what the gate now says of its proposal, and when its violation or its last words are over."""
        run = state["run"]
        if not (self.control and state["checked"]):
            return
        if run["phase"] == "stopped":  # what was said of a waiting proposal holds while it waits
            if not self._at_rest or self._at_rest[0] != run["turn"]:
                self._at_rest = run["turn"], state["revision"]
            elif self._at_rest[1] != state["revision"]:
                self.control.forget(run["turn"], position_known=self.campaign().gate().machine.certain)
        if run["held"] and not (state["status"]["unacknowledged"] or state["status"]["not_back_from"]):
            self.control.release()
        for one in state["open"]:
            if (run["phase"], run["trial"]) == ("waiting", one["id"]):
                campaign = self.campaign()
                with collected_warnings(), suppress(ControlboError):  # the next look shows them
                    verdict = campaign.judge(campaign.trial(one["id"])) if one["broken"] else Verdict([])
                    self.control.review(one["id"], verdict)

    async def events(self) -> AsyncIterator[str]:
        """Streams the state to a program. Each event is the whole state, so one that is missed loses nothing."""
        sent, at = Published(), time.monotonic()
        while not self._closed:
            if (published := self.published()) != sent:
                sent, at = published, time.monotonic()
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
