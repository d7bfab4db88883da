"""A user's program as the machine: JSON in and out, no shell, and a time limit that also ends its children."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import Field

from adapters.live.printed import printed_objects
from adapters.live.redaction import redacted
from adapters.live.reported import checked_setting
from adapters.protocols import NotFired, Setup, Unknown
from adapters.replies import from_reply, is_reply
from experiments_db.vocabulary.errors import ControlboError, InputError, warn
from experiments_db.vocabulary.records import Origin, Result, Trial
from experiments_db.vocabulary.tables import Settings

MAX_OUTPUT = 3 * 10**9  # bytes, which hold traces at their limit with every digit
GRACE = 2.0  # s from SIGTERM to SIGKILL


class CommandSettings(Settings):
    kind: Literal["command"] = "command"
    # Arguments may hold a token, so they are not stored with trials.
    run: list[str] = Field(min_length=1, exclude=True)
    observe: list[str] | None = Field(default=None, min_length=1, exclude=True)
    apply: list[str] | None = Field(default=None, min_length=1, exclude=True)
    setting: list[str] | None = Field(default=None, min_length=1, exclude=True)
    timeout: float = Field(default=3600, gt=0)  # s

    def build(self, setup: Setup) -> "Command":
        try:
            import fcntl  # noqa: F401
        except ImportError:
            raise InputError('[adapter]: kind = "command" needs POSIX file locks (fcntl). Use "python" here.') from None
        for program, *_ in filter(None, (self.run, self.observe, self.apply, self.setting)):
            if not shutil.which(setup.folder / program if "/" in program else program):
                raise InputError(f"[adapter]: there is no program {program!r}, or it is not executable.")
        if setup.observed and not self.observe:
            raise InputError("[adapter] needs `observe`, a program that prints the context as a JSON object.")
        return Command(self, setup)


class Command:
    """The program writes straight to a file and has its own session, so its result outlives a killed driver.

    It is `Settable` or `Readable` only if the file gives that program.
    """

    origin: Origin = "measured"

    def __init__(self, settings: CommandSettings, setup: Setup) -> None:
        self._settings = settings
        self._setup = setup
        if settings.apply:
            self.apply = self._apply
        if settings.setting:
            self.setting = self._setting

    def observe(self) -> dict[str, Any]:
        for path in self._busy():
            raise ControlboError(f"The program of an earlier shot still writes to {path}, so nothing was fired.")
        return self._ask("observe", self._settings.observe) if self._settings.observe else {}

    def run(self, trial: Trial) -> Result | NotFired:
        import fcntl

        paths = self._setup.scratch(trial, "out"), self._setup.scratch(trial, "err")
        with ExitStack() as files:
            try:
                self._setup.spool.mkdir(exist_ok=True)
                output, errors = (files.enter_context(path.open("w+b")) for path in paths)
                # The program inherits the lock, which shows a later driver that it lives.
                fcntl.flock(output, fcntl.LOCK_EX)
                process = self._start(self._settings.run, json.dumps(trial.to_json()).encode() + b"\n", output, errors)
            except (OSError, ValueError) as error:
                return NotFired(f"the program could not start ({error})")
            trouble = self._wait(process, output, errors)
            if result := _result(output):
                if trouble:
                    warn(f"The program {trouble[0]}, but the result that it printed was kept.")
                return result
            what, ended_itself = trouble or (f'printed no {{"outcomes": ...}}, but {_tail(output)!r}', True)
            said = f": {words}" if (words := _tail(errors)) else ""
        kept = [path.with_name(f"trial-{trial.id}{path.suffix}") for path in paths]
        for path, copy in zip(paths, kept, strict=True):
            if path.stat().st_size:
                shutil.copyfile(path, copy)
        reason = redacted(f"the program {what}{said}", self._settings.run)
        if not ended_itself:
            raise Unknown(reason)
        return Result(failed=reason)

    def recover(self, trial: Trial) -> Result | None:
        path = self._setup.scratch(trial, "out")
        if not path.exists():
            return None
        deadline = path.stat().st_mtime + self._settings.timeout
        if _in_use(path):
            warn(f"The program of trial {trial.id} is still running. Waiting for its result.")
        while _in_use(path) and time.time() < deadline:
            time.sleep(0.05)
        with path.open("rb") as output:
            return _result(output)

    def _setting(self) -> dict[str, Any]:
        reply = self._ask("setting", self._settings.setting or [])
        return checked_setting(self._setup.problem, reply, "the setting program")

    def _ask(self, key: str, command: list[str]) -> dict[str, Any]:
        """Runs a program that only reads the machine, and gives the last JSON object that it prints."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                process = self._start(command, b"", output, errors)
            except (OSError, ValueError) as error:
                raise ControlboError(f"The {key} program could not start ({error}), so nothing was fired.") from None
            trouble = self._wait(process, output, errors)
            found = _last(printed_objects(output))
            if trouble or found is None:
                what = trouble[0] if trouble else f"printed no JSON object, but {_tail(output)!r}"
                raise ControlboError(f"The {key} program {what}, so nothing was fired. {_tail(errors)}".strip())
        return found

    def _busy(self) -> list[Path]:
        return list(filter(_in_use, self._setup.spool.glob("*.out")))

    def _start(self, command: list[str], given: bytes, output: IO[bytes], errors: IO[bytes]) -> subprocess.Popen[bytes]:
        with tempfile.TemporaryFile() as source:
            source.write(given)
            source.seek(0)
            return subprocess.Popen(
                command, stdin=source, stdout=output, stderr=errors, cwd=self._setup.folder, start_new_session=True
            )

    def _wait(self, process: subprocess.Popen[bytes], output: IO[bytes], errors: IO[bytes]) -> tuple[str, bool] | None:
        """None if the program ended well. Otherwise what it did, and whether it ended by itself."""
        deadline = time.monotonic() + self._settings.timeout
        try:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    return f"ran past its timeout of {self._settings.timeout:g} s", False
                if max(os.fstat(file.fileno()).st_size for file in (output, errors)) > MAX_OUTPUT:
                    return f"printed more than the limit of {MAX_OUTPUT:,} bytes", False
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        finally:
            if process.poll() is None:
                _end_group(process)
        if process.returncode < 0:
            return f"was ended by signal {-process.returncode}", False
        return (f"exited with status {process.returncode}", True) if process.returncode else None

    def _apply(self, parameters: Mapping[str, Any]) -> None:
        for path in self._busy():
            raise ControlboError(f"the program of an earlier shot still writes to {path}")
        given = json.dumps({"parameters": parameters}).encode() + b"\n"
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                process = self._start(self._settings.apply or [], given, output, errors)
            except (OSError, ValueError) as error:
                raise ControlboError(f"the apply program could not start ({error})") from None
            if trouble := self._wait(process, output, errors):
                raise ControlboError(f"the apply program {trouble[0]}. {_tail(errors)}".strip(". "))
            if (result := _result(output)) and result.failed:
                raise ControlboError(f"the apply program failed: {result.failed}")


def still_running(setup: Setup, trial: Trial) -> bool:
    """Whether the program of a trial, or a child of it, still holds the trial's spool file."""
    try:
        return _in_use(setup.scratch(trial, "out"))
    except (ImportError, FileNotFoundError, NotADirectoryError):  # without fcntl, no program was ever started
        return False


def left_a_result(setup: Setup, trial: Trial) -> bool:
    """Whether the program of a trial has printed a result, which `recover` would find."""
    path = setup.scratch(trial, "out")
    if not path.is_file():
        return False
    with path.open("rb") as output:
        return any(is_reply(value) for value in printed_objects(output))


def _in_use(path: Path) -> bool:
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _end_group(process: "subprocess.Popen[bytes]") -> None:
    try:
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _last(objects: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    return next(iter(deque(objects, maxlen=1)), None)


def _result(output: IO[bytes]) -> Result | None:
    reply = _last(filter(is_reply, printed_objects(output)))
    return from_reply(reply) if reply else None


def _tail(file: IO[bytes]) -> str:
    file.seek(max(os.fstat(file.fileno()).st_size - 300, 0))
    return " ".join(file.read().decode(errors="replace").replace("\0", " ").split())
