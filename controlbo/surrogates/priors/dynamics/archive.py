"""Gathers the shots that a dynamics model learns from, and says clearly when they will not do."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from controlbo.phrasing import counted
from controlbo.spec import Dynamics
from controlbo.surrogates.priors.dynamics.sequences import Layout, Scaling, Sequences, first_steps, shot_traces
from controlbo.surrogates.priors.dynamics.steering import Steering, set_by_inputs
from controlbo.surrogates.priors.dynamics.targets import Target, targets_of
from experiments_db.queries.history import History
from experiments_db.vocabulary.columns import usable
from experiments_db.vocabulary.errors import InputError, listing, nearest, warn
from experiments_db.vocabulary.headers import declared_headers
from experiments_db.vocabulary.records import OPEN, Array, Trace
from experiments_db.vocabulary.verdicts import lower_bounds

MIN_SHOTS = 5
MIN_STEPS = 4
MAX_STEPS = 200  # over the horizon, unless `step` is set
STEP_LIMIT = 5000
LEAD = 0.04  # of the horizon, unless `lead` is set. Training lengthens it where the shots show a longer precursor
START = 0.1  # of the horizon: a first sample that is later says little about the start state


@dataclass(frozen=True)
class Archive:
    shots: pd.DataFrame  # oldest first
    layout: Layout
    sequences: Sequences
    recorded: Array  # (N, T, S) the states up to each event, with the precursors that `sequences` lack
    targets: list[Target]  # those that the shots can teach, in the order of the sequences' outcomes
    unlearned: dict[str, str]  # why each other outcome has no prior
    left_out: int  # shots that lack an actuator or every state

    @property
    def numbers(self) -> dict[str, list[int]]:
        """Of the shots, by dataset, in their order."""
        return {str(name): own["shot"].tolist() for name, own in self.shots.groupby("dataset", sort=False)}

    @property
    def events(self) -> int:
        timed = [i for i, target in enumerate(self.targets) if target.way in ("hazard", "crossing")]
        return int((np.isfinite(self.sequences.values) & ~self.sequences.at_least)[:, timed].any(axis=1).sum())


def candidate_shots(history: History, datasets: list[str], campaign: str) -> pd.DataFrame:
    """The datasets' shots, and then the campaign's own that were fired, if it has traces."""
    own = [campaign] if campaign in history.datasets() and history.signals(campaign) else []
    shots = usable(history.frame([*(name for name in datasets if name != campaign), *own], own=campaign))
    return shots[~shots["state"].isin([*OPEN, "abandoned"])].reset_index(drop=True)


def load_archive(history: History, dynamics: Dynamics, shots: pd.DataFrame, layout: Layout | None = None) -> Archive:
    """Of some rows of the history, on a stored model's `layout` or on one that suits them."""
    problem, datasets = history.problem, list(shots["dataset"].unique())
    targets = targets_of(problem, dynamics, problem.wanted)
    _check_signals(history, dynamics, targets, shots)
    layout = layout or _layout(history, dynamics, targets, shots)
    gridded = {
        row: layout.gridded(traces) for row, traces in shot_traces(history, shots, dynamics.states, dynamics.actuators)
    }
    _require_enough(len(gridded), datasets)
    if (left_out := len(shots) - len(gridded)) > 0.2 * len(shots):
        warn(f"{left_out} of {len(shots)} shots lack an actuator or every state, and are left out of training.")
    signals, shots = [gridded[row] for row in sorted(gridded)], shots.iloc[sorted(gridded)].reset_index(drop=True)
    values = np.column_stack([shots[target.name].to_numpy(float) for target in targets])
    at_least = np.column_stack([lower_bounds(shots, target.name) for target in targets])
    ends = np.full(len(shots), np.inf)  # the step of each shot's first event
    for i, target in enumerate(targets):
        if target.way != "hazard":
            values[:, i] = target.as_predicted(values[:, i])
            continue
        lasted = np.where(values[:, i] >= 0, values[:, i], np.nan) / target.outcome.per_second / layout.step
        at_least[:, i] |= ~(lasted < target.steps(layout))
        values[:, i] = np.minimum(lasted, target.steps(layout))
        ends = np.minimum(ends, np.where(at_least[:, i], np.inf, lasted))
    # The dynamics are those of a shot that is still well, since a rollout assumes no event so far.
    well = np.clip(ends - layout.lead, 1, layout.steps).astype(int)
    if fresh := not layout.scalings:
        scalings = {name: _scaling(signals, name, well, datasets) for name in dynamics.states}
        scalings |= {name: _scaling(signals, name, [None] * len(well), datasets) for name in dynamics.actuators}
        layout = replace(layout, scalings=scalings)
    for target in targets:
        if not target.has_network and len(layout.scalings[signal := target.outcome.signal or ""].centre) > 1:
            raise InputError(f"[outcomes.{target.name}] needs a plain signal, and {signal} is a profile.")
    recorded, actuators = (layout.features(signals, names) for names in (dynamics.states, dynamics.actuators))
    states = first_steps(recorded, well)
    actuators = np.nan_to_num(actuators)
    if fresh:
        steering = Steering.of(problem, dynamics.actuators)
        layout = replace(layout, set_by_inputs=set_by_inputs(layout, steering, states[:, 0], actuators))
    whys = [_why_unlearned(target, layout, values[:, i], at_least[:, i]) for i, target in enumerate(targets)]
    taught = [i for i, why in enumerate(whys) if not why]
    return Archive(
        shots,
        layout,
        Sequences(states, actuators, values[:, taught], at_least[:, taught]),
        first_steps(recorded, np.maximum(ends, 1)),
        [targets[i] for i in taught],
        {target.name: why for target, why in zip(targets, whys, strict=True) if why},
        left_out,
    )


def _why_unlearned(target: Target, layout: Layout, values: Array, at_least: Array) -> str | None:
    exact = values[np.isfinite(values) & ~at_least]
    if target.way == "hazard" and not len(exact):
        return f"The archive has no events of {target.name} to learn from."
    if target.way == "value" and (len(exact) < MIN_SHOTS or not np.ptp(exact)):
        return f"The archive has no events, and too few different values of {target.name}, to learn from."
    if target.way == "mean" and (window := target.outcome.window) and window.start > (layout.steps - 0.5) * layout.step:
        return f"The archive's traces end before the window of {target.name} starts."
    return None


def _scaling(signals: list[dict[str, Array]], name: str, steps: Iterable[int | None], datasets: list[str]) -> Scaling:
    """Fits it to the first `steps` of each shot."""
    some = list(zip(signals, steps, strict=True))[:: 1 + len(signals) // 2000]
    parts = [own[name][:count] for own, count in some if name in own]
    samples = np.concatenate([part for part in parts if part.shape[1] == parts[0].shape[1]] or [np.empty((0, 1))])
    if np.isnan(samples).all():
        raise InputError(f"The signal {name} has no usable samples in {listing(datasets)}.")
    return Scaling.fitted(samples[~np.isnan(samples).all(axis=1)])


def _check_signals(history: History, dynamics: Dynamics, targets: list[Target], shots: pd.DataFrame) -> None:
    problem, datasets = history.problem, list(shots["dataset"].unique())
    stored = list(dict.fromkeys(signal for dataset in datasets for signal in history.signals(dataset)))
    if not stored:
        raise InputError(
            f"There are no traces to train on in {listing(datasets) or 'the database'}. "
            "Import a file with a time column and several rows per shot, or run `collect`."
        )
    wanted = dynamics.signals + ([problem.recorded.end.signal] if problem.recorded.end else [])
    wanted += [one.outcome.signal for one in targets if one.outcome.signal and shots[one.name].isna().all()]
    found = {name for signal in stored for name in declared_headers(problem, [signal], wanted)}
    for name in wanted:
        columns = problem.curves[name].names if name in problem.curves else [name]
        tabled = name in dynamics.actuators and shots.reindex(columns=columns).notna().all(axis=1).any()
        if name not in found and not tabled:
            raise InputError(f"There is no signal {name!r} in {listing(datasets)}. {nearest(name, stored)}")


def _require_enough(count: int, datasets: list[str]) -> None:
    if count < MIN_SHOTS:
        raise InputError(
            f"Too little data: {counted(count, 'shot')} in {listing(datasets)} have a state and every actuator. "
            f"Training needs at least {MIN_SHOTS}, and a useful model needs hundreds."
        )


def _layout(history: History, dynamics: Dynamics, targets: list[Target], shots: pd.DataFrame) -> Layout:
    """The time grid, from a sample of the shots: the data's own step, unless that makes too many."""
    own_steps, ends, late = [], [], []
    for _, traces in shot_traces(history, shots.iloc[:: 1 + len(shots) // 500], dynamics.states, dynamics.actuators):
        times = [traces[name].time for name in dynamics.states if name in traces and len(traces[name].time) > 1]
        if times:
            own_steps.append(min(float(np.median(np.diff(time))) for time in times))
            ends.append(max(time[-1] for time in times) + own_steps[-1])
            late.append(any(_starts_late(traces[name]) for name in dynamics.states if name in traces))
    _require_enough(len(ends), list(shots["dataset"].unique()))
    horizon = max(_horizon(target, float(np.quantile(ends, 0.98))) for target in targets)
    # Rounded up, so that the grid's last step is not before a shot's last sample.
    steps = math.ceil(horizon / (dynamics.step or max(float(np.median(own_steps)), horizon / MAX_STEPS)) - 0.01)
    if not MIN_STEPS <= steps <= STEP_LIMIT:
        raise InputError(
            f"A shot of {history.problem.time_in_words(horizon)} would have {steps} steps, and needs "
            f"{MIN_STEPS} to {STEP_LIMIT}. Check [recorded] time_unit and start, or set [method.dynamics] step."
        )
    lead = LEAD * horizon if dynamics.lead is None else dynamics.lead
    lead_steps = math.ceil(lead * steps / horizon - 1e-6)
    # A diagnostic that starts late as a rule, as EFIT does, would leave every rollout without its start state.
    start_steps = math.ceil(START * steps) if np.mean(late) > 0.5 else 0
    return Layout(dynamics.states, dynamics.actuators, horizon / steps, steps, lead_steps, {}, start_steps)


def _horizon(target: Target, traced: float) -> float:
    """How long a rollout must last for one outcome, where the traces last for `traced` seconds."""
    if target.way not in ("hazard", "crossing") or target.outcome.ceiling is None:
        return traced
    ceiling = target.outcome.ceiling / target.outcome.per_second
    if target.way == "crossing":  # past its traces, a state is not rolled out but goes on as it went
        return min(traced, ceiling)
    if not 0 < ceiling <= 20 * traced:
        raise InputError(
            f"The ceiling of {target.name} is {ceiling:g} s, but the traces last only "
            f"{traced:g} s. Check the outcome's unit, and [recorded] time_unit and start."
        )
    return ceiling


def _starts_late(trace: Trace) -> bool:
    return not np.isfinite(trace.values[trace.time <= 0]).any()
