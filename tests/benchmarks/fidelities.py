"""What cheap runs save, beside the target fidelity alone and BoTorch's multi-fidelity knowledge gradient.

python -m tests.benchmarks.fidelities --work FOLDER [--write] [PROBLEM...]
"""

import argparse
import warnings
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np

from controlbo import Campaign
from controlbo.evaluation.in_memory import InMemoryCampaign
from experiments_db.vocabulary.records import Result, Trial
from tests.benchmarks.publishing import Excerpt, StoredRuns, estimate, publish, table

BUDGET = 12  # in runs at the target, for the target alone. The others get half
RATIO = 10  # of the two costs


def currin(x, cheap):
    """Its cheap form is that of Xiong, Qian and Wu (2013): the mean of four points around."""
    if cheap:
        return np.mean(
            [currin(np.maximum(np.add(x, [a, b]), [-1, 0]), False) for a in (0.05, -0.05) for b in (0.05, -0.05)]
        )
    a, b = x
    factor = 1 - np.exp(-1 / (2 * max(b, 1e-9)))
    return factor * (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)


def hartmann(x, cheap):
    """In three dimensions. Its cheap form has the weights of the lowest fidelity in Kandasamy et al. (2016)."""
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = 1e-4 * np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
    weights = np.array([1, 1.2, 3, 3.2]) + 2 * cheap * np.array([0.01, -0.01, -0.1, 0.1])
    return weights @ np.exp(-(widths * (x - centres) ** 2).sum(axis=1))


def misleading(x, cheap):
    return hartmann(1 - x if cheap else x, False)


@cache
def _torax(cells):
    from adapters.torax import ToraxSettings

    return ToraxSettings(cells=cells).machine([])


def torax(x, cheap):
    """The fusion gain, less a price for the power, on 10 radial cells or on 50."""
    power = 5 + 25 * x[0]
    setting = {"ecrh_power": power, "ecrh_location": 0.8 * x[1], "ecrh_width": 0.03 + 0.17 * x[2]}
    return _torax(10 if cheap else 50).run(Trial(0, setting, {}, [], {})).outcomes["Q_fusion"] - 0.025 * power


PROBLEMS = {"Currin": (currin, 2, 13.7987), "Hartmann": (hartmann, 3, 3.86278), "Misleading": (misleading, 3, 3.86278)}
PROBLEMS["TORAX"] = (torax, 3, None)


def ours(function, size, seed, both):
    """The target's value at `best` after half of the budget, and for the target alone also after all of it."""
    text = "[parameters]\n" + "".join(f"x{i} = {{ low = 0, high = 1 }}\n" for i in range(size))
    text += both * f'grid = {{ choices = ["coarse", "fine"], target = "fine", cost = [1, {RATIO}] }}\n'
    with TemporaryDirectory() as folder:
        (file := Path(folder) / "runs.toml").write_text(text + '[outcomes]\ny = { goal = "maximize" }')
        with Campaign.open(file) as opened:
            entrants = opened._kind._contenders([opened._kind], opened._kind.sources.shots([]), None)

    def value(setting):
        return function(np.array([setting[f"x{i}"] for i in range(size)]), setting.get("grid") == "coarse")

    method, costs, found = entrants.methods["gp"], [], []
    machine = SimpleNamespace(
        origin="simulated", observe=dict, run=lambda trial: Result({"y": value(trial.parameters)})
    )
    with closing(InMemoryCampaign(entrants, "gp", seed)) as campaign:
        trials = campaign.run(lambda _: machine, RATIO * BUDGET + 1)
        for budget in [BUDGET / 2] if both else [BUDGET / 2, BUDGET]:
            while sum(costs) < budget - 1e-9:
                costs.append(1 / RATIO if next(trials).parameters.get("grid") == "coarse" else 1)
            paid = int((np.cumsum(costs) < budget + 1e-9).sum())  # a run that overdraws the budget is not seen
            shots, situation = campaign.next_question(None)
            [best] = method.best(method.fit(shots[:paid], {}), situation, np.random.default_rng(seed))
            found.append(value(best.parameters))
    return {"values": found, "cheap": sum(cost for cost in costs if cost < 1)}


def knowledge_gradient(function, size, seed):
    """As in BoTorch's tutorial on discrete fidelities, with a lighter search, and a mostly cheap start."""
    import torch
    from botorch import fit_gpytorch_mll
    from botorch.acquisition import FixedFeatureAcquisitionFunction, InverseCostWeightedUtility, PosteriorMean
    from botorch.acquisition.knowledge_gradient import qMultiFidelityKnowledgeGradient
    from botorch.acquisition.utils import project_to_target_fidelity
    from botorch.models import AffineFidelityCostModel, SingleTaskMultiFidelityGP
    from botorch.optim import optimize_acqf, optimize_acqf_mixed
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    bounds, target = torch.tensor([[0.0], [1.0]]).double().expand(2, size + 1), {size: 1.0}
    x = torch.cat([torch.rand(size + 4, size), (torch.arange(size + 4) > size + 2)[:, None]], 1).double()
    search = {"q": 1, "num_restarts": 2, "raw_samples": 64, "options": {"maxiter": 40}}
    utility = InverseCostWeightedUtility(AffineFidelityCostModel({size: 1 - 1 / RATIO}, fixed_cost=1 / RATIO))
    while True:
        y = torch.tensor([[function(row[:size], not row[size])] for row in x.numpy()])
        model = SingleTaskMultiFidelityGP(x, y, data_fidelities=[size])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        mean = FixedFeatureAcquisitionFunction(PosteriorMean(model), size + 1, [size], [1])
        best, height = optimize_acqf(mean, bounds[:, :size], q=1, num_restarts=4, raw_samples=256)
        gradient = qMultiFidelityKnowledgeGradient(
            model,
            num_fantasies=16,
            current_value=height,
            cost_aware_utility=utility,
            project=lambda points: project_to_target_fidelity(points, target, d=size + 1),
        )
        levels = [{size: 0.0}, target]
        x = torch.cat([x, optimize_acqf_mixed(gradient, bounds, fixed_features_list=levels, **search)[0]])
        if (1 / RATIO + (1 - 1 / RATIO) * x[:, size]).sum() > BUDGET / 2 + 1e-9:
            return {"values": [function(best[0].numpy(), False)]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10, help="TORAX and BoTorch, which are slow, get the first few")
    parser.add_argument("--first-seed", type=int, default=100, help="settings were chosen on seeds from 1000")
    parser.add_argument("--write", action="store_true", help="update docs/results.md")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for name in args.problems:
        function, size, highest = PROBLEMS[name]
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        runs = StoredRuns(args.work, seeds[: 5 if name == "TORAX" else None])
        alone, both = (
            list(runs.of((name, on), lambda seed, f=function, d=size, on=on: ours(f, d, seed, on)))
            for on in (False, True)
        )
        values = np.column_stack([[run["values"] for run in own] for own in (alone, both)])
        regrets = np.log10(np.maximum((highest or values.max()) - values, 1e-3))
        peer = ""
        if name == "Currin":
            theirs = StoredRuns(args.work, seeds[:1]).of(
                (name, "BoTorch"), lambda seed: knowledge_gradient(currin, 2, seed)
            )
            peer = estimate([np.log10(max(highest - run["values"][0], 1e-3)) for run in theirs], ".1f")
        cheap = f"{np.mean([run['cheap'] for run in both]) / (BUDGET / 2):.0%}"
        gap = estimate(regrets[:, 2] - regrets[:, 1], "+.1f")
        rows.append([name, len(both), *(estimate(own, ".1f") for own in regrets.T), gap, cheap, peer])
    headers = [f"Target alone, cost {BUDGET // 2}", f"Cost {BUDGET}", f"Both, cost {BUDGET // 2}"]
    headers += [f"Less the target alone at {BUDGET}", "Spent on cheap runs", f"BoTorch, cost {BUDGET // 2}"]
    shown = Excerpt(rows="^(?!TORAX)", without=["Seeds", "Less", "Spent", "BoTorch"])
    publish("fidelities", table(["log10 regret", "Seeds", *headers], rows), args.write, shown)


if __name__ == "__main__":
    main()
