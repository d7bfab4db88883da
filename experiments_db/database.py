"""`Database`: imports, queries and corrections, with or without a campaign file.

What needs pandas is imported where it is used, since that would double the time that `status` and `tell` take.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import sqlalchemy as sa

from experiments_db.importing.sources import Source
from experiments_db.queries.amending import changes_to, mirrored, store_amendments
from experiments_db.queries.exports import records, strict_json
from experiments_db.queries.history import History
from experiments_db.storage import schema
from experiments_db.storage.copying import copy_store
from experiments_db.storage.outputs import checked_output
from experiments_db.storage.replaced_traces import with_long_traces
from experiments_db.storage.store import Store, database_url
from experiments_db.storage.withdrawals import drop_dataset, restore_dataset
from experiments_db.vocabulary.columns import KEY, LABELS, NOTE, not_fired
from experiments_db.vocabulary.entries import as_names, by_name, checked_text
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import SEM, Problem
from experiments_db.vocabulary.records import OPEN, Trace
from experiments_db.vocabulary.tables import as_number

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]


@dataclass(frozen=True)
class Shot:
    """One shot in full."""

    values: dict[str, Any]
    """Its row of the history."""
    origin: str
    """Whether it was "measured" or "simulated"."""
    sources: list[dict[str, Any]]
    """The files that it came from."""
    amendments: list[dict[str, Any]]
    """Its corrections, each with the `old` and `new` values and the `reason`."""
    prediction: dict[str, Any] | None
    """What was predicted of it, if it is a trial."""
    traces: dict[str, Trace]
    """By signal, on the shot's clock."""
    proposed: dict[str, Any] | None = None
    """The proposal, where a person fired another setting."""


class Database:
    """Stores, queries and corrects shots, with no campaign file. Make one with `Database.open`.

    It is a context manager, and never imports torch. Without a campaign's declarations, columns keep the headers of
    their files.
    """

    def __init__(self, store: Store, problem: Problem, campaign: str | None = None) -> None:
        self._store, self._problem, self._campaign = store, problem, campaign
        self._history = History(store, problem)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Opens the SQLite file at a path, or the database at a SQLAlchemy URL."""
        return cls(Store(database_url(str(path), Path.cwd())), Problem())

    @property
    def path(self) -> Path | None:
        """The path of a SQLite file, which is not made until something is stored. On a server it is None."""
        return self._store.path

    def close(self) -> None:
        """Lets go of the database."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def import_files(
        self,
        files: Iterable[str | Path | pd.DataFrame] | str | Path | pd.DataFrame,
        dataset: str = "history",
        *,
        dry_run: bool = False,
        simulated: bool = False,
        replace: bool = False,
    ) -> dict[str, Any]:
        """Stores recorded shots in `dataset`, all or none, and reports what the files held.

        A DataFrame may stand for a file. `dry_run` gives the same report and stores nothing, and `simulated` marks the
        shots as not measured. With `replace`, a file's values win over stored ones, and rows that it has lost are
        withdrawn. The old values stay on record.
        """
        import pandas as pd

        from experiments_db.importing.readers import frame_source, open_source

        self._before_storing()
        sources = [
            frame_source(one, self._problem, simulated=simulated)
            if isinstance(one, pd.DataFrame)
            else open_source(one, self._problem, simulated=simulated)
            for one in ([files] if isinstance(files, str | Path | pd.DataFrame) else files)
        ]
        return self._import(sources, dataset, dry_run, replace)

    def history(
        self,
        dataset: str | None = None,
        *,
        where: str | None = None,
        columns: Sequence[str] | None = None,
        sort: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> pd.DataFrame:
        """Gives a row for each shot, open trials included, of one dataset or of all.

        `where` is a filter, such as "gain > 2". A minus before a name in `sort` reverses its order.
        """
        from experiments_db.queries.filters import select

        self._catch_up()
        shots = self._history.frame(None if dataset is None else [dataset], own=self._campaign, raw=True)
        columns, sort = ([names] if isinstance(names, str) else names for names in (columns, sort))
        return select(shots, self._problem, where, columns, sort, limit)

    def shot(self, number: int | str, dataset: str | None = None) -> Shot:
        """Gives one shot with its traces, by its number or its key. `dataset` is needed where several have it."""
        from experiments_db.queries.views import RECORDS, read_records

        values = self._row(number, dataset)
        dataset, number = str(values["dataset"]), int(values["shot"])
        twins = [(twin.dataset, twin.shot) for twin in self._history.twins(dataset).pairs if twin.trial == number]
        this = sa.tuple_(schema.datasets.c.name, schema.shots.c.number).in_([(dataset, number), *twins])
        with self._store.reading() as connection:
            found = {view: records(read_records(connection, view, this).iloc[:, 2:]) for view in RECORDS}
            for amendment in found["amendments"]:
                amendment["old"] = with_long_traces(connection, strict_json(amendment["old"]))
                amendment["new"] = strict_json(amendment["new"])
        simulated = any(row["origin"] == "simulated" for row in found["sources"] + found["trials"])
        trial = self._history.log(dataset).get(number) if found["trials"] else None
        traces = self._history.stored_traces(values["dataset"], number)
        origin, prediction, proposed = "simulated" if simulated else "measured", None, None
        if trial:
            prediction, proposed = trial.prediction, trial.proposed
        return Shot(values, origin, found["sources"], found["amendments"], prediction, traces, proposed)

    def nearest(
        self, setting: Mapping[str, Any], count: int = 5, dataset: str | None = None, *, where: str | None = None
    ) -> pd.DataFrame:
        """Gives the `count` shots nearest to some values, with their distance in ranges as "shot.distance"."""
        from experiments_db.queries.neighbours import nearest_shots

        shots = self.history(dataset, where=where)
        return nearest_shots(shots[~not_fired(shots)], self._problem, setting, count)

    def sql(self, query: str) -> pd.DataFrame:
        """Runs one SELECT, in SQLite's dialect, on a private copy of the views.

        They are `shots`, `withdrawn`, `sources`, `trials`, `amendments` and `signals`.
        """
        from experiments_db.queries.views import RECORDS, read_records, run_query

        self._catch_up()

        def load(view: str) -> pd.DataFrame:
            with self._store.reading() as connection:
                return read_records(connection, view)

        views = {view: partial(load, view) for view in RECORDS}
        return run_query(
            query, {"shots": self.history, "history": self.history, "withdrawn": self._history.withdrawn, **views}
        )

    def amend(
        self,
        shot: int | str | None = None,
        values: Mapping[str, Any] | None = None,
        *,
        reason: str = "",
        dataset: str | None = None,
        measured: Mapping[str, Any] | None = None,
        at_least: Sequence[str] = (),
        exclude: bool | None = None,
        note: str | None = None,
        where: str | None = None,
    ) -> dict[str, Any]:
        """Corrects a shot, or hides it from models with `exclude`. None blanks a value. The old ones are kept.

        In place of one shot, the filter `where` takes all the finished ones that meet it. A `note` needs no reason.
        Trials are corrected only through their own `Campaign`, which has their journal.
        """
        self._before_storing()
        values, measured, bounds = by_name(values), by_name(measured), as_names(at_least)
        if (shot is None) == (not where):
            raise InputError("Say which shots to amend: give either a shot or `where=`.")
        if not reason.strip() and (note is None or values or measured or bounds or exclude is not None):
            raise InputError("An amendment needs a reason. Give it with `reason=`.")
        values, reason = values | ({} if note is None else {NOTE: note}), checked_text("reason", reason) or "a note"
        rows = self._meeting(where, dataset) if shot is None else [self._row(shot, dataset)]
        for name in {row["dataset"] for row in rows if row["trial"] is not None} - {self._campaign}:
            raise InputError(
                f"The shots of {name!r} are trials, and only their own campaign can put a correction into its "
                f'journal. Amend them through a campaign file with name = "{name}".'
            )
        done, copies = [], []
        for row, imported in self._records_of(rows):
            new = changes_to(row, self._problem, values, measured, bounds, exclude)
            done.append(_amendment(row, new, reason))
            for name in new:
                if new[name] is not None and name + SEM not in values and as_number(row.get(name + SEM)) > 0:
                    warn(f"{name}{SEM} stays at {row[name + SEM]:g}. Amend it too if it has changed.")
            # A value that the trial has already may settle a disagreement with the file.
            meant = {name: row.get(name) for name in values} | new
            copies += [_amendment(other, mirrored(meant, other), reason) for other in imported]
        store_amendments(self._history, changed := [one for one in done + copies if one["new"]])
        if self._campaign and any(one["new"].keys() - {NOTE, KEY} for one in changed):
            own = self._history.columns(self._campaign)
            if waiting := (own["shot"][own["state"] == "proposed"].tolist() if "state" in own else []):
                were = "was" if len(waiting) == 1 else "were"
                advice = "For a new proposal, `abandon` the one that waits."
                warn(f"Trial {listing(waiting)} {were} proposed before this correction. {advice}")
        if values.keys() - LABELS.keys() or measured or bounds or exclude is not None:  # also if it was so already
            self._after_amending([one["shot"] for one in done if one["dataset"] == self._campaign])
        if shot is not None:
            return next(iter(changed), done[0])
        return {"matched": len(rows), "amended": [one for one in done if one["new"]]}

    def drop(self, dataset: str, *, undo: bool = False) -> dict[str, Any]:
        """Withdraws an imported dataset from the history and the models, or brings it back. No shot is destroyed."""
        return (restore_dataset if undo else drop_dataset)(self._store, dataset)

    def copy_to(self, target: str | Path) -> dict[str, Any]:
        """Copies every dataset, trial and model into another database, which must lack their names."""
        self._catch_up()
        with closing(Store(database_url(str(target), Path.cwd()))) as store:
            if store.path not in (None, self.path):
                checked_output(str(store.path), self._own_files(), database=True)
            return copy_store(self._store, store)

    def _row(self, number: int | str, dataset: str | None) -> dict[str, Any]:
        """A text is a shot's key, or else its number."""
        shots = self.history(dataset)
        rows = records(shots[shots[KEY] == number]) if isinstance(number, str) and KEY in shots else []
        numbered = int(number) if isinstance(number, str) and re.fullmatch(r"[+-]?[0-9]{1,18}", number) else number
        if str(numbered) == number or not rows:  # a plain number is a number first
            rows = records(shots[shots["shot"] == numbered]) or rows
        for campaign in shots["dataset"].unique() if not rows and dataset is None else ():
            trials = [twin.trial for twin in self._history.twins(campaign).pairs if twin.shot == numbered]
            rows += records(shots[(shots["dataset"] == campaign) & shots["shot"].isin(trials)])
        if not rows:
            gone = self._history.withdrawn()
            hint = " It was withdrawn: `sql` shows it in the view `withdrawn`." * bool((gone["shot"] == numbered).any())
            raise InputError(f"There is no shot {numbered!r} in {dataset or 'the database'}.{hint}")
        if len(rows) > 1:
            raise InputError(
                f"Shot {number} is in {listing(row['dataset'] for row in rows)}. Name one with `dataset=`."
            )
        return rows[0]

    def _meeting(self, where: str | None, dataset: str | None) -> list[dict[str, Any]]:
        """Gives the finished shots that meet a filter: of one dataset, or else the imported ones and our own trials."""
        from experiments_db.queries.filters import select

        names = [dataset] if dataset else [*self._history.imported(), *filter(None, [self._campaign])]
        found = select(self._history.frame(names, own=self._campaign), self._problem, where, None, None, None)
        # A filter must not complete trials that never ran.
        if rows := records(found[~found["state"].isin([*OPEN, "abandoned"]) & ~not_fired(found)]):
            return rows
        raise InputError(f"No finished shot meets the filter {where!r:.80}. Other campaigns' trials are left alone.")

    def _records_of(self, rows: Sequence[Row]) -> Iterator[tuple[Row, list[Row]]]:
        """Gives each shot as our trial, if it is one, and then with its imported records."""
        campaign = self._campaign or ""
        pairs = self._history.twins(campaign).pairs
        trial_of = {(twin.dataset, twin.shot): (campaign, twin.trial) for twin in pairs}
        imported: dict[tuple[str, int], list[tuple[str, int]]] = {}
        for shot, trial in trial_of.items():
            imported.setdefault(trial, []).append(shot)

        @cache
        def by_number(dataset: str) -> dict[int, Row]:
            shots = self._history.frame([dataset])
            numbers = [twin.trial if dataset == campaign else twin.shot for twin in pairs]
            return {row["shot"]: row for row in records(shots[shots["shot"].isin(numbers)])}

        for row in rows:
            shot = row["dataset"], row["shot"]
            if shot in trial_of:
                shot = trial_of[shot]
                row = dict.fromkeys(row) | by_number(campaign)[shot[1]]
            yield row, [by_number(dataset)[number] for dataset, number in imported.get(shot, ())]

    def _output(self, path: str | Path) -> Path:
        """Gives the file that a path for output leads to, unless it is one of ours or one that was imported."""
        target = checked_output(path, self._own_files())
        with self._store.reading() as connection:
            names = connection.scalars(sa.select(schema.sources.c.name)).all()
        if target.exists() and str(target) in names:
            raise InputError(f"{path} is a file that was imported, and will not be overwritten. Name another file.")
        return target

    def _own_files(self) -> list[Path | None]:
        """Lists the files that no output may replace."""
        return [self._store.path]

    def _import(
        self, sources: Sequence[Source], dataset: str, dry_run: bool = False, replace: bool = False
    ) -> dict[str, Any]:
        from experiments_db.importing.intake import import_sources

        if dataset == self._campaign:
            raise InputError(f"The dataset {dataset!r} is for this campaign's own shots. Choose another `dataset=`.")
        return import_sources(self._store, self._problem, sources, dataset, self._signals(), dry_run, replace)

    def _catch_up(self) -> None:
        """Called before trials are read. Only a campaign has a journal to catch up with."""

    def _before_storing(self) -> None:
        """Called before values are stored. Only a campaign has a file that they must fit."""

    def _after_amending(self, trials: Sequence[int]) -> None:
        """Called with the campaign's own trials whose values were corrected."""

    def _signals(self) -> list[str]:
        """Names that count as declared in an import, beside the problem's own."""
        return []


def _amendment(row: Row, new: Row, reason: str) -> dict[str, Any]:
    old = {name: row.get(name) for name in new}
    return {"dataset": row["dataset"], "shot": row["shot"], "old": old, "new": new, "reason": reason}
