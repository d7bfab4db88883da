"""Keeps a short name such as "ip" to one signal throughout a dataset, whichever groups each of its files has."""

from collections.abc import Collection
from dataclasses import replace

import sqlalchemy as sa

from experiments_db.importing.readers.groups import GroupedSource, ambiguous, last_part
from experiments_db.importing.sources import Source
from experiments_db.storage.schema import artifacts, from_json, sources, to_json, traces
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Batch

_KIND = "paths"  # a row of `artifacts` with the hash of a file, and the paths of its signals


class SignalNames:
    """Once two paths of a dataset end alike, both are stored in full, also in the shots that came before."""

    def __init__(self, connection: sa.Connection, dataset_id: int, problem: Problem) -> None:
        self._connection, self._dataset_id, self._problem = connection, dataset_id, problem
        hashes = sa.select(sources.c.sha256).where(sources.c.dataset_id == dataset_id)
        query = sa.select(artifacts.c.sha256, artifacts.c.details).where(artifacts.c.kind == _KIND)
        rows = connection.execute(query.where(artifacts.c.sha256.in_(hashes)))
        self._paths: dict[str, list[str]] = {sha256: from_json(text) for sha256, text in rows}  # by file
        self._shared: set[str] = set()

    def resolved(self, source: Source, batch: Batch) -> Batch:
        """Gives a batch the dataset's names."""
        if not isinstance(source, GroupedSource) or not any("/" in path for path in source.groups):
            return batch
        if source.sha256 not in self._paths:
            self._paths[source.sha256] = list(source.groups)
            row = {"sha256": source.sha256, "details": to_json(list(source.groups)), "weights": b""}
            self._connection.execute(artifacts.insert().values(campaign="", kind=_KIND), row)
        shared = ambiguous({path for paths in self._paths.values() for path in paths}, self._problem)
        for sha256 in self._paths if shared != self._shared else ():
            self._lengthen(sha256, shared)
        self._shared = shared
        names = {name: path for path, name in source.groups.items() if path in shared}
        self._lengthen(source.sha256, shared | set(source.groups.values()))
        return replace(
            batch,
            headers=[names.get(header, header) for header in batch.headers],
            traces=[{names.get(name, name): trace for name, trace in own.items()} for own in batch.traces],
        )

    def _lengthen(self, sha256: str, whole: Collection[str]) -> None:
        """Renames what one file stored under the end of any of these paths."""
        paths = self._paths[sha256]
        names = {last_part(path): path for path in paths if path in whole and last_part(path) not in paths}
        query = sa.select(sources.c.id, sources.c.headers).where(sources.c.dataset_id == self._dataset_id)
        for source_id, text in self._connection.execute(query.where(sources.c.sha256 == sha256)).all():
            if (headers := to_json([names.get(header, header) for header in from_json(text)])) != text:
                self._connection.execute(sources.update().where(sources.c.id == source_id).values(headers=headers))
            own = traces.c.source_id == source_id
            for end in names.keys() & set(self._connection.scalars(sa.select(traces.c.signal).where(own))):
                has_path = sa.select(traces.c.shot_id).where(traces.c.signal == names[end]).correlate(None)
                short = traces.update().where(own, traces.c.signal == end, traces.c.shot_id.not_in(has_path))
                self._connection.execute(short.values(signal=names[end]))
