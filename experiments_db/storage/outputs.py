"""The one check of a path that a user names for output, so that no result, journal or campaign file is replaced."""

import re
from collections.abc import Iterable
from pathlib import Path

from experiments_db.vocabulary.errors import InputError

_DATABASE = "a database"
_BY_NAME = {
    r".*\.toml": "a campaign file",
    r".*\.journal": "a journal",
    r".*\.\w+-(journal|wal|shm)": "a part of a database",
    r".*\.serve\.log": "the log of a control room",
    r"\..*\.(tokens|lock)": "a file that controlbo keeps",
}
_BY_START = {b"SQLite format 3": _DATABASE, b'{"format":': "a journal"}


def checked_output(path: str | Path, own: Iterable[Path | None] = (), *, database: bool = False) -> Path:
    """Gives the file that a path leads to, if that may be written.

    The `own` files are refused even before they exist, and those of other campaigns by their name or their content.
    With `database`, the output is added to a database, so it may be one.
    """
    try:
        target = Path(path).expanduser().resolve()
        for file in filter(None, own):
            if target in (file.resolve(), Path(f"{file.resolve()}-journal")) or (
                target.exists() and file.exists() and target.samefile(file)
            ):
                raise _refusal(path, "the campaign's own file or database")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: its folder does not exist.")
        if target.exists() and not target.is_file():
            raise InputError(f"{path} is not a plain file. Name a file to write.")
        if (kind := _kind(target)) and not (database and kind == _DATABASE):
            raise _refusal(path, kind)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.") from None
    return target


def _kind(target: Path) -> str | None:
    """Says which of the product's files this is, if any."""
    if target.parent.suffix == ".spool":
        return "among the files of shots under way"
    for pattern, kind in _BY_NAME.items():
        if re.fullmatch(pattern, target.name, re.IGNORECASE):
            return kind
    if not target.exists():
        return None
    with target.open("rb") as file:
        start = file.read(max(map(len, _BY_START)))
    return next((kind for opening, kind in _BY_START.items() if start.startswith(opening)), None)


def _refusal(path: str | Path, kind: str) -> InputError:
    return InputError(f"{path} is {kind}, and will not be overwritten. Name another file.")
