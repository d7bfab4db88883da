"""Keeps the record of what is changed in a shot under way, and settles it when the shot is over."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from experiments_db.queries.derived import shot_clock
from experiments_db.storage.changes import ended, intervened
from experiments_db.storage.trials import Guard, TrialLog
from experiments_db.vocabulary.errors import ControlboError, listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Intervention, Result, Trace, Trial, replanned
from experiments_db.vocabulary.waveforms import sampled

CLEAR = 4.0  # times the squared error, by which a trace must be nearer to one plan than to the other


def record(log: TrialLog, trial: Trial, interventions: list[Intervention], guard: Guard = lambda _: None) -> Trial:
    """Makes these a trial's interventions, in the journal and in the database. A proposed trial becomes running."""

    def unchanged(connection: sa.Connection) -> None:
        guard(connection)
        if log.read(connection).trials[trial.id - 1].interventions != trial.interventions:
            raise ControlboError(f"Trial {trial.id} was replanned by someone else meanwhile. See `status`.")

    changes = [ended(trial, "running", Result())] * (trial.state == "proposed")
    changes += [intervened(trial, interventions)] * (interventions != trial.interventions)
    if changes and not log.commit(changes, unchanged):
        raise ControlboError(f"Trial {trial.id} was settled by someone else meanwhile. See `status`.")
    return log.get(trial.id)


def with_interventions(problem: Problem, trial: Trial, interventions: list[Intervention]) -> Trial:
    """Gives a running trial as it would be read with these, without the database."""
    proposed = trial.proposed or trial.parameters
    setting = proposed | replanned(interventions)
    waveforms = problem.waveform_points(setting | trial.context)
    return replace(trial, parameters=setting, proposed=proposed, waveforms=waveforms, interventions=interventions)


def settled(problem: Problem, trial: Trial, traces: Mapping[str, Trace]) -> Trial:
    """Decides by a finished shot's traces whether the machine took a change that it never answered."""
    if not trial.interventions or trial.interventions[-1]["taken"] is not None:
        return trial
    *earlier, last = trial.interventions
    traces = shot_clock(problem, traces)
    if "stop" in last:
        whole = max((trace.time[-1] for trace in traces.values()), default=0) >= last["horizon"]
        return replace(trial, interventions=[*earlier, {**last, "taken": False if whole else None}])
    new = trial.parameters | trial.context
    errors = [
        _error(problem, traces, one)
        for one in (with_interventions(problem, trial, earlier).parameters | trial.context, new)
    ]
    if min(errors) * CLEAR < max(errors):
        return with_interventions(problem, trial, [*earlier, {**last, "taken": errors[1] < errors[0]}])
    warn(
        f"Nothing shows whether trial {trial.id} took its last plan, so no model uses its setting. Find out, and "
        f"`amend` {listing(last['parameters'])}."
    )
    return trial


def stop_reason(trial: Trial) -> str | None:
    """Gives why a shot was stopped, if it was or may have been."""
    return next((one["stop"] for one in trial.interventions if "stop" in one and one["taken"] is not False), None)


def _error(problem: Problem, traces: Mapping[str, Trace], setting: Mapping[str, float]) -> float:
    """Gives the squared distance of the actuators' traces from a setting's waveforms, each in its own size."""
    total = 0.0
    for name, header in declared_headers(problem, list(traces), list(problem.curves)).items():
        if name in problem.curves and (trace := traces[header]).values.ndim == 1 and trace.values.dtype.kind in "iuf":
            gaps = trace.values - sampled(*problem.curves[name].numbers(setting), trace.time)
            total += float(np.nansum(gaps**2) / (np.nansum(trace.values**2.0) + 1e-300))
    return total
