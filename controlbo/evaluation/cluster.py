"""Runs tasks on the workers of a Dask scheduler that someone else has started."""

import queue
import time
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from controlbo.evaluation.worker import Payload, Reply, work
from experiments_db.vocabulary.errors import ControlboError, warn
from experiments_db.vocabulary.extras import needs_extra

with needs_extra("cluster", "A cluster"):
    import dask.config
    import dask.utils
    import distributed

LOOK_EVERY = 1.0  # s
Task = TypeVar("Task")


def on_cluster(address: str, payload: Payload, tasks: Sequence[Task]) -> Generator[tuple[Task, Reply], None, None]:
    patience = float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))  # s
    try:
        client = distributed.Client(address, timeout=patience, set_as_default=False)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise ControlboError(f"No Dask scheduler answers at {address}: {error}") from None
    try:
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Scattered data would be lost with the worker that held it. The result of a task is made again.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            held = client.submit(Payload, payload.token, payload.code, payload.packed, pure=False)
        # Inside a callable, a task that is a tuple or a text cannot be taken for part of a Dask graph.
        futures = {client.submit(_Task(task), held, pure=False): task for task in tasks}
        for future in futures:
            future.add_done_callback(arrived.put)
        while futures:
            future = _next(arrived, client, address, patience)
            try:
                reply = future.result(timeout=patience)
            except TimeoutError:  # its worker died before the result was fetched, so it runs again
                future.add_done_callback(arrived.put)
                continue
            yield futures.pop(future), reply
    except distributed.KilledWorker:
        raise ControlboError(
            f"The same task killed several workers of {address}, perhaps for lack of memory. See their logs."
        ) from None
    except ModuleNotFoundError as error:
        raise ControlboError(f"The cluster at {address} lacks the package {error.name}. Install it there.") from None
    except (OSError, CancelledError, distributed.client.ClosedClientError):
        raise ControlboError(f"The scheduler at {address} went away. Run this again once it is back.") from None
    except RuntimeError as error:
        if "deserialization of the task graph" not in str(error):
            raise
        raise ControlboError(
            f"The scheduler at {address} cannot read the work. Install this controlbo there."
        ) from None
    finally:
        client.close()


class _Task:
    def __init__(self, task: object) -> None:
        self._task, self.__name__ = task, "controlbo"

    def __call__(self, payload: Payload) -> Reply:
        return work(payload, self._task)


def _next(arrived: "queue.SimpleQueue[Any]", client: Any, address: str, patience: float) -> Any:
    """The next future to finish. Dask itself would wait for ever on a cluster without workers."""
    deserted = None
    while True:
        try:
            return arrived.get(timeout=LOOK_EVERY)
        except queue.Empty:
            if client.status != "running":
                raise ConnectionError from None
        if client.nthreads():
            deserted = None
        elif deserted is None:
            deserted = time.monotonic()
            warn(f"The cluster at {address} has no workers. Waiting {patience:g} s for one.")
        elif time.monotonic() - deserted > patience:
            raise ControlboError(f"The cluster at {address} has no workers. Start some, and run this again.")
