"""Reads shots from an MDSplus server."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments_db.errors import ControlboError, InputError, listing
from experiments_db.extras import needs_extra
from experiments_db.problem import Recorded
from experiments_db.readers import limits
from experiments_db.readers.shots import Shot, in_seconds

SCHEME = "mdsplus://"
_SPAN = r"[0-9]{1,10}(?:-[0-9]{1,10})?"
_ADDRESS = re.compile(rf"{SCHEME}((?:[\w.-]+@)?[\w.-]+(?::[0-9]{{1,5}})?)/(\w+)/({_SPAN}(?:,{_SPAN})*)")


def read_mdsplus(address: str, recorded: Recorded, notes: list[str]) -> Iterator[Shot]:
    if not (parts := _ADDRESS.fullmatch(address)):
        raise InputError(f"write the address as {SCHEME}host:port/tree/shots, with shots such as 1001-1020,1025.")
    if not recorded.signals:
        raise InputError("name what to fetch in [recorded], as in signals = { ip = '\\ip' }.")
    server, tree, numbers = parts[1], parts[2], _numbers(parts[3])
    with needs_extra("mdsplus", "MDSplus"):
        import mdsthin
        from mdsthin import exceptions
    absent, place = [], "the server"
    try:
        with mdsthin.Connection(server) as connection:
            for number in numbers:
                place = f"shot {number}"
                try:
                    connection.openTree(tree, number)
                except (exceptions.TreeFOPENR, exceptions.TreeFILE_NOT_FOUND):
                    absent.append(number)
                    continue  # the last shot's tree is still open, and `get` would answer from it
                shot = Shot(number)
                for name, expression in recorded.signals.items():
                    place = f"shot {number}, {name}"
                    try:
                        _fetch(connection, shot, name, expression, recorded)
                    except (exceptions.TreeNNF, exceptions.TreeNODATA):
                        continue
                if shot.scalars or shot.traces:
                    yield shot
                else:
                    absent.append(number)
    except exceptions.MdsException as error:
        raise InputError(f"{place}: {error}. Nothing was imported.") from None
    except OSError as error:
        raise ControlboError(f"{address}: the connection failed at {place} ({error}). Nothing was imported.") from None
    if absent:
        notes.append(f"Not on the server, or without any of the signals: shot {listing(absent)}.")


def _numbers(text: str) -> list[int]:
    spans = [range(int(ends[0]), int(ends[-1]) + 1) for ends in (span.split("-") for span in text.split(","))]
    limits.within(sum(map(len, spans)), limits.SERVER_SHOTS, "shots in one address")
    if not all(span and span[0] for span in spans):  # to MDSplus, 0 is whichever shot is the latest
        raise InputError("shots count from 1, and a range goes from its lower number to its higher.")
    return sorted({number for span in spans for number in span})


def _fetch(connection: Any, shot: Shot, name: str, expression: str, recorded: Recorded) -> None:
    if (data := connection.get(expression).data()) is None:
        return
    values = np.asarray(data)
    limits.within(values.size, limits.SHOT_VALUES, "values in one shot")
    if values.size <= 1:
        shot.add_scalar(name, values)
    else:
        # MDSplus counts dimensions from the fastest, so the first is NumPy's last.
        times = np.asarray(connection.get(f"dim_of({expression})").data())
        shot.add_trace(name, in_seconds(times, recorded, "ms"), values, time_last=True)
