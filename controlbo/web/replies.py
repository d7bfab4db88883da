"""Turns results and errors into HTTP responses. An error is {"detail": message}, in the command's own words."""

import json
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from controlbo.engine.planner import AlreadySettled
from experiments_db.vocabulary.errors import ControlboError, Infeasible, InputError, StoreError


class Conflict(ControlboError):
    """The request does not fit what has happened meanwhile. `facts` go into the answer beside the message."""

    def __init__(self, message: str, **facts: Any) -> None:
        super().__init__(message)
        self.facts = facts


class Reply(JSONResponse):
    """As `--json` prints it: in ASCII, so that any text can be sent."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


def download(content: bytes, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


def refusal(status: int, message: str) -> Reply:
    return Reply({"detail": message}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


async def explain_error(request: Request, error: Exception) -> Reply:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}.")
    if isinstance(error, Infeasible):
        finding = {"infeasible": True, "constraints": error.constraints, "message": str(error)}
        return Reply(finding | {"detail": str(error)}, 409)
    if isinstance(error, Conflict):
        return Reply({"detail": str(error), **error.facts}, 409)
    statuses = ((AlreadySettled, 409), (InputError, 400), (StoreError, 503))
    return refusal(next((status for kind, status in statuses if isinstance(error, kind)), 500), str(error))
