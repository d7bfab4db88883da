"""Rolls the model out over the whole space of a campaign, and condenses the results into a map for each outcome."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import safetensors.numpy
import torch
from scipy.stats import qmc

from controlbo.progress import Progress
from controlbo.space.coordinates import Space
from controlbo.surrogates.priors.dynamics.networks import Perceptrons
from controlbo.surrogates.priors.dynamics.rollout_map import FLOOR, layers_of
from controlbo.surrogates.priors.dynamics.shot_model import ShotModel, cumulative_hazard
from controlbo.surrogates.priors.dynamics.steering import Steering
from controlbo.surrogates.priors.dynamics.targets import BINS
from controlbo.surrogates.priors.dynamics.training import descend
from experiments_db.vocabulary.records import Array, Artifact, Trace

PATHS = 8  # or one per reference shot, where there are more
MAX_PATHS = 32
BLOCK = 64  # settings per pass
HIGHEST_HAZARD = 100.0
RETOUCH = 0.2  # of the rollouts and of the updates, where an earlier map of nearly the same model is the start


def roll_out(
    model: ShotModel,
    references: Sequence[Mapping[str, Trace]],
    steering: Steering,
    settings: dict[str, Array],
    progress: Progress,
) -> list[Array]:
    """By target, for m settings: the log cumulative hazard (m, BINS) or the value (m, 1), and its spread as one more.

    Each path borrows the start and the other actuators of a reference shot, and holds them past its end.
    """
    layout, columns = model.layout, model.layout.columns(model.layout.actuators)
    starts, borrowed = layout.openings(references)
    count, blocks = len(next(iter(settings.values()))), []
    for first in range(0, count, BLOCK):
        courses = steering.courses(layout, {name: own[first : first + BLOCK] for name, own in settings.items()})
        size, paths = min(BLOCK, count - first), []
        for path in range(min(max(PATHS, len(references)), MAX_PATHS)):
            actuators = np.tile(borrowed[path % len(references)], (size, 1, 1))
            for name, course in courses.items():
                actuators[:, :, columns[name]] = course
            start = np.tile(starts[path % len(references)], (size, 1))
            states = model.roll_out(path % len(model.dynamics), start, actuators)
            paths.append([model.predict(i, *states, actuators, path) for i in range(len(model.targets))])
        blocks.append([_combined(np.array(own)) for own in zip(*paths, strict=True)])
        progress("Rollouts", first + size, count)
    return [np.concatenate(own) for own in zip(*blocks, strict=True)]


def _combined(paths: Array) -> Array:
    """Of the predictions (paths, M, B, BINS or 1) of one target."""
    if paths.shape[-1] == 1:
        paths = np.nan_to_num(paths, nan=np.nanmin(paths, initial=0))
        return np.hstack([paths.mean(axis=(0, 1)), paths.std(axis=(0, 1))])
    members = np.log(np.minimum(cumulative_hazard(paths), HIGHEST_HAZARD))
    spread = np.log(np.exp(members[..., -1:]) + FLOOR).std(axis=0)
    return np.hstack([np.log(np.exp(members.mean(axis=0)) + FLOOR), spread])


def map_rollouts(
    model: ShotModel,
    references: Sequence[Mapping[str, Trace]],
    steering: Steering,
    space: Space,
    effort: float,
    progress: Progress,
    earlier: Artifact | None = None,
) -> Artifact:
    """Weighing hypotheses asks the prior thousands of times per shot, far more than rollouts could answer."""
    held, share = [i for i, name in enumerate(space.names) if name in steering.inputs], RETOUCH if earlier else 1
    count = 2 ** int(np.clip(np.log2(512 * max(len(held), 1) * effort * share).round(), 8, 14))
    unit = np.zeros((count, len(space.names)))
    unit[:, held] = qmc.Sobol(len(held), rng=0).random(count) if held else 0
    found = roll_out(
        model, references, steering, dict(zip(space.names, space.from_unit(unit).T, strict=True)), progress
    )
    inputs, tensors, maps = torch.tensor(4 * unit[:, held] - 2, dtype=torch.float32), dict[str, Array](), []
    updates = max(round(2000 * min(effort, 3) * share), 200)
    for i, (target, predicted) in enumerate(zip(model.targets, found, strict=True)):
        own = {"centre": 0.0, "scale": 1.0}
        if target.way != "hazard":
            own = {"centre": float(predicted[:, 0].mean()), "scale": float(predicted[:, 0].std() or 1.0)}
            own = {key: earlier.details["maps"][i][key] for key in own} if earlier else own
            predicted = (predicted - [own["centre"], 0]) / own["scale"]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # torch.manual_seed would reseed the GPUs too
            network = Perceptrons(1, [max(len(held), 1), 32, 32, 32, predicted.shape[1]])
            for layer, (weight, bias) in enumerate(layers_of(earlier, i) if earlier else ()):
                network.weights[layer].data[0], network.biases[layer].data[0] = torch.tensor(weight), torch.tensor(bias)
            report, rate = partial(progress, f"Mapping {target.name}"), 1e-2 * share**0.5
            errors = partial(
                _errors, network, inputs if held else torch.zeros(count, 1), torch.tensor(predicted).float()
            )
            checked = torch.arange(count // 16)
            descend(network, partial(_batch_loss, errors, len(checked), count), updates, report, rate)
        with torch.no_grad():
            maps.append(own | {"error": float(errors(checked)[:, -2].square().mean().sqrt())})
        tensors |= {f"{i}.{name}": tensor[0].numpy() for name, tensor in network.state_dict().items()}
    return Artifact(safetensors.numpy.save(tensors), {"inputs": held, "rollouts": count, "maps": maps})


def _errors(network: Perceptrons, inputs: torch.Tensor, targets: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """A map gives each bin's log hazard, and is judged on their cumulative sum."""
    outputs: torch.Tensor = network(inputs[rows][None])[0]
    if outputs.shape[1] > BINS:
        curves = (outputs[:, :BINS].clamp(max=8).exp().cumsum(dim=1) + FLOOR).log()
        outputs = torch.cat([curves, outputs[:, BINS:]], dim=1)
    return outputs - targets[rows]


def _batch_loss(errors: partial[torch.Tensor], first: int, count: int) -> torch.Tensor:
    return errors(torch.randint(first, count, (256,))).square().mean()
