"""The lines that a program prints while its shot runs: samples, and answers to orders."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from operator import itemgetter
from typing import IO, Any

import numpy as np

from adapters.replies import from_reply
from experiments_db.vocabulary.errors import warn
from experiments_db.vocabulary.records import Array, Trace

LONGEST = 2**20  # bytes in such a line


class Samples:
    """Gathers objects such as {"sample": {"time": 0.5, "cells": 1.2}} into traces."""

    def __init__(self) -> None:
        self._signals: dict[str, list[tuple[float, Array]]] = {}
        self._traces: Mapping[str, Trace] | None = None
        self._spoilt = False

    def add(self, printed: Mapping[str, Any]) -> None:
        """A value that makes no sense is left out, and takes no other with it."""
        if not isinstance(sample := printed.get("sample"), dict):
            return
        self._traces = None
        for name in sorted(sample.keys() - {"time"}):
            own = self._signals.setdefault(name, [])
            try:
                time, value = float(sample["time"]), np.asarray(sample[name], float)
                if not math.isfinite(time) or value.ndim > 1 or (own and value.shape != own[0][1].shape):
                    raise ValueError
                if sample[name] is not None or own:  # a gap does not say how many channels there are
                    own.append((time, value))
            except (KeyError, TypeError, ValueError, OverflowError):
                if not self._spoilt and sample[name] is not None:
                    warn(f"A sample of {name!r:.60} is left out: it needs a time and a number, or a profile's list.")
                    self._spoilt = True

    def traces(self) -> Mapping[str, Trace]:
        if self._traces is None:
            ordered = {name: sorted(own, key=itemgetter(0)) for name, own in sorted(self._signals.items()) if own}
            lists = {
                name: dict(zip(("time", "values"), zip(*own, strict=True), strict=True))
                for name, own in ordered.items()
            }
            self._traces = from_reply({"traces": lists}).traces
        return self._traces


class Lines:
    """Follows a file that a program still writes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._inside = False  # a line that is too long
        self.samples = Samples()
        self.answers: list[bool] = []

    def catch_up(self) -> None:
        while line := self._file.readline(LONGEST):
            whole = line.endswith(b"\n")
            if not whole and len(line) < LONGEST:
                self._file.seek(-len(line), 1)
                return
            if whole and not self._inside:
                self._take(line)
            self._inside = not whole

    def _take(self, line: bytes) -> None:
        with suppress(ValueError, RecursionError):  # a program may also print a log
            if isinstance(printed := json.loads(line), dict):
                self.samples.add(printed)
                if isinstance(printed.get("taken"), bool):
                    self.answers.append(printed["taken"])
