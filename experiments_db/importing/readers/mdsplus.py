"""Reads shots from an MDSplus server."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from experiments_db.importing.readers import limits
from experiments_db.importing.readers.shots import ABSENT_POINT, BY_VALUES, Shot, SignalNotes, is_placeholder
from experiments_db.importing.readers.time_axis import Axis, FileClock, UnclearTime, find_time, stated_unit
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.extras import needs_extra
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

SCHEME = "mdsplus://"
_SPAN = r"[0-9]{1,10}(?:-[0-9]{1,10})?"
_ADDRESS = re.compile(rf"{SCHEME}((?:[\w.-]+@)?[\w.-]+(?::[0-9]{{1,5}})?)/(\w+)/({_SPAN}(?:,{_SPAN})*)")
_TREE = re.compile(r"\\(\w+)::")  # as in \efit01::betan
_PTDATA = re.compile(r"\s*ptdata\w*\s*\(", re.IGNORECASE)


def read_mdsplus(address: str, problem: Problem, notes: list[str]) -> Iterator[Shot]:
    if not (parts := _ADDRESS.fullmatch(address)):
        raise InputError(f"write the address as {SCHEME}host:port/tree/shots, with shots such as 1001-1020,1025.")
    if not problem.recorded.signals:
        raise InputError("name what to fetch in [recorded], as in signals = { ip = '\\ip' }.")
    server, tree, numbers = parts[1], parts[2], _numbers(parts[3])
    with needs_extra("mdsplus", "MDSplus"):
        import mdsthin
        from mdsthin import exceptions
    absent, place = [], "the server"
    try:
        with mdsthin.Connection(server) as connection:
            reader = _Reader(connection, problem, exceptions)
            for number in numbers:
                place = f"shot {number}"
                shot = reader.shot(tree, number)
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
    notes += reader.notes.lines() + reader.clock.assumptions()


def _numbers(text: str) -> list[int]:
    spans = [range(int(ends[0]), int(ends[-1]) + 1) for ends in (span.split("-") for span in text.split(","))]
    limits.within(sum(map(len, spans)), limits.SERVER_SHOTS, "shots in one address")
    if not all(span and span[0] for span in spans):  # to MDSplus, 0 is whichever shot is the latest
        raise InputError("shots count from 1, and a range goes from its lower number to its higher.")
    return sorted({number for span in spans for number in span})


def _is_index(axis: Array, stated: str | None) -> bool:
    """Tells whether an axis without a unit numbers the samples. Only a stated unit makes integers times."""
    if axis.dtype.kind in "iu":
        return not stated or bool((np.diff(axis.ravel()) == 1).all())
    return not stated and np.array_equal(axis, np.arange(axis.size))


class _Reader:
    """Fetches shots over one connection. A signal that cannot be read is missing, and the others are kept."""

    def __init__(self, connection: Any, problem: Problem, exceptions: Any) -> None:
        self._connection, self._recorded, self._errors = connection, problem.recorded, exceptions
        self.clock = FileClock(problem)
        self.notes = SignalNotes()

    def shot(self, tree: str, number: int) -> Shot:
        """Each signal is sought in `tree`, which may hold others as subtrees, and then in any tree that it names."""
        errors, shot = self._errors, Shot(number)
        trees = {tree: list(self._recorded.signals)}
        for name, expression in self._recorded.signals.items():
            for own in {found.lower() for found in _TREE.findall(expression)} - {tree.lower()}:
                trees.setdefault(own, []).append(name)
        answered: set[str] = set()
        faults: dict[str, Exception] = {}
        for own, names in trees.items():
            if not (names := [name for name in names if name not in answered]):
                continue
            try:
                self._connection.openTree(own, number)
            except errors.MdsException as error:
                if not isinstance(error, errors.TreeFOPENR | errors.TreeFILE_NOT_FOUND):
                    faults = dict.fromkeys(names, error) | faults
                continue  # the last tree is still open, and `get` would answer from it
            for name in names:
                try:
                    self._fetch(shot, name)
                    answered.add(name)
                except (errors.TreeNNF, errors.TreeNODATA):
                    continue
                except (errors.TdiSYNTAX, errors.TdiUNBALANCE) as error:
                    raise InputError(f"[recorded] signals: {name}: {error}. Nothing was imported.") from None
                except UnicodeDecodeError as error:
                    raise InputError(
                        f"shot {number}: {name} or its unit is {error.object!r:.60}, and the client reads only ASCII "
                        "text. Leave it out of [recorded] signals, or set its unit with build_with_units(...)."
                    ) from None
                except errors.MdsException as error:
                    faults[name] = error
        for name, fault in faults.items():
            if name not in answered:
                self.notes.add(f"missing, since the server answered {type(fault).__name__}: {fault}.", name, number)
        return shot

    def _fetch(self, shot: Shot, name: str) -> None:
        expression = self._recorded.signals[name]
        if (data := self._connection.get(expression).data()) is None:
            return
        values = np.asarray(data)
        limits.within(values.size, limits.SHOT_VALUES, "values in one shot")
        if is_placeholder(np.atleast_1d(values) if _PTDATA.match(expression) else values):
            self.notes.add(ABSENT_POINT, name, shot.number)
        elif values.size <= 1:
            shot.add_scalar(name, values)
        else:
            try:
                self._add_trace(shot, name, values, [self._axis(expression, i) for i in range(values.ndim)])
            except InputError as error:
                cause = str(error).replace(f"shot {shot.number}: {name}", "it")
                self.notes.add(f"skipped, since {cause}", name, shot.number)

    def _add_trace(self, shot: Shot, name: str, values: Array, axes: list[Axis]) -> None:
        which = find_time(axes, self._recorded)
        time, stated = axes[which], stated_unit(self._recorded)
        if not time.label and _is_index(time.values, stated):
            raise UnclearTime(
                "its axis has no unit and counts the samples, as that of a product or of data(...) does. "
                "Give it times, as in make_signal(\\a * \\b, *, dim_of(\\a))."
            )
        # MDSplus counts dimensions from the fastest, so the first is NumPy's last.
        shot.add_trace(name, self.clock.seconds(time), values, values.ndim - 1 - which)
        if len(axes) > 1 and not any(axis.label for axis in axes):
            self.notes.add(BY_VALUES, name, shot.number)
        if stated and time.unit not in (None, stated):
            remark = f"the server gives the times in {time.unit}, but [recorded] time_unit made them {stated}."
            self.notes.add(remark, name, shot.number)

    def _axis(self, expression: str, dimension: int) -> Axis:
        axis = f"dim_of({expression},{dimension})" if dimension else f"dim_of({expression})"
        try:
            values = np.asarray(self._connection.get(axis).data())
        except self._errors.MdsException:
            if not dimension:
                raise
            return Axis(np.empty(0))  # channels need no coordinate
        # No unit comes as one space. `units` also finds one that is attached deeper in the expression.
        for function in ("units_of", "units"):
            with suppress(self._errors.MdsException):
                label = self._connection.get(f"{function}({axis})").data()
                if isinstance(label, str) and label.strip():
                    return Axis(values, label.strip())
        return Axis(values)
