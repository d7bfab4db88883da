"""Remembers shots: the SQL store, and the readers of recorded files. It never imports torch.

Only the names in `__all__` are public; the submodules are private.
"""

from typing import TYPE_CHECKING, Any

from experiments_db.vocabulary.errors import ControlboError, ControlboWarning, InputError, StoreError

if TYPE_CHECKING:
    from experiments_db.database import Database, Shot
    from experiments_db.vocabulary.records import Trace

__all__ = ["ControlboError", "ControlboWarning", "Database", "InputError", "Shot", "StoreError", "Trace"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the errors alone cost nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'experiments_db' has no attribute {name!r}")
    from experiments_db import database

    return getattr(database, name)
