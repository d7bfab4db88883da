"""Reads stored shots under a problem's names. Models, replay and queries all see what this gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import sqlalchemy as sa

from experiments_db.queries.lacking_settings import Fits, settings_from_traces, take_out_fits
from experiments_db.queries.shot_traces import declared_traces, stored_traces
from experiments_db.queries.summaries import signal_index, summarise_traces
from experiments_db.queries.trial_table import Row, TrialTable
from experiments_db.queries.twins import Twin, Twins, find_logged, find_twins
from experiments_db.storage.corrections import ImportedCorrections, is_trace
from experiments_db.storage.datasets import (
    DROPPED,
    Dataset,
    all_datasets,
    dropped_datasets,
    numbered_shots,
    pick,
    shot_counts,
    simulated_shots,
)
from experiments_db.storage.journal import Journal
from experiments_db.storage.schema import from_json, scalars, sources
from experiments_db.storage.store import Store
from experiments_db.storage.trial_cache import Version
from experiments_db.storage.trials import TrialLog
from experiments_db.storage.withdrawals import withdrawn_shots
from experiments_db.vocabulary.columns import (
    CHOOSER,
    FITTED,
    ORIGIN,
    PAUSE,
    WITHDRAWN,
    Columns,
    arrange,
    as_column,
    gaps,
    interpret,
    overlay,
    with_listed_gaps,
    with_shares,
    without_fillers,
)
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import AT_LEAST, RESERVED, Problem
from experiments_db.vocabulary.records import Array, Trace, Trial

if TYPE_CHECKING:
    import pandas as pd

# Imports only ever add sources, so the newest source tells whether anything changed.
_NEWEST_SOURCE = sa.select(sa.func.max(sources.c.id), sa.func.max(sources.c.created_at)).where(
    sources.c.dataset_id == sa.bindparam("dataset")
)


class History:
    """The shots of one database, with names mapped, events found and corrections applied.

    An imported shot that is a trial adds to that trial, and has no row beside it. Without `merged`, they stay apart.
    With `fits`, the settings that shots lack are fitted to their traces. Nobody fired those as they stand, so they are
    kept from a campaign that must know what is safe.
    """

    def __init__(self, store: Store, problem: Problem, merged: bool = True, fits: bool = True) -> None:
        self.store = store
        self.problem = problem
        self._merged = merged
        self._fits = fits and not problem.critical
        self._twins: dict[str, tuple[object, Twins]] = {}
        self._logs: dict[str, TrialLog] = {}
        self._tables: dict[str, TrialTable] = {}
        self._imported: dict[int, tuple[object, Array, Columns, Fits]] = {}
        self._summaries: dict[tuple[Version, int], dict[str, Any]] = {}  # of completed trials

    def log(self, campaign: str, journal: Journal | None = None) -> TrialLog:
        """The first call for a campaign decides its journal."""
        return self._logs.setdefault(campaign, TrialLog(self.store, campaign, self.problem, journal))

    def datasets(self) -> dict[str, Dataset]:
        with self.store.reading() as connection:
            return all_datasets(connection)

    def imported(self, traced: bool = False) -> list[str]:
        """The names of the imported datasets, oldest first. With `traced`, only those that hold traces."""
        names = [name for name, dataset in self.datasets().items() if dataset.kind == "imported"]
        return [name for name in names if self.signals(name)] if traced else names

    def frame(
        self, datasets: Sequence[str] | None = None, own: str | None = None, origins: bool = False, raw: bool = False
    ) -> pd.DataFrame:
        """One row per shot of these datasets, or of all. The campaign `own` comes last, and may be empty.

        With `origins` it is what models are given: it says where each shot came from, and trials are in order of time.
        Only `raw` shows fillers, such as -999, which are otherwise gaps.
        """
        with self.store.reading() as connection:
            known = all_datasets(connection)
            for name in set(datasets or ()) - known.keys() - {own}:
                if any(kept_as.startswith(f"{name} (dropped ") for kept_as in dropped_datasets(connection)):
                    raise InputError(
                        f"The dataset {name!r} was dropped. Take it out of the campaign file if it is named there, "
                        "or bring it back with `drop(undo=True)`."
                    )
            chosen = pick(known, datasets and [name for name in datasets if name != own or own in known])
            chosen.sort(key=lambda dataset: dataset.name == own)
            parts = [self._columns(connection, dataset, raw) for dataset in chosen]
            for dataset, numbers in self._merged_away(connection, chosen).items():
                part = parts[chosen.index(dataset)]
                alone = ~np.isin(part["shot"], list(numbers))
                part |= {name: column[alone] for name, column in part.items()}
            for dataset, part in zip(chosen, parts, strict=True) if origins else ():
                simulated = [] if dataset.name == own else simulated_shots(connection, dataset.id)
                kind = "campaign" if dataset.name == own else "measured"
                part[ORIGIN] = np.where(np.isin(part.get("shot", []), simulated), "simulated", kind).astype(object)
                if dataset.kind == "campaign" and "shot" in part:
                    self._order_by_time(part, self._table(connection, dataset))
        shots = arrange(parts, self.problem)
        if origins and CHOOSER not in shots:
            shots[CHOOSER] = None
        return shots.assign(**{ORIGIN: "campaign"}) if origins and not parts else shots

    @staticmethod
    def _order_by_time(part: Columns, table: TrialTable) -> None:
        rows = table.in_time[table.in_time < len(part["shot"])]
        for name, column in part.items():
            part[name] = column[rows]
        part[CHOOSER] = table.facts["chooser"][rows]
        if table.pauses.any():
            part[PAUSE] = table.pauses[rows]

    def trial_table(self, campaign: str, connection: sa.Connection) -> TrialTable:
        found = all_datasets(connection).get(campaign)
        return self._table(connection, found) if found and found.kind == "campaign" else TrialTable()

    def columns(self, dataset: str) -> Columns:
        """One dataset's part of `frame`, without the wait for pandas. It lacks the columns that no shot has."""
        with self.store.reading() as connection:
            found = all_datasets(connection).get(dataset)
            return self._columns(connection, found) if found else {}

    def sizes(self) -> dict[str, int]:
        """How many shots each dataset has, if any. One that is also a trial counts for its campaign."""
        with self.store.reading() as connection:
            counts = Counter(shot_counts(connection)) - Counter(withdrawn_shots(connection).values())
            known = all_datasets(connection)
            twins = self._merged_away(connection, list(known.values()))
        return {name: counts[one.id] - len(twins.get(one, ())) for name, one in known.items() if one.id in counts}

    def twins(self, campaign: str) -> Twins:
        """Gives the imported shots that are trials of a campaign. Any other dataset has none."""
        with self.store.reading() as connection:
            found = all_datasets(connection).get(campaign)
            return self._twins_of(connection, found) if found else Twins()

    def logged(self, campaign: str, waiting: Sequence[Trial]) -> list[Twin]:
        """Gives the imported shots that some waiting trials have become."""
        with self.store.reading() as connection:
            return list(find_logged(connection, self.problem, campaign, waiting, partial(self._stored, connection)))

    def withdrawn(self) -> pd.DataFrame:
        """As `frame`, the shots of dropped datasets, and those that their files no longer have."""
        with self.store.reading() as connection:
            every = all_datasets(connection) | dropped_datasets(connection)
            parts = [
                self._stored(connection, one, withdrawn=True, raw=True)
                for one in every.values()
                if one.kind != "campaign"
            ]
        return arrange(parts, self.problem)

    def signals(self, dataset: str) -> list[str]:
        """The stored names of a dataset's signals."""
        with self.store.reading() as connection:
            known = all_datasets(connection)
            [found] = pick(known, [dataset])
            index = list(signal_index(connection, found.id))
            for name, numbers in self._twins_of(connection, found).by_dataset().items():
                index += [row for row in signal_index(connection, known[name].id) if row.number in numbers]
        return list(dict.fromkeys(row.signal for row in index))

    def source_hashes(self, datasets: Sequence[str]) -> set[str]:
        """The fingerprints of the files behind some datasets."""
        with self.store.reading() as connection:
            ids = [dataset.id for dataset in pick(all_datasets(connection), datasets)]
            return set(connection.scalars(sa.select(sources.c.sha256).where(sources.c.dataset_id.in_(ids))))

    def traces(
        self, dataset: str, signals: Sequence[str], numbers: Container[int] | None = None
    ) -> Iterator[tuple[int, dict[str, Trace]]]:
        """By shot number, the traces of the declared `signals`, on the shot's clock."""
        read, imported = partial(declared_traces, self.store, self.problem), dict[int, dict[str, Trace]]()
        for name, trials in self.twins(dataset).by_dataset().items():
            wanted = {shot for shot, trial in trials.items() if numbers is None or trial in numbers}
            for shot, traces in read(name, signals, wanted):
                imported[trials[shot]] = traces | imported.get(trials[shot], {})
        for number, traces in read(dataset, signals, numbers):
            yield number, _longest(traces, imported.pop(number, {}))
        yield from imported.items()

    def stored_traces(self, dataset: str, number: int) -> dict[str, Trace]:
        """Every trace of one shot under its stored name, on the shot's clock."""
        traces = stored_traces(self.store, self.problem, dataset, number)
        for twin in self.twins(dataset).pairs:
            if twin.trial == number:
                traces = _longest(traces, stored_traces(self.store, self.problem, twin.dataset, twin.shot))
        return traces

    def _twins_of(self, connection: sa.Connection, dataset: Dataset) -> Twins:
        if dataset.kind != "campaign" or not self._merged:
            return Twins()
        log = self.log(dataset.name)
        revision, known = log.revision(connection), self._twins.get(dataset.name)
        if known is None or known[0] != revision:
            stored = partial(self._stored, connection)
            found = find_twins(connection, self.problem, dataset, log.read(connection), stored)
            known = self._twins[dataset.name] = revision, found
        return known[1]

    def _merged_away(self, connection: sa.Connection, datasets: Sequence[Dataset]) -> dict[Dataset, set[int]]:
        """Gives the numbers of the imported shots among some datasets that are trials among them."""
        imported = {one.name: one for one in datasets if one.kind == "imported"}
        found: dict[Dataset, set[int]] = {}
        for campaign in datasets if imported else ():
            for twin in self._twins_of(connection, campaign).pairs:
                if twin.dataset in imported:
                    found.setdefault(imported[twin.dataset], set()).add(twin.shot)
        return found

    def _columns(self, connection: sa.Connection, dataset: Dataset, raw: bool = False) -> Columns:
        columns = self._stored(connection, dataset, raw=raw, fitted=True)
        added = self._twins_of(connection, dataset).cells
        for name, cells in added.items():
            _overwrite(columns, len(columns["shot"]), name, {trial - 1: cell for trial, cell in cells.items()})
        return interpret(columns, self.problem) if added else columns

    def _stored(
        self,
        connection: sa.Connection,
        dataset: Dataset,
        withdrawn: bool = False,
        raw: bool = False,
        fitted: bool = False,
    ) -> Columns:
        """Gives one dataset's own shots, to which no other has added."""
        fits: Fits = []
        if dataset.kind == "campaign":
            table = self._table(connection, dataset)
            ids, columns = table.facts["shot_id"], table.columns
        else:
            stamp = tuple(connection.execute(_NEWEST_SOURCE, {"dataset": dataset.id}).one())
            known = self._imported.get(dataset.id)
            if known is None or known[0] != stamp:
                known = self._imported[dataset.id] = (stamp, *self._imported_columns(connection, dataset))
            _, ids, columns, fits = known
        columns = {name: column.copy() for name, column in columns.items()}
        columns["dataset"] = np.full(len(ids), dataset.name, dtype=object)
        for name, cells in self._corrections(connection, dataset, ids).items():
            if name in columns or not is_trace(name, self.problem):
                _overwrite(columns, len(ids), name, cells)
        for places, part in fits if fitted and self._fits else ():
            fills = [
                ~gaps(own) & (gaps(columns[name][places]) if name in columns else True) for name, own in part.items()
            ]
            overlay(columns, len(ids), places, part | {FITTED: np.where(np.any(fills, axis=0), 1, np.nan)})
        # A trial lacks the inputs that were declared after it.
        for name, meaning in self.problem.recorded.missing.items():
            if name in self.problem.inputs and dataset.kind == "campaign":
                overlay(columns, len(ids), np.arange(len(ids)), {name: as_column([meaning] * len(ids))})
        gone = columns.pop(WITHDRAWN) == 1 if WITHDRAWN in columns else np.zeros(len(ids), bool)
        if withdrawn or gone.any():
            shown = (gone | (dataset.kind == DROPPED)) if withdrawn else ~gone
            columns = {name: column[shown] for name, column in columns.items()}
        if not raw:
            columns = without_fillers(columns, self.problem)
        return interpret(columns, self.problem)

    def _corrections(self, connection: sa.Connection, dataset: Dataset, ids: Array) -> dict[str, dict[int, Any]]:
        """By column and row, the latest amended value."""
        if dataset.kind == "campaign":
            made = list(chain(*self.log(dataset.name).read(connection).corrections.values()))
        else:
            made = ImportedCorrections(connection, dataset.id, self.problem).read()
        places = {shot_id: place for place, shot_id in enumerate(ids.tolist())} if made else {}
        found: dict[str, dict[int, Any]] = {}
        for correction in made:
            for name, value in correction.new.items():
                if value is None and correction.by_file:  # an empty cell
                    value = self.problem.recorded.missing.get(name)
                if correction.shot_id in places:
                    found.setdefault(name, {})[places[correction.shot_id]] = value
        return found

    def _imported_columns(self, connection: sa.Connection, dataset: Dataset) -> tuple[Array, Columns, Fits]:
        import pandas as pd

        pairs = numbered_shots(connection, dataset.id)
        ids = pd.Index([shot_id for shot_id, _ in pairs])
        columns: Columns = {"shot": np.array([number for _, number in pairs], dtype=np.int64)}
        empty: list[tuple[Array, str]] = []
        layouts = sa.select(sources.c.headers).where(sources.c.dataset_id == dataset.id)
        for layout in dict.fromkeys(connection.scalars(layouts.order_by(sources.c.id))):
            if not (headers := from_json(layout)):
                continue
            query = sa.select(scalars.c.shot_id, scalars.c.cells).join(sources)
            query = query.where(sources.c.dataset_id == dataset.id, sources.c.headers == layout)
            if not (rows := connection.execute(query.order_by(scalars.c.source_id)).all()):
                continue
            shot_ids, texts = zip(*rows, strict=True)
            cells = zip(*from_json(f"[{','.join(texts)}]"), strict=True)
            part = self._renamed(dict(zip(headers, map(as_column, cells), strict=True)))
            places = ids.get_indexer(pd.Index(shot_ids))
            overlay(columns, len(ids), places, part)
            empty += [(places, name) for name in self.problem.recorded.missing if name in part]
        for members, part in summarise_traces(connection, dataset.id, self.problem):
            places = ids.get_indexer(pd.Index(members))
            self._add_summary(columns, len(ids), places, self._renamed(part, match=False))
            empty += [(places, name) for name in self.problem.recorded.missing if name in part]
        # An input may have no column at all, as when it was declared after these shots. An outcome is then unknown.
        empty += [(np.arange(len(ids)), name) for name in self.problem.recorded.missing if name in self.problem.inputs]
        for places, name in empty:
            meaning = as_column([self.problem.recorded.missing[name]] * len(places))
            overlay(columns, len(ids), places, {name: meaning})
        exported = take_out_fits(self.problem, columns)
        fits = settings_from_traces(connection, dataset.id, self.problem, ids.to_numpy(), columns) if self._fits else ()
        return ids.to_numpy(), columns, [*fits, *exported]

    def _renamed(self, part: Columns, match: bool = True) -> Columns:
        found = declared_headers(self.problem, list(part)) if match else {}
        named = {name: with_listed_gaps(self.problem, name, part[header]) for name, header in found.items()}
        for header, column in part.items():
            if header not in found.values():
                named[f"{header}.recorded" if header in RESERVED or header in named else header] = with_shares(column)
        return named

    def _add_summary(self, columns: Columns, size: int, places: Array, part: Columns) -> None:
        """Fills gaps from traces. A value that was recorded outright keeps its own meaning."""
        for name in self.problem.outcomes:
            if name in columns and name + AT_LEAST in part:
                part[name + AT_LEAST] = np.where(gaps(columns[name][places]), part[name + AT_LEAST], np.nan)
        overlay(columns, size, places, part)

    def _table(self, connection: sa.Connection, dataset: Dataset) -> TrialTable:
        read = self.log(dataset.name).read(connection)
        events = {name for name, outcome in self.problem.outcomes.items() if outcome.signal}

        def add_summaries(rows: list[Row]) -> None:
            lacking = {
                # An amendment may change a trial's traces.
                (read.versions[row["trial"] - 1], len(read.corrections.get(row["trial"], ()))): row
                for row in rows
                if events and row["state"] == "completed" and not events <= row.keys()
            }
            if unread := [version for version in lacking if version not in self._summaries]:
                found: dict[int, dict[str, Any]] = {}
                for shot_ids, part in summarise_traces(connection, dataset.id, self.problem, min(unread)[0][0]):
                    for i, shot_id in enumerate(shot_ids):
                        found[shot_id] = {name: column[i] for name, column in part.items()}
                self._summaries.update({version: found.get(version[0][0], {}) for version in unread})
            for version, row in lacking.items():
                summary = self._summaries[version]
                for name in (events - row.keys()) & summary.keys():
                    row |= {key: summary.get(key) for key in (name, name + AT_LEAST)}

        known = self._tables.get(dataset.name, TrialTable())
        table = self._tables[dataset.name] = known.updated(
            read.trials, lambda n: read.versions[n - 1][0], add_summaries
        )
        return table


def _overwrite(columns: Columns, size: int, name: str, cells: Mapping[int, Any]) -> None:
    overlay(columns, size, np.array(list(cells)), {name: as_column(list(cells.values()))}, replace=True)


def _longest(own: dict[str, Trace], imported: Mapping[str, Trace]) -> dict[str, Trace]:
    """Joins a trial's traces with those of its imported record, which count where they go on for longer."""
    return own | {name: one for name, one in imported.items() if name not in own or one.time[-1] > own[name].time[-1]}
