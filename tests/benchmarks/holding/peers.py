"""A dither and Xopt's extremum seeking. Each knows a line's width, and is tuned for its kind of path."""

from itertools import product

import numpy as np
import pandas as pd

from tests.benchmarks.holding.lines import Line


def dither(line, amplitude, gain):
    """Tries each knob in turn on both sides, by `amplitude` widths, and takes `gain` of a Newton step."""
    centre = line.start.copy()
    for pair in range(len(line.optimum) // 2):
        step = amplitude * line.width * np.eye(len(centre))[pair % len(centre)]
        above, below = (line.measure(centre + side * step)["beam"] for side in (1, -1))
        centre += gain * (above - below) / (200 * amplitude**2) * step
    return line.scores()


def extremum_seeking(line, amplitude, gain):
    from gest_api.vocs import VOCS
    from xopt.generators.sequential.extremumseeking import ExtremumSeekingGenerator

    vocs = VOCS(variables={name: [0, 1] for name in line.names}, objectives={"beam": "MAXIMIZE"})
    generator = ExtremumSeekingGenerator(vocs=vocs, k=gain, oscillation_size=2 * amplitude * line.width, decay_rate=1)
    setting = dict(zip(line.names, line.start.tolist(), strict=True))
    for _ in line.optimum:
        generator.add_data(pd.DataFrame([setting | {"beam": line.at(setting)["beam"]}]))
        [setting] = generator.generate(1)
    return line.scores()


GRIDS = {  # amplitudes, gains, and how many lines each pair is tried on
    dither: ((0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3), (0.05, 0.1, 0.2, 0.3, 0.45, 0.7, 1, 1.4), 10),
    extremum_seeking: ((0.06, 0.12, 0.25, 0.5), (0.03, 0.1, 0.3), 3),
}


def tuned(peer, knobs, path):
    """Gives the amplitude and the gain that do best on other lines with this kind of path."""
    *grid, count = GRIDS[peer]
    seeds = range(1000, 1000 + count)
    return max(product(*grid), key=lambda pair: sum(peer(Line(knobs, path, seed), *pair)["beam"] for seed in seeds))
