"""The learned model of a shot: its networks, its rollouts, and its stored form."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from scipy.special import logsumexp
from torch import nn

from controlbo.surrogates.devices import chosen_device
from controlbo.surrogates.priors.dynamics.heads import FirstFormatHazard, Hazard, Value
from controlbo.surrogates.priors.dynamics.networks import Dynamics
from controlbo.surrogates.priors.dynamics.precursors import Precursors
from controlbo.surrogates.priors.dynamics.sequences import Layout
from controlbo.surrogates.priors.dynamics.stored import HINDCAST, SCORES, StoredModel
from controlbo.surrogates.priors.dynamics.targets import Target
from experiments_db.vocabulary.records import Array, Artifact

GOLDEN = 0.618034  # its multiples, less their whole part, spread evenly however many there are


class ShotModel(nn.Module):
    """Only the dynamics go to a GPU. The heads are too small to gain from one."""

    def __init__(self, layout: Layout, targets: Sequence[Target], members: int, width: int, gru: bool = False) -> None:
        super().__init__()
        self.layout, self.targets, self._shape = layout, list(targets), {"members": members, "width": width}
        states, actuators = layout.width(layout.states), layout.width(layout.actuators)
        networks = (Dynamics(states, actuators, width, layout.set_by_inputs, gru) for _ in range(members))
        self.dynamics: Any = nn.ModuleList(networks)
        self.heads: Any = nn.ModuleDict(
            {
                str(i): Hazard(layout, target.steps(layout)) if target.way == "hazard" else Value(layout)
                for i, target in enumerate(targets)
                if target.has_network
            }
        )
        self.precursors: Any = nn.ModuleDict()
        self.scores: Array = np.empty((0, layout.steps, states))  # of past shots, for `carry_over.py`

    def add_precursors(self) -> None:
        """Gives each hazard a second network, for shots under way. Formats before 4 have none."""
        for key, head in self.heads.items():
            if isinstance(head, Hazard):
                self.precursors[key] = Precursors(self.layout, head.steps)

    def on(self, device: str) -> "ShotModel":
        self.dynamics.to(chosen_device(device))
        return self

    def lengthen_lead(self, steps: int) -> None:
        self.layout = replace(self.layout, lead=steps)
        for head in self.heads.values():
            head.layout = self.layout

    @property
    def device(self) -> str:
        return str(next(self.dynamics.parameters()).device.type)

    @torch.no_grad()
    def roll_out(self, member: int, start: Array, actuators: Array) -> tuple[Array, Array]:
        """One member's mean and standard deviation of the states, (B, T, S)."""
        inputs = (torch.tensor(x, device=self.device) for x in (start, actuators))
        mean, deviation = self.dynamics[member].roll_out(*inputs)
        return mean.cpu().numpy(), deviation.cpu().numpy()

    def predict(self, index: int, mean: Array, deviation: Array, actuators: Array, path: int) -> Array:
        """Of one target along one path: (M, B, BINS) hazards, or else (M or 1, B, 1).

        A path has the same random numbers for every shot. Paths come in mirrored pairs.
        """
        target = self.targets[index]
        if not target.has_network:
            return target.read_off(self.layout, mean)[None, :, None]
        if target.way == "hazard":
            # Half of the variance lasts for the whole shot and half is fresh noise.
            noise = np.random.default_rng(path // 2).standard_normal((1 + mean.shape[1], mean.shape[2]), np.float32)
            mean = mean + deviation * ((noise[0] + noise[1:]) * (-1) ** path * 0.5**0.5)
        return np.asarray(self.heads[str(index)].predict(mean, actuators, (0.5 + path * GOLDEN) % 1))

    def to_artifact(self, details: dict[str, Any], hindcasts: Sequence[Array]) -> Artifact:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        tensors |= {f"{HINDCAST}{i}": torch.tensor(own).contiguous() for i, own in enumerate(hindcasts)}
        tensors[SCORES] = torch.tensor(self.scores).float().contiguous()
        layout = asdict(self.layout)
        layout["scalings"] = {
            name: {key: array.tolist() for key, array in scaling.items()}
            for name, scaling in layout["scalings"].items()
        }
        return Artifact(safetensors.torch.save(tensors), details | {"layout": layout, "shape": self._shape})

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "ShotModel":
        shape, tensors = stored.details["shape"], safetensors.torch.load(stored.artifact.weights)
        with torch.random.fork_rng(devices=[]):
            model = cls(stored.layout, stored.targets, **shape, gru=stored.format == 1)
            if stored.format == 1 and model.heads:
                model.heads["0"] = FirstFormatHazard(stored.layout, shape["width"])
            if stored.forecasts is not None:
                model.add_precursors()
                model.scores = stored.scores()
        renamed: Mapping[str, Any] = {name.replace("hazard.", "heads.0.network."): own for name, own in tensors.items()}
        model.load_state_dict({name: renamed[name] for name in model.state_dict()})
        return model.on(stored.dynamics.device)


def cumulative_hazard(paths: Array) -> Array:
    """Minus the log of the survival curve (..., BINS), averaged over the binned hazards (paths, ..., BINS)."""
    return np.maximum(np.log(len(paths)) - logsumexp(-np.cumsum(paths, axis=-1, dtype=float), axis=0), 1e-6)
