"""Puts stored traces on one time grid, as scaled arrays with their gaps marked.

Shapes: N shots, T steps, S state features, A actuator features.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from experiments_db.queries.history import History
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import MEASURED
from experiments_db.vocabulary.records import Array, Trace
from experiments_db.vocabulary.signals import shot_end, without_fillers
from experiments_db.vocabulary.waveforms import Waveform, sampled

COMPONENTS = 4  # at most, of a profile
CLIP = 8.0  # scaled values further out are junk
WAVEFORM_SAMPLES = 1000


def shot_traces(
    history: History, shots: pd.DataFrame, states: Sequence[str], actuators: Sequence[str]
) -> Iterator[tuple[int, dict[str, Trace]]]:
    """The traces of each row of `shots` that has a state and every actuator, up to the shot's end.

    An actuator that was not recorded follows its waveform, or is held at its scalar.
    """
    problem, end = history.problem, history.problem.recorded.end
    wanted = [*states, *actuators]
    for dataset, own in shots.reset_index(drop=True).groupby("dataset", sort=False):
        rows = dict(zip(own["shot"].tolist(), own.index.tolist(), strict=True))
        shaping = problem.inputs_of(problem.curves.keys() & set(actuators))
        tabled = {name: scalars(own, name).to_dict() for name in (*actuators, *shaping)}
        signals = list(dict.fromkeys([*wanted, end.signal])) if end else wanted
        for number, traces in history.traces(str(dataset), signals, rows.keys()):
            for name, trace in traces.items():
                if trace.values.dtype.kind != "f":
                    raise InputError(f"The signal {name} holds text in shot {number} of {dataset!r}.")
            traces = {name: without_fillers(trace) for name, trace in traces.items()}
            if end and end.signal in traces and (over := shot_end(traces[end.signal], 0.0, end)) < math.inf:
                traces = {name: Trace(t.time[t.time < over], t.values[t.time < over]) for name, t in traces.items()}
            traces = {
                name: trace for name, trace in traces.items() if name in wanted and np.isfinite(trace.values).any()
            }
            for name in set(actuators) - traces.keys():
                setting = {key: values[rows[number]] for key, values in tabled.items()}
                if commanded := _commanded(problem.curves.get(name), setting, name):
                    traces[name] = commanded
            if traces.keys() >= set(actuators) and traces.keys() & set(states):
                yield rows[number], traces


def _commanded(waveform: Waveform | None, setting: Mapping[str, float], name: str) -> Trace | None:
    if waveform is None:
        return Trace(np.zeros(1), np.array([setting[name]])) if math.isfinite(setting[name]) else None
    if waveform.faulty(setting):
        return None
    times, values = waveform.numbers(setting)
    grid = np.union1d(times, np.linspace(min(times[0], 0), times[-1], WAVEFORM_SAMPLES))
    return Trace(grid, sampled(times, values, grid))


def scalars(shots: pd.DataFrame, name: str) -> "pd.Series[float]":
    """Gives an input as it was measured, or else as it was commanded."""
    both = shots.reindex(columns=[name + MEASURED, name]).apply(pd.to_numeric, errors="coerce").astype(float)
    return both[name + MEASURED].fillna(both[name])


def resample(trace: Trace, grid: Array, hold: bool) -> Array:
    """(T, channels): the latest sample at each time, and so never a later one.

    A stale sample is a gap, unless `hold`: an actuator stays where it was put.
    """
    values = trace.values.reshape(len(trace.time), -1)
    present = np.isfinite(values).mean(axis=1) >= 0.5
    time, values = trace.time[present], values[present]
    if not len(time):
        return np.full((len(grid), values.shape[1]), np.nan)
    step = grid[1] - grid[0]
    latest = np.searchsorted(time, grid + 1e-3 * step, side="right") - 1
    resampled = values[np.maximum(latest, 0)]
    if not hold:
        own_step = np.median(np.diff(trace.time)) if len(trace.time) > 1 else step
        resampled[(latest < 0) | (grid - time[latest] > max(1.5 * own_step, step))] = np.nan
    return np.where(np.isfinite(resampled), resampled, np.nan)


@dataclass(frozen=True)
class Scaling:
    """Turns one signal's channels into features: (channels - centre) @ basis. A profile's basis is its PCA."""

    centre: Array  # (channels,)
    basis: Array  # (channels, features)

    @classmethod
    def fitted(cls, samples: Array) -> "Scaling":
        """`samples` is (samples, channels), with NaN in gaps."""
        samples = samples[:: 1 + len(samples) // 50_000].astype(float)
        samples = np.where(np.isnan(samples).all(axis=0), 0, samples)
        low, centre, high = np.nanquantile(samples, [0.01, 0.5, 0.99], axis=0)
        centred = np.nan_to_num(np.clip(samples, low, high) - centre)
        variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
        variances, directions = variances[::-1], directions[:, ::-1]
        kept = max(1, min(COMPONENTS, int((variances > 0.005 * variances[0]).sum())))
        # One scale for all components, so that the small ones, which are mostly noise, stay small.
        return cls(centre, directions[:, :kept] / (math.sqrt(variances[0]) or np.abs(centre).max() or 1.0))

    @classmethod
    def from_lists(cls, centre: list[float], basis: list[list[float]]) -> "Scaling":
        return cls(np.array(centre), np.array(basis))

    def apply(self, values: Array) -> Array:
        features = np.clip(np.nan_to_num(values - self.centre) @ self.basis, -CLIP, CLIP)
        return np.where(np.isnan(values).all(axis=-1, keepdims=True), np.nan, features).astype(np.float32)

    def mean_of_channels(self, features: Array, deviation: Array) -> tuple[Array, Array]:
        """Gives it (...,) and its standard deviation in the signal's own unit, from independent (..., features)."""
        back = np.linalg.pinv(self.basis).mean(axis=1)
        return self.centre.mean() + features @ back, np.sqrt(deviation**2 @ back**2)


@dataclass(frozen=True)
class Sequences:
    states: Array  # (N, T, S); NaN in gaps and past the end
    actuators: Array  # (N, T, A)
    values: Array  # (N, targets) on the scale of their predictions, or in steps for a hazard; NaN where unknown
    at_least: Array  # (N, targets)

    def take(self, rows: Any) -> "Sequences":
        return Sequences(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.states)


@dataclass(frozen=True)
class Layout:
    """All that is needed to turn traces into the networks' inputs."""

    states: list[str]
    actuators: list[str]
    step: float  # s
    steps: int
    lead: int  # steps
    scalings: dict[str, Scaling]
    start_steps: int = 0  # a state that is first seen within these lends that value to the start state
    set_by_inputs: Sequence[int] = ()  # features of the start state that follow the settings, so no reference has them

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layout":
        scalings = {name: Scaling.from_lists(**lists) for name, lists in stored["scalings"].items()}
        return cls(**{**stored, "scalings": scalings})

    def gridded(self, traces: Mapping[str, Trace]) -> dict[str, Array]:
        grid = np.arange(self.steps) * self.step
        gridded = {
            name: resample(trace, grid, name in self.actuators).astype(np.float32) for name, trace in traces.items()
        }
        for values in gridded.values() if self.start_steps else ():
            values[0] = values[np.argmax(~np.isnan(values[: self.start_steps + 1]).all(axis=1))]
        return gridded

    def features(self, shots: Sequence[Mapping[str, Array]], names: Sequence[str]) -> Array:
        """(N, T, features) from gridded shots. A signal that a shot lacks is one long gap."""
        parts = []
        for name in names:
            scaling = self.scalings[name]
            gap = np.full((self.steps, len(scaling.centre)), np.nan, np.float32)
            if odd := [shot[name].shape[1] for shot in shots if name in shot and shot[name].shape != gap.shape]:
                raise InputError(f"The signal {name} has {gap.shape[1]} channels in some shots and {odd[0]} in others.")
            parts.append(np.stack([scaling.apply(shot.get(name, gap)) for shot in shots]))
        return np.concatenate(parts, axis=2)

    def openings(self, shots: Sequence[Mapping[str, Trace]]) -> tuple[Array, Array]:
        """Gives what rollouts borrow from some shots: the start (N, S), and the actuators (N, T, A)."""
        gridded = [self.gridded(traces) for traces in shots]
        return self.features(gridded, self.states)[:, 0], np.nan_to_num(self.features(gridded, self.actuators))

    def columns(self, names: Sequence[str]) -> dict[str, slice]:
        """Where each signal's features lie."""
        ends = np.cumsum([self.scalings[name].basis.shape[1] for name in names]).tolist()
        return {name: slice(start, end) for name, start, end in zip(names, [0, *ends], ends, strict=False)}

    def width(self, names: Sequence[str]) -> int:
        return int(self.columns(names)[names[-1]].stop)


def held(states: Array) -> Array:
    """Each gap filled with the last value before it, or with 0, the centre, where there is none."""
    steps = np.arange(states.shape[1], dtype=np.int32)[:, None]
    latest = np.maximum.accumulate(np.where(np.isnan(states), 0, steps), axis=1)
    return np.nan_to_num(np.take_along_axis(states, latest, axis=1))


def first_steps(states: Array, steps: Array | int) -> Array:
    """Gives `states` (N, T, S) with gaps after so many `steps`, which may be (N,)."""
    return np.where(np.arange(states.shape[1])[:, None] < np.reshape(steps, (-1, 1, 1)), states, np.nan)
