"""What a view gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from controlbo.presentation.charts import Chart, Link
from experiments_db.vocabulary.errors import ControlboError


class Unavailable(ControlboError):
    """A view applies to the campaign but cannot be made yet. The message says why, in one line."""


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    links: Sequence[Link] = ()  # by row


@dataclass(frozen=True)
class Section:
    caption: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    choices: dict[str, tuple[str, list[str]]] = field(default_factory=dict)  # what is picked, and what may be
    settings: Sequence[dict[str, Any]] = ()  # those that its links lead to


def some_of(shown: int, total: int, nouns: str) -> str:
    """Gives a sentence for a caption, where a view shows only a part."""
    return f" Shown are {shown:,} of {total:,} {nouns}." if shown < total else ""
