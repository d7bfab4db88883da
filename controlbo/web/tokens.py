"""The two random tokens. They are kept beside the campaign file, so that open pages outlast a restart."""

import os
import re
import secrets
from pathlib import Path
from typing import Literal, NamedTuple

from controlbo.files import write_whole
from experiments_db.vocabulary.errors import InputError, warn

Role = Literal["operator", "viewer"]
TOKEN_BYTES = 24
_KEPT = re.compile(rb"operator ([0-9a-f]{48})\nviewer (?!\1)([0-9a-f]{48})\n")


class Tokens(NamedTuple):
    operator: str
    viewer: str

    def role_of(self, token: bytes) -> Role | None:
        if secrets.compare_digest(token, self.operator.encode()):
            return "operator"
        return "viewer" if secrets.compare_digest(token, self.viewer.encode()) else None


def tokens_for(campaign_file: Path, renew: bool) -> Tokens:
    path = campaign_file.with_name(f".{campaign_file.stem}.tokens")
    if not renew and path.exists():
        if kept := _kept(path):
            return kept
        warn(f"{path} was damaged, or not yours alone, so there are new tokens. Earlier links no longer work.")
    tokens = Tokens(secrets.token_hex(TOKEN_BYTES), secrets.token_hex(TOKEN_BYTES))
    try:
        write_whole(path, f"operator {tokens.operator}\nviewer {tokens.viewer}\n".encode(), mode=0o600)
    except InputError as error:
        warn(f"{error} The links last only until the server stops.")
    return tokens


def _kept(path: Path) -> Tokens | None:
    """Tokens that someone else could have read or chosen are worth nothing."""
    try:
        with path.open("rb") as file:
            status, found = os.fstat(file.fileno()), _KEPT.fullmatch(file.read(1000))
    except OSError:
        return None
    private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    return Tokens(found[1].decode(), found[2].decode()) if found and private else None
