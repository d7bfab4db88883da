"""The routes for a shot under way: one that the server runs, or one that a person runs and has a file of."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from controlbo.web.guard import UPLOAD
from controlbo.web.replies import Reply
from controlbo.web.room import TheRoom
from controlbo.web.routes.driving import Control, HaltingControl
from controlbo.web.routes.recording import TrialId
from controlbo.web.uploads import RAW_BODY, uploaded
from experiments_db.vocabulary.records import whole

router = APIRouter()


@router.post("/trials/{id}/forecast" + UPLOAD, openapi_extra=RAW_BODY)
async def forecast(room: TheRoom, number: TrialId, request: Request, within: float | None = None) -> Reply:
    """As `forecast --trial`, with the `facts` and `charts` of the page. The body is a file of the traces so far."""

    def foreseen(file: Path) -> Reply:
        glimpse = room.current().glimpse(number, file, within)
        return Reply({**(glimpse.forecast or {}), **room.pictured(glimpse, within)})

    async with uploaded(request) as file:
        return await run_in_threadpool(foreseen, file)


@router.post("/trials/{id}/replan" + UPLOAD, openapi_extra=RAW_BODY)
async def replan_from_file(room: TheRoom, number: TrialId, request: Request) -> Reply:
    """As `replan`, for a shot that a person runs. It touches no machine."""
    async with uploaded(request) as file:
        return await run_in_threadpool(lambda: Reply(whole(room.current().replan(number, file))))


@router.post("/trials/{id}/replan")
def replan(control: Control, id: int) -> Reply:
    """Has the shot that the server is following replanned now."""
    control.request(id, "replan")
    return Reply(control.state())


@router.post("/trials/{id}/stop")
def stop(control: HaltingControl, id: int) -> Reply:
    """Stops the shot that the server is following. The next one waits for `fire`."""
    control.request(id, "stop")
    control.pause()
    return Reply(control.state())
