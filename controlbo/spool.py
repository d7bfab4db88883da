"""Keeps a real shot's result on disk from the moment that it arrives until the database has it."""

import json
import os
from contextlib import suppress
from pathlib import Path

from adapters.protocols import Setup
from adapters.replies import from_reply, to_reply
from experiments_db.records import Result, Trial


class Spool:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def keep(self, trial: Trial, result: Result) -> str | None:
        """Gives the file, or None if the disk would not take it."""
        try:
            draft, path = self._setup.scratch(trial, "draft"), self._setup.scratch(trial, "json")
            draft.parent.mkdir(exist_ok=True)
            with draft.open("w") as file:
                json.dump(to_reply(result), file)
                file.flush()
                os.fsync(file.fileno())
            return str(draft.replace(path))
        except OSError:
            return None

    def kept(self, trial: Trial) -> Result | None:
        try:
            return from_reply(json.loads(self._setup.scratch(trial, "json").read_text()))
        except (OSError, ValueError):
            return None

    def leftover(self, trial: Trial) -> Path | None:
        """A file that may hold a result which the database lacks."""
        paths = (self._setup.scratch(trial, suffix) for suffix in ("json", "out"))
        return next((path for path in paths if path.is_file() and path.stat().st_size), None)

    def clear(self, trial: Trial) -> None:
        with suppress(OSError):
            pattern = self._setup.scratch(trial, "*")
            for path in pattern.parent.glob(pattern.name):
                path.unlink()
            pattern.parent.rmdir()
