"""The four ways in which a rollout gives an outcome, and the two of them that need no network of their own.

hazard     a time to an event that the states do not show     a network gives the rate of events
crossing   a time to a threshold on a modelled state          read off the state
mean       a state's mean, extreme, integral or last value    read off the state
value      any other outcome                                  a network gives it from the whole course
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from controlbo.spec import Dynamics
from controlbo.surrogates.priors.dynamics.sequences import Layout, held
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Array

Way = Literal["hazard", "crossing", "mean", "value"]

BINS = 10  # equal parts of the horizon, each with a hazard of its own
LEAST_APPROACH = 0.03  # in standard deviations of a state: a rollout cannot tell a smaller move from none
FURTHEST = 100  # times as long as the state was followed


@dataclass(frozen=True)
class Target:
    """An outcome that the model predicts. Its `prediction` of a shot is a hazard per bin, or else one number."""

    name: str
    outcome: Outcome
    way: Way
    tick: float = 1.0  # the seconds in a unit of the clock, which an integral is over

    @property
    def log(self) -> bool:
        """Whether that number is a log. Errors in a time to a threshold are in proportion to it."""
        return self.way == "crossing" or (self.outcome.log and self.way != "hazard")

    @property
    def has_network(self) -> bool:
        return self.way in ("hazard", "value")

    def steps(self, layout: Layout) -> int:
        """Of its horizon."""
        ceiling = math.inf if self.outcome.ceiling is None else self.outcome.ceiling / self.outcome.per_second
        return max(round(min(ceiling / layout.step, layout.steps)), 1)

    def as_predicted(self, values: Array) -> Array:
        """Recorded values on the scale of the predictions."""
        return np.log(np.where(values > 0, values, np.nan)) if self.log else values

    def read_off(self, layout: Layout, states: Array) -> Array:
        """(N,) predictions from the states (N, T, S), rolled out or recorded. NaN without a sample."""
        signal = self.outcome.signal or ""
        scaling, course = layout.scalings[signal], states[..., layout.columns(layout.states)[signal].start]
        size, time = 1 / scaling.basis[0, 0], np.arange(layout.steps) * layout.step
        values = course * size + scaling.centre[0]
        if self.outcome.window:
            return self.as_predicted(self._summary(time, values, layout.step))
        event = self.outcome.event
        assert event
        margin = event.side * (event.threshold - values) / abs(size)
        seconds = layout.step * crossing_step(margin, (event.after or 0) / layout.step, round(event.hold / layout.step))
        return np.log(seconds * self.outcome.per_second)

    def _summary(self, time: Array, values: Array, step: float) -> Array:
        """Gives (N,) of the `values` (N, T) in the outcome's window."""
        outcome, window = self.outcome, self.outcome.window
        assert window
        end = math.inf if window.end is None else window.end
        if outcome.mean or outcome.integral:
            # For an integral, a sample stands for the half steps on either side of it.
            edges = np.append(time, time[-1] + step) if outcome.mean else np.append(time - step / 2, time[-1])
            lengths = np.diff(np.clip(edges, window.start, end))
            total = (lengths * ~np.isnan(values)).sum(axis=1)
            mean = np.nan_to_num(values) @ lengths / np.where(total, total, np.nan)
            return mean if outcome.mean else mean * lengths.sum() / self.tick
        inside = values[:, (time >= window.start - step / 2) & (time <= end + step / 2)]
        if outcome.final:
            return inside[np.arange(len(inside)), -1 - np.isnan(inside)[:, ::-1].argmin(axis=1)]
        return (np.fmax if outcome.max else np.fmin).reduce(inside, axis=1)


def targets_of(problem: Problem, dynamics: Dynamics, names: list[str]) -> list[Target]:
    targets = []
    for name in names:
        outcome, way = problem.outcomes[name], _way(problem, dynamics, name)
        if way == "hazard" and not outcome.unit and problem.clock != "s":
            outcome = outcome.model_copy(update={"unit": problem.clock})
        targets.append(Target(name, outcome, way, problem.tick))
    return targets


def _way(problem: Problem, dynamics: Dynamics, name: str) -> Way:
    outcome = problem.outcomes[name]
    if outcome.signal in dynamics.states:
        return "crossing" if outcome.event else "mean"
    return "hazard" if outcome.event or problem.is_a_life(name) else "value"


def crossing_step(margin: Array, after: float, hold: int) -> Array:
    """(N,): when each `margin` (N, T) first falls below 0 and stays there for `hold` steps, between the steps.

    One that never does goes on as it has approached so far: T = followed * (1 + what is left / the approach). So a
    run that was cut short still says how long it would have taken, and one that succeeds, by how much.
    """
    seen, steps = ~np.isnan(margin), np.arange(margin.shape[1])
    first, rows = seen.argmax(axis=1), np.arange(len(margin))
    margin = np.where(steps < first[:, None], margin[rows, first, None], held(margin[..., None])[..., 0])
    lasting = margin
    for later in range(1, min(hold, len(steps))):
        lasting = np.maximum(lasting, margin[:, np.minimum(steps + later, steps[-1])])
    lasting = np.where(steps >= min(after, steps[-1]), lasting, np.inf)
    at, closest = (lasting < 0).argmax(axis=1), lasting.argmin(axis=1)
    before, past = margin[rows, np.maximum(at - 1, 0)], margin[rows, at]
    crossed = np.maximum(at + past / np.where(before > 0, np.maximum(before - past, 1e-12), np.inf), max(after, 0.1))
    left = lasting[rows, closest]
    approach = np.hypot(np.maximum.accumulate(margin, axis=1)[rows, closest] - left, LEAST_APPROACH)
    followed = np.maximum((seen * steps).max(axis=1), 1)
    expected = followed * np.minimum(1 + np.maximum(left, 0) / approach, FURTHEST)
    return np.where(seen.any(axis=1), np.where(left < 0, crossed, expected), np.nan)
