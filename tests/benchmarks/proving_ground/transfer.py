"""Learning from other datasets: rigs with a known relation to their source, and recorded pools with real ones."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from tests.benchmarks.contestants import Controlbo
from tests.benchmarks.proving_ground import datasets, pools
from tests.benchmarks.proving_ground.picking import replayed
from tests.benchmarks.proving_ground.problem import CHANCE, HELD_OUT, TUNING, Problem, Table
from tests.benchmarks.publishing import Excerpt

SOURCE_SHOTS = 200
MOST_SHOTS = 50  # a run that is not near the optimum by then counts as this many
NEAR = 0.1  # these two are shares of the depth, from the box's median down to the optimum
NOISE = 0.02
SHIFT = 0.05  # of each range
RELATIONS = ("same", "related", "unrelated", "misleading")


def wells(size, rng):
    """One deep Gaussian well and three shallower ones."""
    depths, centres = np.array([1, *rng.uniform(0.3, 0.6, 3)]), rng.uniform(0.1, 0.9, (4, size))
    widths = rng.uniform(0.1, 0.2, (4, size)) * np.sqrt(size)
    return lambda x: -np.exp(-0.5 * (((x[..., None, :] - centres) / widths) ** 2).sum(axis=-1)) @ depths


def waves(size, rng):
    """A bowl with long waves across it."""
    centre, phases = rng.uniform(0.1, 0.9, size), rng.uniform(0, 2 * np.pi, 12)
    frequencies = rng.normal(0, 7 / np.sqrt(size), (size, 12))
    return lambda x: 6 * ((x - centre) ** 2).mean(axis=-1) + 0.1 * np.cos(x @ frequencies + phases).sum(axis=-1)


def rig(family, size, rng):
    """One of the family, scaled to 0 at its optimum and 1 at its median."""
    function, sample = family(size, rng), rng.random((4096, size))
    values = function(sample)
    lowest = min(minimize(function, start, bounds=[(0, 1)] * size).fun for start in sample[values.argsort()[:8]])
    median = np.median(values)
    return lambda x: (function(x) - lowest) / (median - lowest)


def source(relation, own, other, size, rng):
    """Settings at random, and what the source measured at them."""
    x, noise = rng.random((SOURCE_SHOTS, size)), rng.normal(0, NOISE, SOURCE_SHOTS)
    level, gain, shift = rng.uniform(-3, 3), 3 ** rng.uniform(-1, 1), SHIFT * rng.choice([-1, 1], size)
    return x, {
        "same": own(x) + noise,
        "related": level + gain * (own(x + shift) + noise),
        "unrelated": other(x) + noise,
        "misleading": 2 - own(x) + noise,  # upside down about the median
    }[relation]


def run(family, relation, contestant, seed):
    """One seed has the same rig and the same noise with every source. Five seeds in a row cover 2 to 6 dimensions."""
    size = 2 + seed % 5
    rigs, history, noise = np.random.default_rng(seed).spawn(3)
    own, other, names = rig(family, size, rigs), rig(family, size, rigs), [f"x{i}" for i in range(size)]
    with Controlbo(names, [], seed) as tool:
        if relation:
            x, measured = source(relation, own, other, size, history)
            tool.preload(pd.DataFrame(x, columns=names).assign(f=measured))
        for shot in range(1, MOST_SHOTS + 1):
            setting = tool.ask()
            if (truth := own(np.array([setting[name] for name in names]))) <= NEAR:
                return {"shots": shot}
            tool.tell({"f": float(truth + noise.normal(0, NOISE))})
    return {"shots": MOST_SHOTS}


def run_recorded(load, target, sources, contestant, seed):
    pool = load(target)
    return pools.scores(pool, replayed(pool, "find_best", pools.scored_picks(pool), seed, [*map(load, sources)]))


def simulated(family, half):
    name = f"transfer/{family.__name__}"
    alone = Problem(f"{name}_alone", half, partial(run, family, None), {})
    return [Problem(f"{name}_{relation}", half, partial(run, family, relation), {}, alone) for relation in RELATIONS]


def recorded(name, half, load, target, sources, alone):
    return Problem(f"transfer/{name}", half, partial(run_recorded, load, target, sources), {}, alone, True)


def graphene(material):
    alone, others = pools.FIND_BEST[f"graphene_{material}"], [name for name in datasets.MATERIALS if name != material]
    return recorded(f"graphene_{material}", alone.halves, datasets.graphene, material, others, alone)


ARYLATION_ALONE = recorded("arylation_105_alone", TUNING, datasets.arylation_at, 105, [], None)
RECORDED = [
    *map(graphene, datasets.MATERIALS),
    recorded("arylation_105", TUNING, datasets.arylation_at, 105, [90, 120], ARYLATION_ALONE),
]
SIMULATED = simulated(wells, TUNING) + simulated(waves, HELD_OUT)
HELD_OUT_GAINS = Excerpt(rows="^waves.*no history")
GAINS = Excerpt(rows="less no history", without=[CHANCE, "BoTorch", "BayBE"])
SIMULATED_TABLES = [
    Table("transfer", "Shots to get near the optimum", ["shots"], SIMULATED, ".1f", excerpt=HELD_OUT_GAINS)
]
RECORDED_TABLES = [
    Table("transfer mean", "Mean pick, with real sources", ["mean"], RECORDED, excerpt=GAINS),
    Table(None, "Best pick, with real sources", ["best"], RECORDED),
]
