"""A running program, in a session of its own, with limits on its time and its output."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

MAX_OUTPUT = 3 * 10**9  # bytes, which hold traces at their limit with every digit
GRACE = 2.0  # s from SIGTERM to SIGKILL


@dataclass(frozen=True)
class Program:
    command: list[str]
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]
    errors: IO[bytes]
    timeout: float
    deadline: float

    @classmethod
    def started(
        cls, command: list[str], folder: Path, source: IO[bytes], output: IO[bytes], errors: IO[bytes], timeout: float
    ) -> "Program":
        process = subprocess.Popen(
            command, stdin=source, stdout=output, stderr=errors, cwd=folder, start_new_session=True
        )
        return cls(command, process, output, errors, timeout, time.monotonic() + timeout)

    def is_over(self) -> bool:
        """Says whether it has ended, or must be ended."""
        return self.process.poll() is not None or self._excess() is not None

    def wait(self) -> tuple[str, bool] | None:
        """Gives None if it ended well. Otherwise what it did, and whether it ended by itself."""
        try:
            while self.process.poll() is None:
                if excess := self._excess():
                    return excess, False
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(0.1)
        finally:
            self.end()
        if (status := self.process.returncode) < 0:
            return f"was ended by signal {-status}", False
        return (f"exited with status {status}", True) if status else None

    def end(self) -> None:
        """Ends it with its children, if it still runs."""
        if self.process.poll() is not None:
            return
        try:
            os.killpg(self.process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def _excess(self) -> str | None:
        if time.monotonic() > self.deadline:
            return f"ran past its timeout of {self.timeout:g} s"
        if max(os.fstat(file.fileno()).st_size for file in (self.output, self.errors)) > MAX_OUTPUT:
            return f"printed more than the limit of {MAX_OUTPUT:,} bytes"
        return None
