"""Imports sources under a problem, and reports what they held."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from typing import Any

from experiments_db.errors import ControlboWarning, InputError, listing
from experiments_db.headers import declared_headers
from experiments_db.importing import Source, SourceWriter
from experiments_db.problem import Problem
from experiments_db.records import Batch
from experiments_db.store import Store


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None


def import_sources(
    store: Store,
    problem: Problem,
    sources: Sequence[Source],
    dataset: str,
    signals: Sequence[str] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Stores every source or none. `signals` are further names that the campaign uses."""
    if not sources:
        raise InputError("Name at least one file to import.")
    # Starting on the first file before the transaction keeps most mistakes from creating a database.
    streams = [_checked(source, problem, signals, found := set[str]()) for source in sources[:1]]
    streams += [_checked(source, problem, signals, found) for source in sources[1:]]
    with _naming(sources[0]):
        streams[0] = chain([next(streams[0])], streams[0])
    totals: Counter[str] = Counter()
    with store.writing(dataset) as connection:
        for source, batches in zip(sources, streams, strict=True):
            writer = SourceWriter(connection, dataset, source)
            with _naming(source):
                for batch in batches:
                    writer.write(batch)
            totals.update(asdict(writer.counts))
    derived = {n for n, o in problem.outcomes.items() if o.event and o.event.signal in found}
    derived |= {name for name, context in problem.context.items() if context.since}
    if absent := [name for name in problem.names if name not in found | derived]:
        message = f"No column for {listing(absent)}. That is fine if another file has them."
        warnings.warn(message, ControlboWarning, stacklevel=3)
    return {"dataset": dataset, "shots": totals.total(), **totals, "absent": absent}


def _checked(source: Source, problem: Problem, signals: Sequence[str], found: set[str]) -> Iterator[Batch]:
    """The source's batches. Adds the declared names that they hold to `found`."""
    own: set[str] = set()
    headers: list[str] | None = None
    for batch in source.batches:
        headers = list(dict.fromkeys(chain(batch.headers, *batch.traces)))
        own |= declared_headers(problem, headers, signals, strict=True).keys()
        if not own and problem.names:
            raise _undeclared(problem, headers)
        yield batch
    if headers is None:
        raise InputError("it holds no shots.")
    found |= own


def _undeclared(problem: Problem, headers: Iterable[str]) -> InputError:
    return InputError(
        f"it has none of the declared names ({listing(problem.names)}). Its columns are {listing(headers)}. "
        "Map names to headers in [recorded] columns."
    )
