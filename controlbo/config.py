"""Reads a campaign file, words its mistakes, and writes a working point into it."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from controlbo.descriptors import with_descriptors
from controlbo.files import write_whole
from controlbo.kinds import kind_of, with_defaults
from controlbo.spec import Config
from experiments_db.vocabulary.errors import InputError, sentence

MAX_BYTES = 1_000_000


def load_config(path: Path) -> Config:
    return parse_config(path, read_config(path))


def changed_identity(old: Config, new: Config, driving: bool) -> list[str]:
    """Lists the changes that an open campaign cannot follow. While `driving`, the adapter's making must stay too."""
    changed = [key for key in ("name", "database") if getattr(new, key) != getattr(old, key)]
    if driving and repr(new) != repr(old):
        tables = ("parameters", "context", "outcomes")
        changed += [key for key in tables if getattr(new, key).keys() != getattr(old, key).keys()]
        changed += ["adapter"] * (repr(new.adapter) != repr(old.adapter))
        changed += ["pool to replay"] * (old.adapter.kind == "replay")
    return changed


def write_start(path: Path, start: Mapping[str, Any]) -> None:
    """Gives each parameter a `start`, unless the file would then be wrong. It keeps its comments and its layout."""
    changes = {("parameters", name, "start"): value for name, value in start.items()}
    edit_config(path, changes, "The machine's setting cannot be the start")


def edit_config(path: Path, changes: Mapping[tuple[str, str, str], Any], refusal: str) -> None:
    """Sets keys by table and name, or with None removes them."""
    import tomlkit

    document: Any = tomlkit.parse(read_config(path))
    for (table, name, key), value in changes.items():
        if value is None:
            document[table][name].pop(key, None)
        else:  # a knot has no table of its own at first
            document.setdefault(table, tomlkit.table()).setdefault(name, tomlkit.inline_table())[key] = value
    try:
        parse_config(path, text := tomlkit.dumps(document))
    except InputError as error:
        raise InputError(f"{refusal}, so nothing was changed. {error}") from None
    mode = path.stat().st_mode  # the file may hold a password
    write_whole(path.resolve(), text.encode(), mode)


def read_config(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: a campaign file may have at most {MAX_BYTES:,} bytes. Is this a data file?")
        return re.sub("\r\n?", "\n", _decode(data))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `controlbo init` writes a campaign file.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def parse_config(path: Path, text: str) -> Config:
    return checked_config(parse_table(path, text), str(path), path.resolve().parent)


def parse_table(path: Path, text: str) -> dict[str, Any]:
    """Gives a campaign file's tables, with the name and the database that it has by default."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        pasted = re.search("[\u00a0\u201c\u201d]", text)
        hint = " It holds no-break spaces or curly quotes, as pasted text often does: type them anew." * bool(pasted)
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
    return {"name": path.stem, "database": str(path.resolve().with_name(f"{path.stem}.db"))} | table


def checked_config(table: dict[str, Any], place: str, folder: Path) -> Config:
    """Checks a declaration, from a file or from Python. Its `place` starts each complaint."""
    try:
        config = Config.model_validate(with_defaults(with_descriptors(table, folder)))
        kind_of(config)
    except ValidationError as error:
        raise InputError(f"{place}: {_wording(error.errors()[0])}") from None
    except ValueError as error:
        raise InputError(f"{place}: {sentence(str(error))}") from None
    return config


def _decode(data: bytes) -> str:
    """TOML is UTF-8. Editors on Windows add a byte order mark, and with one UTF-16 is as certain."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"line {line} is not UTF-8. Open the file in an editor, and save it as UTF-8") from None


def _wording(error: ErrorDetails) -> str:
    place = [str(part) for part in error["loc"] if isinstance(part, str)]
    if place[:1] == ["adapter"]:
        del place[1:2]  # the tag of the union
    kind, context, given = error["type"], error.get("ctx", {}), error["input"]
    if kind == "value_error":
        cause = str(context["error"])
        if cause.startswith("unknown key") and not place:
            cause = cause.replace(". ", " at the top level. ", 1)
        table = f"[{'.'.join(place)}]: " if place else ""
        return table + sentence(cause)
    *tables, key = place or [""]
    where = f"[{'.'.join(tables)}] {key}" if tables else key
    if kind == "missing":
        return f"{where} is missing."
    expected = (
        "should be a table" if kind.startswith(("model_", "dict_", "union_")) else error["msg"].removeprefix("Input ")
    ).partition(" after validation")[0]
    return f"{where}: {expected}" + ("." if key == "database" else f", not {given!r:.60}.")
