"""The hazard of a shot under way, from all that it has shown so far, its precursors included.

    log hazard(now + lag) = a(signals up to now) . basis(lag) + fade(lag) * the plan's relative log hazard(now + lag)

This is a landmark model: any step of a recorded shot can be `now`. The last term is what the plan's rollouts say, less
the archive's mean. It fades in with the lag, since the near future is best told by what is seen. Times are in horizons.

A machine drifts away from its archive, so a forecast also stretches the lags by an unknown, log-normal pace.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from controlbo.surrogates.priors.dynamics.heads import MEMBERS, Head
from controlbo.surrogates.priors.dynamics.sequences import Layout, held
from controlbo.surrogates.priors.dynamics.smoothing import smoothed
from controlbo.surrogates.priors.dynamics.targets import BINS
from experiments_db.vocabulary.records import Array

MEMORIES = (0.04, 0.2)  # the time constants of two exponential averages, whose gaps to a state show its trend
FADE = 0.1
SHORT = 0.02  # lags below this are alike
WINDOW = 0.15  # how far a warning looks ahead
EXPOSURES = 4  # samples of the hazard between a landmark and the shot's end
BASIS = 3
HIGHEST = 7.0  # log rate, which a sigmoid keeps it below
PACES = 15


class Precursors(nn.Module):
    usual: Tensor  # (BINS,) the archive's mean log hazard

    def __init__(self, layout: Layout, steps: int) -> None:
        super().__init__()
        self.steps = steps
        features = (1 + len(MEMORIES)) * layout.width(layout.states) + layout.width(layout.actuators) + 1
        self.network = Head(features, BASIS)
        self.register_buffer("usual", torch.zeros(BINS))

    def features(self, states: Array, actuators: Array) -> Tensor:
        """Gives (B, T, F). Those of a step depend on no later one."""
        latest = held(states)
        trends = [latest - smoothed(latest, memory * self.steps) for memory in MEMORIES]
        clock = np.broadcast_to(4 * np.arange(states.shape[1])[:, None] / self.steps - 2, (*states.shape[:2], 1))
        return torch.from_numpy(np.concatenate([latest, *trends, actuators, clock], axis=2, dtype=np.float32))

    def log_rate(self, coefficients: Tensor, lag: Tensor, relative: Tensor) -> Tensor:
        """Gives that of events per horizon (..., lags), from the network's `coefficients` (..., BASIS)."""
        own = (coefficients[..., None, :] * basis(lag)).sum(dim=-1)
        return HIGHEST + nn.functional.logsigmoid(own + (1 - (-lag / FADE).exp()) * relative - HIGHEST)

    @torch.no_grad()
    def lasting(self, features: Tensor, now: float, edges: Array, planned: Array, spread: float) -> Array:
        """Gives (M, B, lags): the probability of no event by each of the `edges` of the lags, which start at 0.

        `features` (B, F) are those at `now`, and `planned` (B, BINS) are the hazards of the shots' plans.
        """
        lags = paces(torch.tensor(spread)) * torch.tensor(edges, dtype=torch.float32)
        middles = (lags[:, 1:] + lags[:, :-1]) / 2
        relative = self._relative(planned)[:, _bins(now + middles)]
        coefficients = self.network(features.expand(MEMBERS, -1, -1))[:, :, None]
        cumulative = (self.log_rate(coefficients, middles, relative).exp() * lags.diff()).double().cumsum(dim=3)
        return nn.functional.pad((-cumulative).exp().mean(dim=2), (1, 0), value=1).numpy()

    def loss(
        self, states: Array, actuators: Array, lasted: Array, at_least: Array, planned: Array
    ) -> Callable[[Tensor], Tensor]:
        """Gives minus the mean log likelihood of what followed a random landmark of each shot in some rows (M, B)."""
        self.usual.copy_(torch.tensor(np.log(planned).mean(axis=0)))
        features = self.features(states[:, : self.steps], actuators[:, : self.steps])
        ends = torch.tensor(lasted).float().clamp(min=0.5)
        return partial(self._loss, features, ends, torch.tensor(~at_least), self._relative(planned))

    def _loss(self, features: Tensor, lasted: Tensor, happened: Tensor, relative: Tensor, rows: Tensor) -> Tensor:
        step = (torch.rand(rows.shape) * (lasted[rows] - 1e-3)).long()
        left = (lasted[rows] - step) / self.steps
        shares = ((torch.arange(EXPOSURES + 1) + torch.rand(*rows.shape, EXPOSURES + 1)) / EXPOSURES).clamp(max=1)
        lags = shares * left[..., None]  # the last is the shot's end
        planned = relative[rows[..., None], _bins(step[..., None] / self.steps + lags)]
        logs = self.log_rate(self.network(features[rows, step]), lags, planned)
        return (logs[..., :-1].exp().mean(dim=2) * left - happened[rows] * logs[..., -1]).mean()

    def _relative(self, planned: Array) -> Tensor:
        return torch.tensor(np.log(planned), dtype=torch.float32) - self.usual


def basis(lag: Tensor) -> Tensor:
    """Gives (..., BASIS): a level, a term that grows towards now, and a slope."""
    return torch.stack([torch.full_like(lag, 2), -((lag + SHORT) / WINDOW).log() / 2, 2 * lag - 0.5], dim=-1)


def paces(spread: Tensor) -> Tensor:
    """Gives (PACES, 1): even quantiles of the log-normal factor by which a shot runs faster than the model has it."""
    return (spread * torch.tensor(ndtri((np.arange(PACES) + 0.5) / PACES), dtype=torch.float32)).exp().reshape(-1, 1)


def _bins(times: Tensor) -> Tensor:
    return (times * BINS).long().clamp(0, BINS - 1)
