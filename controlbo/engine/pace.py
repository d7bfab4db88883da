"""How many shots a run fires, and when."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from numbers import Real

from controlbo.engine.operators import Operator
from experiments_db.vocabulary.entries import checked_count
from experiments_db.vocabulary.errors import InputError

UNITS = {"ms": 1e-3, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86_400}  # s
LONGEST = 366 * UNITS["d"]
_PART = re.compile(rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join(UNITS)})")


@dataclass(frozen=True)
class Pace:
    shots: int | None
    every: float = 0  # s, from the start of one turn to that of the next
    duration: float = math.inf  # s, after which no turn starts

    @classmethod
    def checked(cls, shots: int | None, every: object = None, duration: object = None) -> "Pace":
        if shots is None and duration is None:
            raise InputError("Say how long to run, with `shots=` or `duration=`.")
        return cls(
            None if shots is None else checked_count("shots", shots, least=0),
            0 if every is None else _seconds("`every=`", every),
            math.inf if duration is None else _seconds("`duration=`", duration),
        )

    def turns(self, operator: Operator) -> Iterator[int]:
        """Waits for each turn. One that is late starts at once, and no later one makes up for it."""
        due = time.monotonic()
        end = due + self.duration
        for turn in count() if self.shots is None else range(self.shots):
            if (due := max(due, time.monotonic())) >= end:
                return
            with operator.during("idle"):
                time.sleep(max(due - time.monotonic(), 0))
            yield turn
            due += self.every


def _seconds(name: str, given: object) -> float:
    """Of a number of seconds, or of a text such as "5s" or "1h 30min"."""
    seconds = math.nan
    if isinstance(given, str) and len(given) < 40 and not _PART.sub("", given).strip():
        seconds = sum(float(number) * UNITS[unit] for number, unit in _PART.findall(given))
    elif isinstance(given, Real) and not isinstance(given, bool):
        seconds = float(given)
    if not 0 < seconds <= LONGEST:
        raise InputError(
            f"{name} must be a time with its unit, such as 5s, 10min or 8h, of up to a year, and not {given!r:.40}."
        )
    return seconds
