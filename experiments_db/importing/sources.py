"""Where recorded shots come from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Batch, Origin


@dataclass(frozen=True)
class Source:
    """One file, or one run of a simulator."""

    name: str
    batches: Iterable[Batch]  # of at most 10,000 shots each, because SQLite limits a statement's variables
    sha256: str = ""
    origin: Origin = "measured"
    notes: list[str] = field(default_factory=list)  # what its reader skipped or assumed; complete once it is read


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Starts each complaint with the source that it is about."""
    try:
        yield
    except InputError as error:
        error.args = (f"{source}: {error}",)  # it keeps its kind
        raise
