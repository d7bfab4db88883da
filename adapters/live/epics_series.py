"""Picks, from the updates of one record, the readings that cannot predate the end of the dwell.

A stamp is compared only with earlier ones of the same record, so it may come from any clock, as with TSE = -2.
"""

import time
from collections.abc import Callable

from adapters.live.readings import Reading, Unusable


class Series:
    """The first update after the dwell is never used, since its scan, exposure or average may have begun before."""

    def __init__(self, at_start: Reading, patience: float, require_usable: Callable[[Reading], object]) -> None:
        """`patience` is the seconds to wait for each reading."""
        self._last = at_start
        self._patience = patience
        self._require_usable = require_usable
        self._deadline = time.monotonic() + patience
        self._updated = False
        self._fresh: Reading | None = None
        self._rejected: Unusable | None = None  # the latest update, if it could not be used
        self.trouble: str | None = None  # why the series has ended early

    @property
    def waiting(self) -> bool:
        return self._fresh is None and self.trouble is None

    def offer(self, reading: Reading, asked_at: float) -> None:
        """Takes what the record held at some time after `asked_at`, on the monotonic clock."""
        if reading.later_than(self._last) and reading.stamp != self._last.stamp:
            self._last = reading
            self._update(reading)
        if self.waiting and asked_at >= self._deadline:
            self.trouble = self._why_none(reading)

    def take(self) -> Reading | None:
        """Gives the latest fresh reading, once, and starts to wait for the next."""
        reading = None if self.trouble else self._fresh
        self._fresh = None
        self._deadline = time.monotonic() + self._patience
        return reading

    def _update(self, reading: Reading) -> None:
        if not self._updated:
            self._updated = True
            self._deadline = time.monotonic() + self._patience
            return
        try:
            self._require_usable(reading)
        except Unusable as error:
            self._rejected = error
        else:
            self._rejected = None
            self._fresh = reading

    def _why_none(self, reading: Reading) -> str:
        try:
            reading.valid()
        except Unusable as error:
            return str(error)
        if self._rejected:
            return str(self._rejected)
        return (
            f"{reading.name} got no newer time stamp within {self._patience:g} s, so its value may predate the "
            "setting. Name a record that keeps processing, or raise `settle`"
        )
