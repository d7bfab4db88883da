"""The routes that change nothing, and are open to viewers."""

import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from controlbo.engine.predicting import checked_setting
from controlbo.presentation.latest import doubts
from controlbo.results import Prediction
from controlbo.web import bodies
from controlbo.web.overview import outlook
from controlbo.web.replies import Conflict, Reply, download
from controlbo.web.room import TheRoom
from controlbo.web.verdicts import verdict_json
from controlbo.web.views import ANSWER, shot_view, view
from experiments_db.queries.corrected import corrected_shots
from experiments_db.queries.exports import WRITERS
from experiments_db.vocabulary.entries import checked_count, checked_input, checked_measurement, checked_parameters
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.problem import MEASURED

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

    matching = room.campaign().history(
        query.dataset, where=query.where, columns=names(query.columns), sort=names(query.sort)
    )
    limit = None if query.limit is None else checked_count("limit", query.limit, least=0)
    content = WRITERS[query.format](matching.iloc[:limit])
    if query.format == "json":
        return Response(content, headers={"Controlbo-Matched": str(len(matching))}, media_type="application/json")
    return download(content, f"history.{query.format}")


@router.get("/former")
def former(room: TheRoom, dataset: str = "") -> Reply:
    """By shot and column, what a corrected value was at first. It may change with the page."""
    found: dict[int, dict[str, Any]] = {}
    with room.campaign().kind.history.store.reading() as connection:
        for one in corrected_shots(connection):
            if one.dataset == dataset:
                found[one.shot] = one.old | found.get(one.shot, {})
    return Reply(found)


@router.get("/recorded")
def recorded(room: TheRoom) -> Reply:
    """When anything was last recorded. It may change with the page."""
    return Reply(room.campaign().recorded())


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
    answer |= outlook(problem, answer["prediction"], answer["waveforms"])
    return Reply(answer | {"charts": room.gallery.offer(answer["charts"])})


@router.post("/doubts")
def doubts_of(room: TheRoom, body: bodies.Typed) -> Reply:
    """Those of some typed values that look like slips. It may change with the page."""
    campaign, values = room.campaign(), {}
    problem, dataset = campaign.config, body.dataset or campaign.name
    for name, text in body.values.items():
        with suppress(InputError):  # the request that stores it says why
            if name in problem.outcomes:
                values[name] = checked_measurement(problem, name, text)[0].value
            elif name.removesuffix(MEASURED) in problem.inputs:
                values[name] = checked_input(problem, name, text)
    shots = campaign.kind.history.frame(own=campaign.name)
    others = shots[(shots["dataset"] != dataset) | (shots["shot"] != body.shot)]
    trial = campaign.trial(body.shot) if body.shot and dataset == campaign.name else None
    return Reply(doubts(problem, others, cast(Prediction, trial.prediction if trial else {}), values))


@router.get("/reading")
def reading(room: TheRoom, name: str = "", text: str = "") -> Reply:
    """The value that a text gives a parameter, or null if it gives none. It may change with the page."""
    try:
        return Reply(checked_parameters(room.campaign().config, {name: text}).get(name))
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
def charts(room: TheRoom, name: str, query: Annotated[bodies.ViewQuery, Query()]) -> Reply:
    """The data of one of the views that the state lists. Its shape may change with the page."""
    campaign = room.campaign()
    if name == ANSWER and (not room.control or room.control.state()["phase"] == "waiting"):
        campaign.fit_ahead()  # the page that shows the answer has the what-if too
    return Reply(view(campaign, room.gallery, name, query))


@router.get("/shot")
def shot(room: TheRoom, dataset: str, shot: int) -> Reply:
    """One shot, as the page shows it. Its shape may change with the page."""
    return Reply(shot_view(room.campaign(), room.gallery, dataset, shot))


@router.get("/pictures/{key}")
def picture(room: TheRoom, key: str, query: Annotated[bodies.PictureQuery, Query()]) -> Reply:
    """A chart that a view has listed. Its shape may change with the page."""
    return Reply(room.gallery.picture(key, query.width, query.height, query.dark))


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
