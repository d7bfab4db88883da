"""The learned model of a shot: its networks, its rollouts, and its stored form."""

from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from controlbo.models.dynamics.networks import Dynamics, Perceptrons
from controlbo.models.dynamics.sequences import Layout, Scaling
from experiments_db.vocabulary.records import Artifact

HAZARD_MEMBERS = 5
BINS = 10
SAMPLES_PER_BIN = 3


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class ShotModel(nn.Module):
    def __init__(self, layout: Layout, members: int, width: int) -> None:
        super().__init__()
        self.layout, self._shape = layout, {"members": members, "width": width}
        states, actuators = layout.width(layout.states), layout.width(layout.actuators)
        self.dynamics = nn.ModuleList(Dynamics(states, actuators, width) for _ in range(members))
        narrow = max(width // 2, 32)  # a shot has many steps to learn from, but one event at most
        self.hazard = Perceptrons(HAZARD_MEMBERS, [states + actuators + 2, narrow, narrow, narrow, 1])

    def log_hazard(self, earlier_states: Tensor, actuators: Tensor, step: Tensor) -> Tensor:
        """The log rate of events per horizon, (M, B), for inputs (M, B, ...).

        The states are from at least `lead` steps earlier. The last steps before an event show its precursors,
        and a hazard that leaned on those would see no danger in a rollout, which has none.
        """
        early = (step / max(2 * self.layout.lead, 1)).clamp(max=1)
        # A faint clock and a little jitter keep the network from learning each event by heart.
        clock = torch.stack([2 * early - 1, 0.6 * step / self.layout.steps - 0.3], dim=-1)
        inputs = torch.cat([earlier_states, actuators, clock], dim=-1)
        if torch.is_grad_enabled():
            inputs = inputs + 0.04 * torch.randn(inputs.shape).to(inputs)  # from the CPU's generator, which is seeded
        logs = self.hazard(inputs)[..., 0]
        return 7 - nn.functional.softplus(7 - 2 * logs)

    @torch.no_grad()
    def roll_out(self, start: Tensor, actuators: Tensor, path: int) -> Tensor:
        """One possible course of the states, (B, T, S). A path has the same random numbers for every shot."""
        member: Any = self.dynamics[path % len(self.dynamics)]
        mean, deviation = member.roll_out(start, actuators)
        generator = torch.Generator().manual_seed(path // 2)
        # Half of the variance lasts for the whole shot and half is fresh noise. Paths come in mirrored pairs.
        lasting, fresh = (torch.randn(steps, mean.shape[2], generator=generator) for steps in (1, mean.shape[1]))
        states: Tensor = mean + deviation * ((lasting + fresh) * (-1) ** path * 0.5**0.5).to(mean.device)
        return states

    @torch.no_grad()
    def binned_hazard(self, states: Tensor, actuators: Tensor) -> Tensor:
        """The hazard that builds up in each equal part of the horizon, (M, B, BINS)."""
        samples = BINS * SAMPLES_PER_BIN
        step = ((torch.arange(samples, device=states.device) + 0.5) * self.layout.steps / samples).long()
        earlier = (step - round(1.5 * self.layout.lead)).clamp(min=0)
        inputs = states[:, earlier], actuators[:, step], step.expand(len(states), -1)
        rates = self.log_hazard(*(x.flatten(0, 1).expand(HAZARD_MEMBERS, *[-1] * (x.ndim - 1)) for x in inputs)).exp()
        return rates.reshape(HAZARD_MEMBERS, len(states), BINS, SAMPLES_PER_BIN).sum(dim=3) / samples

    def cumulative_hazard(self, paths: list[Tensor]) -> Tensor:
        """Minus the log of the survival curve, (M, B, BINS), averaged over the binned hazards of some paths."""
        curves = torch.stack(paths).cumsum(dim=3)
        return (torch.tensor(len(paths)).log() - (-curves).logsumexp(dim=0)).clamp(min=0)

    def to_artifact(self, details: dict[str, Any]) -> Artifact:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        layout = asdict(self.layout)
        layout["scalings"] = {
            name: {key: array.tolist() for key, array in scaling.items()}
            for name, scaling in layout["scalings"].items()
        }
        return Artifact(safetensors.torch.save(tensors), details | {"layout": layout, "shape": self._shape})

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "ShotModel":
        layout = dict(artifact.details["layout"])
        layout["scalings"] = {name: Scaling.from_lists(**lists) for name, lists in layout["scalings"].items()}
        with torch.random.fork_rng(devices=[]):
            model = cls(Layout(**layout), **artifact.details["shape"])
        model.load_state_dict(safetensors.torch.load(artifact.weights))
        return model.to(best_device())
