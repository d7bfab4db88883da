"""The networks: recurrent dynamics, and ensembles of perceptrons.

Shapes: M members, B shots, T steps, S state features, A actuator features.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dynamics(nn.Module):
    """A Gaussian over the change of each state since it was last seen.

    Training hides long stretches of the states, so its memory learns to carry them on its own. A rollout is
    then one pass that sees only the start, and does not pile up the errors of feeding predictions back.
    """

    def __init__(self, states: int, actuators: int, width: int, hidden: Sequence[int], gru: bool = False) -> None:
        """It never sees the `hidden` features of the start. Format 1 has a `gru`, which is slower than an LSTM."""
        super().__init__()
        self._hidden = list(hidden)
        inputs = 2 * states + actuators
        self.encoder = nn.Sequential(nn.Linear(inputs, width), nn.SiLU())
        self.memory = nn.GRU(width, width) if gru else nn.LSTM(width, width)
        if not gru:  # the forget gates start on time scales from one step to some fifty
            self.memory.get_parameter("bias_hh_l0").data[width : 2 * width] = torch.linspace(0, 4, width)
            self.memory.get_parameter("bias_hh_l0").data[:width] = -torch.linspace(0, 4, width)
        self.head = nn.Sequential(nn.Linear(width + inputs, width), nn.SiLU(), nn.Linear(width, 2 * states))
        self.shortcut = nn.Linear(inputs, states, bias=False)
        nn.init.zeros_(self.shortcut.weight)

    def forward(self, states: Tensor, actuators: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of the next step's state, (B, T, S). NaN in `states` is a gap."""
        states = states.clone()
        states[:, 0, self._hidden] = torch.nan
        seen = ~states.isnan()
        latest = (seen * torch.arange(states.shape[1], device=states.device)[:, None]).cummax(dim=1).values
        anchor = states.gather(1, latest).nan_to_num()
        inputs = torch.cat([anchor, seen, actuators], dim=2).transpose(0, 1).contiguous()
        hidden = self.memory(self.encoder(inputs))[0]
        change, log_variance = self.head(torch.cat([hidden, inputs], dim=2)).chunk(2, dim=2)
        return anchor + (change + self.shortcut(inputs)).transpose(0, 1), bounded(log_variance).transpose(0, 1)

    def roll_out(self, start: Tensor, actuators: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the state at every step, (B, T, S), from `start` (B, S) alone."""
        states = start.new_full((*actuators.shape[:2], start.shape[1]), torch.nan)
        states[:, 0] = start
        mean, log_variance = self(states, actuators)
        first = torch.where(start.isnan(), mean[:, 0], start)[:, None]
        first[..., self._hidden] = mean[:, :1, self._hidden]
        deviation = (log_variance[:, :-1] / 2).exp()
        return torch.cat([first, mean[:, :-1]], dim=1), functional.pad(deviation, (0, 0, 1, 0))


def bounded(log_variance: Tensor) -> Tensor:
    """Brings a network's output within (-12, 3)."""
    return functional.softplus(3 - functional.softplus(5 - 3 * log_variance) + 12) - 12


class Perceptrons(nn.Module):
    """Several independent perceptrons, evaluated as one: (M, B, inputs) to (M, B, outputs)."""

    def __init__(self, members: int, sizes: list[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(members, a, b) / a**0.5 for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(0.1 * torch.randn(members, 1, size) for size in sizes[1:])

    def forward(self, x: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, self.activate(x, layer) if layer else x, weight)
        return x

    def activate(self, x: Tensor, layer: int) -> Tensor:
        return functional.silu(x)
