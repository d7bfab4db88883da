"""Takes a file that is the body of a request."""

import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from controlbo.web.notices import collected_warnings
from experiments_db.vocabulary.errors import InputError, warn

RAW_BODY = {"requestBody": {"content": {"application/octet-stream": {}}, "required": True}}


@asynccontextmanager
async def uploaded(request: Request, name: str = "upload") -> AsyncIterator[Path]:
    """Gives the request's body in a folder of its own. An import knows a file again by its `name`."""
    with tempfile.TemporaryDirectory() as folder, collected_warnings() as said:
        path = Path(folder, re.sub(r"[^\w.-]", "_", name)[-60:].lstrip(".") or "upload").resolve()
        try:
            with path.open("wb") as file:
                async for part in request.stream():
                    await run_in_threadpool(file.write, part)
            yield path
        except ClientDisconnect:
            raise InputError("The upload broke off.") from None
        except InputError as error:
            raise type(error)(str(error).replace(str(path), "The file")) from None
    for message in said:
        warn(message.replace(str(path), "The file"))
