"""One recurrent step of the model, from signals in their own units to the next states and the hazards, as ONNX."""

import json
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn
from torch.nn import functional

from controlbo.files import write_whole
from controlbo.results import Exported
from controlbo.surrogates.priors.dynamics.heads import MEMBERS
from controlbo.surrogates.priors.dynamics.landmarks import Widths
from controlbo.surrogates.priors.dynamics.networks import bounded
from controlbo.surrogates.priors.dynamics.precursors import HIGHEST, MEMORIES, WINDOW, Precursors, basis, paces
from controlbo.surrogates.priors.dynamics.sequences import CLIP, Layout
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel

INPUTS = ["states", "actuators", "memory"]
OUTPUTS = ["next_states", "deviation", "hazard", "warning", "next_memory"]
LAGS = 6  # samples of the hazard within a warning's window


class Step(nn.Module):
    """The members are stacked, so that each layer is one product. Shapes are those of `networks.py`, with width W."""

    def __init__(self, model: ShotModel, widths: Widths) -> None:
        super().__init__()
        layout, members = model.layout, list(model.dynamics)
        self.events = nn.ModuleList(
            _Event(head, layout, partial(widths.of_outcome, model.targets[int(key)].name))
            for key, head in model.precursors.items()
        )
        self.states, self.actuators = _Scaling(layout, layout.states), _Scaling(layout, layout.actuators)
        states, actuators = layout.width(layout.states), layout.width(layout.actuators)
        width = members[0].memory.hidden_size
        self.shape = len(members), 1, width
        # The step, the latest states for the dynamics and for the heads, the actuators, the LSTM's, and the averages.
        self.sizes = [1, states, states, actuators, *[len(members) * width] * 2]
        self.sizes += [len(MEMORIES) * states] * len(self.events)

        def stacked(weight: Callable[[Any], Tensor], bias: Callable[[Any], Tensor]) -> nn.ParameterList:
            parts = [weight(one).T for one in members], [bias(one)[None] for one in members]
            return nn.ParameterList(torch.stack(own).detach() for own in parts)

        self.encoder = stacked(lambda one: one.encoder[0].weight, lambda one: one.encoder[0].bias)
        self.gates = stacked(
            lambda one: torch.cat([one.memory.weight_ih_l0, one.memory.weight_hh_l0], dim=1),
            lambda one: one.memory.bias_ih_l0 + one.memory.bias_hh_l0,
        )
        self.inner = stacked(lambda one: one.head[0].weight, lambda one: one.head[0].bias)
        self.outer = stacked(
            lambda one: torch.cat([one.head[2].weight, functional.pad(one.shortcut.weight, (0, 0, 0, states))], dim=1),
            lambda one: one.head[2].bias,
        )
        self.set_by_inputs = torch.tensor([feature in layout.set_by_inputs for feature in range(states)])

    def forward(self, states: Tensor, actuators: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        step, anchor, latest, held, hidden, cell, *averages = memory.split(self.sizes)
        first = step == 0
        features, seen = self.states(states)
        latest = torch.where(seen, features, latest)
        seen = seen & ~(first & self.set_by_inputs)
        anchor = torch.where(seen, features, anchor)
        features, given = self.actuators(actuators)
        held = torch.where(given, features, held)

        inputs = torch.cat([anchor, seen.float(), held]).expand(self.shape[0], 1, -1)
        encoded = functional.silu(_affine(self.encoder, inputs))
        gates = _affine(self.gates, torch.cat([encoded, hidden.reshape(self.shape)], dim=2))
        (write, keep, _, read), content = gates.sigmoid().chunk(4, dim=2), gates.chunk(4, dim=2)[2].tanh()
        cell = keep * cell.reshape(self.shape) + write * content
        hidden = read * cell.tanh()
        inner = functional.silu(_affine(self.inner, torch.cat([hidden, inputs], dim=2)))
        change, log_variance = _affine(self.outer, torch.cat([inner, inputs], dim=2)).chunk(2, dim=2)
        mean = change.mean(dim=0)
        variance = (bounded(log_variance).exp() + (change - mean).square()).mean(dim=0)

        hazards, warnings = [], []
        for k, event in enumerate(self.events):
            hazard, warning, averages[k] = event(step, latest, held, averages[k])
            hazards.append(hazard)
            warnings.append(warning)
        memory = torch.cat([step + 1, anchor, latest, held, hidden.flatten(), cell.flatten(), *averages])
        of_events = map(torch.cat, (hazards, warnings)) if hazards else ()
        return *self.states.back(anchor + mean[0], variance[0]), *of_events, memory


class _Event(nn.Module):
    """`Precursors.lasting` for a usual plan. What depends only on the step is worked out beforehand."""

    def __init__(self, head: Precursors, layout: Layout, spread: Callable[[float], float]) -> None:
        super().__init__()
        self.network, self.steps = head.network, head.steps
        kept = [[1 - 1 / max(memory * head.steps, 1)] * layout.width(layout.states) for memory in MEMORIES]
        self.kept = torch.tensor(kept).flatten()  # of each exponential average
        pace = torch.stack([paces(torch.tensor(spread(step / head.steps))) for step in range(head.steps)])
        lags = pace * torch.tensor([0, *(WINDOW * (np.arange(LAGS) + 0.5) / LAGS)], dtype=torch.float32)
        self.basis = basis(lags).flatten(1, 2).transpose(1, 2).contiguous()  # (T, BASIS, paces * lags)
        self.highest = math.exp(HIGHEST) * pace  # (T, paces, 1)
        # The first column takes the rate now, per second, and the second minus the hazard over the window.
        self.sums = torch.tensor([[1 / (head.steps * layout.step), 0], *[[0, -WINDOW / LAGS]] * LAGS])

    def forward(self, step: Tensor, latest: Tensor, held: Tensor, averages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the hazard, the warning and the new averages."""
        repeated, row = torch.cat([latest] * len(MEMORIES)), step.clamp(max=self.steps - 1).long()
        trends = (repeated - averages) * self.kept * step.clamp(max=1)
        features = torch.cat([latest, trends, held, step * (4 / self.steps) - 2])
        logs = self.network(features.expand(MEMBERS, 1, -1)) @ self.basis.index_select(0, row) - HIGHEST
        rates = logs.sigmoid().reshape(MEMBERS, -1, 1 + LAGS) * self.highest.index_select(0, row)
        now, window = (rates.reshape(-1, 1 + LAGS) @ self.sums).chunk(2, dim=1)
        return now.mean(dim=0), 1 - window.exp().mean(dim=0), repeated - trends


class _Scaling(nn.Module):
    """As `Scaling`, for the channels of several signals side by side. NaN is a gap."""

    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        super().__init__()
        own = [layout.scalings[name] for name in names]
        self.centre = torch.tensor(np.concatenate([one.centre for one in own])).float()
        self.basis = torch.tensor(block_diag(*(one.basis for one in own))).float()
        self.inverse = torch.tensor(block_diag(*(np.linalg.pinv(one.basis) for one in own))).float()
        self.owner = torch.tensor(block_diag(*(np.ones_like(one.basis) for one in own))).float()

    def forward(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the features, and which of them were seen."""
        centred = channels - self.centre
        present = centred.abs() < torch.inf
        return (torch.where(present, centred, 0.0) @ self.basis).clamp(-CLIP, CLIP), present.float() @ self.owner > 0

    def back(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return self.centre + mean @ self.inverse, (variance.sqrt() * self.inverse.T).norm(dim=1)


def _affine(layer: nn.ParameterList, x: Tensor) -> Tensor:
    product: Tensor = x @ layer[0] + layer[1]
    return product


def export(model: ShotModel, widths: Widths, path: Path) -> Exported:
    """Writes the file, with what it needs to be used among its metadata."""
    layout, step = model.layout, Step(model, widths).eval()
    events = {model.targets[int(key)].name: head for key, head in model.precursors.items()}
    described = Exported(
        file=str(path),
        step=layout.step,
        steps=layout.steps,
        states={name: len(layout.scalings[name].centre) for name in layout.states},
        actuators={name: len(layout.scalings[name].centre) for name in layout.actuators},
        events={name: WINDOW * head.steps * layout.step for name, head in events.items()},
        memory=sum(step.sizes),
    )
    example = step.states.centre.clone(), step.actuators.centre.clone(), torch.zeros(described["memory"])
    outputs = [name for name in OUTPUTS if events or name not in ("hazard", "warning")]
    with warnings.catch_warnings(action="ignore"):  # of the exporter's own insides
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        program = torch.onnx.export(step, example, input_names=INPUTS, output_names=outputs, dynamo=True, verbose=False)
    assert program
    for node in program.model.graph:  # which would hold the paths of this computer's source files
        node.metadata_props.clear()
    program.model.metadata_props["controlbo"] = json.dumps({key: described[key] for key in described if key != "file"})  # type: ignore[literal-required]
    write_whole(path, program.model_proto.SerializeToString())
    return described
