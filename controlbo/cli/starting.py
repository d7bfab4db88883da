"""Makes the command start and end sooner. The library leaves its user's garbage collector alone."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Modules live until the process ends, so the collector need not search them: neither now, nor later, nor at exit.

    Whatever is made afterwards, such as files and connections, is collected as usual.
    """
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        gc.enable()
