"""Functions for workers, in a module that they can import."""

import os
import time
from pathlib import Path

from threadpoolctl import threadpool_info

from experiments_db.vocabulary.errors import InputError, warn


def describe(shared, task):
    if task == "warn":
        warn("mind the gap")
    if task == "refuse":
        raise InputError("no such thing")
    if task == "die":
        os._exit(9)
    return shared, {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def linger(folder, task):
    Path(folder, f"{os.getpid()}.pid").touch()
    time.sleep(600)
