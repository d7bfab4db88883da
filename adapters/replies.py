"""The JSON form of a result, which programs print."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments_db.queries.exports import plain_trace
from experiments_db.vocabulary.entries import with_errors
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.records import Array, Result, Trace

_KEYS = ("outcomes", "measured", "at_least", "traces", "failed", "sem")
_NEEDS_LISTS = "it needs a list of times, and as many values"


def is_reply(value: object) -> bool:
    return isinstance(value, Mapping) and (isinstance(value.get("outcomes"), Mapping) or bool(value.get("failed")))


def to_reply(result: Result) -> dict[str, Any]:
    traces = {name: plain_trace(trace) for name, trace in result.traces.items()}
    reply = dict(zip(_KEYS, (result.outcomes, result.measured, result.at_least, traces, result.failed), strict=False))
    return {key: value for key, value in reply.items() if value or key == "outcomes"}


def from_reply(reply: Mapping[str, Any]) -> Result:
    """A malformed part is left out with a warning, so that it does not take the rest of the shot with it."""
    for key in reply.keys() - set(_KEYS):
        _leave_out(repr(key), f"the keys of a result are {', '.join(_KEYS)}")
    outcomes, measured, signals = (_table(reply, key) for key in ("outcomes", "measured", "traces"))
    outcomes = with_errors(outcomes, _table(reply, "sem"))
    marks = reply.get("at_least") or []
    if isinstance(marks, Mapping):
        marks = [name for name, marked in marks.items() if marked]
    marks = [str(name) for name in (marks if isinstance(marks, list | tuple) else [marks])]
    shared_time = None if isinstance(signals.get("time"), Mapping) else signals.pop("time", None)
    traces = {}
    checked: dict[int, tuple[Any, Array]] = {}  # times as given and as checked, once for all signals that share them
    for name, signal in signals.items():
        own = signal if isinstance(signal, Mapping) else {"time": shared_time, "values": signal}
        try:
            time = own.get("time")
            if id(time) not in checked:
                checked[id(time)] = time, _checked_times(time)
            traces[name] = _checked_trace(checked[id(time)][1], own.get("values"))
        except (ValueError, TypeError, OverflowError) as error:
            _leave_out(f"the trace {name}", str(error))
        except MemoryError:
            _leave_out(f"the trace {name}", "there was not enough memory")
    return Result(outcomes, measured, marks, traces, _text(reply["failed"]) if reply.get("failed") else None)


def _checked_times(given: Any) -> Array:
    time = np.asarray(given, dtype=float)
    if time.ndim != 1 or not len(time):
        raise ValueError(_NEEDS_LISTS)
    if not (np.isfinite(time[[0, -1]]).all() and (time[1:] >= time[:-1]).all()):
        raise ValueError("its times must be finite and rising")
    return time


def _checked_trace(time: Array, given: Any) -> Trace:
    """Gives a trace with an array of numbers as it came: in its own precision, and without a copy."""
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        values = np.asarray(given, dtype=float)
    if values.ndim not in (1, 2) or len(time) != len(values) or not values.size:
        raise ValueError(_NEEDS_LISTS)
    return Trace(time, values)


def _text(value: object) -> str:
    """Text that any database can hold."""
    return str(value).encode(errors="replace").decode().replace("\0", "?")


def _table(reply: Mapping[str, Any], key: str) -> dict[str, Any]:
    table = reply.get(key)
    if table is not None and not isinstance(table, Mapping):
        _leave_out(key, "it must map names to values")
    items = table.items() if isinstance(table, Mapping) else ()
    return {_text(name): _text(value) if isinstance(value, str) else value for name, value in items}


def _leave_out(part: str, why: str) -> None:
    warn(f"The result was kept without {part}: {why}.")
