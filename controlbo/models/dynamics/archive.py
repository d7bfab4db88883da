"""Gathers the shots that a dynamics model learns from, and says clearly when they will not do."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from controlbo.models.dynamics.sequences import Layout, Scaling, Sequences, shot_traces
from controlbo.settings import Dynamics
from experiments_db.queries.history import History
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import InputError, listing, nearest, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.problem import AT_LEAST, Problem
from experiments_db.vocabulary.records import Trace

MIN_SHOTS = 5
MIN_STEPS = 4
MAX_STEPS = 200  # over the horizon, unless `step` is set
STEP_LIMIT = 5000
LEAD = 0.04  # of the horizon, unless `lead` is set
START = 0.1  # of the horizon: a first sample that is later says little about the start state


@dataclass(frozen=True)
class Archive:
    shots: pd.DataFrame  # oldest first
    layout: Layout
    sequences: Sequences


def is_timed(problem: Problem) -> bool:
    """Whether the objective is a time to an event, which the campaign wants to put off."""
    name = problem.goals[0]
    outcome = problem.outcomes[name]
    timed = outcome.event or outcome.ceiling is not None or name in problem.recorded.censored
    return bool(timed) and outcome.goal == "maximize"


def load_archive(history: History, dynamics: Dynamics, datasets: list[str]) -> Archive:
    problem = history.problem
    shots = usable(history.frame(datasets)).reset_index(drop=True)
    _check_signals(history, dynamics, datasets, shots)
    layout = _layout(history, dynamics, shots)
    gridded = {
        row: layout.gridded(traces) for row, traces in shot_traces(history, shots, dynamics.states, dynamics.actuators)
    }
    _require_enough(len(gridded), datasets)
    if len(gridded) < 0.8 * len(shots):
        lacking = f"{len(shots) - len(gridded)} of {len(shots)} shots lack an actuator or every state"
        warn(f"{lacking}, and are left out of training.")
    shots = shots.iloc[sorted(gridded)]
    signals = [gridded[row] for row in shots.index]
    goal, outcome = problem.goals[0], problem.outcomes[problem.goals[0]]
    lasted = shots[goal].to_numpy(float) / outcome.per_second / layout.step
    lasted = np.where(is_timed(problem) & (lasted >= 0), lasted, np.nan)
    censored = shots[goal + AT_LEAST].to_numpy(bool, na_value=True) if goal + AT_LEAST in shots else False
    happened = (lasted < layout.steps) & ~np.asarray(censored)
    # The dynamics are those of a shot that is still well, since a rollout assumes no event so far.
    for own, end in zip(signals, np.where(happened, np.maximum(lasted - layout.lead, 1), layout.steps), strict=True):
        for name in own.keys() & dynamics.states:
            own[name][int(end) :] = np.nan
    scalings = {}
    for name in dynamics.states + dynamics.actuators:
        parts = [own[name] for own in signals[:: 1 + len(signals) // 2000] if name in own]
        samples = np.concatenate([part for part in parts if part.shape == parts[0].shape] or [np.empty((0, 1))])
        if np.isnan(samples).all():
            raise InputError(f"The signal {name} has no usable samples in {listing(datasets)}.")
        scalings[name] = Scaling.fitted(samples[~np.isnan(samples).all(axis=1)])
    layout = replace(layout, scalings=scalings)
    states, actuators = (layout.features(signals, names) for names in (dynamics.states, dynamics.actuators))
    return Archive(
        shots, layout, Sequences(states, np.nan_to_num(actuators), np.minimum(lasted, layout.steps), happened)
    )


def _check_signals(history: History, dynamics: Dynamics, datasets: list[str], shots: pd.DataFrame) -> None:
    stored = list(dict.fromkeys(signal for dataset in datasets for signal in history.signals(dataset)))
    if not stored:
        raise InputError(
            f"There are no traces to train on in {listing(datasets) or 'the database'}. "
            "Import a file with a time column and several rows per shot, or run `collect`."
        )
    goal = history.problem.goals[0]
    event = history.problem.outcomes[goal].event
    wanted = dynamics.states + dynamics.actuators + ([event.signal] if event and shots[goal].isna().all() else [])
    found = {name for signal in stored for name in declared_headers(history.problem, [signal], wanted)}
    for name in wanted:
        if name not in found and not (name in dynamics.actuators and name in shots and shots[name].notna().any()):
            raise InputError(f"There is no signal {name!r} in {listing(datasets)}. {nearest(name, stored)}")


def _require_enough(count: int, datasets: list[str]) -> None:
    if count < MIN_SHOTS:
        raise InputError(
            f"Too little data: {count} shots in {listing(datasets)} have a state and every actuator. "
            f"Training needs at least {MIN_SHOTS}, and a useful model needs hundreds."
        )


def _layout(history: History, dynamics: Dynamics, shots: pd.DataFrame) -> Layout:
    """The time grid, from a sample of the shots: the data's own step, unless that makes too many."""
    own_steps, ends, late = [], [], []
    for _, traces in shot_traces(history, shots.iloc[:: 1 + len(shots) // 500], dynamics.states, dynamics.actuators):
        times = [traces[name].time for name in dynamics.states if name in traces and len(traces[name].time) > 1]
        if times:
            own_steps.append(min(float(np.median(np.diff(time))) for time in times))
            ends.append(max(time[-1] for time in times) + own_steps[-1])
            late.append(any(_starts_late(traces[name]) for name in dynamics.states if name in traces))
    _require_enough(len(ends), list(shots["dataset"].unique()))
    name = history.problem.goals[0]
    outcome = history.problem.outcomes[name]
    horizon = float(np.quantile(ends, 0.98))
    if is_timed(history.problem) and outcome.ceiling is not None:
        if not 0 < outcome.ceiling / outcome.per_second <= 20 * horizon:
            raise InputError(
                f"The ceiling of {name} is {outcome.ceiling / outcome.per_second:g} s, but the traces last only "
                f"{horizon:g} s. Check the outcome's unit, and [recorded] time_unit and start."
            )
        horizon = outcome.ceiling / outcome.per_second
    steps = round(horizon / (dynamics.step or max(float(np.median(own_steps)), horizon / MAX_STEPS)))
    if not MIN_STEPS <= steps <= STEP_LIMIT:
        raise InputError(
            f"A shot of {horizon:g} s would have {steps} steps, and needs {MIN_STEPS} to {STEP_LIMIT}. "
            "Check [recorded] time_unit and start, or set [method.dynamics] step."
        )
    lead = LEAD * horizon if dynamics.lead is None else dynamics.lead
    lead_steps = math.ceil(lead * steps / horizon - 1e-6)
    # A diagnostic that starts late as a rule, as EFIT does, would leave every rollout without its start state.
    start_steps = math.ceil(START * steps) if np.mean(late) > 0.5 else 0
    return Layout(dynamics.states, dynamics.actuators, horizon / steps, steps, lead_steps, {}, start_steps)


def _starts_late(trace: Trace) -> bool:
    return not np.isfinite(trace.values[trace.time <= 0]).any()
