"""Gives each warning to the request or the run that caused it. Python's own handling has one place for all threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from experiments_db.vocabulary.errors import ControlboWarning

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
_installing = threading.Lock()


class _Router:
    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def __call__(self, message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if (found := _collected.get()) is None or not issubclass(category, ControlboWarning):
            self._usual(message, category, *args, **kwargs)
        elif str(message) not in found:
            found.append(str(message))


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The warnings of this thread or task, and of the work that it hands to the server's threads."""
    with _installing:  # each time, since `catch_warnings` in two threads at once may leave the wrong filters behind
        warnings.simplefilter("always", ControlboWarning)
        if not isinstance(warnings.showwarning, _Router):
            warnings.showwarning = _Router(warnings.showwarning)
    found: list[str] = []
    before = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(before)
