"""Decides, before any route runs, who may do what. A new route under /api is closed until it is listed here."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from controlbo.web.replies import refusal
from controlbo.web.tokens import Tokens

MAX_BODY = 1_000_000  # bytes
MAX_UPLOAD = 200_000_000  # for the routes that end in UPLOAD
UPLOAD = "/upload"
HOW_TO_ALLOW = "If a proxy has that name, whoever starts the server must allow it as a host."
QUESTIONS = ("/api/predict", "/api/what-if", "/api/doubts")  # these are posted, and write nothing
POLICY = {  # keeps a browser to this server's own scripts and styles
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
}


def is_write(scope: Scope) -> bool:
    return scope["method"] not in ("GET", "HEAD") and scope["path"] not in QUESTIONS


def _is_private(scope: Scope) -> bool:
    """The page's own files and the schema say nothing of a campaign."""
    return scope["path"].startswith("/api") or is_write(scope)


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    tokens: Tokens
    names: Collection[str]  # by which the server may be reached, in lower case
    proxies: Collection[str]  # those of them that a proxy may answer to, which need not pass `Host` on
    remote: bool  # whether it listens beyond loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = {"cache-control": "no-store" if scope["path"].startswith("/api") else "no-cache"}
                added = [(name.encode(), value.encode()) for name, value in (POLICY | caching).items()]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._check_address(scope, headers)
            self._check_role(scope, headers)
            limited = await _limited(scope, headers, receive)
        except HTTPException as refused:
            await refusal(refused.status_code, refused.detail)(scope, receive, send_with_policy)
        else:
            await self.app(scope, limited, send_with_policy)

    def _check_address(self, scope: Scope, headers: Headers) -> None:
        """Another site can point its own name at this server, or send a browser here. A tunnel has any port."""
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
            known = "@" not in host and (name in self.names or ipaddress.ip_address(name).is_loopback or self.remote)
        except ValueError:  # a name that is not listed
            known = False
        if not known:
            raise HTTPException(400, f"This server is not known as {host!r:.80}. {HOW_TO_ALLOW}")
        origin = headers.get("origin", f"http://{host}").lower()
        site = re.fullmatch(r"https?://(([^/@]+?)(:\d+)?)", origin)
        if _is_private(scope) and not (site and (site[1] == host or site[2] in self.proxies)):
            came = f"The request came from another site's page, at {origin!r:.80}, and reached this server as {host!r}."
            raise HTTPException(403, f"{came} {HOW_TO_ALLOW}")

    def _check_role(self, scope: Scope, headers: Headers) -> None:
        if not _is_private(scope):
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        role = self.tokens.role_of(token.strip().encode()) if scheme.lower() == "bearer" else None
        if role is None:
            raise HTTPException(401, "This needs a token. Open a link that the server printed.")
        if role == "viewer" and is_write(scope):
            raise HTTPException(403, "A viewer cannot change anything. That takes the operators' link.")
        scope["role"] = role


async def _limited(scope: Scope, headers: Headers, receive: Receive) -> Receive:
    """Counts the bytes as they come. All but an upload is read at once, and left in scope["body"] for the log."""
    upload = scope["path"].endswith(UPLOAD) and is_write(scope)
    limit, count = MAX_UPLOAD if upload else MAX_BODY, 0
    too_large = HTTPException(413, f"This request may have at most {limit:,} bytes.")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large

    async def counted() -> Message:
        nonlocal count
        message = await receive()
        if (count := count + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    if upload:
        return counted
    parts = [await counted()]
    while parts[-1].get("more_body"):
        parts.append(await counted())
    if parts[-1]["type"] == "http.disconnect":
        raise HTTPException(400, "The request broke off.")
    scope["body"] = b"".join(part.get("body", b"") for part in parts)
    waiting = [{"type": "http.request", "body": scope["body"]}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again
