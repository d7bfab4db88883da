"""Remembers shots: the SQL store, and the readers of recorded files. It never imports torch.

Only the names in `__all__` are public; the submodules are private.
"""

from experiments_db.errors import ControlboError, ControlboWarning, InputError, StoreError

__all__ = ["ControlboError", "ControlboWarning", "InputError", "StoreError"]
