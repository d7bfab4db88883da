"""A simulated problem for each way to state one: nonlinear limits, k of n, conditions, periods, and a map.

The work-round is controlbo with the nearest declaration that needs none of these. The seed draws the problem.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.proving_ground.problem import CONTROLBO, HELD_OUT, TUNING, WORK_ROUND, Problem, Table
from tests.benchmarks.publishing import Excerpt

SHOTS = 30
RANDOM_SHOTS = 5  # before a peer's first fit
REGRET_FLOOR = 1e-4
NOISE = 0.01


class Stated:
    """`loss` is to be minimised. `declared` and `work_round` are the keywords of two campaigns."""

    least = 0.0

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng([seed, 33])

    def measure(self, setting):
        return float(self.loss(setting) + NOISE * self.rng.normal())

    def controlbo(self, declaration):
        from controlbo import Campaign

        with Campaign(**{"outcomes": {"f": "minimize"}} | declaration, seed=self.seed) as campaign:
            for _ in range(SHOTS):
                trial = campaign.ask()
                campaign.tell(trial, {"f": self.measure(trial.parameters)})
                yield trial.parameters


class Supply(Stated):
    """The best setting lies past a limit on power, and past one on the heat of two lamps."""

    parameters = {"volts": (1.0, 30.0), "amps": (0.5, 20.0), "left": (0.0, 1.0), "right": (0.0, 1.0)}
    formulas = {"power": ("volts * amps", 150), "heat": ("left ** 2 + right ** 2", 0.5)}

    def __init__(self, seed):
        super().__init__(seed)
        self.low, self.high = np.array(list(self.parameters.values())).T
        self.centre, self.weights = self.rng.uniform(0.6, 0.9, 4), self.rng.uniform(1, 3, 4)
        volts, angle = np.linspace(7.5, 30, 1001)[:, None], np.linspace(0, np.pi / 2, 1001)
        edge = volts, 150 / volts, 0.5**0.5 * np.cos(angle), 0.5**0.5 * np.sin(angle)
        self.least = self.loss(dict(zip(self.parameters, edge, strict=True))).min()
        self.declared = {
            "parameters": self.parameters,
            "limits": [f"{text} <= {bound}" for text, bound in self.formulas.values()],
        }
        known = {name: {"formula": text, "at_most": bound} for name, (text, bound) in self.formulas.items()}
        self.work_round = {"parameters": self.parameters, "outcomes": {"f": "minimize", **known}}

    def loss(self, setting):
        parts = zip(self.parameters, self.low, self.high, self.centre, self.weights, strict=True)
        return sum(weight * ((setting[name] - low) / (high - low) - at) ** 2 for name, low, high, at, weight in parts)

    def peer(self):
        """BoTorch: a stock GP and log EI, maximised by SLSQP under the limits, from the best of 256 allowed points."""
        import torch
        from botorch.acquisition import LogExpectedImprovement
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from botorch.optim import optimize_acqf
        from gpytorch.mlls import ExactMarginalLogLikelihood

        torch.manual_seed(self.seed)
        low, span = torch.tensor(self.low), torch.tensor(self.high - self.low)
        margins = [lambda u: 1 - (low + u * span)[..., :2].prod(-1) / 150, lambda u: 0.5 - u[..., 2:].square().sum(-1)]
        unit, results = torch.empty(0, 4, dtype=torch.float64), []
        for shot in range(SHOTS):
            drawn = torch.rand(4096, 4, dtype=torch.float64)
            drawn = drawn[(margins[0](drawn) > 0) & (margins[1](drawn) > 0)][:256, None]
            chosen = drawn[0]
            if shot >= RANDOM_SHOTS:
                model = SingleTaskGP(unit, -torch.tensor(results, dtype=torch.float64)[:, None])
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
                acquisition = LogExpectedImprovement(model, best_f=-min(results))
                chosen = optimize_acqf(
                    acquisition,
                    torch.tensor([[0.0] * 4, [1.0] * 4], dtype=torch.float64),
                    q=1,
                    num_restarts=4,
                    batch_initial_conditions=drawn[acquisition(drawn).topk(4).indices],
                    nonlinear_inequality_constraints=[(margin, True) for margin in margins],
                    options={"batch_limit": 1, "maxiter": 100},
                )[0]
            unit = torch.cat([unit, chosen])
            results.append(
                self.measure(setting := dict(zip(self.parameters, (low + chosen[0] * span).tolist(), strict=True)))
            )
            yield setting


class Blend(Stated):
    """At most three of eight ingredients are to match five properties. The work-round lists them in steps of 5%."""

    names = list("abcdeghk")

    def __init__(self, seed):
        super().__init__(seed)
        self.properties = self.rng.normal(size=(8, 5)) / 2
        self.wanted = self.rng.dirichlet([4, 4, 4]) @ self.properties[self.rng.choice(8, 3, replace=False)]
        parameters, whole = dict.fromkeys(self.names, (0.0, 1.0)), f"{' + '.join(self.names)} == 1"
        self.declared = {"parameters": parameters, "limits": [whole, f"count({', '.join(self.names)}) <= 3"]}
        shares = [(i / 20, j / 20, (20 - i - j) / 20) for i in range(21) for j in range(21 - i)]
        rows = [dict(zip(some, own, strict=True)) for some in itertools.combinations(self.names, 3) for own in shares]
        candidates = pd.DataFrame(rows).fillna(0).drop_duplicates()
        self.work_round = {"parameters": parameters, "method": {"candidates": candidates}}

    def loss(self, setting):
        return np.sum((np.array([setting[name] for name in self.names]) @ self.properties - self.wanted) ** 2)

    def peer(self):
        """BayBE, on the same list. With its continuous cardinality constraint, one proposal takes half a minute."""
        from baybe import Campaign
        from baybe.parameters import NumericalDiscreteParameter
        from baybe.searchspace import SearchSpace
        from baybe.targets import NumericalTarget

        from tests.benchmarks.proving_ground.picking import seed_baybe

        seed_baybe(self.seed)
        listed = self.work_round["method"]["candidates"].reset_index(drop=True)
        space = SearchSpace.from_dataframe(listed, [NumericalDiscreteParameter(n, listed[n].unique()) for n in listed])
        campaign = Campaign(space, NumericalTarget("f", minimize=True).to_objective())
        for count in [RANDOM_SHOTS, *[1] * (SHOTS - RANDOM_SHOTS)]:
            settings = (table := campaign.recommend(count)).to_dict("records")
            campaign.add_measurements(table.assign(f=list(map(self.measure, settings))))
            yield from settings


class Treatment(Stated):
    """Each of three routes has parameters of its own, beside two that all share. The work-round always has them all."""

    routes = {"anneal": ["hours", "heat"], "quench": ["rate", "depth"], "press": ["force"]}

    def __init__(self, seed):
        super().__init__(seed)
        own = {name: route for route, names in self.routes.items() for name in names}
        self.centre = {name: self.rng.uniform(0.15, 0.85) for name in ("x", "y", *own)}
        self.handicap = dict(zip(self.routes, self.rng.permutation([0.0, 0.15, 0.3]), strict=True))
        plain = {"route": list(self.routes)} | dict.fromkeys(self.centre, (0.0, 1.0))
        when = {name: {"low": 0.0, "high": 1.0, "when": f"route == '{route}'"} for name, route in own.items()}
        self.declared, self.work_round = {"parameters": plain | when}, {"parameters": plain}

    def loss(self, setting):
        names = ["x", "y", *self.routes[setting["route"]]]
        return self.handicap[setting["route"]] + 3 * sum((setting[name] - self.centre[name]) ** 2 for name in names)

    def peer(self):
        """Optuna: the multivariate TPE by groups, which its manual advises for conditional spaces."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self.seed, multivariate=True, group=True))
        for _ in range(SHOTS):
            trial = study.ask()
            for name in ("x", "y", *self.routes[trial.suggest_categorical("route", list(self.routes))]):
                trial.suggest_float(name, 0, 1)
            study.tell(trial, self.measure(trial.params))
            yield trial.params


class Phases(Stated):
    """Three cavities are to be in phase with a beam, at any angles. The work-round takes each for a plain range."""

    def __init__(self, seed):
        super().__init__(seed)
        self.centre = dict(zip("abc", self.rng.uniform(0, 360, 3), strict=True))
        self.declared = {"parameters": {name: {"low": 0, "high": 360, "periodic": True} for name in self.centre}}
        self.work_round = {"parameters": dict.fromkeys(self.centre, (0, 360))}

    def loss(self, setting):
        angles = np.radians([setting[name] - centre for name, centre in self.centre.items()])
        return 1 - np.exp((np.cos(angles) - 1).sum() / 2)


def regret(kind, contestant, seed):
    problem = kind(seed)
    declaration = {CONTROLBO: problem.declared, WORK_ROUND: problem.work_round}.get(contestant)
    tried = problem.controlbo(declaration) if declaration else problem.peer()
    return {"tried": np.log10(max(min(map(problem.loss, tried)) - problem.least, 0) + REGRET_FLOOR)}


def weld(x):
    """Between too little fusion and too much heat."""
    power, speed = 0.2 + x[0], 0.2 + x[1]
    return {"depth": power / speed**0.5 + 0.05 * np.sin(7 * x[1]), "spatter": power**2 * speed}


def island(x):
    return {
        "defects": 1 - np.exp(-3 * ((x[0] - 0.55) ** 2 + (x[1] - 0.4 - 0.4 * (x[0] - 0.5)) ** 2 + (x[2] - 0.5) ** 2))
    }


def film(x):
    thickness = np.exp(1.2 * x[0] - 0.8 * x[1] + 0.4 * x[2] * x[3])
    return {"thickness": thickness, "stress": np.sin(3 * x[2] + x[0]) + 2 * (x[3] - 0.4) ** 2 + 0.5 * x[1]}


def himmelblau(x):
    """The usual test of level sets. Its window has several lobes."""
    a, b = 10 * x[0] - 5, 10 * x[1] - 5
    return {"height": ((a**2 + b - 11) ** 2 + (a + b**2 - 7) ** 2) / 100}


WINDOWS = {  # each with its half, dimensions, shots and constraints
    "weld_2": (TUNING, weld, 2, 25, {"depth": {"at_least": 0.7, "at_most": 1.2}, "spatter": {"at_most": 0.6}}),
    "island_3": (HELD_OUT, island, 3, 40, {"defects": {"at_most": 0.3}}),
    "himmelblau_2": (HELD_OUT, himmelblau, 2, 40, {"height": {"at_most": 0.5}}),
    "film_4": (HELD_OUT, film, 4, 40, {"thickness": {"at_least": 1.1, "at_most": 1.9}, "stress": {"at_most": 1.1}}),
}


def errors(process, size, shots, outcomes, contestant, seed):
    """The share of 4,096 points that `feasible` puts on the wrong side. The work-round is a Sobol design."""
    from scipy.stats import qmc

    from controlbo import Campaign

    rng, names = np.random.default_rng([seed, 33]), [f"x{i}" for i in range(size)]
    with warnings.catch_warnings(action="ignore"):
        design = qmc.Sobol(size, rng=seed).random(shots)
    with Campaign(
        parameters=dict.fromkeys(names, (0.0, 1.0)), outcomes=outcomes, method={"aim": "map"}, seed=seed
    ) as own:
        for row in design:
            trial = None if contestant == WORK_ROUND else own.ask()
            x = list(trial.parameters.values()) if trial else row
            results = {name: value + NOISE * rng.normal() for name, value in process(x).items()}
            own.tell(trial, results) if trial else own.add(dict(zip(names, x, strict=True)) | results)
        points = np.random.default_rng(0).random((4096, size))
        said = own.predict(pd.DataFrame(points, columns=names))["feasible"] > 0.5
    truth = process(points.T)
    inside = [
        (own.get("at_least", -np.inf) <= truth[n]) & (truth[n] <= own.get("at_most", np.inf))
        for n, own in outcomes.items()
    ]
    return {"errors": 100 * np.mean(said != np.all(inside, axis=0))}


KINDS = {
    "nonlinear_limits": (Supply, {"BoTorch": 5}),
    "three_of_eight": (Blend, {"BayBE": 5}),
    "conditions": (Treatment, {"Optuna": 20}),
    "periods": (Phases, {}),
}
REGRETS = [
    Problem(f"stated/{name}", TUNING, partial(regret, kind), {WORK_ROUND: 20} | peers)
    for name, (kind, peers) in KINDS.items()
]
MAPS = [Problem(f"map/{name}", half, partial(errors, *own), {WORK_ROUND: 20}) for name, (half, *own) in WINDOWS.items()]
TABLES = [
    Table("stated", "log10 regret of the best of 30 shots", ["tried"], REGRETS, excerpt=Excerpt(rows="^(?!Average)")),
    Table(None, "Points on the wrong side, %", ["errors"], MAPS, median=True),
]
