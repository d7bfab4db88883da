"""The routes that reach the machine. Without --drive there is no `RunControl`, and nothing else builds an adapter."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request

from controlbo.results import Verdict
from controlbo.web import bodies
from controlbo.web.control import RunControl
from controlbo.web.replies import Conflict, Reply
from controlbo.web.room import TheRoom
from controlbo.web.verdicts import verdict_json
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.records import whole

router = APIRouter()


async def _control(room: TheRoom) -> RunControl:
    if room.control is None:
        raise HTTPException(403, "This server was not started to drive, so it touches no machine.")
    return room.control


HaltingControl = Annotated[RunControl, Depends(_control)]  # any operator may stop or pause


async def _driving_control(request: Request, control: HaltingControl) -> RunControl:
    if request.scope["role"] != "driver":
        raise HTTPException(
            403,
            "This link can record, pause and stop, but not start, fire or move. "
            "Open the operators' link that this server printed.",
        )
    return control


Control = Annotated[RunControl, Depends(_driving_control)]


@router.get("/run")
def run(room: TheRoom) -> Reply:
    """The phase of the server's run, and its trial. Null without --drive."""
    return Reply(room.control and room.control.state())


@router.post("/run/start")
def start(control: Control, body: bodies.Run | None = None) -> Reply:
    """Takes the machine, recovers open shots, goes back from a violation, and proposes. It fires nothing."""
    control.start(**(body.model_dump(exclude_defaults=True) if body else {}))
    control.require_started()
    return Reply(control.state())


@router.post("/trials/{id}/fire")
def fire(room: TheRoom, control: Control, id: int, body: bodies.Fire | None = None) -> Reply:
    """Fires the proposal that waits, once. Gives the trial when it has ended, or after 10 s as it stands."""
    body, campaign = body or bodies.Fire(), room.current()
    control.require_waiting(trial := campaign.trial(id))
    setting = campaign.edited(trial, body.parameters)
    verdict = campaign.judge(trial, setting)
    overridden = body.override.as_verdict() if body.override else None
    if not verdict.allows(overridden):
        status = 400 if setting != trial.parameters and not verdict.overridable else 409
        return Reply({"detail": _refusal(id, verdict, overridden), "verdict": verdict_json(verdict)}, status)
    ended = control.fire(trial, setting, body.shots, overridden)
    if not verdict.passed:
        warn(f"The risk of trial {id} was overridden: {verdict}.")
    if ended:
        return Reply(whole(ended))
    edits = (one for one in campaign.planner.log.all()[id:] if one.prediction.get("edited_from") == id)
    if (now := next(edits, campaign.trial(id))).state == "abandoned":
        raise Conflict(f"Trial {now.id} was not fired: {now.reason}.")
    return Reply(whole(now))


def _refusal(trial: int, verdict: Verdict, overridden: Verdict | None) -> str:
    said = f"Trial {trial} was not fired: {verdict}."
    if not verdict.overridable:
        return said + " No override covers that." * bool(overridden)
    if overridden:
        return f"{said} That is worse than the verdict that was overridden. Look at it again."
    return f"{said} A person may take that risk, by sending this `verdict` as `override`."


@router.post("/run/pause")
def pause(control: HaltingControl) -> Reply:
    """The shot under way is finished, and the next one waits for `fire`."""
    control.pause()
    return Reply(control.state())


@router.post("/run/stop")
def stop(control: HaltingControl) -> Reply:
    """A shot under way is finished, a move ends at its step, and the machine is let go."""
    control.stop()
    control.await_stop()
    return Reply(control.state())


@router.post("/apply")
def apply(control: Control, body: bodies.Apply) -> Reply:
    """Puts the machine at a setting, in steps that pass the gate. It fires nothing."""
    return Reply(control.apply(body.which, body.context, body.expected))
