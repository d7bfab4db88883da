"""The network over whole episodes.

Shapes: b episodes, t generations, k hyperparameters, f features. Each hyperparameter of each generation is one token.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from adapters.evolution.actions import BINS
from controlbo.qmamba.policy import BITS, CODES
from controlbo.qmamba.scan import selective_scan

WIDTH = 24
EXPANSION = 2
STATE = 32
CONVOLUTION = 4
RANK = 4  # of the step sizes
HIDDEN = 32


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


class Encoder(nn.Module):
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

    def forward(self, states: Tensor, bins: Tensor) -> Tensor:
        """From scaled states (b, t, f) and the bins taken (b, t, k) to (b, t, k, HIDDEN)."""
        earlier = functional.pad(bins[..., :-1], (1, 0), value=-1)
        tokens = self.see(states)[:, :, None] + self.recall(self.codes[earlier]) + self.turn
        tokens = tokens + self.mamba(tokens.flatten(1, 2)).view_as(tokens)
        return functional.silu(self.hidden(tokens))


class Heads(nn.Module):
    """A linear read-out for each hyperparameter, from (b, t, k, HIDDEN) to (b, t, k, BINS)."""

    def __init__(self, hyperparameters: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(0.02 * torch.randn(hyperparameters, HIDDEN, BINS))
        self.offsets = nn.Parameter(torch.zeros(hyperparameters, BINS))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.einsum("btkh,khq->btkq", hidden, self.weights) + self.offsets
