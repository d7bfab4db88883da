"""Writes a campaign as a campaign file, with its database and its journal."""

import os
from contextlib import ExitStack, closing
from copy import copy
from pathlib import Path
from typing import Any

from tomlkit.exceptions import ConvertError

from adapters.user_code import Given, load_object
from controlbo.declaration import InFile
from controlbo.descriptors import as_rows, described
from controlbo.drafting.toml_text import document
from controlbo.files import write_new
from experiments_db.storage.copying import copy_rows
from experiments_db.storage.journal import Journal
from experiments_db.storage.store import Store, database_url
from experiments_db.storage.trials import TrialLog
from experiments_db.vocabulary.errors import InputError, warn


def save(table: dict[str, Any], folder: Path, store: Store, log: TrialLog, path: Path) -> InFile:
    """Writes all or nothing, and replaces no file. A campaign that has a database keeps it.

    The paths in `table` count from `folder`.
    """
    path = path.absolute()
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist.")
    if table.get("adapter", {}).get("kind") == "command" and path.parent.resolve() != folder.resolve():
        raise InputError(f"The adapter's programs run in the campaign file's folder, so save it in {folder}.")
    table = {key: copy(value) for key, value in table.items()}
    journal = Journal.named_after(path, log.campaign)
    with ExitStack() as undo:

        def create(target: Path, data: bytes = b"", mode: int = 0o666) -> None:
            if target.exists():
                raise InputError(f"{target} exists, and will not be overwritten. Name another file.")
            write_new(target, data, mode)
            undo.callback(target.unlink)

        if table["database"]:
            table["database"] = _from(path.parent, store.path) if store.path else table["database"]
        else:
            table["database"] = path.with_suffix(".db").name
        method = table.get("method", {})
        if isinstance(candidates := method.get("candidates"), Given):
            create(listed := path.with_suffix(".candidates.csv"), candidates.target.to_csv(index=False).encode())
            method["candidates"] = listed.name
        elif candidates:
            method["candidates"] = _from(path.parent, folder / candidates)
        for place, (key, name, entry) in enumerate(list(described(table)), 1):
            if isinstance(source := entry["descriptors"], str):
                file = folder / source
            else:
                create(
                    file := path.with_suffix(f".descriptors{place}.csv"), as_rows(source).to_csv(index=False).encode()
                )
            table[key][name] = entry | {"descriptors": _from(path.parent, file)}
        given = _objects(table, folder, path)
        may_hold_password = not (store.path or store.in_memory_only) or "options" in table.get("adapter", {})
        try:
            text = document(table)
        except ConvertError as error:
            raise InputError(f"[adapter] options holds what a campaign file cannot: {error}") from None
        create(path, text.encode(), 0o600 if may_hold_password else 0o666)
        if store.in_memory_only:
            create(path.with_suffix(".db"))
            with closing(Store(database_url(table["database"], path.parent))) as target:
                copy_rows(store, target)
        if log.unjournaled is not None:
            create(journal.path)
            log.write_unjournaled(journal)
        elif log.journal and log.journal.path.resolve() != journal.path.resolve():
            _share(log.journal.path, journal.path)
        undo.pop_all()
    return InFile.at(path, given)


def _share(journal: Path, second_name: Path) -> None:
    """Both declarations go on with one database. With a copy of its journal, each would miss the other's shots."""
    try:
        journal.touch()
        second_name.hardlink_to(journal)
    except OSError as error:
        raise InputError(f"Cannot link {second_name} to {journal}: {error.strerror}. Save it beside that.") from None


def _from(folder: Path, target: Path) -> str:
    """Gives a path as a campaign file in `folder` names it. One inside that folder can move with it."""
    return os.fspath(target.relative_to(folder) if target.is_relative_to(folder) else target)


def _objects(table: dict[str, Any], folder: Path, path: Path) -> dict[str, Given]:
    """Gives the objects that the file names, and warns of each that another program could not load by its name."""
    given: dict[str, Given] = {}
    for key in ("method", "adapter"):
        for name, value in table.get(key, {}).items():
            is_code = name in ("kind", "model", "acquisition", "prior", "target", "function") and ":" in str(value)
            if not is_code or (not isinstance(value, Given) and folder == path.parent):
                continue
            own = value if isinstance(value, Given) else Given.of(load_object(value, folder), value)
            while own in given and given[own].target is not own.target:  # as two lambdas have one name
                own = Given.of(own.target, f"{own}_{name}")
            given[own] = own
            table[key][name] = str(own)
            if not _can_be_loaded(own, path.parent):
                warn(f"Only this program knows {own}. Put it into a module, and name that as [{key}] {name} in {path}.")
    return given


def _can_be_loaded(given: Given, folder: Path) -> bool:
    try:
        return not given.startswith("__main__:") and type(load_object(str(given), folder)) is type(given.target)
    except InputError:
        return False
