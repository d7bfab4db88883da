"""The baselines that are not presets of the project's own optimiser: chance, and stock BoTorch."""

import warnings

import numpy as np
import pandas as pd

from controlbo.methods.protocols import UCB_BETA, Proposal, Situation
from controlbo.space.coordinates import Space
from controlbo.space.region import SettingSet
from controlbo.space.rounding import tidy
from controlbo.space.search import Effort, Preferences, best_first, maximise
from controlbo.threads import one_thread
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import OPEN, Array


class Random:
    def __init__(self, problem: Problem) -> None:
        self._space = Space(problem)

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        space = self._space
        pending = SettingSet(space, space.values(history[history["state"].isin(OPEN)], k=space.size))
        if (offered := situation.offered(space)) is not None:
            free = offered[~pending.has(offered)]
            return Proposal(space.setting(rng.choice(free if len(free) else offered)))
        region = situation.region(space)
        drawn = region.sample(32, rng)
        return Proposal(space.setting(tidy(region, drawn[pending.has(drawn).argmin()])))


class StockBoTorch:
    """`SingleTaskGP` with its defaults and UCB, on the first goal, as a BoTorch tutorial would have it."""

    RANDOM_SHOTS = 5
    LATEST_SHOTS = 1000

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._space = Space(problem)

    def propose(self, history: pd.DataFrame, situation: Situation, rng: np.random.Generator) -> Proposal:
        import torch
        from botorch.acquisition import UpperConfidenceBound
        from botorch.exceptions import ModelFittingError
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from gpytorch.mlls import ExactMarginalLogLikelihood

        space, goal = self._space, self._problem.lead
        x, y = space.delivered(history), history[goal].to_numpy(float) * self._problem.outcomes[goal].sign
        rows = np.flatnonzero(np.isfinite(x).all(axis=1) & np.isfinite(y))[-self.LATEST_SHOTS :]
        if len(rows) < self.RANDOM_SHOTS:
            return Random(self._problem).propose(history, situation, rng)
        with one_thread(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            torch.default_generator.manual_seed(int(rng.integers(2**31)))
            model = SingleTaskGP(torch.tensor(space.features(x[rows])), torch.tensor(y[rows, None]))
            try:
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            except ModelFittingError:
                model.eval()  # BoTorch has rolled back to its starting values
            bound = UpperConfidenceBound(model, beta=UCB_BETA)
            pending = space.values(history[history["state"].isin(OPEN)], k=space.size)

            @torch.no_grad()
            def score(values: Array) -> Preferences:
                features = torch.tensor(space.features(space.locate(values, situation.context)))
                close = np.abs(space.to_unit(values)[:, None] - space.to_unit(pending)).max(axis=2) < 0.02
                scores = torch.cat([bound(some[:, None]) for some in features.split(256)]).numpy()
                return ~close.any(axis=1), scores

            if (offered := situation.offered(space)) is not None:
                offered = np.unique(offered, axis=0)
                return Proposal(space.setting(offered[best_first(score(offered))[0]]))
            region = situation.region(space)
            found = maximise(score, region, np.empty((0, space.size)), Effort(512, 6, 96), rng)
        return Proposal(space.setting(tidy(region, found)))
