"""Keeps the record of what is changed in a shot under way, and settles it when the shot is over."""

from collections.abc import Mapping, Sequence

import numpy as np
import sqlalchemy as sa

from experiments_db.queries.derived import shot_clock
from experiments_db.queries.unfinished import last_sample
from experiments_db.storage.changes import ended, intervened
from experiments_db.storage.trials import TrialLog
from experiments_db.vocabulary.errors import ControlboError, listing, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Intervention, Result, Trace, Trial
from experiments_db.vocabulary.waveforms import Points, sampled_points

CLEAR = 4.0  # times the squared error, by which a trace must be nearer to one plan than to the other


def record_by_hand(log: TrialLog, trial: Trial, change: Intervention | None) -> Trial:
    """Records that a person runs a trial, with any `change` that they are to make."""

    def unchanged(connection: sa.Connection) -> None:
        if log.read(connection).trials[trial.id - 1].interventions != trial.interventions:
            raise ControlboError(f"Trial {trial.id} was replanned by someone else meanwhile. See `status`.")

    changes = [ended(trial, "running", Result())] if trial.state == "proposed" else []
    changes += [intervened(trial, [*trial.interventions, {**change, "taken": True}])] if change else []
    if changes and not log.commit(changes, unchanged):
        raise ControlboError(f"Trial {trial.id} was settled by someone else meanwhile. See `status`.")
    return log.get(trial.id)


def settled(problem: Problem, trial: Trial, result: Result, answers: Sequence[bool | None] = ()) -> Trial:
    """Decides whether the machine took the orders that were left open: by its late `answers`, or by the `result`."""
    decided: list[Intervention] = []
    for i, one in enumerate(trial.interventions):
        taken = answers[i] if one["taken"] is None and i < len(answers) else one["taken"]
        if taken is None and "stop" in one:
            taken = False if last_sample(problem, result.traces) >= one["horizon"] else None
        elif taken is None:
            taken = _took_plan(problem, trial.after(decided), one, result)
        decided.append({**one, "taken": taken})
    return trial.after(decided) if decided else trial


def warn_of_doubt(trial: Trial) -> None:
    if trial.in_doubt:
        warn(
            f"Nothing shows whether trial {trial.id} took its last plan, so no model uses its setting. Find out, and "
            f"`amend` {listing(trial.in_doubt)}."
        )


def stop_reason(trial: Trial) -> str | None:
    """Gives why a shot was stopped, if it was or may have been."""
    return next((one["stop"] for one in trial.interventions if "stop" in one and one["taken"] is not False), None)


def _took_plan(problem: Problem, before: Trial, plan: Intervention, result: Result) -> bool | None:
    """A person's word counts, and otherwise the plan that the actuators' traces are clearly nearer to."""
    if result.fired.keys() >= plan["parameters"].keys():
        return plan["parameters"].items() <= result.fired.items()
    traces = shot_clock(problem, result.traces)
    headers = declared_headers(problem, list(traces), list(plan["waveforms"]))
    changed = [name for name, points in plan["waveforms"].items() if points != before.waveforms[name]]
    seen = {name: traces[headers[name]] for name in changed if name in headers}
    seen = {name: own for name, own in seen.items() if own.values.ndim == 1 and own.values.dtype.kind in "iuf"}
    old, new = (_error(seen, waveforms) for waveforms in (before.waveforms, plan["waveforms"]))
    return new < old if min(old, new) * CLEAR < max(old, new) else None


def _error(traces: Mapping[str, Trace], waveforms: Mapping[str, Points]) -> float:
    """Gives the squared distance of traces from their waveforms, each in its own size."""
    total = 0.0
    for name, trace in traces.items():
        gaps = trace.values - sampled_points(waveforms[name], trace.time)
        total += float(np.nansum(gaps**2) / (np.nansum(trace.values**2.0) + 1e-300))
    return total
