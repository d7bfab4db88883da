"""Keeps a costly answer until the stored shots change, so that many viewers cost as much as one."""

import copy
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from controlbo.web.notices import collected_warnings
from experiments_db.vocabulary.errors import ControlboError, StoreError, warn

T = TypeVar("T")


class Memo:
    """One answer, with its warnings, or else the reason why there is none."""

    def __init__(self, version: Callable[[], object]) -> None:
        self._version, self._turn = version, threading.Lock()
        self._key: object = None
        self._answer: Any = None
        self._warnings: list[str] = []

    def get(self, make: Callable[[], T], *arguments: object) -> T:
        """Those who ask meanwhile wait for the same answer. `arguments` are all else that it depends on."""
        with self._turn:
            if (key := (self._version(), arguments)) != self._key:
                with collected_warnings() as said:
                    try:
                        self._answer = make()
                    except StoreError:  # which may be over in a moment
                        raise
                    except ControlboError as error:
                        self._answer = error
                self._key, self._warnings = key, said
            answer, said = self._answer, self._warnings
        for message in said:
            warn(message)
        if isinstance(answer, ControlboError):
            raise copy.copy(answer)
        return answer
