"""The random tokens. They are kept beside the campaign file, so that open pages outlast a restart."""

import os
import re
import secrets
from pathlib import Path
from typing import Literal, NamedTuple

from controlbo.files import write_whole
from experiments_db.vocabulary.errors import InputError, warn

Role = Literal["driver", "operator", "viewer"]
TOKEN_BYTES = 24
_KEPT = re.compile(rb"operator ([0-9a-f]{48})\nviewer ([0-9a-f]{48})\n(?:driver ([0-9a-f]{48})\n)?")


class LinkTokens(NamedTuple):
    """The tokens in the links that a server prints."""

    operator: str
    viewer: str


class Tokens(NamedTuple):
    """A viewer reads. An operator also records, stops and pauses. A driver also starts, fires and moves."""

    operator: str
    viewer: str
    driver: str

    def role_of(self, token: bytes) -> Role | None:
        roles: dict[Role, str] = {"viewer": self.viewer, "operator": self.operator, "driver": self.driver}
        return next((role for role, own in roles.items() if secrets.compare_digest(token, own.encode())), None)

    def for_links(self, drive: bool) -> LinkTokens:
        """Only a server that drives gives out the driver's token."""
        return LinkTokens(self.driver if drive else self.operator, self.viewer)


def tokens_for(campaign_file: Path, renew: bool) -> Tokens:
    """Reads the campaign's tokens, and makes and stores any that are lacking."""
    path = campaign_file.with_name(f".{campaign_file.stem}.tokens")
    kept: list[str] = []
    if not renew and path.exists():
        kept = _kept(path)
        if not kept:
            warn(f"{path} was damaged, or not yours alone, so there are new tokens. Earlier links no longer work.")
    made = [secrets.token_hex(TOKEN_BYTES) for _ in Tokens._fields[len(kept) :]]
    tokens = Tokens(*kept, *made)
    if made:
        text = "".join(f"{role} {token}\n" for role, token in tokens._asdict().items())
        try:
            write_whole(path, text.encode(), mode=0o600)
        except InputError as error:
            warn(f"{error} New links last only until the server stops.")
    return tokens


def _kept(path: Path) -> list[str]:
    """The stored tokens, in the order of `Tokens`. Those that someone else could have read or chosen are left out."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            found = _KEPT.fullmatch(file.read(1000))
    except OSError:
        return []
    private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    tokens = [token.decode() for token in found.groups() if token] if found and private else []
    return tokens if len(set(tokens)) == len(tokens) else []
