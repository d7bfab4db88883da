"""Steering and focusing the beam of DESY's ARES on a screen (Kaiser et al., arXiv 2306.03739), in linear optics.

tests/test_proving_ground.py holds the readings to those of the Cheetah simulator. Units are m, rad and 1/m^2.
"""

from dataclasses import dataclass

import numpy as np

from tests.benchmarks.contestants import CONTESTANTS
from tests.benchmarks.proving_ground.problem import CHANCE, HELD_OUT, TUNING, Problem, Table
from tests.benchmarks.publishing import Excerpt

LINE = (  # each magnet with the drift before it and its own length
    ("q1", 0.17504, 0.122),
    ("q2", 0.428, 0.122),
    ("cv", 0.204, 0.02),
    ("q3", 0.204, 0.122),
    ("ch", 0.179, 0.02),
)
LAST_DRIFT = 0.45
QUADRUPOLES = ("q1", "q2", "q3")
KICK = 6.1782e-3
RANGES = {"q1": (0, 72), "q2": (-72, 0), "cv": (-KICK, KICK), "q3": (0, 72), "ch": (-KICK, KICK)}
PLANES = {"x": (1, "ch"), "y": (-1, "cv")}  # the sign of a quadrupole's focusing, and the corrector
UNKNOWNS = {  # 16 in all: each is drawn uniformly in each plane
    "position": (-1e-3, 1e-3),
    "angle": (-1e-4, 1e-4),
    "size": (1e-5, 5e-4),
    "divergence": (1e-6, 5e-5),
    **{f"{name}_offset": (-4e-4, 4e-4) for name in (*QUADRUPOLES, "screen")},
}
TARGETS = {"mu_x": (-2e-3, 2e-3), "sigma_x": (0, 5e-4), "mu_y": (-2e-3, 2e-3), "sigma_y": (0, 5e-4)}
CHECKPOINTS = (10, 30, 75, 150)


def transfer_matrix(length, strength=0.0):
    """Solves x'' = -k x for (x, x'). A drift has k = 0, and the phase is imaginary where k < 0."""
    phase = np.sqrt(complex(strength)) * length
    cosine, sine = np.cos(phase).real, length * np.sinc(phase / np.pi).real
    return np.array([[cosine, sine], [-strength * sine, cosine]])


def readings(setting, unknowns):
    """The beam's position and size on the screen: mu_x, sigma_x, mu_y and sigma_y."""
    found = {}
    for plane, (sign, corrector) in PLANES.items():
        own = {name: unknowns[f"{name}_{plane}"] for name in UNKNOWNS}
        # The columns are the centroid, and two rays whose squares add up to the variance.
        rays = np.array([[own["position"], own["size"], 0], [own["angle"], 0, own["divergence"]]])
        for name, drift, length in LINE:
            offset, strength = (own[f"{name}_offset"], sign * setting[name]) if name in QUADRUPOLES else (0, 0)
            rays[0, 0] -= offset
            rays = transfer_matrix(length, strength) @ transfer_matrix(drift) @ rays
            rays[:, 0] += [offset, setting[name] if name == corrector else 0]
        centroid, *spread = (transfer_matrix(LAST_DRIFT) @ rays)[0]
        found |= {f"mu_{plane}": float(centroid - own["screen_offset"]), f"sigma_{plane}": float(np.hypot(*spread))}
    return found


@dataclass(frozen=True)
class Ares:
    unknowns: dict[str, float]  # such as "q1_offset_x"
    target: dict[str, float]  # for each reading

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng([seed, 1])  # not the stream of a contestant with this seed
        unknowns = {f"{name}_{plane}": rng.uniform(*bounds) for plane in PLANES for name, bounds in UNKNOWNS.items()}
        return cls(unknowns, {name: rng.uniform(*bounds) for name, bounds in TARGETS.items()})

    def readings(self, setting):
        return readings(setting, self.unknowns)

    def score(self, setting):
        """The mean absolute error of the four readings, in um."""
        return 1e6 * float(np.mean([abs(value - self.target[name]) for name, value in self.readings(setting).items()]))


def run(contestant, seed):
    machine, errors = Ares.drawn(seed), []
    with CONTESTANTS[contestant](list(RANGES), [], seed) as tool:
        for _ in range(max(CHECKPOINTS)):
            unit = tool.ask()
            errors.append(
                machine.score({name: low + (high - low) * unit[name] for name, (low, high) in RANGES.items()})
            )
            tool.tell({"f": errors[-1]})
    return {f"after {n}": min(errors[:n]) for n in CHECKPOINTS}


# Each seed is another problem, so here the seeds alone keep the halves apart.
PROBLEM = Problem("ares/score_alone", TUNING + HELD_OUT, run, {CHANCE: 20})
TABLES = [
    Table(
        "ares",
        "Median error on ARES, um",
        [f"after {n}" for n in CHECKPOINTS],
        [PROBLEM],
        ".0f",
        median=True,
        excerpt=Excerpt(rows="after (30|150)"),
    )
]
