"""Where a campaign's declaration comes from: a file, which may be edited at any time, or the keywords of Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adapters.user_code import Given
from controlbo.config import checked_config, parse_table, read_config, write_start
from controlbo.spec import Config
from experiments_db.storage.journal import Journal
from experiments_db.storage.store import Store, database_url
from experiments_db.vocabulary.errors import InputError

DEFAULT_NAME = "campaign"


@dataclass(frozen=True)
class InFile:
    path: Path  # absolute, with any link left as it is, so that it can be pointed elsewhere
    file: Path  # where that led when it was opened
    given: Mapping[str, Given] = field(default_factory=dict)  # the objects behind its names, if it was just saved

    @classmethod
    def at(cls, path: Path, given: Mapping[str, Given] = {}) -> "InFile":
        return cls(path.absolute(), path.resolve(), given)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def folder(self) -> Path:
        return self.file.parent

    def read(self) -> str:
        return read_config(self.path)

    def table(self, text: str) -> dict[str, Any]:
        table = parse_table(self.path, text)
        for key in ("method", "adapter") if self.given else ():
            for name, value in table.get(key, {}).items():
                table[key][name] = self.given.get(value, value) if isinstance(value, str) else value
        return table

    def config(self, text: str) -> Config:
        return checked_config(self.table(text), str(self), self.folder)

    def store(self, config: Config) -> Store:
        try:
            return Store(database_url(config.database, self.folder))
        except InputError as error:
            raise InputError(f"{self}: {error}") from None

    def journal(self, config: Config) -> Journal | None:
        return Journal.beside(self.file, config.name)

    def write_start(self, start: Mapping[str, Any]) -> None:
        write_start(self.path, start)


@dataclass(frozen=True)
class InPython:
    tables: Mapping[str, Any]  # as in a file. The database is empty for a campaign in memory
    folder: Path
    file: None = None

    @classmethod
    def of(cls, tables: Mapping[str, Any]) -> "InPython":
        """By default the campaign is named after its database, as a campaign file and its database are."""
        database = tables.get("database", "")
        name = DEFAULT_NAME
        if database and isinstance(database, str):
            url = database_url(database, Path.cwd())
            if url.get_backend_name() == "sqlite":
                file = Path(url.database or "")
                saved_unnamed = Journal.named_after(file, DEFAULT_NAME).path.exists()
                name = DEFAULT_NAME if saved_unnamed else file.stem
            elif "name" not in tables:
                raise InputError("A server's database may hold many campaigns, so give this one a `name`.")
        return cls({"name": name, "database": database, **tables}, Path.cwd())

    def __str__(self) -> str:
        return "The declaration"

    def read(self) -> str:
        return ""

    def table(self, text: str) -> dict[str, Any]:
        return dict(self.tables)

    def config(self, text: str) -> Config:
        return checked_config(self.table(text), str(self), self.folder)

    def store(self, config: Config) -> Store:
        return Store(database_url(config.database, self.folder)) if config.database else Store.in_memory()

    def journal(self, config: Config) -> Journal | None:
        """It lies beside a SQLite database, or else in the working folder."""
        if not config.database:
            return None
        url = database_url(config.database, self.folder)
        on_disk = url.get_backend_name() == "sqlite"
        return Journal.named_after(Path(url.database or "") if on_disk else self.folder / DEFAULT_NAME, config.name)

    def write_start(self, start: Mapping[str, Any]) -> None:
        raise InputError(f"The machine is at {dict(start)}. Declare that as each parameter's `start`, or `save` first.")


Declaration = InFile | InPython
