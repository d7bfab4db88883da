"""The one seam through which independent tasks go to this process, to several, or to a Dask cluster."""

import os
import re
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from multiprocessing import resource_tracker
from numbers import Integral
from typing import Any, TypeVar

from controlbo.evaluation.worker import Payload, Reply, adopt, work_on_adopted
from experiments_db.vocabulary.errors import ControlboError, InputError

MAX_PROCESSES = 1024
_ADDRESS = re.compile(r"((tcp|tls|ws|wss)://)?(\[[0-9a-fA-F:]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Workers:
    """`count` processes on this machine, or the workers of the Dask scheduler at `scheduler`."""

    count: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        count: Any = self.count
        if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= self.count <= MAX_PROCESSES:
            raise InputError(f"workers must be a whole number from 1 to {MAX_PROCESSES}, not {count!r}.")
        if self.scheduler is None:
            return
        address = _ADDRESS.fullmatch(self.scheduler) if isinstance(self.scheduler, str) else None
        if not address or not 0 < int(address["port"]) < 2**16:
            raise InputError(f"The scheduler must be an address such as tcp://node:8786, not {self.scheduler!r:.80}.")
        if self.count > 1:
            raise InputError("Give either workers or a scheduler. A cluster uses all the workers that it has.")

    def map(
        self, function: Callable[[Shared, Task], Value], shared: Shared, tasks: Iterable[Task]
    ) -> Generator[tuple[Task, Value], None, None]:
        """Gives each task with `function(shared, task)`, as they finish. Closing it stops the work.

        `function` must be defined at the top of a module, and must not change `shared`, which later tasks see too.
        A task may run twice on a cluster, so it must never fire a real shot.
        """
        from controlbo.threads import one_thread

        tasks = list(tasks)
        if not tasks:
            return
        if self.scheduler is not None:
            from controlbo.evaluation.cluster import on_cluster

            replies = on_cluster(self.scheduler, Payload.of(function, shared), tasks)
        elif self.count > 1:
            replies = _on_processes(min(int(self.count), len(tasks)), Payload.of(function, shared), tasks)
        else:
            for task in tasks:
                with one_thread():
                    value = function(shared, task)
                yield task, value
            return
        with closing(replies):
            for task, reply in replies:
                yield task, reply.opened()


def _on_processes(count: int, payload: Payload, tasks: Sequence[Task]) -> Generator[tuple[Task, Reply], None, None]:
    # Unlike multiprocessing's spawn, loky does not run the user's script again in each worker.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, initializer=adopt, initargs=(os.getpid(), payload), env=_ONE_THREAD)
    waiting, futures = iter(tasks), dict[Any, Task]()
    finished = False
    try:
        while not finished:
            # A backlog would make loky print a traceback when it is stopped.
            with _ctrl_c_held():
                for task in islice(waiting, count - len(futures)):
                    futures[pool.submit(work_on_adopted, task)] = task
            finished = not futures
            for future in wait(futures, return_when=FIRST_COMPLETED).done:
                yield futures.pop(future), future.result()
    except (BrokenExecutor, BrokenPipeError):
        raise ControlboError(
            "A worker process died, perhaps for lack of memory. Run this again, with fewer workers if need be."
        ) from None
    finally:
        pool.shutdown(kill_workers=not finished)


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A process that starts in here inherits the hold, and so prints no traceback if Ctrl-C meets it while it loads."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # its start would lift the hold
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
