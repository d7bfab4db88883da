"""The routes by which operators ask for shots, and say what became of them. None touches a machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from controlbo.web import bodies
from controlbo.web.guard import UPLOAD
from controlbo.web.notices import collected_warnings
from controlbo.web.replies import Conflict, Reply, download
from controlbo.web.room import Room, TheRoom
from controlbo.web.served import ServedCampaign
from controlbo.web.uploads import RAW_BODY, uploaded
from experiments_db.vocabulary.errors import listing, warn
from experiments_db.vocabulary.records import Trial, whole

router = APIRouter()


def _asked(room: Room, body: bodies.Ask, sheet: Path | None = None) -> list[Trial]:
    with collected_warnings() as said:
        count = 1 if body.count is None else body.count
        trials = room.current().ask_many(count, body.context, new=body.new, fix=body.fix, sheet=sheet)
    room.heard_at_asking(trials, said)
    for message in said:
        warn(message)
    return trials


def _meant_trial(room: TheRoom, id: int, identity: str | None = None) -> int:
    """Gives the trial's number. A page also says which trial it shows, since a fresh start uses the numbers again."""
    if identity is None:
        return id
    campaign = room.campaign()
    if identity != campaign.trial_identity(campaign.trial(id).id):
        raise Conflict(f"Trial {id} is another one by now, since the campaign or its database was replaced.")
    return id


TrialId = Annotated[int, Depends(_meant_trial)]


def _told_in_query(told: str = "{}") -> bodies.Tell:
    try:
        return bodies.Tell.model_validate_json(told)
    except ValidationError as error:
        raise RequestValidationError([one | {"loc": ("told", *one["loc"])} for one in error.errors()]) from None


ToldInQuery = Annotated[bodies.Tell, Depends(_told_in_query)]


@contextmanager
def _settling(room: Room, number: int, unfired: bool = False) -> Iterator[ServedCampaign]:
    campaign = room.campaign()
    trial = campaign.trial(number)
    if unfired and trial.state == "running":
        raise Conflict(f"Trial {number} may have been fired, so it cannot be abandoned. Use `tell` or `fail`.")
    with room.control.settling(trial) if room.control else nullcontext():
        yield campaign


def _told(room: Room, number: int, body: bodies.Tell, file: Path | None = None, replace: bool = False) -> Reply:
    with _settling(room, number) as campaign:
        return Reply(whole(campaign.tell(number, file=file, replace=replace, **dict(body))))


@router.post("/ask")
def ask(room: TheRoom, body: bodies.Ask | None = None) -> Reply:
    body = body or bodies.Ask()
    trials = [trial.to_json() for trial in _asked(room, body)]
    return Reply(trials[0] if body.count is None else trials)


@router.post("/trials/{id}/tell")
def tell(room: TheRoom, number: TrialId, body: bodies.Tell) -> Reply:
    return _told(room, number, body)


@router.post("/trials/{id}" + UPLOAD, openapi_extra=RAW_BODY)
async def tell_file(
    room: TheRoom, number: TrialId, request: Request, body: ToldInQuery, replace: bool = False
) -> Reply:
    """As `tell --file`. The body is the shot's data file, and `told` is the JSON of a `tell`."""
    async with uploaded(request) as file:
        return await run_in_threadpool(_told, room, number, body, file, replace)


@router.post("/trials/{id}/preview" + UPLOAD, openapi_extra=RAW_BODY)
async def preview_file(room: TheRoom, number: TrialId, request: Request, body: ToldInQuery) -> Reply:
    """As `tell --file --dry-run`. Of `told`, it uses `shot` and `fired`."""

    def previewed(file: Path) -> Reply:
        return Reply(room.campaign().preview_file(number, file, **body.model_dump(include={"shot", "fired"})))

    async with uploaded(request) as file:
        return await run_in_threadpool(previewed, file)


@router.post("/trials/{id}/fail")
def fail(room: TheRoom, number: TrialId, body: bodies.Fail) -> Reply:
    with _settling(room, number) as campaign:
        return Reply(whole(campaign.fail(number, **dict(body))))


@router.post("/trials/{id}/abandon")
def abandon(room: TheRoom, number: TrialId) -> Reply:
    with _settling(room, number, unfired=True) as campaign:
        return Reply(whole(campaign.abandon(number)))


@router.post("/trials/{id}/skip")
def skip(room: TheRoom, number: TrialId) -> Reply:
    """Abandons a proposal, such that the next one is another setting."""
    with _settling(room, number, unfired=True) as campaign:
        return Reply(whole(campaign.skip(number)))


@router.post("/add")
def add(room: TheRoom, body: bodies.Add) -> Reply:
    return Reply(whole(room.campaign().add(**dict(body))))


@router.post("/amend")
def amend(room: TheRoom, body: bodies.Amend) -> Reply:
    return Reply(room.campaign().amend(**dict(body)))


@router.post("/moved")
def moved(room: TheRoom, body: bodies.Setting) -> Reply:
    """Records that someone has put the machine at these values, without a shot."""
    if room.control:
        room.control.require_still()
    return Reply(room.current().moved(body.parameters))


@router.post("/acknowledge")
def acknowledge(room: TheRoom, body: bodies.Acknowledge | None = None) -> Reply:
    """Records that a person has seen the violations, so that a run may go on. Gives the trials that were new."""
    campaign = room.current()
    if body and body.trials is not None:
        violations = campaign.gate().record.unacknowledged()
        if unseen := [shot.trial for shot in violations if shot.trial not in body.trials]:
            raise Conflict(f"Trial {listing(unseen)} broke a critical constraint too. Look at that, and try again.")
    return Reply(campaign.acknowledge())


@router.post("/sheet")
def ask_sheet(room: TheRoom, body: bodies.Sheet) -> Response:
    """As `ask -o`. The answer is the sheet."""
    with tempfile.TemporaryDirectory() as folder:
        _asked(room, body, sheet := Path(folder, f"batch.{body.format}"))
        return download(sheet.read_bytes(), sheet.name)


@router.post("/sheet" + UPLOAD, openapi_extra=RAW_BODY)
async def tell_sheet(room: TheRoom, request: Request, partial: bool = False) -> Reply:
    """As `tell --from`. The body is the sheet, filled in."""

    def told(file: Path) -> list[dict[str, Any]]:
        return list(map(whole, room.campaign().tell_many(file, partial=partial)))

    async with uploaded(request) as file:
        return Reply(await run_in_threadpool(told, file))
