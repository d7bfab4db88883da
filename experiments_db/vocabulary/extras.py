"""Optional dependencies: a missing one gives the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from experiments_db.vocabulary.errors import InputError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the imports that belong to an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the package {error.name}. In controlbo's checkout, run: pip install '.[{extra}]'"
        ) from None
