"""Keeps linear algebra on one thread, so that a proposal is the same on any number of cores."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _let_other_threads_set_limits() -> None:
    """threadpoolctl 3.8 ignores all threads but the one that set OpenBLAS's limit, until that one leaves a `with`."""
    with _controller().limit(limits=None):
        pass


class _Limits:
    """What the threads of a process share, as their fits may overlap and end in any order."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._holders = 0
        self._restore_blas: Callable[[], None] = lambda: None
        self._torch_before: int | None = None
        self._own = threading.local()

    @contextmanager
    def on_blas(self) -> Iterator[None]:
        """OpenBLAS has one limit for the process, so the last fit to end lifts it."""
        with self._guard:
            limit = _controller().limit(limits=1)  # in every thread, as MKL has one for each
            _let_other_threads_set_limits()
            if not self._holders:
                self._restore_blas = limit.restore_original_limits
            self._holders += 1
        try:
            yield
        finally:
            with self._guard:
                self._holders -= 1
                if not self._holders:
                    self._restore_blas()
                    _let_other_threads_set_limits()
                    self._torch_before = None

    @contextmanager
    def on_torch(self, count: int) -> Iterator[None]:
        """Inside `on_blas`. Torch has a limit for each thread, but a new thread starts with the last that any set."""
        if "torch" not in sys.modules:
            yield
            return
        torch = importlib.import_module("torch")  # which waits, if another thread is in the middle of importing it
        enclosing = getattr(self._own, "count", None)
        with self._guard:
            found = torch.get_num_threads()  # also ends this thread's start, which would undo the limit later
            self._torch_before = self._torch_before or found
            afterwards = found if enclosing else self._torch_before
            torch.set_num_threads(count)
        self._own.count = count
        try:
            yield
        finally:
            self._own.count = enclosing
            with self._guard:
                torch.set_num_threads(afterwards)


_LIMITS = _Limits()


@contextmanager
def one_thread(torch_threads: int = 1) -> Iterator[None]:
    with _LIMITS.on_blas(), _LIMITS.on_torch(torch_threads):
        yield
