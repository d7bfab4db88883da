"""The lines that a program prints while its shot runs: samples, and answers to orders."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from adapters.replies import from_reply
from experiments_db.vocabulary.records import Trace

LONGEST = 2**20  # bytes in such a line


class Samples:
    """Gathers objects such as {"sample": {"time": 0.5, "cells": 1.2}} into traces."""

    def __init__(self) -> None:
        self._signals: dict[str, dict[str, list[Any]]] = {}
        self._traces: Mapping[str, Trace] | None = None

    def add(self, printed: Mapping[str, Any]) -> None:
        if isinstance(sample := printed.get("sample"), dict):
            for name in sample.keys() - {"time"}:
                own = self._signals.setdefault(name, {"time": [], "values": []})
                own["time"].append(sample.get("time"))
                own["values"].append(sample[name])
            self._traces = None

    def traces(self) -> Mapping[str, Trace]:
        if self._traces is None:
            self._traces = from_reply({"traces": dict(sorted(self._signals.items()))}).traces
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
