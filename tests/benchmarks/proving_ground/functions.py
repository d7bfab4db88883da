"""Test functions to minimise on the unit cube. The seed moves the optimum, so that the centre is no advantage.

Each formula takes z, the setting less the optimum, and is 0 at z = 0 and nowhere lower.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.benchmarks.contestants import CONTESTANTS
from tests.benchmarks.proving_ground.problem import HELD_OUT, TUNING, Problem, Table
from tests.benchmarks.publishing import Excerpt

REGRET_FLOOR = 1e-4
MARGIN = 0.15  # between the optimum and the walls
PENALTY = 1000.0


def branin(z):
    a, b = np.array([np.pi, 2.275]) + 15 * z
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + (10 - 10 / (8 * np.pi)) * (np.cos(a) + 1)


HARTMANN_HEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_RATES = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)
HARTMANN_OPTIMUM = np.array([0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573])


def hartmann(z):
    """Only six coordinates matter."""
    distances = (HARTMANN_RATES * (HARTMANN_OPTIMUM + z[:6] - HARTMANN_CENTRES) ** 2).sum(axis=1)
    return 3.322368 - HARTMANN_HEIGHTS @ np.exp(-distances)


def needle(z):
    """In three dimensions, about 4% of the cube is more than 0.03 below the plain."""
    return 1 - np.exp(-0.5 * (z @ z) / 0.08**2)


def plateaus(z):
    """A bowl whose coordinates are rounded to tenths."""
    return (np.round(10 * z) ** 2).sum() / 1000


def penalty(z):
    """Schwefel's ridge. Beyond a plane 0.1 from the optimum, a shot fails and is scored with a large constant."""
    return PENALTY if z.sum() / np.sqrt(len(z)) > 0.1 else (np.cumsum(z) ** 2).sum()


def rosenbrock(z):
    x = 1 + 4 * z
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2).sum()


def levy(z):
    w = 1 + 20 * z / 4
    middle = (w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle.sum() + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def ackley(z):
    x = 15 * z
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x)))


GRAMACY_OPTIMUM = np.array([0.195123, 0.404665])


def gramacy(z):
    """Lower values break its constraints."""
    return z.sum()


def gramacy_constraints(z):
    a, b = GRAMACY_OPTIMUM + z
    return {"wave": 1.5 - a - 2 * b - 0.5 * np.sin(2 * np.pi * (a**2 - 2 * b)), "disc": a**2 + b**2 - 1.5}


@dataclass(frozen=True)
class Function:
    formula: Callable
    dimensions: int
    shots: int
    noise: float = 0.0  # a standard deviation, on each outcome
    constraints: Callable = lambda z: {}  # each is met at or below 0
    optimum: np.ndarray | None = None  # of one that holds only inside its own box, which is just turned and mirrored


class Instance:
    def __init__(self, function, seed):
        self._function, size = function, function.dimensions
        self._rng = rng = np.random.default_rng([seed, size])  # not the stream of a contestant with this seed
        self.names = [f"x{i}" for i in range(size)]
        self._order, self._mirror = rng.permutation(self.names).tolist(), rng.choice([-1, 1], size)
        if function.optimum is None:
            self._optimum = rng.uniform(MARGIN, 1 - MARGIN, size)
        else:
            self._optimum = 0.5 + self._mirror * (function.optimum - 0.5)
        self.optimum = dict(zip(self._order, self._optimum, strict=True))
        self.constraints = list(function.constraints(np.zeros(size)))

    def truth(self, setting):
        z = self._mirror * (np.clip([setting[name] for name in self._order], 0, 1) - self._optimum)
        return {"f": self._function.formula(z)} | self._function.constraints(z)

    def measure(self, setting):
        noise = self._function.noise
        return {name: float(value + noise * self._rng.normal()) for name, value in self.truth(setting).items()}

    def regret(self, setting):
        """The gap to the optimum without noise, plus twice the amount by which constraints are broken."""
        truth = self.truth(setting)
        return max(truth["f"], 0) + 2 * sum(max(truth[name], 0) for name in self.constraints)


def run(function, contestant, seed):
    instance, tried = Instance(function, seed), []
    with CONTESTANTS[contestant](instance.names, instance.constraints, seed) as tool:
        for _ in range(function.shots):
            tried.append(tool.ask())
            tool.tell(instance.measure(tried[-1]))
        regrets = {"tried": min(map(instance.regret, tried)), "recommended": instance.regret(tool.best())}
    return {name: np.log10(regret + REGRET_FLOOR) for name, regret in regrets.items()}


SMALL = {
    "branin_2": (TUNING, Function(branin, 2, shots=30, noise=0.5)),
    "needle_3": (TUNING, Function(needle, 3, shots=30, noise=0.01)),
    "penalty_4": (TUNING, Function(penalty, 4, shots=30, noise=0.002)),
    "levy_10": (TUNING, Function(levy, 10, shots=40, noise=0.5)),
    "gramacy_2": (HELD_OUT, Function(gramacy, 2, 30, 0.02, gramacy_constraints, GRAMACY_OPTIMUM)),
    "plateaus_5": (HELD_OUT, Function(plateaus, 5, shots=30)),
    "hartmann_6": (HELD_OUT, Function(hartmann, 6, shots=40, noise=0.05)),
    "rosenbrock_8": (HELD_OUT, Function(rosenbrock, 8, shots=30)),
}
LARGE = {
    "ackley_20": (TUNING, Function(ackley, 20, shots=100, noise=0.05)),
    "hartmann_6_in_50": (HELD_OUT, Function(hartmann, 50, shots=100, noise=0.05)),
}


def problems(functions, peers):
    return [Problem(f"functions/{key}", half, partial(run, own), peers) for key, (half, own) in functions.items()]


FEW_DIMENSIONS = problems(SMALL, {"Optuna": 20, "Xopt": 5, "Ax": 5})
MANY_DIMENSIONS = problems(LARGE, {"Optuna": 5})
TRIED, RECOMMENDED = "log10 regret of the best setting tried", "log10 regret of the recommended setting"
TABLES = [
    Table("functions tried", TRIED, ["tried"], FEW_DIMENSIONS, excerpt=Excerpt("^Average(?!, tuning)", "+")),
    Table(None, RECOMMENDED, ["recommended"], FEW_DIMENSIONS),
]
MANY_DIMENSIONS_TABLES = [
    Table(None, TRIED, ["tried"], MANY_DIMENSIONS),
    Table(None, RECOMMENDED, ["recommended"], MANY_DIMENSIONS),
]
