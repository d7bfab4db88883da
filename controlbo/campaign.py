"""`Campaign`: the Python face of a declaration and its database."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from controlbo.believing import Believing
from controlbo.declaration import InFile, InPython
from controlbo.driving import Driving
from controlbo.engine import units
from controlbo.engine.openings import warn_of_imported_position
from controlbo.engine.pilot import BY_THE_OPERATOR
from controlbo.engine.spool import Spool
from controlbo.engine.status import campaign_table, outdated_proposals, status_of
from controlbo.evaluation.fanout import Workers
from controlbo.evaluation.runs import RunStore
from controlbo.forecasting import Forecasting
from controlbo.progress import Progress, silently
from controlbo.results import FilePreview, Replay, Simulation, Status, TrainedDynamics, TrainedPolicy
from controlbo.shorthand import Code, Goal, Input, Method, Table, tables_of
from experiments_db.storage.artifacts import prune_artifacts
from experiments_db.storage.outputs import checked_output
from experiments_db.vocabulary.entries import (
    as_names,
    by_name,
    checked_count,
    checked_machine,
    checked_parameters,
    checked_text,
    checked_when,
    is_by_name,
    require_known,
    with_errors,
)
from experiments_db.vocabulary.errors import ControlboError, InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result, Trial

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from controlbo.presentation.inputs import Inputs
    from controlbo.presentation.notebook import Plots
    from controlbo.qmamba.policy import Policy

MAX_BATCH = 1000


class Campaign(Driving, Believing, Forecasting):
    """A problem, its shots and its method. Declare one here, or `open` a campaign file.

    It is also a `Database`, and a context manager. Threads may share it.
    """

    def __init__(
        self,
        *,
        parameters: Mapping[str, Input] | None = None,
        outcomes: Mapping[str, Goal] | None = None,
        context: Mapping[str, Input] | None = None,
        limits: Sequence[str] | None = None,
        waveforms: Table | None = None,
        recorded: Table | None = None,
        method: Method | Code | None = None,
        adapter: Table | str | None = None,
        clock: str | None = None,
        name: str | None = None,
        database: str | Path | None = None,
        seed: int | None = None,
        way_back: bool | None = None,
        progress: Progress = silently,
    ) -> None:
        """Declares a campaign by the top-level keys of a campaign file, with a dict for each table.

        - A tuple `(0.5, 3.0)` is a range, and a list is choices. A list of two numbers could be either, and is refused.
        - `"maximize"` or `"minimize"` is a goal.
        - `method="random"` and `adapter="tokamak"` stand for `{"kind": ...}`.
        - A function, a class or a machine's object stands for its `"module:name"`.
        - A DataFrame, as it is at that moment, stands for a file of candidates or descriptors.

        Paths count from the working folder. Without a `database` it lives in memory until `save`, and drives no real
        machine. With one, the same declaration resumes it.
        """
        problem = {"limits": limits, "parameters": parameters, "context": context, "outcomes": outcomes}
        tables = {"waveforms": waveforms, "recorded": recorded, "method": method, "adapter": adapter}
        keys = {"name": name, "database": database, "seed": seed, "way_back": way_back, "clock": clock}
        self._open(InPython.of(tables_of(keys | problem | tables)), progress)
        if self._store.in_memory_only:
            self._log.unjournaled = []
        weakref.finalize(self, self._store.close)  # few programs will say `with`

    @classmethod
    def open(cls, path: str | Path, *, progress: Progress = silently) -> Self:
        """Opens a campaign file. Any number may be open at once. Long work calls `progress(task, done, total)`."""
        campaign = cls.__new__(cls)
        campaign._open(InFile.at(Path(path)), progress)
        return campaign

    def save(self, path: str | Path) -> None:
        """Writes a campaign file, with its database and journal. From then on, this is the campaign of that file.

        It never replaces a file, and is refused during a run. A campaign that has a database keeps it, and shares its
        journal by a hard link. A function is saved by its name, with a warning if another program could not import it.
        For a backup, use `copy_to`.
        """
        from controlbo.saving import save

        self._follow_file()
        if Path(path).resolve() == self._declaration.file:
            return
        if self._store.has_driver(self.name):
            raise InputError("The campaign cannot be saved while a run is under way. Save it before or after.")
        self._log.catch_up()
        store = self._store
        table = self._declaration.table(self._text)
        self._open(save(table, self._declaration.folder, store, self._log, Path(path)), self._progress)
        weakref.finalize(self, self._store.close)
        store.close()

    def close(self) -> None:
        """Lets go of the database. A campaign in memory stays usable, as any other does."""
        if not self._store.in_memory_only:
            super().close()

    def __repr__(self) -> str:
        config = self._config
        goals = ", ".join(f"{config.outcomes[name].goal} {name}" for name in config.goals) or "a map"
        try:
            states = Counter(trial.state for trial in self._log.all())
            trials = ", ".join(f"{count} {state}" for state, count in states.items()) or "none yet"
        except ControlboError:
            trials = "unknown"
        problem = f"{goals} over {listing(config.parameters, 6)}" if config.parameters else goals
        return f"<Campaign {config.name!r}: {problem}; trials: {trials}; database: {self._store.name}>"

    @property
    def name(self) -> str:
        """The name of the campaign, and of the dataset of its own shots."""
        return self._config.name

    @property
    def problem(self) -> Problem:
        """What the file declares. Its `parameters`, `context` and `outcomes` are dicts by name, in the file's order."""
        self._follow_if_sound()
        return self._config

    def collect(
        self,
        shots: int = 4000,
        *,
        dataset: str | None = None,
        scenario: str = "archive",
        workers: int = 1,
        scheduler: str | None = None,
    ) -> dict[str, Any]:
        """Stores simulated shots: the tokamak's archive or its campaign's scenario, or episodes for a policy.

        `scenario` is "archive" or "campaign". `workers` and `scheduler` are as in `replay`.
        """
        if scenario not in ("archive", "campaign"):
            raise InputError(f"The scenario must be archive or campaign, not {scenario!r}.")
        self._reread(driving=False)
        shots, spread = checked_count("shots", shots), Workers(workers, scheduler)
        return self._kind.collect(shots, dataset, scenario, spread, self._import)

    def train(self, *, update: bool = False) -> TrainedDynamics | TrainedPolicy:
        """Fits the dynamics model or the policy, stores that, and reports its held-out figures.

        With `update`, it goes on from the stored dynamics model, with the shots that came since.
        """
        self._reread(driving=False)
        self._catch_up()
        return self._kind.update() if update else self._kind.train()

    def policy(self) -> Policy:
        """Gives the trained policy of a Q-Mamba campaign."""
        from controlbo.qmamba.policy import Policy

        return Policy(self._kind.policies().stored().weights)

    def replay(
        self,
        methods: Sequence[str] | None = None,
        *,
        dataset: str | None = None,
        steps: int = 20,
        seeds: int = 10,
        chronological: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> Replay:
        """Compares methods on the recorded shots of `dataset`, in runs of `steps` picks, one for each seed.

        No trial is stored, but each run is, so the same call resumes. With `chronological`, the k-th pick comes from
        the k-th slice of the pool, in shot order. The runs are spread over `workers` processes, or over the Dask
        cluster at the address `scheduler`.
        """
        self._reread(driving=False)
        self._kind.require_settings("replay")
        steps, runs = checked_count("steps", steps), self._runs(seeds, workers, scheduler)
        result = self._kind.replay(_names(methods), dataset, steps, bool(chronological), runs)
        runs.keep_summary(result, self._kind.settings())
        return result

    def simulate(
        self,
        methods: Sequence[str] | None = None,
        *,
        shots: int = 20,
        seeds: int = 10,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> Simulation:
        """Compares methods in whole campaigns on the file's adapter, which must be a simulator.

        It resumes, and spreads its runs, as `replay` does.
        """
        self._reread(driving=False)
        shots, runs = checked_count("shots", shots), self._runs(seeds, workers, scheduler)
        result = self._kind.simulate(_names(methods), shots, runs)
        runs.keep_summary(result, self._kind.settings())
        return result

    def ask(
        self, context: Mapping[str, Any] | None = None, *, new: bool = False, fix: Mapping[str, Any] | None = None
    ) -> Trial:
        """Proposes the next shot at this `context`, with the parameters in `fix` held at those values.

        A trial that is still proposed and fits is given again, so a lost terminal loses nothing. `new` makes another
        instead. A fixed value that breaks the bounds, steps, choices, limits or `max_change` is refused.
        """
        return self.ask_many(1, context, new=new, fix=fix)[0]

    def ask_many(
        self,
        count: int,
        context: Mapping[str, Any] | None = None,
        *,
        new: bool = False,
        fix: Mapping[str, Any] | None = None,
        sheet: str | Path | None = None,
    ) -> list[Trial]:
        """Proposes a batch of up to 1,000: first the waiting trials that fit `context` and `fix`, and then new ones.

        With `new`, all are new. A waiting one that the gate no longer passes is left out, with a warning. They are also
        written to the .xlsx or .csv file `sheet`, which `tell_many` takes back.

        The first trial chooses the value of a `per_batch` parameter, unless `fix` does, and trials that top the batch
        up keep it. The next batch chooses freely, and so does each shot of a `run`.
        """
        self._reread(driving=False)
        if sheet is not None:
            from controlbo.engine.sheets.round_trip import sheet_target, write_sheet

            self._output(target := sheet_target(self._recorder(), sheet))
            write_sheet(self._recorder(), batch := self.ask_many(count, context, new=new, fix=fix), target)
            return batch
        if checked_count("count", count) > MAX_BATCH:
            raise InputError(f"count may be at most {MAX_BATCH}.")
        self._kind.require_settings("ask")
        self._log.catch_up()
        checked, fixed = self._planner.context(context), checked_parameters(self._config, by_name(fix))
        if replies := [name for name in fixed if name in self._config.observed]:
            raise InputError(f"{replies[0]} is the follower's observed reply, so it cannot be fixed.")
        self._warn_before_proposing()
        if not any(trial.state == "proposed" for trial in self._log.all()):
            warn_of_imported_position(self._keeper.machine())
        batch = self._planner.batch(count, checked, fixed, new)
        outdated = outdated_proposals(self._kind.history, self.name, batch)
        for number, why in outdated.items():
            warn(f"Trial {number} is out of date, and has lost its prediction: {why}. For a new one, `abandon` it.")
        return [replace(trial, prediction={}) if trial.id in outdated else trial for trial in batch]

    def ask_table(
        self,
        count: int,
        context: Mapping[str, Any] | None = None,
        *,
        new: bool = False,
        fix: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Gives the batch of `ask_many` as a DataFrame. Fill in its outcomes, and `tell_many` takes it back."""
        from controlbo.engine.sheets.round_trip import sheet_table

        return sheet_table(self._recorder(), self.ask_many(count, context, new=new, fix=fix))

    def tell(
        self,
        trial: int | Trial,
        outcomes: Mapping[str, Any] | float | Sequence[float] | None = None,
        *,
        sem: Mapping[str, Any] | float | None = None,
        measured: Mapping[str, Any] | None = None,
        at_least: Sequence[str] = (),
        fired: Mapping[str, Any] | None = None,
        file: str | Path | pd.DataFrame | None = None,
        shot: int | None = None,
        partial: bool = False,
        note: str | None = None,
        key: str | None = None,
        when: str | date | None = None,
        replace: bool = False,
        stopped: bool = False,
    ) -> Trial:
        """Records a trial's result, which needs a finite value of every goal and critical constraint.

        A bare value stands for the one outcome, and a list of repeated readings gives their mean and its error. A
        bilevel trial needs its `wanted` outcome and any observed reply. Telling the same result again changes nothing.
        To correct one, use `amend`.

        - `sem`: an outcome's known standard error.
        - `measured`: what a parameter or a context really was. Both values are kept, and models learn from this one.
        - `at_least`: the outcomes that are lower bounds.
        - `fired`: what a person commanded instead. It is no gap of the hardware, and the proposal stays in `proposed`.
        - `file`: the shot's data file, which gives outcomes, measured values and traces. Typed values win over it.
        - `shot`: the machine's own number for the shot. It also picks one among several in the file.
        - `partial`: a goal may be missing. A later `tell` adds the outcomes, traces or note that the trial lacks.
        - `note`, `key`: a note, and a label such as JD-001.
        - `when`: when it was fired, as "2026-03-14T08:00" in local time or with a zone. Otherwise it counts as the
          latest shot, and as where the machine is.
        - `replace`: the file takes the place of the trial's, whose values and traces stay on record.
        - `stopped`: it was ended early, so it keeps only the outcomes that were settled by then, and lower bounds.
        """
        told = Result(
            with_errors(self._by_outcome(outcomes), self._by_outcome(sem)),
            by_name(measured),
            as_names(at_least),
            failed=BY_THE_OPERATOR if stopped else None,
            fired=by_name(fired),
            machine=checked_machine(shot),
            key=key,
            note=note,
            when=checked_when(when),
        )
        return self._recorder().tell(self._number(trial), told, partial, file, replace)

    def preview_file(
        self, trial: int, file: str | Path, *, shot: int | None = None, fired: Mapping[str, Any] | None = None
    ) -> FilePreview:
        """Gives what `tell` would take from a shot's file, and how that differs from the trial. Nothing is stored."""
        return self._recorder().preview(trial, file, checked_machine(shot), by_name(fired))

    def tell_many(
        self, table: str | Path | pd.DataFrame, *, partial: bool = False, when: str | date | None = None
    ) -> list[Trial]:
        """Records the filled rows of a sheet, all or none, and gives the trials that changed.

        A changed setting counts as `fired`, and a row without a trial as `add`. `when` dates them all.
        """
        from controlbo.engine.sheets.round_trip import tell_sheet

        return tell_sheet(replace(self._recorder(), when=checked_when(when)), table, partial)

    def add(
        self,
        values: Mapping[str, Any],
        *,
        sem: Mapping[str, Any] | float | None = None,
        measured: Mapping[str, Any] | None = None,
        at_least: Sequence[str] = (),
        shot: int | None = None,
        partial: bool = False,
        note: str | None = None,
        key: str | None = None,
        when: str | date | None = None,
    ) -> Trial:
        """Records a shot that nobody asked for, as a trial. `values` has its parameters, context and outcomes.

        It counts as fired just now, so the machine is taken to be there. For a shot of the past, give `when`.
        """
        recorder = self._recorder()
        self._kind.require_settings("add")
        told = Result({}, by_name(measured), as_names(at_least), machine=checked_machine(shot), key=key, note=note)
        return recorder.add(
            with_errors(by_name(values), self._by_outcome(sem)), replace(told, when=checked_when(when)), partial
        )

    def fail(
        self,
        trial: int | Trial,
        reason: str,
        outcomes: Mapping[str, Any] | None = None,
        *,
        measured: Mapping[str, Any] | None = None,
        at_least: Sequence[str] = (),
        fired: Mapping[str, Any] | None = None,
        shot: int | None = None,
        note: str | None = None,
        key: str | None = None,
        when: str | date | None = None,
    ) -> Trial:
        """Records that the shot ran and gave no result. Any `outcomes` that it did give, such as a loss, are kept.

        A `reason` that starts "not fired" says that the machine refused the shot. The other arguments are those of
        `tell`. The failure counts at the setting that was `fired`, and the machine is taken to be there. A second
        `fail` fills gaps, and is refused if a value differs.
        """
        checked_text("reason", reason)
        told = Result(
            by_name(outcomes),
            by_name(measured),
            as_names(at_least),
            failed=str(reason),
            fired=by_name(fired),
            machine=checked_machine(shot),
            key=key,
            note=note,
            when=checked_when(when),
        )
        failed = self._recorder().fail(self._number(trial), told)
        if file := Spool(self._kind.setup()).leftover(failed):
            warn(f"{file} holds output of trial {failed.id}. If that is its result, enter it with `amend`.")
        return failed

    def abandon(self, trial: int | Trial) -> Trial:
        """Records that the shot never ran."""
        asked = self.trial(self._number(trial))
        return self._planner.settle(asked, "abandoned", Result())

    def convert(
        self, name: str, times: float | None = None, plus: float = 0, *, former: str | None = None
    ) -> dict[str, Any]:
        """Amends the stored values of a name whose unit has changed, to value * times + plus.

        With `former`, they are taken from that name, which the file has since replaced.
        """
        self._follow_file()
        self._log.catch_up()
        return units.convert(self._keeper, name, times, plus, former)

    def trial(self, number: int) -> Trial:
        """Gives one trial as it stands now, with any amendments."""
        self._follow_if_sound()
        self._log.catch_up()
        return self._log.get(number)

    def status(self) -> Status:
        """Says where the campaign stands: its trials, its best shot, any violations, and where the machine is."""
        self._catch_up()
        self._require_comparable()
        achieved = self._kind.achievements(self._log.all())
        return status_of(self._config, self._planner, self._history, self._kind.model_hash(), achieved)

    def drop(self, dataset: str, *, undo: bool = False) -> dict[str, Any]:
        """Withdraws an imported dataset from the history and the models, or with `undo` brings it back.

        No shot is destroyed. A violation that the dataset has a record of must be acknowledged first. A trained model
        keeps what it learned until the next `train`.
        """
        self._catch_up()
        logged = self._history.twins(self.name).by_dataset().get(dataset, {}).values()
        if unseen := [shot.trial for shot in self._keeper.record().unacknowledged() if shot.trial in logged]:
            raise InputError(
                f"{dataset} has a record of the violation in trial {listing(unseen)}. `acknowledge` that first."
            )
        done = super().drop(dataset, undo=undo)
        if not undo and self._kind.model_hash():
            warn(f"If the stored model learned from {dataset}, it still does until the next `train`.")
        return done

    def prune(self, *, dry_run: bool = False) -> dict[str, Any]:
        """Deletes the stored runs, checkpoints and maps of rollouts that nothing uses. No shot or model is touched."""
        return prune_artifacts(self._store, self.name, bool(dry_run))

    def report(
        self,
        path: str | Path = "report.html",
        context: Mapping[str, Any] | None = None,
        *,
        since: str | date | None = None,
    ) -> dict[str, Any]:
        """Writes one HTML page that works offline. A context that is not given is chosen, and the page says so.

        With `since`, which is "today", "yesterday", a date or a time, it sums up the shots from then on, and lists them
        all. It replaces an earlier page, and no other file. The answer has these keys:

        - `file`, `bytes`: the page.
        - `context`, `assumed`: the context, and how each part that you did not give was chosen.
        - `best`: its `parameters`, `context` and `prediction`, or None without a model.
        - `simulated`: the datasets that hold simulated shots.
        - `views`, `unavailable`: the views that were made, and the reason for each that was not.
        - `since`: the summary, if it was asked for.
        """
        from controlbo.report.page import require_page, write_report

        require_page(target := checked_output(path, self._own_files()))
        return write_report(self._report_inputs(context, since), target)

    def figures(self, context: Mapping[str, Any] | None = None) -> dict[str, Figure]:
        """Gives the report's matplotlib figures, named by view and subject, as in "slices: gain, power"."""
        return self.plot(context=context).figures

    def plot(
        self,
        *views: str,
        context: Mapping[str, Any] | None = None,
        shot: int | str | None = None,
        dataset: str | None = None,
    ) -> Plots:
        """Gives the report's charts for a notebook: those of the named `views`, or all. With `shot`, that shot's."""
        from controlbo.presentation.notebook import Plots
        from controlbo.presentation.one_shot import one_shot
        from controlbo.presentation.views import View, charted_views, sections

        inputs = self._report_inputs(context)
        if shot is not None:
            return Plots.of([(View("traces", "One shot", one_shot), one_shot(inputs, self.shot(shot, dataset)))])
        known = charted_views(self._kind)
        require_known(views, known, "a view")
        return Plots.of(sections(inputs, [known[name] for name in views or known]))

    def _repr_html_(self) -> str:
        return campaign_table(self._config, self.status())

    def _by_outcome(self, values: Any) -> dict[str, Any]:
        """Takes a bare value for the one outcome that a shot must give."""
        if values is None or is_by_name(values) or len(wanted := self._config.wanted) != 1:
            return by_name(values)
        return {wanted[0]: values}

    def _report_inputs(self, context: Mapping[str, Any] | None, since: str | date | None = None) -> Inputs:
        from controlbo.presentation.inputs import Inputs

        self._catch_up()
        self._require_comparable()
        return Inputs(self._kind, self._planner, by_name(context), since)

    def _runs(self, seeds: int, workers: int, scheduler: str | None) -> RunStore:
        numbers = range(self._config.seed, self._config.seed + checked_count("seeds", seeds))
        return RunStore(self._store, self.name, numbers, Workers(workers, scheduler), self._progress)


def _names(methods: Sequence[str] | None) -> list[str]:
    names = methods.split(",") if isinstance(methods, str) else methods or ()
    if not all(isinstance(name, str) for name in names):
        raise InputError('Give methods by name, as "gp" or "module:Class". The campaign\'s own is compared by default.')
    return [name.strip() for name in names]
