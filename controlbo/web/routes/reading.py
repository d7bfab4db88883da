"""The routes that change nothing, and are open to viewers."""

import re
import subprocess
import sys
import tempfile
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from controlbo.engine.predicting import checked_setting
from controlbo.web import bodies
from controlbo.web.replies import Conflict, Reply, download
from controlbo.web.room import TheRoom
from controlbo.web.verdicts import verdict_json
from controlbo.web.views import ANSWER, view
from experiments_db.queries.exports import WRITERS
from experiments_db.vocabulary.entries import checked_parameters
from experiments_db.vocabulary.errors import ControlboError, InputError

router = APIRouter()


@router.get("/status")
def status(room: TheRoom) -> Reply:
    return Reply(room.campaign().status())


@router.get("/best")
def best(room: TheRoom, query: Annotated[bodies.BestQuery, Query()]) -> Reply:
    campaign, context = room.current(), query.by_name()
    return Reply(asdict(campaign.best(context)))


@router.get("/history")
def history(room: TheRoom, query: Annotated[bodies.HistoryQuery, Query()]) -> Response:
    def names(texts: list[str]) -> list[str] | None:
        found = [name for text in texts for name in re.findall(r"(?:`[^`]*`|[^,])+", text)]
        return [name.strip().replace("`", "") for name in found] or None

    shots = room.campaign().history(
        query.dataset, where=query.where, columns=names(query.columns), sort=names(query.sort), limit=query.limit
    )
    content = WRITERS[query.format](shots)
    if query.format == "json":
        return Response(content, media_type="application/json")
    return download(content, f"history.{query.format}")


@router.post("/predict")
def predict(room: TheRoom, body: bodies.Predict) -> Reply:
    return Reply(room.current().predict(body.parameters, body.context))


@router.post("/what-if")
def what_if(room: TheRoom, body: bodies.Predict) -> Reply:
    """A setting as the next shot: the rules that it would break, its waveforms, and its prediction if there is one."""
    campaign = room.current()
    problem, context = campaign.problem, campaign.planner.context(body.context)
    setting = checked_setting(problem, body.parameters)
    verdict = campaign.gate().shot(setting, context, "driver" if room.control else "person")
    answer: dict[str, Any] = {"broken": [reason.text for reason in verdict.reasons], "overridable": verdict.overridable}
    answer["waveforms"] = problem.waveform_points(setting | context)
    try:
        answer["prediction"] = campaign.predict(setting, context)
    except ControlboError as why:
        answer["prediction"] = {"note": f"There is no prediction. {why}"}
    return Reply(answer)


@router.get("/reading")
def reading(room: TheRoom, name: str = "", text: str = "") -> Reply:
    """The value that a text gives a parameter, or null if it gives none. It may change with the page."""
    try:
        return Reply(checked_parameters(room.campaign().config, {name: text})[name])
    except InputError:
        return Reply(None)


@router.get("/trials/{id}/verdict")
def verdict(room: TheRoom, id: int, query: Annotated[bodies.VerdictQuery, Query()]) -> Reply:
    """What the gate says now of a proposal, or of an edit of it."""
    campaign = room.current()
    if (trial := campaign.trial(id)).state != "proposed":
        raise Conflict(f"Trial {id} is already {trial.state}, so it cannot be fired.")
    return Reply(verdict_json(campaign.judge(trial, campaign.edited(trial, query.parameters or {}))))


@router.get("/poll")
async def poll(request: Request, room: TheRoom, seen: str = "") -> Response:
    """The token's role, and the state unless its version is `seen`. It never waits. It may change with the page."""
    role = request.scope["role"]
    published = room.published()
    version = f"{role}-{published.digest}"
    state = "null" if version == seen else published.text
    return Response(f'{{"role": "{role}", "version": "{version}", "state": {state}}}', media_type="application/json")


@router.get("/state")
def state(room: TheRoom) -> Reply:
    """What the page shows. Its shape may change with the page."""
    return Reply(room.state())


@router.get("/events")
async def events(room: TheRoom) -> StreamingResponse:
    """Server-sent events. Each holds the state: one at once, and one after every change."""
    return StreamingResponse(room.events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.get("/views/{name}")
def charts(room: TheRoom, name: str, query: Annotated[bodies.ViewQuery, Query()]) -> Response:
    """The data of one of the views that the state lists. Its shape may change with the page."""
    campaign = room.campaign()
    if name == ANSWER and (not room.control or room.control.state()["phase"] == "waiting"):
        campaign.fit_ahead()  # the page that shows the answer has the what-if too
    return Response(view(campaign, name, query), media_type="application/json")


@router.get("/report")
def report(room: TheRoom, since: str | None = None) -> Response:
    """The HTML report, as a file."""
    campaign = room.current()

    def written() -> bytes:
        # In a process of its own, since drawing changes the filters of warnings for all threads.
        if "\0" in (since or ""):
            raise InputError("since must be today, a date or a time.")
        with tempfile.TemporaryDirectory() as folder:
            page, options = Path(folder, "report.html"), [f"--since={since:.100}"] if since else []
            command = [sys.executable, "-P", "-m", "controlbo", "report", str(campaign.file), f"--output={page}"]
            done = subprocess.run([*command, *options], capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
                raise (InputError if done.returncode == 2 else ControlboError)(said)
            return page.read_bytes()

    return download(campaign.remembered("report").get(written, since, date.today()), "report.html")
