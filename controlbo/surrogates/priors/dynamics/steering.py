"""How a campaign's inputs move the model's actuators: by a waveform, or as a constant of the same name."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from controlbo.surrogates.priors.dynamics.sequences import Layout, Sequences
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array
from experiments_db.vocabulary.waveforms import Waveform, sampled

# Of an actuator's size. Shots that differ by less are one setting, as read by a noisy instrument.
LEAST_VARIATION = 0.01
LEAST_EFFECT = 1e-3  # in standard deviations of an actuator, on average over a shot
SETS_THE_START = 0.25  # the share of a start state's variance that the steered actuators must explain


@dataclass(frozen=True)
class Steering:
    waveforms: dict[str, Waveform]  # by actuator

    @classmethod
    def of(cls, problem: Problem, actuators: list[str], but: Collection[str] = ()) -> "Steering":
        actuators = [name for name in actuators if name not in but]
        numeric = [name for name, variable in problem.inputs.items() if variable.numeric]
        held = {name: Waveform.held(name) for name in actuators if name in numeric}
        return cls(held | {name: waveform for name, waveform in problem.curves.items() if name in actuators})

    @property
    def inputs(self) -> set[str]:
        return {name for waveform in self.waveforms.values() for name in waveform.names}

    def courses(self, layout: Layout, settings: dict[str, Array]) -> dict[str, Array]:
        """By actuator, its features (m, T, 1) for m settings."""
        grid, count, courses = np.arange(layout.steps) * layout.step, len(next(iter(settings.values()))), {}
        for name, waveform in self.waveforms.items():
            # The bounds may hold settings that the limits rule out, where a waveform need not be sound.
            times, values = (np.nan_to_num(part, posinf=1e9, neginf=-1e9) for part in waveform.numbers(settings))
            course = sampled(times, values, grid)
            courses[name] = layout.scalings[name].apply(np.broadcast_to(course, (count, len(grid)))[..., None])
        return courses

    def idle(self, layout: Layout, settings: dict[str, Array]) -> list[str]:
        """Finds the inputs that hardly move any actuator while a shot lasts, from `settings` all over the space."""
        usual, idle = self.courses(layout, settings), []
        for name in (name for name in settings if name in self.inputs):
            moved = self.courses(layout, settings | {name: settings[name][::-1]})
            if all(np.abs(moved[one] - usual[one]).mean() < LEAST_EFFECT for one in usual):
                idle.append(name)
        return idle


def set_by_inputs(layout: Layout, steering: Steering, starts: Array, actuators: Array) -> list[int]:
    """Finds the features of the start state that follow the steered actuators, by the adjusted R^2 of a linear fit."""
    columns, found = layout.columns(layout.actuators), []
    design = np.column_stack([np.ones(len(starts)), *(actuators[:, 0, columns[name]] for name in steering.waveforms)])
    for feature, values in enumerate(starts.T):
        known = np.isfinite(values)
        if (freedom := known.sum() - design.shape[1]) > 0:
            residuals = values[known] - design[known] @ np.linalg.lstsq(design[known], values[known])[0]
            if (residuals**2).sum() / freedom < (1 - SETS_THE_START) * values[known].var():
                found.append(feature)
    return found


def variation(layout: Layout, shots: Sequences) -> tuple[list[str], dict[str, list[float]]]:
    """The actuators that had the same course in all shots, and the range of each plain one."""
    unvaried, ranges = [], {}
    for name, columns in layout.columns(layout.actuators).items():
        scaling, features = layout.scalings[name], shots.actuators[..., columns]
        size = 1 / np.linalg.norm(scaling.basis[:, 0])
        # Over tenths of a shot, noise averages out and a change of timing does not.
        parts = np.stack([part.mean(axis=1) for part in np.array_split(features, min(10, layout.steps), axis=1)], 1)
        between = parts.std(axis=0).max()
        noise = np.diff(features - features.mean(axis=0), axis=1).std() / np.sqrt(2 * max(layout.steps / 10, 1))
        level = np.linalg.norm(scaling.centre) / size + np.abs(parts).max()
        if between <= max(2 * noise, LEAST_VARIATION * level * (noise > 0), 1e-5):
            unvaried.append(name)
        if len(scaling.centre) == 1:
            ends = np.quantile(features, [0.001, 0.999]) / scaling.basis[0, 0] + scaling.centre[0]
            ranges[name] = sorted(ends.tolist())
    return unvaried, ranges
