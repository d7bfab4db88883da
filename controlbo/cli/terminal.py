"""Writes to the terminal: results on standard output, and all else on standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from controlbo.phrasing import rounded
from controlbo.presentation.remedies import in_shell
from controlbo.progress import Progress

if TYPE_CHECKING:
    import rich.progress

# Control characters but the line feed, Unicode's own line breaks, and the marks that reorder text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Users' text must not steer the terminal, or fail in a narrow encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text).encode(encoding, "backslashreplace").decode(encoding)


def one_line(value: Any) -> Any:
    """A user's text, such that it cannot forge a line of output. Any other value stays as it is."""
    return value.replace("\r", "\\r").replace("\n", "\\n") if isinstance(value, str) else value


def say(text: str = "") -> None:
    print(harmless(text), flush=True)


def tell_user(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def report(result: Any, as_json: bool, wording: Callable[[Any], str]) -> None:
    say(json.dumps(result, allow_nan=False) if as_json else in_shell(wording(result)))


def brief(value: object, digits: int = 4) -> str:
    if isinstance(value, float):
        return rounded(value, digits)
    return "" if value is None else one_line(str(value))


def assignments(values: Mapping[str, Any], digits: int = 15) -> str:
    return ", ".join(f"{one_line(name)} = {brief(value, digits)}" for name, value in values.items())


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 4) -> str:
    """Plain aligned columns that are never cut, so that `grep` and `less -S` work."""
    cells = [[brief(cell, digits) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar on a terminal, and elsewhere a line as each task starts."""
    started: set[str] = set()
    bars = None

    def show(task: str, done: int, total: int) -> None:
        nonlocal bars
        if new := task not in started:
            started.add(task)
            tell_user(f"{task}...")
        if sys.stderr.isatty():
            bars = bars or _one_bar()
            (bars.reset if new else bars.update)(bars.task_ids[0], total=total, completed=done)
            bars.start() if done < total else bars.stop()

    try:
        yield show
    finally:
        if bars:
            bars.stop()


def _one_bar() -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.TimeRemainingColumn()
    bars = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bars.add_task("")
    return bars
