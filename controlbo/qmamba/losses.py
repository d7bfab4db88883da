"""Three ways to learn from a batch of episodes. Shapes are those of `network.py`, and q stands for the bins.

Each gives a number to minimise, and the read-out whose highest allowed bin is the policy's choice.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adapters.evolution.actions import BINS, Actions
from controlbo.qmamba.network import HIDDEN, Heads
from controlbo.qmamba.policy import allowed_bins
from controlbo.qmamba.scan import accumulate

REWARD = 0.1  # the mean of one generation, after scaling

LAST_WEIGHT = 10.0  # the paper's beta: of the term that brings in the reward
DISCOUNT = 0.99  # the paper's, for each generation

IMPATIENCE = 0.2  # the discount over a whole episode: of two ways to the same end, the quicker is better
# For so many generations an action answers for the rewards, and after that the value stands in. With fewer, a policy is
# short-sighted, and with many more, luck drowns a single action.
HORIZON = 20
# An advantage of one temperature is worth e times the frequency in the data. It must not be mere noise, and n episodes
# tell the rewards of a horizon only to about 1 / sqrt(n) of themselves.
TEMPERATURE = 0.3  # in mean rewards x horizon / sqrt(n)
SMOOTHING = 0.2  # of a range: levels this close have similar advantages
CRITIC = 64  # units in a layer
SHRINKAGE = 0.01  # pulls the advantages of untried bins to the mean
IMITATION = 0.3  # the weight of learning the behaviour, against the errors in units of the rewards' own size


class TrainingBatch(NamedTuple):
    """Some episodes, padded at their ends."""

    states: Tensor  # (b, t, f)
    bins: Tensor  # (b, t, k)
    rewards: Tensor  # (b, t)
    real: Tensor  # (b, t): 1 for a generation and 0 for padding
    hindsight: Tensor  # (b, t, h): what the data knows and a policy cannot

    def taken(self, by_bin: Tensor) -> Tensor:
        """From (b, t, k, q) to (b, t, k)."""
        return by_bin.gather(-1, self.bins[..., None])[..., 0]

    def mean(self, by_generation: Tensor) -> Tensor:
        return (by_generation * self.real).sum() / self.real.sum()

    def following(self, values: Tensor) -> Tensor:
        """(b, t): those of the next generation, and 0 after the last."""
        return functional.pad((values * self.real)[:, 1:], (0, 1))


class Loss(nn.Module):
    allowed: Tensor  # (k, q)

    def __init__(self, actions: Actions, data: TrainingBatch, conservatism: float) -> None:
        super().__init__()
        self.register_buffer("allowed", torch.from_numpy(allowed_bins(actions)), persistent=False)
        self.heads, self._conservatism = Heads(len(actions.names)), conservatism

    def read_out(self) -> tuple[Tensor, Tensor]:
        """Weights (k, HIDDEN, q) and offsets (k, q)."""
        return self.heads.weights, self.heads.offsets


class Cloning(Loss):
    """The heads are the logits of the bin that was taken."""

    def forward(self, hidden: Tensor, batch: TrainingBatch) -> Tensor:
        return -batch.mean(batch.taken(self._log_chances(hidden)).mean(dim=-1))

    def _log_chances(self, hidden: Tensor) -> Tensor:
        return self.heads(hidden).masked_fill(~self.allowed, -math.inf).log_softmax(dim=-1)


class Paper(Loss):
    """The heads are Q. Each token's value is that of the best bin of the next, and untried bins are pulled to zero."""

    def __init__(self, actions: Actions, data: TrainingBatch, conservatism: float) -> None:
        super().__init__(actions, data, conservatism)
        self._ceiling = float(data.rewards.sum(dim=1).max())  # with little conservatism, targets would grow without end

    def forward(self, hidden: Tensor, batch: TrainingBatch) -> Tensor:
        q, allowed = self.heads(hidden), self.allowed
        taken, best = batch.taken(q), q.detach().masked_fill(~allowed, -math.inf).amax(dim=-1).clamp(max=self._ceiling)
        inner = (taken[..., :-1] - best[..., 1:]).square().sum(dim=-1) / max(q.shape[2] - 1, 1)
        last = (taken[..., -1] - batch.rewards - DISCOUNT * batch.following(best[..., 0])).square()
        untried = (q.square() * allowed).sum(dim=(-2, -1)) - taken.square().sum(dim=-1)
        untried = untried / (allowed.sum() - len(allowed)).clamp(min=1)
        return batch.mean(inner + LAST_WEIGHT * last + self._conservatism * untried) / 2


class Advantage(Cloning):
    """Q is a state's value plus an advantage for each token, and the policy is the data's behaviour b, tilted by it:

    pi = softmax(log b + A / temperature)
    Q[t] = V[t] + sum over tokens of (A[bin taken] - the mean of A under pi)
    error[t] = r[t] + discount V[t + 1] - Q[t] + lambda discount error[t + 1], where 1 / (1 - lambda) is the horizon

    Only bins that were taken have targets.
    """

    smoothing: Tensor  # (k, q, q)

    def __init__(self, actions: Actions, data: TrainingBatch, conservatism: float) -> None:
        super().__init__(actions, data, conservatism)
        levels = np.arange(BINS)
        apart = (levels[:, None] - levels) / (SMOOTHING * actions.sizes[:, None, None])
        smoothing = np.where(actions.ordered[:, None, None], np.exp(-(apart**2)), apart == 0)
        smoothing /= np.linalg.norm(smoothing, axis=1, keepdims=True)
        self.register_buffer("smoothing", torch.from_numpy(smoothing).float(), persistent=False)
        self.advantages = Heads(len(actions.names))
        seen = HIDDEN + data.states.shape[2] + data.hindsight.shape[2]
        self.value = nn.Sequential(
            nn.Linear(seen, CRITIC), nn.SiLU(), nn.Linear(CRITIC, CRITIC), nn.SiLU(), nn.Linear(CRITIC, 1)
        )
        self._length = float(data.real.sum(dim=1).mean())
        self._discount = 1 - IMPATIENCE / self._length
        horizon = min(self._length, HORIZON)
        self._trace = (1 - 1 / horizon) * self._discount
        temperature = TEMPERATURE * horizon / math.sqrt(len(data.real))
        self._temperature = max(conservatism * temperature, 1e-4)  # `conservatism` may be 0
        self._noise = float(data.mean(data.rewards.square())) / REWARD**2

    def forward(self, hidden: Tensor, batch: TrainingBatch) -> Tensor:
        """Values are in mean rewards."""
        behaviour = self._log_chances(hidden)
        advantages = torch.einsum("btkp,kpq->btkq", self.advantages(hidden), self.smoothing)
        policy = (behaviour + advantages / self._temperature).detach().softmax(dim=-1)
        advantages = advantages - (policy * advantages).sum(dim=-1, keepdim=True)
        seen = torch.cat([hidden[:, :, 0], batch.states, batch.hindsight], dim=-1)
        value = self.value(seen)[..., 0] * self._length / 2
        q = value + batch.taken(advantages).sum(dim=-1)
        with torch.no_grad():
            errors = (batch.rewards / REWARD + self._discount * batch.following(value) - q) * batch.real
            errors = accumulate(torch.full_like(errors, self._trace), errors.flip(1)).flip(1)
        size = (advantages.square() * self.allowed).sum(dim=-1) / self.allowed.sum(dim=-1)
        critic = ((q - q.detach() - errors).square() + SHRINKAGE * size.sum(dim=-1)) / self._noise
        return batch.mean(critic - IMITATION * batch.taken(behaviour).mean(dim=-1))

    def read_out(self) -> tuple[Tensor, Tensor]:
        tilt, own = self.smoothing / self._temperature, self.advantages
        return self.heads.weights + own.weights @ tilt, self.heads.offsets + (own.offsets[:, None] @ tilt)[:, 0]


LOSSES: dict[str, type[Loss]] = {"advantage": Advantage, "paper": Paper, "cloning": Cloning}
