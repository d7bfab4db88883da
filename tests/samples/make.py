"""Writes the samples in this folder with the tools themselves. It needs the extra `benchmark`, and Badger, set up."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd


def beam(point):
    if point["mass"] == 4 and point["x"] > 0.5:
        return {"f": np.nan, "heat": np.nan, "profile": [0.0, 0.0]}
    return {"f": (point["x"] - 0.3) ** 2, "heat": point["x"] * point["mass"], "profile": [1.0, point["x"]]}


def with_xopt():
    from xopt import VOCS, Evaluator, Xopt
    from xopt.generators.random import RandomGenerator

    vocs = VOCS(
        variables={"x": [0, 1], "mass": {1, 2, 4}},
        constants={"aim": 0.8},
        objectives={"f": "MINIMIZE"},
        constraints={"heat": ["LESS_THAN", 2.5]},
        observables=["profile"],
    )
    loop = Xopt(generator=RandomGenerator(vocs=vocs), evaluator=Evaluator(function=beam))
    loop.evaluate_data({"x": np.linspace(0.05, 0.95, 12).round(2).tolist(), "mass": [1, 2, 4] * 4})
    loop.dump("xopt.yaml")


def with_badger():
    from badger.environment import Environment
    from badger.routine import Routine
    from xopt import VOCS
    from xopt.generators.random import RandomGenerator

    class Line(Environment):
        name = "line"
        variables = {"QUAD:1": [-1, 1]}
        observables = ["intensity", "loss"]
        strength: float = 0.0

        def get_variables(self, variable_names):
            return {"QUAD:1": self.strength}

        def set_variables(self, variable_inputs):
            self.strength = variable_inputs["QUAD:1"]

        def get_observables(self, observable_names):
            return {"intensity": 1 - self.strength**2, "loss": abs(self.strength)}

    vocs = VOCS(
        variables={"QUAD:1": [-1, 1]}, objectives={"intensity": "MAXIMIZE"}, constraints={"loss": ["LESS_THAN", 0.9]}
    )
    routine = Routine(
        name="tune", environment=Line(), generator=RandomGenerator(vocs=vocs), critical_constraint_names=["loss"]
    )
    routine.evaluate_data(pd.DataFrame({"QUAD:1": [-0.5, 0, 0.5]}))
    routine.dump("badger.yaml")


def with_optuna():
    import optuna

    def score(trial):
        x, _ = trial.suggest_float("x", -2, 2), trial.suggest_float("lr", 1e-4, 1, log=True)
        n, gas = trial.suggest_int("n", 1, 6), trial.suggest_categorical("gas", ["H", "D"])
        trial.set_user_attr("room", "B2")
        if trial.number == 5:
            trial.report(9.0, 0)
            raise optuna.TrialPruned
        return np.nan if trial.number == 3 else round((x - 1) ** 2 + n / 10 + (gas == "H"), 4)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(score, 10)
    study.ask()
    study.trials_dataframe().to_csv("optuna.csv")
    study = optuna.create_study(directions=["minimize", "maximize"], sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1), trial.suggest_int("n", 1, 9)), 4)
    study.trials_dataframe().to_csv("optuna-goals.csv", index=False)


def with_ax():
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

    client = Client(random_seed=0)
    client.configure_experiment(
        [
            RangeParameterConfig(name="x", parameter_type="float", bounds=(0, 1)),
            RangeParameterConfig(name="n", parameter_type="int", bounds=(1, 6)),
            ChoiceParameterConfig(name="gas", parameter_type="str", values=["H", "D"]),
        ]
    )
    client.configure_optimization(objective="gain", outcome_constraints=["heat <= 3"])
    client.configure_generation_strategy(method="random_search")
    for _ in range(9):
        [(number, point)] = client.get_next_trials(1).items()
        if number == 2:
            client.mark_trial_failed(number, "trip")
        elif number == 4:
            client.mark_trial_abandoned(number)
        elif number < 8:
            client.complete_trial(number, {"gain": round(point["x"] * point["n"], 3), "heat": round(point["x"] * 3, 3)})
    client.summarize().to_csv("ax.csv", index=False)


if __name__ == "__main__":
    with contextlib.chdir(Path(__file__).parent):
        for make in (with_xopt, with_optuna, with_ax, with_badger):
            make()
