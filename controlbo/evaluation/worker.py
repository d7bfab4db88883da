"""What runs inside a worker process, and the form in which work and its results travel."""

import os
import pickle
import signal
import threading
import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from controlbo.fingerprint import code_digest
from experiments_db.vocabulary.errors import ControlboError, ControlboWarning, warn

WATCH_EVERY = 0.5  # s


@dataclass(frozen=True)
class Payload:
    """A function and what its tasks share. Only a worker unpacks it, once."""

    token: str
    code: str
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, function: Callable[[Any, Any], Any], shared: Any) -> "Payload":
        from joblib.externals.loky.backend.reduction import dumps  # unlike pickle, it sends a notebook's functions

        return cls(uuid.uuid4().hex, code_digest(), bytes(dumps((function, shared))))


@dataclass(frozen=True)
class Reply:
    value: Any
    warnings: list[str]
    error: ControlboError | None

    def opened(self) -> Any:
        """The value, after warning and raising as the task would have done in this process."""
        for message in self.warnings:
            warn(message)
        if self.error:
            raise self.error
        return self.value


# Thread limits, warning filters and torch's seed belong to the process, so its tasks take turns.
_turn = threading.Lock()
_unpacked: dict[str, Any] = {}
_adopted: list[Payload] = []


def work(payload: Payload, task: Any) -> Reply:
    from controlbo.threads import one_thread

    value = error = None
    with _turn, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ControlboWarning)
        try:
            function, shared = _unpack(payload)
            with one_thread():
                value = function(shared, task)
        except ControlboError as raised:
            error = raised
            error.__cause__ = error.__context__ = None  # a user's own exception class may not travel
    for other in caught:
        if not issubclass(other.category, ControlboWarning):
            warnings.showwarning(other.message, other.category, other.filename, other.lineno)
    ours = dict.fromkeys(str(one.message) for one in caught if issubclass(one.category, ControlboWarning))
    return Reply(value, list(ours), error)


def _unpack(payload: Payload) -> Any:
    if payload.code != code_digest():
        raise ControlboError(
            "A worker runs another version of controlbo than this program does. Install the same one, and restart it."
        )
    if payload.token not in _unpacked:
        _unpacked.clear()
        _unpacked[payload.token] = pickle.loads(payload.packed)
    return _unpacked[payload.token]


def adopt(parent: int, payload: Payload) -> None:
    """Starts a local worker. Ctrl-C is left to the parent, and the worker ends if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH_EVERY)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere a process keeps the id of a parent that has died
        threading.Thread(target=watch, daemon=True).start()
    _adopted.append(payload)


def work_on_adopted(task: Any) -> Reply:
    return work(_adopted[0], task)
