"""The routes by which operators look after the campaign: its ranges, its start, its units, its data and its model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from controlbo.campaign import Campaign
from controlbo.config import write_start
from controlbo.engine.predicting import checked_setting
from controlbo.presentation.imports import import_findings
from controlbo.web import bodies
from controlbo.web.guard import UPLOAD
from controlbo.web.narrowing import narrow_range
from controlbo.web.replies import Conflict, Reply
from controlbo.web.room import Room, TheRoom
from controlbo.web.uploads import RAW_BODY, uploaded
from experiments_db.vocabulary.errors import InputError

router = APIRouter()


@router.post("/narrow")
def narrow(room: TheRoom, body: bodies.Narrow) -> Reply:
    """Narrows a parameter's range in the campaign file, which keeps its comments."""
    with room.editing:
        return Reply(narrow_range(room.current(), body.parameter, body.low, body.high, drives=bool(room.control)))


@router.post("/start")
def start(room: TheRoom, request: Request, body: bodies.Setting) -> Reply:
    """Writes a new working point into the campaign file. It moves nothing."""
    with room.editing:
        campaign = room.current()
        if campaign.config.adapter.kind != "manual" and request.scope["role"] != "driver":
            raise HTTPException(403, "A run takes the start for safe, so only a link that may fire can change it.")
        setting = checked_setting(campaign.config, body.parameters)
        if shot := campaign.gate().record.violation_at(setting, campaign.usual_context()):
            raise InputError(f"That setting cannot be the start, since it was a violation in trial {shot.trial}.")
        write_start(campaign.file, setting)
    return Reply(setting)


@router.post("/convert")
def convert(room: TheRoom, body: bodies.Convert) -> Reply:
    return Reply(room.current().convert(body.name, body.times, body.plus, former=body.former))  # type: ignore[arg-type]


@router.post("/import" + UPLOAD, openapi_extra=RAW_BODY)
async def import_file(
    room: TheRoom,
    request: Request,
    dataset: str = "history",
    name: str = "",
    dry_run: bool = False,
    replace: bool = False,
) -> Reply:
    """As `import`. The body is the file. The answer also has its `findings` in words."""

    def imported(file: Path) -> Reply:
        report = room.current().import_files(file, dataset, dry_run=dry_run, replace=replace)
        return Reply({**report, "findings": import_findings(report)})

    async with uploaded(request, name) as file:
        return await run_in_threadpool(imported, file)


@router.post("/drop")
def drop(room: TheRoom, body: bodies.Drop) -> Reply:
    return Reply(room.current().drop(body.dataset, undo=body.undo))


@contextmanager
def _at_work(room: Room) -> Iterator[Campaign]:
    if not room.working.acquire(blocking=False):
        raise Conflict("The server is already training or collecting. Wait for that.")
    try:
        with Campaign.open(room.current().file) as campaign:
            yield campaign
    finally:
        room.working.release()


@router.post("/train")
def train(room: TheRoom, body: bodies.Train | None = None) -> Reply:
    """Answers once the model is stored, which may take minutes."""
    with _at_work(room) as campaign:
        return Reply(campaign.train(update=bool(body and body.update)))


@router.post("/collect")
def collect(room: TheRoom, body: bodies.Collect) -> Reply:
    with _at_work(room) as campaign:
        return Reply(campaign.collect(body.shots))
