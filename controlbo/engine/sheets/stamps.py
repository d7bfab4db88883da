"""The stamp in a sheet's last column, by which it knows its campaign and its batch."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from experiments_db.storage.trial_cache import proposed_at
from experiments_db.storage.trials import TrialLog
from experiments_db.vocabulary.cells import shown
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trial

_WRITTEN = re.compile(r"(?P<campaign>.*?)\s*/(?P<newest>\d{1,9})/(?P<origin>[a-p]{8})(?P<batch>[a-p]{4})", re.I | re.S)


class Stamp(NamedTuple):
    """Only letters and digits count, so that it survives any encoding."""

    newest: int  # the campaign's last trial when the sheet was written
    origin: str  # a digest of when that trial was proposed, which a copy or a restored database keeps
    batch: str  # a digest of the sheet's trials

    def __str__(self) -> str:
        return f"{self.newest}/{self.origin}{self.batch}"


def stamp_text(log: TrialLog, trials: Sequence[Trial]) -> str:
    """Gives the stamp of a sheet that is written now. The campaign's name is in it only for people."""
    newest = len(log.all())
    stamp = Stamp(newest, _origin(log, newest), _letters([trial.id for trial in trials], 4))
    return f"{log.campaign}/{stamp}"


def checked_stamp(log: TrialLog, cell: object) -> Stamp:
    """Reads a stamp, and refuses one that this campaign did not write."""
    if not (found := _WRITTEN.fullmatch(str(cell))):
        raise InputError(f"{shown(cell)} is not what `ask` wrote there. Put it back, or empty the cell.")
    stamp = Stamp(int(found["newest"]), found["origin"].lower(), found["batch"].lower())
    if stamp.origin != _origin(log, stamp.newest):
        whose = f"the campaign {shown(found['campaign'])}"
        where = " in another database, or before a fresh start" if found["campaign"] == log.campaign else ""
        raise InputError(
            f"this sheet was written by {whose}{where}, so its trials are not those of this one. Give it to that "
            "campaign. To learn from its results here, `import` it."
        )
    return stamp


def _origin(log: TrialLog, number: int) -> str:
    with log.reading() as connection:
        when = proposed_at(connection, log.campaign, number)
    return _letters(when.isoformat(), 8) if when else ""


def _letters(value: object, count: int) -> str:
    """Digits would be counted up when a cell is dragged down."""
    digest = hashlib.sha256(str(value).encode()).digest()
    return "".join(chr(ord("a") + byte % 16) for byte in digest[:count])
