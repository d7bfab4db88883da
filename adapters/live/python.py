"""A user's function or class as the machine, named in the campaign file or by another package's entry point."""

import inspect
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from adapters.live.redaction import redacted
from adapters.live.reported import checked_setting
from adapters.protocols import Setup, Unknown
from adapters.replies import from_reply, is_reply
from adapters.user_code import Reference, describe, load_object, sets_true, source_digest
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Origin, Result, Trace, Trial
from experiments_db.vocabulary.tables import Settings

ENTRY_POINTS = "controlbo.adapters"


def installed_kinds() -> dict[str, str]:
    """The "module:attribute" behind each kind of adapter that other packages add."""
    return {point.name: f"{point.module}:{point.attr}" for point in metadata.entry_points(group=ENTRY_POINTS)}


class PythonSettings(Settings):
    """Your function or class."""

    kind: Literal["python"] = "python"
    target: Reference
    """Its `"module:name"`, from beside the campaign file or installed."""
    options: dict[str, Any] = Field(default={}, exclude=True)
    """The keywords that a class is built with. They may hold a password, so they are not stored with trials."""
    simulated: bool | None = None
    """With `true`, its shots cost nothing and may be repeated, so `simulate` takes it. Never declare a real machine so.
    By default, an attribute `simulated = True` of the target decides.
    """

    def declares_simulated(self, folder: Path) -> bool:
        """Here, or by an attribute `simulated = True` of the target. That is read in its source, since merely
        importing a real machine's module may move it.
        """
        if self.simulated is not None:
            return self.simulated
        return sets_true(self.target, folder, "simulated")

    def fingerprint(self, folder: Path) -> object:
        load_object(self.target, folder)
        return self.target, repr(self.options), source_digest(self.target, folder)

    def build(self, setup: Setup) -> "Python":
        machine = load_object(self.target, setup.folder)
        simulated = self.simulated if self.simulated is not None else getattr(machine, "simulated", None) is True
        if isinstance(machine, type):
            try:
                seeded = simulated and "seed" in inspect.signature(machine).parameters
                machine = machine(**({"seed": setup.seed} if seeded else {}) | self.options)
            except Exception as error:
                raise InputError(f"[adapter]: {self.target} could not start: {describe(error)}") from error
        elif self.options:
            raise InputError(f"[adapter]: options are for a class, and {self.target} is none.")
        if not (callable(getattr(machine, "run", machine)) or _streams(machine)):
            raise InputError(f"[adapter]: {self.target} must be a function, or have a method run(trial).")
        if setup.observed and not hasattr(machine, "observe"):
            raise InputError(f"[adapter]: {self.target} needs a method observe() that gives the context.")
        return Python(machine, simulated, setup, self.options)


class Python:
    """It is `Settable`, `Readable` or `Streaming` only if the user's class has those methods."""

    def __init__(self, machine: Any, simulated: bool, setup: Setup, options: Mapping[str, Any]) -> None:
        self._options = options
        self._machine = machine
        self._setup = setup
        self.origin: Origin = "simulated" if simulated else "measured"
        if callable(getattr(machine, "apply", None)):
            self.apply = self._apply
        if callable(getattr(machine, "setting", None)):
            self.setting = self._setting
        if _streams(machine):
            self.stream = self._stream
            self.orders = [name for name in ("steer", "abort") if callable(getattr(machine, name, None))]

    def observe(self) -> Mapping[str, Any]:
        try:
            return dict(getattr(self._machine, "observe", dict)())
        except Exception as error:
            raise ControlboError(f"observe() failed, so nothing was fired: {describe(error)}") from error

    def run(self, trial: Trial) -> Result:
        if not callable(run := getattr(self._machine, "run", self._machine)):
            return self._stream(trial).result()
        return self._outcome(lambda: _result(run(trial)))

    def _stream(self, trial: Trial) -> "_Stream":
        started = self._outcome(lambda: self._start(trial))
        return _Stream(self._machine, self._outcome, self._reason, started if started.failed else None)

    def _start(self, trial: Trial) -> Result:
        answer = self._machine.start(trial)
        return _result(answer) if is_reply(answer) else Result()

    def _outcome(self, call: Callable[[], Result]) -> Result:
        """Turns what the user's code raises into a failed shot, or one of unknown fate."""
        try:
            return call()
        except (TimeoutError, ConnectionError, SystemExit, subprocess.TimeoutExpired) as error:
            raise Unknown(self._reason(error)) from error
        except Exception as error:
            if isinstance(error, subprocess.CalledProcessError) and error.returncode < 0:  # such as a terminal's Ctrl-C
                raise Unknown(self._reason(error)) from error
            return from_reply({"failed": self._reason(error)})

    def recover(self, trial: Trial) -> Result | None:
        try:
            found = self._machine.recover(trial) if hasattr(self._machine, "recover") else None
        except Exception as error:
            raise Unknown(f"recover() failed: {self._reason(error)}") from error
        return None if found is None else _result(found)

    def close(self) -> None:
        if hasattr(self._machine, "close"):
            self._machine.close()

    def _reason(self, error: BaseException) -> str:
        return redacted(describe(error), self._options)

    def _setting(self) -> dict[str, Any]:
        try:
            reply = self._machine.setting()
        except (Exception, SystemExit) as error:
            raise ControlboError(f"The machine's setting is unknown: setting() failed: {describe(error)}") from error
        return checked_setting(self._setup.problem, reply, "setting()")

    def _apply(self, parameters: Mapping[str, Any]) -> None:
        try:
            answer = self._machine.apply(parameters)
        except (Exception, SystemExit) as error:
            raise ControlboError(f"apply() failed: {describe(error)}") from error
        if isinstance(answer, Mapping) and answer.get("failed"):  # the way in which run() says so
            raise ControlboError(f"apply() failed: {answer['failed']}")


@dataclass
class _Stream:
    machine: Any
    outcome: Callable[[Callable[[], Result]], Result]
    reason: Callable[[BaseException], str]
    failure: Result | None  # of the start

    def read(self, until: float) -> Mapping[str, Trace] | None:
        traces = None if self.failure else self._call("read", until)
        return None if traces is None else from_reply({"traces": dict(traces)}).traces

    def steer(self, trial: Trial) -> bool:
        return _taken(self._call("steer", trial))

    def abort(self) -> bool:
        return _taken(self._call("abort"))

    def result(self) -> Result:
        return self.failure or self.outcome(lambda: _result(self.machine.result()))

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self.machine, method)(*arguments)
        except (Exception, SystemExit) as error:
            raise Unknown(f"{method}() failed: {self.reason(error)}") from error


def _taken(answer: Any) -> bool:
    """A method that returns nothing has done as it was told."""
    return answer is None or (bool(answer) and not (isinstance(answer, Mapping) and answer.get("failed")))


def _streams(machine: object) -> bool:
    return all(callable(getattr(machine, name, None)) for name in ("start", "read", "result"))


def _result(returned: object) -> Result:
    if not isinstance(returned, Mapping):
        return from_reply({"failed": f"run() gave {returned!r:.300}, and not a dict of outcomes"})
    if is_reply(returned):
        return from_reply(returned)
    outcomes = dict(returned)
    parts = {key: outcomes.pop(key) for key in ("measured", "at_least", "traces") if key in outcomes}
    if isinstance(outcomes.get("sem"), Mapping):  # a number is an outcome of that name
        parts["sem"] = outcomes.pop("sem")
    return from_reply(parts | {"outcomes": outcomes})
