"""KSTAR as a plant: Jaemin Seo's networks, which were learned from its discharges. See docs/reference/data.md."""

from functools import cache

import h5py
import numpy as np
from scipy.special import expit

from tests.benchmarks.multiscale.plants import Plant
from tests.kit import DATA

STATES = ["beta_n", "q95", "q0", "li"]
# Each goes from its value at rest through two knots, which lie between the other two numbers.
ACTUATORS = {
    "ip": (0.5, 0.4, 0.75),
    "greenwald": (0.4, 0.25, 0.55),
    "beam_a": (1.5, 0.8, 1.75),
    "beam_b": (0.0, 0.0, 1.75),
    "ec": (0.0, 0.0, 1.2),
}
KNOTS = [0, 1.5, 3]
TIME = np.arange(41) / 10
MEMORY = 10  # steps
START_SCALE = [0.72255576, 1.5622809, 0.96563557, 0.23868018], [1.22379703, 5.2361062, 1.64438005, 1.12040048]
STEP_SCALE = [0.7294007, 1.5010427, 0.6472052, 0.2331879], [1.4361666, 5.275876, 1.534538, 1.1268075]
CAMPAIGN = "\n".join(
    [
        "[parameters]",
        *(f"{name}_{i} = {{ low = {own[1]}, high = {own[2]} }}" for name, own in ACTUATORS.items() for i in (1, 2)),
        "[waveforms]",
        *(f'{name} = [[0, {own[0]}], [1.5, "{name}_1"], [3, "{name}_2"]]' for name, own in ACTUATORS.items()),
        "[outcomes]",
        'goal = { goal = "maximize", mean = { signal = "beta_n", start = 2, end = 4 } }',
        'limited = { at_least = 3.5, min = { signal = "q95" } }',
        "[method.dynamics]",
        f"states = {STATES}",
        f"actuators = {list(ACTUATORS)}",
    ]
)


@cache
def _layers(name):
    """The weights of each layer that has any, by their short names."""
    with h5py.File(DATA / "kstar" / name) as file:
        groups = [file["model_weights"][layer] for layer in file["model_weights"].attrs["layer_names"]]
        layers = [
            {key.split(b"/")[-1][:-2].decode(): one[key][:] for key in one.attrs["weight_names"]} for one in groups
        ]
    return [layer for layer in layers if layer]


def _lstm(layer, x):
    hidden = cell = np.zeros((len(x), len(layer["recurrent_kernel"])), x.dtype)
    outputs = []
    for step in np.moveaxis(x @ layer["kernel"] + layer["bias"], 1, 0):
        enter, forget, new, show = np.split(step + hidden @ layer["recurrent_kernel"], 4, axis=1)
        cell = expit(forget) * cell + expit(enter) * np.tanh(new)
        hidden = expit(show) * np.tanh(cell)
        outputs.append(hidden)
    return np.stack(outputs, axis=1)


def _network(name, x):
    for layer in (layers := _layers(name)):
        if "gamma" in layer:
            x = (x - layer["moving_mean"]) / np.sqrt(layer["moving_variance"] + 1e-3) * layer["gamma"] + layer["beta"]
        elif "recurrent_kernel" in layer:
            x = _lstm(layer, x)
        else:
            x = x @ layer["kernel"] + layer["bias"]
            x = x if layer is layers[-1] else expit(x)
    return x


class Kstar(Plant):
    """The archive has 400 random shots of 2018, with their settings. The campaign runs in 2021."""

    campaign, time, states, noise = CAMPAIGN, TIME, STATES, 0.01
    bounds = np.repeat([own[1:] for own in ACTUATORS.values()], 2, axis=0)

    def __init__(self, network):
        self.network = network

    def signals(self, settings, rng=None, year=2021):
        shares = np.array([np.interp(TIME, KNOTS, knot) for knot in np.eye(3)])
        courses = {
            name: np.column_stack([np.full(len(settings), own[0]), settings[:, 2 * i : 2 * i + 2]]) @ shares
            for i, (name, own) in enumerate(ACTUATORS.items())
        }
        ip, greenwald, beam_a, beam_b, ec = courses.values()
        inputs = [ip, 1.8, greenwald, 1.7, 0.3, 0.75, 1.34, 2.22, beam_a, beam_b, 0, ec, 1, year]
        inputs = np.stack(np.broadcast_arrays(*inputs), axis=-1)
        at_rest = np.array([0.5, 1.8, 1.5, 0, 0, 0, 0, 0, 0, 1.78, 0.44, 1.7, 0.3, 0.75, 1, 0.4, year])
        start = _network("nn/best_model0", at_rest) * START_SCALE[0] + START_SCALE[1]
        states = [np.tile(start, (len(settings), 1))]
        rows = [np.hstack([states[0], inputs[:, 0]])] * MEMORY
        for step in range(1, len(TIME)):
            rows.append(np.hstack([states[-1], inputs[:, step]]))
            window = np.stack(rows[-MEMORY:], axis=1, dtype=np.float32)
            states.append(_network(f"lstm/best_model{self.network}", window)[:, -1] * STEP_SCALE[0] + STEP_SCALE[1])
        return dict(zip(STATES, np.stack(states).T, strict=True)) | courses

    def goal(self, signals):
        return signals["beta_n"][:, 20:40].mean(axis=1)

    def margins(self, signals):
        return signals["q95"] / 3.5 - 1

    def archive(self, rng):
        settings = self.random(400, rng)
        return settings, self.signals(settings, year=2018)
