"""The outcomes that a contestant picks from a pool, one at a time and each shot once."""

import json

import numpy as np
import pandas as pd

from tests.benchmarks.contestants import scratch_campaign

RANDOM_SHOTS = 5  # before BoTorch's first fit, as in the `botorch` baseline
UCB_BETA = 2.0


def replayed(pool, aim, picks, seed, sources=(), chronological=False):
    """controlbo's defaults, through `replay`. Each of `sources` is a pool that is imported as a dataset of its own."""
    lines = [f"seed = {seed}", f"limits = {json.dumps(pool.limits)}"]
    for name, declaration in pool.parameters.items():
        lines += [f"[parameters.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in declaration.items())]
    lines += [f"[outcomes.{pool.goal}]", f'goal = "{pool.direction}"', "[method]", f'aim = "{aim}"']
    datasets = {f"source_{i}": source.shots for i, source in enumerate(sources)} | {"pool": pool.shots}
    with scratch_campaign("\n".join(lines), datasets) as campaign:
        result = campaign.replay(["gp"], dataset="pool", steps=picks, seeds=1, chronological=chronological)
    assert result["pool"] == len(pool.shots), "the peers were offered another pool"
    return np.array(result["methods"]["gp"]["runs"][0]["outcomes"])


def stock_botorch(pool, aim, picks, seed):
    """`SingleTaskGP` with its defaults, and UCB for `every_shot` or log EI for `find_best`.

    As in a replay, it chooses a setting, and is shown any one of the unused shots that have it.
    """
    import torch
    from botorch.acquisition import LogExpectedImprovement, UpperConfidenceBound
    from botorch.exceptions import ModelFittingError
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    settings, setting_of_row = np.unique(features(pool), axis=0, return_inverse=True)
    settings, merits = torch.tensor(settings), torch.tensor(pool.merits)
    rows = rng.choice(len(merits), RANDOM_SHOTS, replace=False).tolist()
    while len(rows) < picks:
        model = SingleTaskGP(settings[setting_of_row[rows]], merits[rows, None])
        try:
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        except ModelFittingError:
            model.eval()  # BoTorch has rolled back to its starting values
        if aim == "every_shot":
            acquisition = UpperConfidenceBound(model, beta=UCB_BETA)
        else:
            acquisition = LogExpectedImprovement(model, best_f=merits[rows].max())
        unused = np.setdiff1d(np.arange(len(merits)), rows)
        offered = np.unique(setting_of_row[unused])
        with torch.no_grad():
            chosen = offered[int(acquisition(settings[offered, None]).argmax())]
        rows.append(int(rng.choice(unused[setting_of_row[unused] == chosen])))
    return pool.sign * pool.merits[rows]


def seed_baybe(seed):
    from baybe.settings import active_settings

    active_settings.random_seed = seed


def baybe(pool, aim, picks, seed):
    """BayBE's defaults after five random shots, on the pool's settings as a discrete space, with any descriptors."""
    from baybe import Campaign
    from baybe.parameters import CategoricalParameter, CustomDiscreteParameter, NumericalDiscreteParameter
    from baybe.searchspace import SearchSpace
    from baybe.targets import NumericalTarget

    def declared(name, own):
        values = pool.shots[name].unique().tolist()
        if "descriptors" in own:
            table = (
                pd.read_csv(own["descriptors"], index_col=own["by"]).loc[values].select_dtypes("number").dropna(axis=1)
            )
            return CustomDiscreteParameter(name, table.loc[:, table.nunique() > 1])
        return (CategoricalParameter if isinstance(values[0], str) else NumericalDiscreteParameter)(name, values)

    seed_baybe(seed)
    rng, names = np.random.default_rng(seed), list(pool.parameters)
    settings = pool.shots[names].drop_duplicates(ignore_index=True)
    setting_of_row = pool.shots.groupby(names, sort=False).ngroup().to_numpy()
    space = SearchSpace.from_dataframe(settings, [declared(*one) for one in pool.parameters.items()])
    campaign = Campaign(
        space,
        NumericalTarget("merit").to_objective(),
        allow_recommending_already_measured=True,
        allow_recommending_already_recommended=True,
    )
    rows = []
    while len(rows) < picks:
        unused = np.setdiff1d(np.arange(len(setting_of_row)), rows)
        if len(rows) >= RANDOM_SHOTS:
            unused = unused[setting_of_row[unused] == campaign.recommend(1).index[0]]
        rows.append(int(rng.choice(unused)))
        chosen = settings.iloc[[setting_of_row[rows[-1]]]]
        campaign.add_measurements(chosen.assign(merit=pool.merits[rows[-1]]))
        if np.isin(np.flatnonzero(setting_of_row == chosen.index[0]), rows).all():
            campaign.toggle_discrete_candidates(chosen, exclude=True)
    return pool.sign * pool.merits[rows]


def features(pool):
    """Numbers on the unit interval, and categories one-hot."""
    columns = []
    for name, declaration in pool.parameters.items():
        values = declaration.get("choices") or [declaration["low"], declaration["high"]]
        if isinstance(values[0], str):
            columns.append(pd.get_dummies(pool.shots[name]).to_numpy(float))
        else:
            columns.append((pool.shots[[name]].to_numpy(float) - min(values)) / np.ptp(values))
    return np.hstack(columns)
