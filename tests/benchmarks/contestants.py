"""controlbo, Ax, Xopt and Optuna behind one ask-and-tell face, each in its best ordinary set-up.

Every problem is on the unit cube, minimises "f", and keeps each constraint at or below 0.
"""

import logging
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd


@contextmanager
def scratch_campaign(text, datasets=None):
    """A campaign in a temporary folder, with some tables of shots imported under their names."""
    from controlbo import Campaign

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "campaign.toml")
        file.write_text(text)
        with Campaign.open(file) as campaign:
            for name, shots in (datasets or {}).items():
                import_table(campaign, name, shots)
            yield campaign


def import_table(campaign, name, shots):
    with tempfile.TemporaryDirectory() as folder:
        shots.to_csv(file := Path(folder, f"{name}.csv"), index=False)
        campaign.import_files([file], dataset=name)


def unit_campaign(names, constraints, seed):
    lines = [f"seed = {seed}", "[parameters]", *(f"{name} = {{ low = 0, high = 1 }}" for name in names)]
    lines += ["[outcomes]", 'f = { goal = "minimize" }', *(f"{name} = {{ at_most = 0 }}" for name in constraints)]
    return "\n".join(lines)


class Contestant(ExitStack):
    """Made from the names of the parameters and of the constraints, and a seed. Use it in a `with`."""


class Controlbo(Contestant):
    """A stored campaign with the defaults. It is the only one here that writes each step to disk."""

    def __init__(self, names, constraints, seed):
        super().__init__()
        self.campaign = self.enter_context(scratch_campaign(unit_campaign(names, constraints, seed)))

    def preload(self, shots):
        import_table(self.campaign, "history", shots)

    def ask(self):
        self._trial = self.campaign.ask()
        return self._trial.parameters

    def tell(self, outcomes):
        self.campaign.tell(self._trial.id, outcomes)

    def best(self):
        return self.campaign.best().parameters


class Optuna(Contestant):
    """GPSampler, with greenlet installed."""

    def __init__(self, names, constraints, seed):
        import greenlet  # noqa: F401
        import optuna

        super().__init__()
        optuna.logging.set_verbosity(logging.ERROR)
        self._constraints, self._create = constraints, optuna.trial.create_trial
        self._space = {name: optuna.distributions.FloatDistribution(0, 1) for name in names}
        self._study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))

    def preload(self, shots):
        for row in shots.to_dict("records"):
            self._study.add_trial(self._create(value=row.pop("f"), params=row, distributions=self._space))

    def ask(self):
        self._trial = self._study.ask(self._space)
        return self._trial.params

    def tell(self, outcomes):
        for name in self._constraints:
            self._trial.set_constraint(name, outcomes[name])
        self._study.tell(self._trial, outcomes["f"])

    def best(self):
        return self._study.best_params


class Ax(Contestant):
    """The `Client` with its default generation strategy."""

    def __init__(self, names, constraints, seed):
        from ax.api.client import Client
        from ax.api.configs import RangeParameterConfig

        super().__init__()
        logging.disable(logging.WARNING)
        self._client = client = Client(random_seed=seed)
        client.configure_experiment([RangeParameterConfig(name, (0.0, 1.0), "float") for name in names])
        client.configure_optimization("-f", [f"{name} <= 0" for name in constraints])
        client.configure_generation_strategy(initialization_random_seed=seed)

    def preload(self, shots):
        for row in shots.to_dict("records"):
            value = row.pop("f")
            self._client.complete_trial(self._client.attach_trial(row), {"f": value})

    def ask(self):
        [(self._trial, setting)] = self._client.get_next_trials(max_trials=1).items()
        return setting

    def tell(self, outcomes):
        self._client.complete_trial(self._trial, outcomes)

    def best(self):
        return self._client.get_best_parameterization()[0]


class Xopt(Contestant):
    """Expected improvement after five random shots, with the noise fitted freely."""

    def __init__(self, names, constraints, seed):
        import torch
        from xopt import VOCS
        from xopt.generators.bayesian import ExpectedImprovementGenerator
        from xopt.vocs import random_inputs

        super().__init__()
        torch.manual_seed(seed)
        vocs = VOCS(
            variables={name: [0, 1] for name in names},
            objectives={"f": "MINIMIZE"},
            constraints={name: ["LESS_THAN", 0] for name in constraints},
        )
        self._generator = ExpectedImprovementGenerator(vocs=vocs)
        self._generator.gp_constructor.use_low_noise_prior = False
        self._first = random_inputs(vocs, 5, seed=seed)

    def preload(self, shots):
        self._first = []
        self._generator.add_data(shots)

    def ask(self):
        self._setting = self._first.pop() if self._first else self._generator.suggest(1)[0]
        return self._setting

    def tell(self, outcomes):
        self._generator.add_data(pd.DataFrame([self._setting | outcomes]))

    def best(self):
        self._generator.train_model()
        return self._generator.get_optimum().iloc[0].to_dict()


class Chance(Contestant):
    """Uniform random search."""

    def __init__(self, names, constraints, seed):
        super().__init__()
        self._names, self._rng = names, np.random.default_rng(seed)

    def ask(self):
        return {name: self._rng.random() for name in self._names}

    def tell(self, outcomes):
        """It learns nothing."""


CONTESTANTS = {"controlbo": Controlbo, "Optuna": Optuna, "Xopt": Xopt, "Ax": Ax, "chance": Chance}


def one_quiet_thread():
    import torch
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore")
    threadpool_limits(1)
    torch.set_num_threads(1)
