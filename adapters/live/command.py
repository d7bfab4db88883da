"""A user's program as the machine: JSON in and out, no shell, and a time limit that also ends its children."""

import json
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import Field

from adapters.live.printed import printed_objects
from adapters.live.program import Program
from adapters.live.redaction import redacted
from adapters.live.reported import checked_setting
from adapters.live.samples import Lines, Samples
from adapters.protocols import NotFired, Setup, Unknown
from adapters.replies import from_reply, is_reply
from experiments_db.vocabulary.errors import ControlboError, InputError, warn
from experiments_db.vocabulary.records import Origin, Result, Trace, Trial
from experiments_db.vocabulary.tables import Settings

ANSWER_WITHIN = 10.0  # s, for an order


class CommandSettings(Settings):
    """Your programs. Each is a list of a program and its arguments, which are not stored with trials."""

    kind: Literal["command"] = "command"
    # Arguments may hold a token, so they are not stored with trials.
    run: list[str] = Field(min_length=1, exclude=True)
    """Fires a shot. It reads the trial on standard input, as `ask --json` prints it, and prints a result."""
    observe: list[str] | None = Field(default=None, min_length=1, exclude=True)
    """Prints the context as a JSON object."""
    apply: list[str] | None = Field(default=None, min_length=1, exclude=True)
    """Sets the machine without firing. It reads `{"parameters": {...}}`, and exits 0 once the machine is there."""
    setting: list[str] | None = Field(default=None, min_length=1, exclude=True)
    """Prints the machine's present parameters as a JSON object."""
    timeout: float = Field(default=3600, gt=0)
    """Seconds for each program. Then its whole process group is ended."""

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
    orders: Collection[str] = ("steer", "abort")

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
        if isinstance(shot := self.stream(trial), NotFired):
            return shot
        with closing(shot):
            return shot.result()

    def stream(self, trial: Trial) -> "_Shot | NotFired":
        import fcntl

        paths = [self._setup.scratch(trial, suffix) for suffix in ("in", "out", "err")]
        with ExitStack() as files:
            try:
                self._setup.spool.mkdir(exist_ok=True)
                paths[0].write_text(json.dumps(trial.to_json()) + "\n")
                output, errors = (files.enter_context(path.open("w+b")) for path in paths[1:])
                # The program inherits the lock, which shows a later driver that it lives.
                fcntl.flock(output, fcntl.LOCK_EX)
                lines = Lines(files.enter_context(paths[1].open("rb")))
                with paths[0].open("rb") as source:
                    program = Program.started(
                        self._settings.run, self._setup.folder, source, output, errors, self._settings.timeout
                    )
            except (OSError, ValueError) as error:
                return NotFired(f"the program could not start ({error})")
            return _Shot(program, trial.id, paths, lines, files.pop_all())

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

    def answers(self, trial: Trial) -> list[bool | None]:
        """An order that is not in the program's input was never sent."""
        try:
            sent = self._setup.scratch(trial, "in").read_bytes().count(b"\n") - 1
            with self._setup.scratch(trial, "out").open("rb") as output:
                (lines := Lines(output)).catch_up()
        except OSError:
            return []
        return [*lines.answers, *[None] * sent][:sent] + [False] * (len(trial.interventions) - sent)

    def _setting(self) -> dict[str, Any]:
        reply = self._ask("setting", self._settings.setting or [])
        return checked_setting(self._setup.problem, reply, "the setting program")

    def _ask(self, key: str, command: list[str]) -> dict[str, Any]:
        """Runs a program that only reads the machine, and gives the last JSON object that it prints."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                program = self._start(command, b"", output, errors)
            except (OSError, ValueError) as error:
                raise ControlboError(f"The {key} program could not start ({error}), so nothing was fired.") from None
            trouble = program.wait()
            found = _last(printed_objects(output))
            if trouble or found is None:
                what = trouble[0] if trouble else f"printed no JSON object, but {_tail(output)!r}"
                raise ControlboError(f"The {key} program {what}, so nothing was fired. {_tail(errors)}".strip())
        return found

    def _busy(self) -> list[Path]:
        return list(filter(_in_use, self._setup.spool.glob("*.out")))

    def _start(self, command: list[str], given: bytes, output: IO[bytes], errors: IO[bytes]) -> Program:
        with tempfile.TemporaryFile() as source:
            source.write(given)
            source.seek(0)
            return Program.started(command, self._setup.folder, source, output, errors, self._settings.timeout)

    def _apply(self, parameters: Mapping[str, Any]) -> None:
        for path in self._busy():
            raise ControlboError(f"the program of an earlier shot still writes to {path}")
        given = json.dumps({"parameters": parameters}).encode() + b"\n"
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                program = self._start(self._settings.apply or [], given, output, errors)
            except (OSError, ValueError) as error:
                raise ControlboError(f"the apply program could not start ({error})") from None
            if trouble := program.wait():
                raise ControlboError(f"the apply program {trouble[0]}. {_tail(errors)}".strip(". "))
            if (result := _result(output)) and result.failed:
                raise ControlboError(f"the apply program failed: {result.failed}")


@dataclass
class _Shot:
    """Orders are further lines of the program's input. That is a file, so reading it never blocks the program."""

    program: Program
    number: int
    paths: list[Path]  # of its input, output and errors
    lines: Lines
    files: ExitStack
    orders: int = 0

    def read(self, until: float) -> Mapping[str, Trace] | None:
        if self.program.is_over():
            return None
        self.lines.catch_up()
        return self.lines.samples.traces()

    def steer(self, trial: Trial) -> bool:
        return self._order({"order": "replan", "parameters": trial.parameters, "waveforms": trial.waveforms})

    def abort(self) -> bool:
        return self._order({"order": "stop"})

    def result(self) -> Result:
        trouble, output = self.program.wait(), self.program.output
        if result := _result(output):
            if trouble:
                warn(f"The program {trouble[0]}, but the result that it printed was kept.")
            return result
        what, ended_itself = trouble or (f'printed no {{"outcomes": ...}}, but {_tail(output)!r}', True)
        said = f": {words}" if (words := _tail(self.program.errors)) else ""
        for path in self.paths[1:]:
            if path.stat().st_size:
                shutil.copyfile(path, path.with_name(f"trial-{self.number}{path.suffix}"))
        reason = redacted(f"the program {what}{said}", self.program.command)
        if not ended_itself:
            raise Unknown(reason)
        self.lines.catch_up()
        return Result(traces=self.lines.samples.traces(), failed=reason)

    def close(self) -> None:
        with self.files:
            self.program.end()

    def _order(self, order: Mapping[str, Any]) -> bool:
        if self.program.is_over():
            return False
        with self.paths[0].open("a") as source:
            source.write(json.dumps(order) + "\n")
        self.orders += 1
        deadline = time.monotonic() + ANSWER_WITHIN
        while True:
            over = self.program.is_over() or time.monotonic() > deadline
            self.lines.catch_up()
            if len(self.lines.answers) >= self.orders:
                return self.lines.answers[self.orders - 1]
            if over:
                raise Unknown('The program did not answer the order with {"taken": true} or false.')
            time.sleep(0.005)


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


def _last(objects: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    return next(iter(deque(objects, maxlen=1)), None)


def _result(output: IO[bytes]) -> Result | None:
    """Gives the last one that was printed. The samples before it are the traces that it does not bring itself."""
    reply, samples = None, Samples()
    for printed in printed_objects(output):
        samples.add(printed)
        reply = printed if is_reply(printed) else reply
    if reply is None:
        return None
    result = from_reply(reply)
    return replace(result, traces={**samples.traces(), **result.traces})


def _tail(file: IO[bytes]) -> str:
    file.seek(max(os.fstat(file.fileno()).st_size - 300, 0))
    return " ".join(file.read().decode(errors="replace").replace("\0", " ").split())
