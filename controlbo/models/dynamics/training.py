"""Fits the dynamics and the hazard, and keeps the weights that do best on later shots."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from controlbo.models.dynamics.sequences import Sequences, held
from controlbo.models.dynamics.shot_model import HAZARD_MEMBERS, ShotModel
from controlbo.progress import Progress
from experiments_db.vocabulary.errors import ControlboError

CHECKS = 20  # of the later shots, in a full run
PATIENCE = 6  # checks without a gain
STEPS_PER_BATCH = 1500


def descend(
    network: nn.Module,
    loss: Callable[[], Tensor],
    later_loss: Callable[[], Tensor],
    updates: int,
    report: Callable[[int, int], None],
    rate: float,
    decay: float = 0.0,
) -> None:
    """AdamW with a cosine schedule and early stopping."""
    optimiser = torch.optim.AdamW(network.parameters(), rate, betas=(0.9, 0.99), weight_decay=decay, fused=True)
    best, best_weights, waited = math.inf, None, 0
    for update in range(1, updates + 1):
        optimiser.param_groups[0]["lr"] = rate * min(update / 20, (1 + math.cos(math.pi * update / updates)) / 2)
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        if update % max(updates // CHECKS, 1) == 0 or update == updates:
            with torch.no_grad():
                score = float(later_loss())
            if score < best:
                best, best_weights, waited = score, deepcopy(network.state_dict()), 0
            elif (waited := waited + 1) >= PATIENCE and update > updates / 2:
                break
            report(update, updates)
    if best_weights is None:
        raise ControlboError("Training gave no finite loss. Look for junk in the traces.")
    network.load_state_dict(best_weights)
    report(updates, updates)


def fit_dynamics(
    model: ShotModel, earlier: Sequences, later: Sequences, effort: float, rng: np.random.Generator, progress: Progress
) -> None:
    device = next(model.parameters()).device
    lengths = (~np.isnan(earlier.states).all(axis=2) * np.arange(1, model.layout.steps + 1)).max(axis=1)
    by_length = np.argsort(lengths, kind="stable")  # a batch of like lengths wastes no padding
    weight = np.sqrt(lengths[by_length])

    def loss(member: nn.Module, shots: Sequences, steps: int, shown: Tensor) -> Tensor:
        states, actuators = (torch.from_numpy(x[:, :steps]).to(device) for x in (shots.states, shots.actuators))
        hidden = (torch.arange(steps) >= shown[:, None]).to(device)
        mean, log_variance = member(states.masked_fill(hidden[..., None], torch.nan)[:, :-1], actuators[:, :-1])
        known = ~states[:, 1:].isnan()
        terms = (states[:, 1:].nan_to_num() - mean) ** 2 * (-log_variance).exp() + log_variance
        # Plain likelihood gives up on what is hard to predict. A weight on the wide terms keeps it trying.
        weights = known * (log_variance.detach() / 4).exp() if torch.is_grad_enabled() else known
        total: Tensor = (terms * weights).sum() / weights.sum().clamp(min=1e-6)
        return total

    def batch_loss(member: nn.Module) -> Tensor:
        centre = rng.choice(len(weight), p=weight / weight.sum())
        size = int(np.clip(STEPS_PER_BATCH // lengths[by_length[centre]], 16, 128))
        reach = max(2 * size, len(weight) // 20)
        rows = by_length[rng.integers(max(centre - reach, 0), min(centre + reach, len(weight)), size)]
        steps = max(int(np.quantile(lengths[rows], 0.9)), 2)
        shown = np.where(rng.random(size) < 0.7, 1, rng.integers(1, steps + 1, size))
        return loss(member, earlier.take(rows), steps, torch.from_numpy(shown))

    later = later.take(slice(-128, None))
    for i, member in enumerate(model.dynamics, start=1):
        descend(
            member,
            partial(batch_loss, member),
            partial(loss, member, later, model.layout.steps, torch.ones(len(later))),
            updates=max(round(effort * min(200 + len(earlier), 500)), 1),
            report=partial(progress, f"Dynamics, member {i} of {len(model.dynamics)}"),
            rate=8e-3,
        )


class _HazardLoss:
    """The negative log likelihood of some shots' times, with each shot's exposure sampled at a few steps."""

    def __init__(self, model: ShotModel, shots: Sequences) -> None:
        self._model, self._device = model, next(model.parameters()).device
        arrays = held(shots.states), shots.actuators, shots.lasted.astype("f4"), shots.happened
        self._states, self._actuators, self._lasted, self._happened = (
            torch.from_numpy(a).to(self._device) for a in arrays
        )

    def __call__(self, rows: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        """`rows` is (M, B). Gives each member's log likelihood of each shot, negated."""
        layout, rows = self._model.layout, rows.to(self._device)
        draws = torch.rand(2, *rows.shape, samples + 1, generator=generator).to(self._device)
        lasted = self._lasted[rows].clamp(min=0.5)
        share = ((torch.arange(samples + 1, device=self._device) + draws[0]) / samples).clamp(max=1)
        step = (share * lasted[..., None] - 1e-3).long().clamp(0, layout.steps - 1)  # the last is the shot's end
        # A lead that varies keeps the network from learning the diagnostics' noise at each event by heart.
        earlier = (step - (layout.lead * (1 + draws[1])).round().long()).clamp(min=0)
        inputs = self._states[rows[..., None], earlier], self._actuators[rows[..., None], step], step
        logs = self._model.log_hazard(*(x.flatten(1, 2) for x in inputs)).reshape(step.shape)
        return logs[..., :-1].exp().mean(dim=2) * lasted / layout.steps - self._happened[rows] * logs[..., -1]


def fit_hazard(model: ShotModel, earlier: Sequences, later: Sequences, effort: float, progress: Progress) -> None:
    earlier, later = (shots.take(np.isfinite(shots.lasted)) for shots in (earlier, later))
    later = (later if len(later) else earlier).take(slice(-1000, None))
    training, checking = _HazardLoss(model, earlier), _HazardLoss(model, later)
    everyone = torch.arange(len(later)).expand(HAZARD_MEMBERS, -1)
    descend(
        model.hazard,
        lambda: training(torch.randint(len(earlier), (HAZARD_MEMBERS, 128)), 2, torch.default_generator).mean(),
        lambda: checking(everyone, 16, torch.Generator().manual_seed(0)).mean(),
        updates=max(round(effort * min(300 + len(earlier), 8000)), 1),
        report=partial(progress, "Hazard"),
        rate=1e-2,
        decay=0.2,
    )
