"""The routes that reach the machine. Without --drive there is no `RunControl`, and nothing else builds an adapter."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request

from controlbo.web import bodies
from controlbo.web.control import PATIENCE, RunControl
from controlbo.web.replies import Conflict, Reply, whole
from controlbo.web.room import TheRoom

router = APIRouter()


async def _control(room: TheRoom) -> RunControl:
    if room.control is None:
        raise HTTPException(403, "This server was started without --drive, so it touches no machine.")
    return room.control


HaltingControl = Annotated[RunControl, Depends(_control)]  # any operator may stop or pause


async def _driving_control(request: Request, control: HaltingControl) -> RunControl:
    if request.scope["role"] != "driver":
        raise HTTPException(
            403,
            "This link can record, pause and stop, but not start, fire or move. "
            "Open the operators' link that `controlbo serve --drive` printed.",
        )
    return control


Control = Annotated[RunControl, Depends(_driving_control)]


@router.get("/run")
def run(room: TheRoom) -> Reply:
    """The phase of the server's run, and its trial. Null without --drive."""
    return Reply(room.control and room.control.state())


@router.post("/run/start")
def start(control: Control, body: bodies.Run | None = None) -> Reply:
    """Takes the machine, looks for the results of open shots, and proposes the next. It fires nothing."""
    control.start(**(body.model_dump(exclude_defaults=True) if body else {}))
    control.require_started()
    return Reply(control.state())


@router.post("/trials/{id}/fire")
def fire(room: TheRoom, control: Control, id: int, body: bodies.Fire | None = None) -> Reply:
    """Fires the proposal that waits, once. Gives the trial when it has ended, or after 10 s as it stands."""
    body, campaign = body or bodies.Fire(), room.current()
    control.require_waiting(trial := campaign.trial(id))
    setting = campaign.check(trial.parameters | body.parameters, trial.context) if body.parameters else trial.parameters
    if ended := control.fire(trial, setting, body.shots):
        return Reply(whole(ended))
    edits = (one for one in campaign.planner.log.all()[id:] if one.prediction.get("edited_from") == id)
    if (now := next(edits, campaign.trial(id))).state == "abandoned":
        raise Conflict(f"Trial {now.id} was not fired: {now.reason}.")
    return Reply(whole(now))


@router.post("/run/pause")
def pause(control: HaltingControl) -> Reply:
    """The shot under way is finished, and the next one waits for `fire`."""
    control.pause()
    return Reply(control.state())


@router.post("/run/stop")
def stop(control: HaltingControl) -> Reply:
    """The shot under way is finished, and the machine is let go."""
    control.stop(wait=0 if control.state()["phase"] == "firing" else PATIENCE)
    return Reply(control.state())


@router.post("/apply")
def apply(control: Control, body: bodies.Apply) -> Reply:
    return Reply(control.apply(body.which, body.context, body.expected))
