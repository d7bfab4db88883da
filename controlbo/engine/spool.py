"""The files that a shot under way has left in the spool folder, which may hold its result."""

import json
from contextlib import suppress
from pathlib import Path

from adapters.protocols import Setup
from adapters.replies import from_reply
from experiments_db.vocabulary.records import Result, Trial


class Spool:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def kept(self, trial: Trial) -> Result | None:
        """A result as releases without the journal kept it."""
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
