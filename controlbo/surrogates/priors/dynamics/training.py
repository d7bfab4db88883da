"""Fits the dynamics and the heads. Each member leaves out a period, on which it is then tested."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from controlbo.progress import Progress
from controlbo.surrogates.priors.dynamics.archive import Archive
from controlbo.surrogates.priors.dynamics.heads import FOLDS, MEMBERS, Head
from controlbo.surrogates.priors.dynamics.sequences import Sequences, held
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel
from experiments_db.vocabulary.errors import ControlboError
from experiments_db.vocabulary.records import Array

CHECKS = 20  # of the left-out shots, in a full run
PATIENCE = 6  # checks without a gain
STEPS_PER_BATCH = 1500
LEAST_FOLDS = 3  # of the dynamics, however few members it has
FORWARD = 0.4  # the latest share of the shots, which is predicted from the earlier ones alone
FINISH = 0.08  # the length of going on with all shots, as a share of a full run
GENTLE = 0.15  # and its learning rate
LANDMARK_PENALTY = 0.3  # of the weights' prior, since the landmarks of a shot say more than one event


def folds(shots: int, count: int) -> Array:
    """Each fold is a period, since neighbours in time are too alike to test on. Fold 0 is the latest."""
    earlier = round((1 - FORWARD) * shots)
    return np.append(1 + np.arange(earlier) * (count - 1) // earlier, np.zeros(shots - earlier, int))


def descend(
    network: nn.Module,
    loss: Callable[[], Tensor],
    updates: int,
    report: Callable[[int, int], None],
    rate: float,
    held_out_loss: Callable[[], Tensor] | None = None,
) -> None:
    """Adam with a cosine schedule. With a `held_out_loss`, it stops early and keeps the weights that did best."""
    optimiser = torch.optim.Adam(network.parameters(), rate, betas=(0.9, 0.99), fused=True)
    best, best_weights, waited, warm_up = math.inf, None, 0, min(20, 1 + updates // 4)
    for update in range(1, updates + 1):
        optimiser.param_groups[0]["lr"] = rate * min(update / warm_up, (1 + math.cos(math.pi * update / updates)) / 2)
        optimiser.zero_grad()
        (latest := loss()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        if update % max(updates // CHECKS, 1) == 0 or update == updates:
            with torch.no_grad():
                score = float(held_out_loss() if held_out_loss else latest)
            if score < (best if held_out_loss else math.inf):
                best, best_weights, waited = score, deepcopy(network.state_dict()), 0
            elif (waited := waited + 1) >= PATIENCE and update > updates / 2:
                break
            report(update, updates)
    if best_weights is None:
        raise ControlboError("Training gave no finite loss. Look for junk in the traces.")
    network.load_state_dict(best_weights)
    report(updates, updates)


class _DynamicsLoss:
    def __init__(self, member: nn.Module, shots: Sequences, emphasis: Array, rng: np.random.Generator) -> None:
        """Each shot is drawn in proportion to its `emphasis`, which may be 0."""
        self._member, self._shots, self._rng = member, shots, rng
        lengths = (~np.isnan(shots.states).all(axis=2) * np.arange(1, shots.states.shape[1] + 1)).max(axis=1)
        rows = np.repeat(np.arange(len(shots)), emphasis)
        self._lengths, self._by_length = np.maximum(lengths, 1), rows[np.argsort(lengths[rows], kind="stable")]

    def of_batch(self) -> Tensor:
        """A batch of like lengths wastes no padding."""
        rng, lengths, by_length = self._rng, self._lengths, self._by_length
        weight = np.sqrt(lengths[by_length])
        centre = rng.choice(len(weight), p=weight / weight.sum())
        size = int(np.clip(STEPS_PER_BATCH // lengths[by_length[centre]], 16, 128))
        window = max(2 * size, len(weight) // 20)
        rows = by_length[rng.integers(max(centre - window, 0), min(centre + window, len(weight)), size)]
        steps = max(int(np.quantile(lengths[rows], 0.9)), 2)
        return self.of(rows, steps, np.where(rng.random(size) < 0.7, 1, rng.integers(1, steps + 1, size)))

    def of(self, rows: Array, steps: int, shown: Array) -> Tensor:
        """Of the first `steps` of some shots, of which the network sees the states of the first `shown`."""
        shots, device = self._shots, next(self._member.parameters()).device
        states, actuators = (torch.from_numpy(x[rows, :steps]).to(device) for x in (shots.states, shots.actuators))
        hidden = torch.from_numpy(np.arange(steps) >= shown[:, None]).to(device)
        mean, log_variance = self._member(states.masked_fill(hidden[..., None], torch.nan)[:, :-1], actuators[:, :-1])
        known = ~states[:, 1:].isnan()
        terms = (states[:, 1:].nan_to_num() - mean) ** 2 * (-log_variance).exp() + log_variance
        # Plain likelihood gives up on what is hard to predict. A weight on the wide terms keeps it trying.
        weights = known * (log_variance.detach() / 4).exp() if torch.is_grad_enabled() else known
        total: Tensor = (terms * weights).sum() / weights.sum().clamp(min=1e-6)
        return total


def dynamics_folds(model: ShotModel, shots: int) -> Array:
    """Member m leaves out fold m."""
    return folds(shots, max(len(model.dynamics), LEAST_FOLDS))


def fit_dynamics(
    model: ShotModel, shots: Sequences, effort: float, rng: np.random.Generator, progress: Progress, new: Array | None
) -> None:
    """From the start, or with the marks of the `new` shots, on from where it is and with every shot."""
    updates, fold = effort * min(190 + len(shots), 470), dynamics_folds(model, len(shots))
    for i, member in enumerate(model.dynamics):
        report = partial(progress, f"Dynamics, member {i + 1} of {len(model.dynamics)}")
        if new is not None:  # a few new shots make up a fifth of each batch, or a short run would hardly meet them
            emphasis = np.where(new, max(len(new) // (4 * max(new.sum(), 1)), 1), 1)
            loss = _DynamicsLoss(member, shots, emphasis, rng)
            descend(member, loss.of_batch, max(round(FINISH * updates), 2), report, 8e-3 * GENTLE)
            continue
        loss, out = _DynamicsLoss(member, shots, (fold != i).astype(int), rng), np.flatnonzero(fold == i)
        out = out[:: 1 + len(out) // 96]
        held_out = partial(loss.of, out, model.layout.steps, np.ones(len(out))) if len(out) else None
        descend(member, loss.of_batch, max(round(updates), 2), report, 8e-3, held_out)


def fit_heads(
    model: ShotModel, shots: Sequences, rolled_out: Sequences, effort: float, progress: Progress, anew: bool
) -> None:
    """A hazard learns from the recorded shots, and a value from those `rolled_out`: a trace may give it away."""
    for key, head in model.heads.items():
        i = int(key)
        target, known = model.targets[i], np.isfinite(shots.values[:, i])
        own = (shots if target.way == "hazard" else rolled_out).take(known)
        loss = head.loss(held(own.states), own.actuators, own.values[:, i], own.at_least[:, i])
        batch_loss = partial(_penalised, head.network, loss, _allowed(known, anew), 1.0)
        updates = min(effort, 2) ** 0.5 * min(500 + len(shots) / 4, 3000) * (1 if anew else 2 * FINISH)
        rate = 3e-2 * (1 if anew else GENTLE)
        descend(head, batch_loss, max(round(updates), 2), partial(progress, f"Learning {target.name}"), rate)


def fit_precursors(
    model: ShotModel, archive: Archive, hindcasts: list[Array], effort: float, progress: Progress, anew: bool
) -> None:
    shots = archive.sequences
    for key, head in model.precursors.items():
        i = int(key)
        known = np.isfinite(shots.values[:, i])
        own = shots.take(known)
        loss = head.loss(
            archive.recorded[known], own.actuators, own.values[:, i], own.at_least[:, i], hindcasts[i][known]
        )
        batch_loss = partial(_penalised, head.network, loss, _allowed(known, anew), LANDMARK_PENALTY)
        updates = min(effort, 2) ** 0.5 * min(200 + len(shots) / 2, 1000) * (1 if anew else 2 * FINISH)
        report = partial(progress, f"Learning to warn of {model.targets[i].name}")
        descend(head, batch_loss, max(round(updates), 2), report, 2e-2 * (1 if anew else GENTLE))


def _allowed(known: Array, anew: bool) -> Tensor:
    """Marks the shots that each member of a head may learn from, (M, those that are `known`)."""
    allowed = (folds(len(known), FOLDS)[known] != np.arange(MEMBERS)[:, None] % FOLDS) | (not anew)
    return torch.tensor(allowed | ~allowed.any(axis=1, keepdims=True)).float()


def _penalised(network: Head, loss: Callable[[Tensor], Tensor], allowed: Tensor, weight: float) -> Tensor:
    """Minus the log posterior per shot, from a batch of those that each member is `allowed`, (M, N)."""
    return loss(torch.multinomial(allowed, 64, replacement=True)) + weight * network.penalty() / allowed.shape[1]
