"""The Q-network over whole episodes, and its loss.

Shapes: b episodes, t generations, k hyperparameters, f features. Each hyperparameter of each generation is one token.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from adapters.evolution.actions import BINS
from controlbo.policies.policy import BITS, CODES
from controlbo.policies.scan import selective_scan

WIDTH = 24
EXPANSION = 2
STATE = 32
CONVOLUTION = 4
RANK = 4  # of the step sizes
HIDDEN = 32
LAST_WEIGHT = 10.0  # beta: of the term that brings in the reward
DISCOUNT = 0.99


class Mamba(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        channels = WIDTH * EXPANSION
        self.widen = nn.Linear(WIDTH, 2 * channels)
        self.taps = nn.Parameter(torch.empty(CONVOLUTION, channels).uniform_(-0.5, 0.5))  # the oldest first
        self.select = nn.Linear(channels, RANK + 2 * STATE, bias=False)
        self.pace = nn.Linear(RANK, channels)
        self.log_decay = nn.Parameter(torch.arange(1.0, STATE + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))
        self.narrow = nn.Linear(channels, WIDTH)
        steps = torch.empty(channels).uniform_(math.log(1e-3), math.log(0.1)).exp()
        self.pace.bias.data = steps.expm1().log()  # the inverse of softplus

    def forward(self, tokens: Tensor) -> Tensor:
        x, gate = self.widen(tokens).chunk(2, dim=-1)
        # Seen as an image with its channels last, the sequence needs no transposed copy.
        image = functional.pad(x, (0, 0, CONVOLUTION - 1, 0)).permute(0, 2, 1)[..., None]
        image = functional.conv2d(image, self.taps.T[:, None, :, None], groups=x.shape[-1])
        x = functional.silu(image[..., 0].permute(0, 2, 1))
        rank, b, c = self.select(x).split([RANK, STATE, STATE], dim=-1)
        y = selective_scan(x, functional.softplus(self.pace(rank)), -self.log_decay.exp(), b, c)
        return self.narrow(torch.addcmul(y, self.skip, x) * functional.silu(gate))


class QNetwork(nn.Module):
    """`policy.BatchedPolicy` does the same, one token at a time."""

    codes: Tensor

    def __init__(self, features: int, hyperparameters: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.tensor(CODES), persistent=False)
        self.see = nn.Linear(features, WIDTH, bias=False)
        self.recall = nn.Linear(BITS, WIDTH, bias=False)
        self.turn = nn.Parameter(0.3 * torch.randn(hyperparameters, WIDTH))  # says which hyperparameter is due
        self.mamba = Mamba()
        self.hidden = nn.Linear(WIDTH, HIDDEN)
        self.heads = nn.Parameter(0.02 * torch.randn(hyperparameters, HIDDEN, BINS))
        self.offsets = nn.Parameter(torch.zeros(hyperparameters, BINS))

    def forward(self, states: Tensor, bins: Tensor) -> Tensor:
        """From scaled states (b, t, f) and the bins taken (b, t, k) to Q (b, t, k, BINS)."""
        earlier = functional.pad(bins[..., :-1], (1, 0), value=-1)
        tokens = self.see(states)[:, :, None] + self.recall(self.codes[earlier]) + self.turn
        tokens = tokens + self.mamba(tokens.flatten(1, 2)).view_as(tokens)
        return torch.einsum("btkh,khq->btkq", functional.silu(self.hidden(tokens)), self.heads) + self.offsets


class TrainingBatch(NamedTuple):
    """Some episodes, padded at their ends."""

    states: Tensor  # (b, t, f)
    bins: Tensor  # (b, t, k)
    rewards: Tensor  # (b, t)
    real: Tensor  # (b, t): 1 for a generation and 0 for padding


def conservative_loss(q: Tensor, batch: TrainingBatch, allowed: Tensor, conservatism: float, ceiling: float) -> Tensor:
    """Each token's value is that of the best bin of the next. `allowed` is (k, BINS).

    With little conservatism those targets would feed on themselves without end, so they stop at `ceiling`.
    """
    real, taken = batch.real, q.gather(-1, batch.bins[..., None])[..., 0]
    best = q.detach().masked_fill(~allowed, -math.inf).amax(dim=-1).clamp(max=ceiling) * real[..., None]
    later = functional.pad(best[:, 1:, 0], (0, 1))
    inner = (taken[..., :-1] - best[..., 1:]).square().sum(dim=-1) / max(q.shape[2] - 1, 1)
    last = (taken[..., -1] - batch.rewards - DISCOUNT * later).square()
    unseen = ((q.square() * allowed).sum(dim=(-2, -1)) - taken.square().sum(dim=-1)) / (
        allowed.sum() - len(allowed)
    ).clamp(min=1)
    return ((inner + LAST_WEIGHT * last + conservatism * unseen) * real).sum() / real.sum() / 2


def cloning_loss(q: Tensor, batch: TrainingBatch, allowed: Tensor) -> Tensor:
    """Takes the outputs as the logits of the bin that was taken."""
    chances = q.masked_fill(~allowed, -math.inf).log_softmax(dim=-1).gather(-1, batch.bins[..., None])[..., 0]
    return -(chances.mean(dim=-1) * batch.real).sum() / batch.real.sum()
