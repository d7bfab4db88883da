"""Rolls the model out over the whole space of a campaign, and condenses the results into a `RolloutMap`."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import safetensors.numpy
import torch
from scipy.stats import qmc

from controlbo.models.dynamics.networks import Perceptrons
from controlbo.models.dynamics.rollout_map import FLOOR
from controlbo.models.dynamics.shot_model import BINS, ShotModel
from controlbo.models.dynamics.training import descend
from controlbo.progress import Progress
from controlbo.space.coordinates import Space
from experiments_db.vocabulary.records import Array, Artifact, Trace

PATHS = 8  # or one per reference shot, where there are more
MAX_PATHS = 32
BLOCK = 64  # settings per pass
HIGHEST_HAZARD = 100.0


def roll_out(
    model: ShotModel, references: Sequence[Mapping[str, Trace]], settings: Mapping[str, Array], progress: Progress
) -> tuple[Array, Array]:
    """For m values of some actuators: the cumulative hazard (m, BINS), and the spread (m,) of its log at the end.

    Each path borrows the start and the other actuators of a reference shot, and holds them past its end.
    """
    layout, device = model.layout, next(model.parameters()).device
    gridded = [layout.gridded(traces) for traces in references]
    starts = torch.from_numpy(layout.features(gridded, layout.states)[:, 0]).to(device)
    borrowed = torch.from_numpy(layout.features(gridded, layout.actuators)).nan_to_num().to(device)
    scaled = {
        name: torch.from_numpy(layout.scalings[name].apply(v[:, None])).to(device) for name, v in settings.items()
    }
    count, curves = len(next(iter(settings.values()))), []
    for first in range(0, count, BLOCK):
        size, paths = min(BLOCK, count - first), []
        for path in range(min(max(PATHS, len(references)), MAX_PATHS)):
            actuators = borrowed[path % len(references)].repeat(size, 1, 1)
            for name, values in scaled.items():
                actuators[:, :, layout.columns(layout.actuators)[name]] = values[first : first + size, None]
            states = model.roll_out(starts[path % len(references)].expand(size, -1), actuators, path)
            paths.append(model.binned_hazard(states, actuators))
        curves.append(model.cumulative_hazard(paths).cpu().numpy())
        progress("Rollouts", first + size, count)
    members = np.clip(np.concatenate(curves, axis=1), 1e-6, HIGHEST_HAZARD)
    return np.exp(np.log(members).mean(axis=0)), np.log(members[..., -1] + FLOOR).std(axis=0)


def map_rollouts(
    model: ShotModel, references: Sequence[Mapping[str, Trace]], space: Space, effort: float, progress: Progress
) -> Artifact:
    """Weighing hypotheses asks the prior thousands of times per shot, far more than rollouts could answer."""
    held = [i for i, name in enumerate(space.names) if name in model.layout.actuators and space.numeric[i]]
    count = 2 ** int(np.clip(np.log2(512 * len(held) * effort).round(), 8, 14))
    unit = np.zeros((count, len(space.names)))
    unit[:, held] = qmc.Sobol(len(held), rng=0).random(count)
    values = space.from_unit(unit)
    curve, spread = roll_out(model, references, {space.names[i]: values[:, i] for i in held}, progress)
    inputs = torch.tensor(4 * unit[:, held] - 2, dtype=torch.float32)
    targets = torch.tensor(np.column_stack([np.log(curve + FLOOR), spread]), dtype=torch.float32)
    checked = count // 16

    def errors(rows: torch.Tensor) -> torch.Tensor:
        outputs = network(inputs[rows][None])[0]
        curves = (outputs[:, :BINS].clamp(max=8).exp().cumsum(dim=1) + FLOOR).log()
        return torch.cat([curves, outputs[:, BINS:]], dim=1) - targets[rows]

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reseed the GPUs too
        network = Perceptrons(1, [len(held), 32, 32, 32, BINS + 1])
        descend(
            network,
            lambda: errors(torch.randint(checked, count, (256,))).square().mean(),
            lambda: errors(torch.arange(checked)).square().mean(),
            updates=max(round(3000 * min(effort, 3)), 300),
            report=partial(progress, "Mapping the rollouts"),
            rate=1e-2,
        )
    with torch.no_grad():
        error = float(errors(torch.arange(checked))[:, BINS - 1].square().mean().sqrt())
    weights = safetensors.numpy.save({name: tensor[0].numpy() for name, tensor in network.state_dict().items()})
    return Artifact(weights, {"inputs": held, "rollouts": count, "error": error})
