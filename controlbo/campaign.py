"""`Campaign`: the Python face of a campaign file and its database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from controlbo.driving import Driving
from controlbo.engine import units
from controlbo.engine.openings import warn_of_imported_position
from controlbo.engine.spool import Spool
from controlbo.engine.status import campaign_table, status_of
from controlbo.evaluation.fanout import Workers
from controlbo.evaluation.runs import RunStore
from controlbo.progress import Progress, silently
from controlbo.results import Best, FilePreview, Prediction, Replay, Simulation, Status, TrainedDynamics, TrainedPolicy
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
)
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Result, Trial

if TYPE_CHECKING:
    import pandas as pd
    from botorch.models.model import Model
    from matplotlib.figure import Figure

    from controlbo.qmamba.policy import Policy
    from controlbo.report.inputs import ReportInputs

MAX_BATCH = 1000


class Campaign(Driving):
    """Use `Campaign.open`. All state is in the database, so any number of these may be open at once."""

    @classmethod
    def open(cls, path: str | Path, *, progress: Progress = silently) -> Self:
        """Reads the campaign file. Long work calls `progress(task, done, total)`."""
        return cls(Path(path), progress)

    @property
    def name(self) -> str:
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
        """Stores simulated shots: the tokamak's archive or its campaign's scenario, or episodes for a policy."""
        if scenario not in ("archive", "campaign"):
            raise InputError(f"The scenario must be archive or campaign, not {scenario!r}.")
        self._reread(driving=False)
        shots, spread = checked_count("shots", shots), Workers(workers, scheduler)
        return self._kind.collect(shots, dataset, scenario, spread, self._import)

    def train(self, *, update: bool = False) -> TrainedDynamics | TrainedPolicy:
        """Fits the model of the shot, or the policy, stores that, and reports its held-out figures.

        With `update`, it goes on from the stored model of the shot, with the shots that came since.
        """
        self._reread(driving=False)
        self._catch_up()
        return self._kind.update() if update else self._kind.train()

    def policy(self) -> Policy:
        """The trained policy of a Q-Mamba campaign."""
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
        """Compares methods on recorded shots. No trial is stored, but each run is, so the same call resumes."""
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
        """Compares methods in campaigns on the file's adapter, which must be a simulator. It resumes too."""
        self._reread(driving=False)
        shots, runs = checked_count("shots", shots), self._runs(seeds, workers, scheduler)
        result = self._kind.simulate(_names(methods), shots, runs)
        runs.keep_summary(result, self._kind.settings())
        return result

    def ask(
        self, context: Mapping[str, Any] | None = None, *, new: bool = False, fix: Mapping[str, Any] | None = None
    ) -> Trial:
        """The next shot, with the values in `fix`. One that is proposed and fits is given again, unless `new`."""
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
        """Tops the proposed trials that fit `context` and `fix` up to `count`, or with `new` makes `count` more.

        A waiting one that the gate no longer passes is left out, with a warning.
        They are also written to the .xlsx or .csv file `sheet`, which `tell_many` takes back.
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
        return self._planner.batch(count, checked, fixed, new)

    def tell(
        self,
        trial: int,
        outcomes: Mapping[str, float] | None = None,
        *,
        measured: Mapping[str, Any] | None = None,
        at_least: Sequence[str] = (),
        fired: Mapping[str, Any] | None = None,
        file: str | Path | None = None,
        shot: int | None = None,
        partial: bool = False,
        note: str | None = None,
        key: str | None = None,
        when: str | date | None = None,
        replace: bool = False,
    ) -> Trial:
        """Records a result. `measured` is what inputs really were; `at_least` names outcomes that are lower bounds.

        `fired` is what a person commanded instead of the proposal. A data `file` gives outcomes, measured values and
        traces, and `shot` is the machine's own number. With `partial`, a goal may be missing, and be told later.
        The shot counts as the latest, unless `when` says when it was fired. With `replace`, the file takes the place
        of the one that the trial has, whose values and traces stay on record.
        """
        told = Result(
            by_name(outcomes),
            by_name(measured),
            as_names(at_least),
            fired=by_name(fired),
            machine=checked_machine(shot),
            key=key,
            note=note,
            when=checked_when(when),
        )
        return self._recorder().tell(trial, told, partial, file, replace)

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
        return recorder.add(by_name(values), replace(told, when=checked_when(when)), partial)

    def fail(
        self,
        trial: int,
        reason: str,
        outcomes: Mapping[str, float] | None = None,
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

        The other arguments are those of `tell`. The machine is taken to be at the setting that was `fired`.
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
        failed = self._recorder().fail(trial, told)
        if file := Spool(self._kind.setup()).leftover(failed):
            warn(f"{file} holds output of trial {trial}. If that is its result, enter it with `amend`.")
        return failed

    def abandon(self, trial: int) -> Trial:
        """Records that the shot never ran."""
        asked = self.trial(trial)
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
        """One trial as it stands now, with any amendments."""
        self._follow_if_sound()
        self._log.catch_up()
        return self._log.get(number)

    def usual_context(self) -> dict[str, Any]:
        """Each context as in the latest shot, or else as is typical of the stored shots, or else in mid-range."""
        self._follow_if_sound()
        return self._usual_context()

    def best(self, context: Mapping[str, Any] | None = None) -> Best:
        """The setting that the model believes is best at this context, with its interval."""
        self._reread(driving=False)
        return self._best(context)

    @overload
    def predict(self, parameters: pd.DataFrame, context: Mapping[str, Any] | None = None) -> pd.DataFrame: ...

    @overload
    def predict(self, parameters: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> Prediction: ...

    def predict(self, parameters: Any, context: Mapping[str, Any] | None = None) -> Any:
        """What the model expects of a setting, as in `Trial.prediction`. Nothing is stored.

        A DataFrame of settings gives one with the same index. A context that has no column is taken from `context`.
        """
        import pandas as pd

        from controlbo.engine import predicting

        self._reread(driving=False)
        self._kind.require_settings("predict")
        if not isinstance(parameters, pd.DataFrame):
            setting = predicting.checked_setting(self._config, by_name(parameters))
            fitted = self._fitted("predict", context)
            return predicting.predict_setting(fitted.model, {**setting, **fitted.situation.context})
        columns, given = predicting.input_columns(self._config, parameters), by_name(context)
        if twice := [name for name in given if name in columns]:
            raise InputError(f"{listing(twice)} is both a column of the table and given as a context. Leave one out.")
        fitted = self._fitted("predict", given, varying=columns.keys())
        constant = {name: [value] * len(parameters) for name, value in fitted.situation.context.items()}
        return predicting.predict_table(fitted.model, constant | columns, parameters.index)

    def botorch_model(self, context: Mapping[str, Any] | None = None) -> Model:
        """The fitted model at one context, as a BoTorch `Model` with a joint posterior.

        Its inputs are the parameters, in declared order and units, with a choice that is no number as its index. Its
        outputs are the goals and constraints that have data, or a formula's readings, in their own units and not
        negated; `outcome_names` lists them. They are independent of each other, and the chance that a shot fails is
        left out.

        It is exact for one GP. A mixture, over a prior's hypotheses or the hardware's gaps, becomes the normal
        distribution with the same latent mean and covariance. Where an outcome is not linear in that latent value, as
        with a warp, a ceiling or an event, samples go through a table of the outcome's average, and the posterior is
        a `TransformedPosterior`. A prior's gradient is a finite difference.
        """
        self._reread(driving=False)
        fitted = self._fitted("botorch_model", context)
        from controlbo.surrogates.as_botorch import BoTorchModel

        return BoTorchModel(fitted.model, fitted.situation.context)

    def status(self) -> Status:
        """Where the campaign stands."""
        self._catch_up()
        self._require_comparable()
        achieved = self._kind.achievements(self._log.all())
        return status_of(self._config, self._planner, self._history, self._kind.model_hash(), achieved)

    def drop(self, dataset: str, *, undo: bool = False) -> dict[str, Any]:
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

        With `since`, which is "today", a date or a time, it sums up the shots from then on, and lists them all.
        """
        from controlbo.report.page import require_page, write_report

        require_page(target := checked_output(path, self._own_files()))
        return write_report(self._report_inputs(context, since), target)

    def figures(self, context: Mapping[str, Any] | None = None) -> dict[str, Figure]:
        """The report's matplotlib figures, by name."""
        from controlbo.report.views import figures

        return figures(self._report_inputs(context))

    def _repr_html_(self) -> str:
        return campaign_table(self._config, self.status())

    def _report_inputs(self, context: Mapping[str, Any] | None, since: str | date | None = None) -> ReportInputs:
        from controlbo.report.inputs import ReportInputs

        self._catch_up()
        self._require_comparable()
        return ReportInputs(self._kind, self._planner, by_name(context), since)

    def _runs(self, seeds: int, workers: int, scheduler: str | None) -> RunStore:
        numbers = range(self._config.seed, self._config.seed + checked_count("seeds", seeds))
        return RunStore(self._store, self.name, numbers, Workers(workers, scheduler), self._progress)


def _names(methods: Sequence[str] | None) -> list[str]:
    return [name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods or ())]
