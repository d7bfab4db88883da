"""The networks that turn a shot's course into an outcome: a rate of events at each step, or one value.

A shot has many steps to learn dynamics from, but one event at most. So these are small, and their weights have a prior
that the shots must outweigh. Shapes are those of `networks.py`, with F features.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from controlbo.surrogates.priors.dynamics.networks import Perceptrons
from controlbo.surrogates.priors.dynamics.sequences import Layout
from controlbo.surrogates.priors.dynamics.smoothing import smoothed
from controlbo.surrogates.priors.dynamics.targets import BINS
from experiments_db.vocabulary.records import Array

FOLDS = 5  # member m never sees fold m % FOLDS, so every shot has members that can be tested on it
MEMBERS = 2 * FOLDS
WIDTH = 16
# Minus the log prior of the weights is RELEVANCE * sum(|an input's weights|) + FIRST * w^2 / 2 + LATER * w^2 / 2.
# The first term switches off the inputs that do not matter.
RELEVANCE, FIRST, LATER = 3.5, 0.7, 3.0
SAMPLES_PER_BIN = 3
PARTS = 3  # of a shot, over each of which a value's network sees the means


class Head(Perceptrons):
    """Half of the first layer's units are bumps, since an actuator often works only in a window."""

    def __init__(self, features: int, outputs: int = 1) -> None:
        super().__init__(MEMBERS, [features, WIDTH, WIDTH, outputs])

    def activate(self, x: Tensor, layer: int) -> Tensor:
        if layer > 1:
            return nn.functional.silu(x)
        ramps, bumps = x.chunk(2, dim=-1)
        return torch.cat([nn.functional.silu(ramps), (-bumps.square().clamp(max=30)).exp()], dim=-1)

    def penalty(self) -> Tensor:
        """Per member."""
        first, *later = (weight.square() for weight in self.weights)
        total: Tensor = RELEVANCE * (first.sum(dim=2) + 1e-6).sqrt().sum() + FIRST * first.sum() / 2
        return (total + LATER * sum(squares.sum() for squares in later) / 2) / MEMBERS


class Hazard(nn.Module):
    def __init__(self, layout: Layout, steps: int) -> None:
        super().__init__()
        self.layout, self.steps = layout, steps
        self.network: Perceptrons = Head(layout.width(layout.states) + 2 * layout.width(layout.actuators) + 2)

    def features(self, states: Array, actuators: Array, at: Array) -> Tensor:
        """(B, len(at), F) at some steps: the states of a while ago, the actuators, how those have moved, and a clock.

        The last steps before an event show its precursors, and a hazard that leaned on those would see no danger in a
        rollout, which has none. The states are smoothed, so that their noise cannot be learned by heart.
        """
        lead = self.layout.lead
        earlier = smoothed(states, lead)[:, np.maximum(at - lead, 0)]
        return self._with_clock([earlier, actuators[:, at], (actuators - smoothed(actuators, lead + 2))[:, at]], at)

    def _with_clock(self, parts: list[Array], at: Array) -> Tensor:
        early = np.minimum(at / max(2 * self.layout.lead, 1), 1)
        clock = np.column_stack([2 * early - 1, 0.6 * at / self.steps - 0.3])  # faint, so that states come first
        parts = [*parts, np.broadcast_to(clock, (len(parts[0]), *clock.shape))]
        return torch.from_numpy(np.concatenate(parts, axis=2, dtype=np.float32))

    def log_rate(self, features: Tensor) -> Tensor:
        """Of events per horizon, (M, B), from (M, B, F)."""
        return 7 - nn.functional.softplus(7 - 2 * self.network(features)[..., 0])

    @torch.no_grad()
    def predict(self, states: Array, actuators: Array, phase: float) -> Array:
        """The hazard that builds up in each bin, (M, B, BINS). `phase`, from 0 to 1, moves the sampled steps."""
        samples, members = BINS * SAMPLES_PER_BIN, len(self.network.weights[0])
        at = ((np.arange(samples) + phase) * self.steps / samples).astype(int)
        rates = self.log_rate(self.features(states, actuators, at).flatten(0, 1).expand(members, -1, -1)).exp()
        return rates.reshape(members, len(states), BINS, SAMPLES_PER_BIN).sum(dim=3).numpy() / samples

    def loss(self, states: Array, actuators: Array, lasted: Array, at_least: Array) -> Callable[[Tensor], Tensor]:
        """Gives minus the mean log likelihood of the shots in some rows (M, B), with exposure sampled at two steps."""
        features = self.features(states, actuators, np.arange(self.steps))
        return partial(self._loss, features, torch.tensor(lasted).float().clamp(min=0.5), torch.tensor(~at_least))

    def _loss(self, features: Tensor, lasted: Tensor, happened: Tensor, rows: Tensor) -> Tensor:
        share = ((torch.arange(3) + torch.rand(*rows.shape, 3)) / 2).clamp(max=1)  # the last is the shot's end
        step = (share * lasted[rows, None] - 1e-3).long().clamp(0, self.steps - 1)
        logs = self.log_rate(features[rows[..., None], step].flatten(1, 2)).reshape(step.shape)
        return (logs[..., :-1].exp().mean(dim=2) * lasted[rows] / self.steps - happened[rows] * logs[..., -1]).mean()


class FirstFormatHazard(Hazard):
    """As models of format 1 have it. It predicts, and is never trained further."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__(layout, layout.steps)
        features = layout.width(layout.states) + layout.width(layout.actuators) + 2
        self.network = Perceptrons(5, [features, *[max(width // 2, 32)] * 3, 1])

    def features(self, states: Array, actuators: Array, at: Array) -> Tensor:
        return self._with_clock([states[:, np.maximum(at - round(1.5 * self.layout.lead), 0)], actuators[:, at]], at)


class Value(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.network = Head((PARTS + 1) * (layout.width(layout.states) + layout.width(layout.actuators)))
        self.register_buffer("centre", torch.zeros(()).double())
        self.register_buffer("scale", torch.zeros(()).double())

    def features(self, states: Array, actuators: Array) -> Tensor:
        """(B, F): the means over each part of the shot, and the last values."""
        course = np.concatenate([states, actuators], axis=2)
        means = [part.mean(axis=1) for part in np.array_split(course, PARTS, axis=1)]
        return torch.from_numpy(np.concatenate([*means, course[:, -1]], axis=1, dtype=np.float32))

    @torch.no_grad()
    def predict(self, states: Array, actuators: Array, phase: float) -> Array:
        """(M, B, 1)"""
        standard: Tensor = self.network(self.features(states, actuators).expand(MEMBERS, -1, -1))
        return (self.centre + self.scale * standard.double()).numpy()

    def loss(self, states: Array, actuators: Array, values: Array, at_least: Array) -> Callable[[Tensor], Tensor]:
        """As the hazard's, for normal errors at their likeliest variance. Passing a lower bound is no error."""
        if not self.scale:
            inner = np.clip(values, *np.quantile(values, [0.02, 0.98]))
            self.centre.fill_(inner.mean())
            self.scale.fill_(inner.std() or values.std())
        features, bound = self.features(states, actuators), torch.tensor(at_least)
        standard = ((torch.tensor(values) - self.centre) / self.scale).clamp(-8, 8).float()  # further out is junk

        def of_rows(rows: Tensor) -> Tensor:
            errors: Tensor = self.network(features[rows])[..., 0] - standard[rows]
            errors = torch.where(bound[rows], errors.clamp(max=0), errors)
            return (errors.square().mean(dim=1) + 1e-3).log().mean() / 2

        return of_rows
