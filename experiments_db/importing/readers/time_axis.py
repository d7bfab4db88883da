"""Finds which of a signal's coordinates is time, and in what unit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from experiments_db.importing.readers.chunks import Chunk
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import declared_headers, split_unit
from experiments_db.vocabulary.outcomes import SECONDS
from experiments_db.vocabulary.problem import Problem, Recorded
from experiments_db.vocabulary.records import Array, Batch

USUAL_UNIT = "ms"  # of DIII-D, whose layouts these are
LARGEST_RADIUS = 10  # m; no shot is over within as many ms
EDGE = (0.9, 1.3)  # where a normalised radius ends: fits run a little past the plasma's edge
TOO_SHORT = 30  # times shorter than declared: nearer to a thousandth of that length than to all of it
TOO_LONG = 100  # times the ceiling

_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millisec(ond)?s?",
    "us": "[uμ](s|secs?)|microsec(ond)?s?",
    "ns": "ns|nsecs?|nanosec(ond)?s?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "days?",
}


class UnclearTime(InputError):
    """Nothing tells a signal's times, though the other signals of its shot can be read."""


@dataclass(frozen=True)
class Axis:
    """One coordinate of a signal."""

    values: Array
    label: str = ""  # its unit, as the source spells it

    @property
    def unit(self) -> str | None:
        return time_unit(self.label)


def time_unit(label: str) -> str | None:
    """The key of SECONDS for a label such as "msec", "Time (s)" or "hours since 2020", or None for any other."""
    word = re.sub(r"^time|\ssince\s.*|[\s()\[\].]", "", label.strip().casefold())
    return next((unit for unit, spelling in _SPELLINGS.items() if re.fullmatch(spelling, word)), None)


def column_time_unit(chunk: Chunk, header: str) -> str | None:
    """Gives the unit of time that a table states for a column, in its header or under it."""
    under = dict(zip(chunk.headers, chunk.units, strict=False)).get(header, "")
    return time_unit(split_unit(header)[1]) or time_unit(under) or time_unit(re.sub(r"(?i)^t(ime)?[\s_]*", "", header))


def stated_unit(recorded: Recorded) -> str | None:
    return recorded.time_unit if "time_unit" in recorded.model_fields_set else None


def in_seconds(axis: Axis, recorded: Recorded, usual_unit: str = USUAL_UNIT) -> Array:
    """The campaign's unit holds if it states one, then the axis's own, and then the format's `usual_unit`."""
    if axis.values.dtype.kind not in "iuf":
        raise InputError("its times are not numbers.")
    unit = stated_unit(recorded) or axis.unit
    if unit is None and axis.label:
        raise UnclearTime(f"the times are in {axis.label!r:.40}. State their unit in [recorded] time_unit.")
    return axis.values.astype(float).ravel() / SECONDS[unit or usual_unit]


class FileClock:
    """Converts the times of one source in a format whose usual unit is ms, and keeps what it had to assume."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._latest = 0.0  # s, among the times without a unit

    def seconds(self, axis: Axis) -> Array:
        seconds = in_seconds(axis, self._problem.recorded)
        if not (axis.unit or stated_unit(self._problem.recorded)):
            self._latest = max(self._latest, float(np.abs(seconds[np.isfinite(seconds)]).max(initial=0)))
        return seconds

    def assumptions(self) -> list[str]:
        """Gives a note on the unit that was assumed, or refuses one that the campaign contradicts."""
        if not self._latest:
            return []
        for what, seconds in _declared_times(self._problem).items():
            if self._latest * TOO_SHORT < seconds:
                raise InputError(
                    f"its times have no unit. In {USUAL_UNIT} they would end at {self._latest:g} s, but {what} is "
                    f'{seconds:g} s. Give [recorded] time_unit, as "s", or as "{USUAL_UNIT}" if that is right.'
                )
        return [f"Its times have no unit, so {USUAL_UNIT} was assumed. State another in [recorded] time_unit."]


def _declared_times(problem: Problem) -> dict[str, float]:
    """Gives the seconds that the outcomes expect a shot to last, by their description."""
    times = {}
    for name, outcome in problem.outcomes.items():
        if outcome.window:
            times[f"the end of the window of {name}"] = outcome.window.end or outcome.window.start
        elif outcome.ceiling and (outcome.event or outcome.unit in SECONDS):
            times[f"the ceiling of {name}"] = outcome.ceiling / outcome.per_second
    return times


def refusing_long_traces(batches: Iterable[Batch], problem: Problem) -> Iterator[Batch]:
    """Refuses milliseconds that were taken for seconds. Times are converted once, and cannot be put right later."""
    timed = {name: o for name, o in problem.outcomes.items() if o.event and not stated_unit(problem.recorded)}
    for batch in batches:
        signals = list(dict.fromkeys(name for own in batch.traces for name in own))
        declared = declared_headers(problem, signals) if timed and signals else {}
        for name, outcome in timed.items():
            if outcome.ceiling and (signal := declared.get(outcome.signal or "")):
                longest = max(np.ptp(own[signal].time) for own in batch.traces if signal in own)
                if longest * outcome.per_second > TOO_LONG * outcome.ceiling:
                    raise InputError(
                        f"its traces last {longest:g} s, but the ceiling of {name} is {outcome.ceiling:g}. "
                        'Give [recorded] time_unit, as "ms", or as "s" if that is right.'
                    )
        yield batch


def find_time(axes: Sequence[Axis], recorded: Recorded) -> int:
    """Which of the axes is time. Each sign of it narrows the choice, unless no axis that is left shows it."""
    fine = SECONDS[stated_unit(recorded) or USUAL_UNIT] >= SECONDS["ms"]
    signs: list[Callable[[Axis], bool]] = [
        lambda axis: axis.unit is not None,
        lambda axis: not axis.label,
        lambda axis: axis.values.dtype.kind in "iuf" and np.squeeze(axis.values).ndim <= 1 and axis.values.size > 0,
        lambda axis: fine and not _is_place(axis.values, LARGEST_RADIUS),
        lambda axis: not _is_place(axis.values, 0),
    ]
    left = list(range(len(axes)))
    for sign in signs:
        left = [i for i in left if sign(axes[i])] or left
    unlabelled = len(axes) > 1 and not any(axis.label for axis in axes)
    if len(left) > 1 or (unlabelled and _is_place(axes[left[0]].values, 0)):
        raise UnclearTime("neither units nor values tell which axis is time. Give that axis a unit.")
    return left[0]


def _is_place(values: Array, radius: float) -> bool:
    """Whether these look like channel numbers, a normalised radius, or lengths below `radius`."""
    if values.dtype.kind not in "iuf" or not (values := values[np.isfinite(values)]).size:
        return True
    counts = values[0] in (0, 1) and (np.diff(values) == 1).all()
    normalised = 0 <= values.min() <= 0.1 and EDGE[0] <= values.max() <= EDGE[1]
    return bool(counts or normalised or np.abs(values).max() < radius)
