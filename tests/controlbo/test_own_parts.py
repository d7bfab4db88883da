"""A user's model, acquisition function and method."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.acquisition import PosteriorMean, qKnowledgeGradient
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective import qNoisyExpectedHypervolumeImprovement
from botorch.models import SingleTaskGP
from botorch.models.deterministic import GenericDeterministicModel
from botorch.sampling import SobolQMCNormalSampler

from controlbo import Campaign, InputError
from tests.kit import ROOT, SIMPLE

X = np.linspace(0, 10, 9)
SHOTS = pd.DataFrame({"x": X, "y": 5 + (X - 3) ** 2})


def bowl(method, shots=SHOTS, **keywords):
    campaign = Campaign(**{"parameters": {"x": (0, 10)}, "outcomes": {"y": "minimize"}} | keywords, method=method)
    campaign.import_files(shots)
    return campaign


def unfitted(X, Y, Y_var):
    return SingleTaskGP(X, Y, Y_var)


class Scoring(PosteriorMean):
    def __init__(self, model, score):
        super().__init__(model)
        self.score = score

    def forward(self, X):
        return self.score(X)


def scoring(score):
    return lambda model, X_baseline, X_pending: Scoring(model, score)


def test_a_model_gets_the_unit_cube_and_its_posterior_is_the_prediction():
    calls = []

    def model(X, Y, Y_var):
        calls.append((X, Y, Y_var, unfitted(X, Y, Y_var)))
        return calls[-1][3]

    shots = SHOTS.assign(gas=["H", "D", "H"] * 3, c=100.0, **{"y.sem": 0.5})
    keywords = {"parameters": {"x": (0, 10), "gas": ["H", "D"]}, "context": {"c": {"low": 1, "high": 1e4, "log": True}}}
    campaign = bowl({"model": model}, shots, **keywords)
    said = campaign.predict({"x": 4, "gas": "D"}, {"c": 100})["outcomes"]["y"]
    [(inputs, values, variances, fitted)] = calls
    mean, deviation = shots["y"].mean(), shots["y"].std(ddof=0)
    np.testing.assert_allclose(inputs, np.column_stack([X / 10, shots["gas"] == "H", shots["gas"] == "D", [0.5] * 9]))
    np.testing.assert_allclose(values[:, 0], (mean - shots["y"]) / deviation)
    np.testing.assert_allclose(variances, (0.5 / deviation) ** 2)
    posterior = fitted.posterior(torch.tensor([[0.4, 0, 1, 0.5]], dtype=torch.float64))
    assert said["mean"] == pytest.approx(mean - deviation * posterior.mean.item())
    assert said["high"] - said["low"] == pytest.approx(3.92 * deviation * posterior.variance.sqrt().item(), rel=0.01)
    exported = campaign.botorch_model({"c": 100}).posterior(torch.tensor([[4.0, 1]], dtype=torch.float64))
    assert exported.mean.item() == pytest.approx(said["mean"])


def test_the_search_goes_by_the_model_even_if_that_is_not_normal():
    def model(X, Y, Y_var):
        return GenericDeterministicModel(lambda X: -20 * (X - 0.8) ** 2)

    assert bowl({"model": model}).best().parameters["x"] == pytest.approx(8, abs=0.05)


def test_a_batch_of_models_is_a_mixture():
    def model(X, Y, Y_var):
        return SingleTaskGP(X.expand(2, -1, -1), torch.stack([Y, Y + 2]), outcome_transform=None)

    one, mixed = (bowl({"model": own}).predict({"x": 5})["outcomes"]["y"] for own in (unfitted, model))
    assert mixed["mean"] == pytest.approx(one["mean"] - SHOTS["y"].std(ddof=0), abs=0.3)
    assert mixed["high"] - mixed["low"] > 2 * SHOTS["y"].std(ddof=0)


@pytest.mark.parametrize("model", [None, unfitted])
def test_an_acquisition_function_is_maximised_and_sees_what_is_pending(model):
    seen = []

    def acquisition(model, X_baseline, X_pending):
        seen.append((model.posterior(X_baseline).mean[:, 0].argmax(), X_baseline, X_pending))
        return Scoring(model, lambda X: -((X[:, 0, 0] - 0.71) ** 2))

    first, second = bowl({"model": model, "acquisition": acquisition}).ask_many(2)
    assert first.parameters["x"] == pytest.approx(7.1, abs=0.02)
    assert abs(second.parameters["x"] - first.parameters["x"]) > 0.25
    (best, baseline, none), (_, _, pending) = seen
    assert (baseline[best].item(), none, pending.item()) == (0.25, None, pytest.approx(0.71, abs=0.002))


@pytest.mark.filterwarnings("ignore:qNoisyExpectedHypervolumeImprovement")  # its log form would compile C++ first
@pytest.mark.parametrize("model", [None, "botorch"])
def test_botorchs_own_acquisition_functions_work(model):
    def sampler():
        return SobolQMCNormalSampler(torch.Size([32]))

    def one_goal(model, X_baseline, X_pending):
        return qLogNoisyExpectedImprovement(model, X_baseline, sampler(), X_pending=X_pending)

    def two_goals(model, X_baseline, X_pending):
        return qNoisyExpectedHypervolumeImprovement(model, [-3, -3], X_baseline, sampler(), X_pending=X_pending)

    assert bowl({"model": model, "acquisition": one_goal}).ask().parameters["x"] == pytest.approx(3, abs=0.7)
    goals = {"outcomes": {"y": "minimize", "z": "minimize"}}
    campaign = bowl({"model": model, "acquisition": two_goals}, SHOTS.assign(z=(X - 6) ** 2), **goals)
    assert 2.7 < campaign.ask().parameters["x"] < 6.3


def test_a_reckless_model_does_not_loosen_a_critical_constraint():
    def sure_of_safety(X, Y, Y_var):
        return GenericDeterministicModel(lambda X: 0 * X - 50)

    campaign = Campaign(
        parameters={"x": {"low": 0, "high": 10, "start": 1}},
        outcomes={"y": "maximize", "loss": {"at_most": 2, "critical": True}},
        method={"model": sure_of_safety, "acquisition": scoring(lambda X: X[:, 0, 0])},
    )
    campaign.optimize(lambda setting: {"y": setting["x"], "loss": setting["x"]}, 20)
    assert 1.3 < campaign.history()["loss"].max() <= 2


class Proposing:
    answer = None

    def __init__(self, problem):
        pass

    def propose(self, history, request, rng):
        return type(self).answer(history, request)


def proposing(answer):
    return type("Mine", (Proposing,), {"answer": answer})


@pytest.mark.parametrize(
    ("method", "saying"),
    [
        (
            {"model": lambda X, Y, Y_var: 1 / 0},
            r"model: .* failed to fit y: ZeroDivisionError.*test_own_parts.py, line",
        ),
        ({"model": lambda X, Y, Y_var: None}, "must give a fitted BoTorch Model"),
        ({"model": lambda X, Y, Y_var: SingleTaskGP(X, Y.repeat(1, 2))}, "model of one outcome"),
        ({"model": lambda *_: GenericDeterministicModel(lambda X: X * torch.nan)}, "predicts NaN"),
        ({"model": lambda *_: GenericDeterministicModel(lambda X: X[..., :1, :])}, "shape"),
        ({"model": "absent:model"}, "Cannot load"),
        ({"acquisition": lambda model: None}, "acquisition: .* failed to be built: TypeError"),
        ({"acquisition": lambda *_: 3}, "must give a BoTorch AcquisitionFunction"),
        ({"acquisition": scoring(lambda X: X[:, 0, 0] * torch.nan)}, "gave NaN"),
        ({"acquisition": scoring(lambda X: X[:, 0])}, "one value for each point"),
        ({"model": unfitted, "acquisition": lambda model, *_: qKnowledgeGradient(model)}, "optimiser of its own"),
        (proposing(lambda *_: 1 / 0), "kind: .* failed to propose: ZeroDivisionError"),
        (proposing(lambda *_: [3]), "must propose a dict"),
        (proposing(lambda *_: {}), "no value of x"),
        (proposing(lambda *_: {"x": np.nan}), "x must be a finite number"),
        (proposing(lambda *_: {"x": 1000}), "far outside"),
    ],
)
def test_a_faulty_part_is_named_and_nothing_is_stored(method, saying):
    campaign = bowl(method)
    with pytest.raises(InputError, match=saying):
        campaign.ask()
    assert len(campaign.history()) == len(SHOTS)


def test_a_methods_proposal_is_moved_onto_the_rules():
    wants_nine = proposing(lambda *_: {"x": 9.1})
    stepped = bowl(wants_nine, parameters={"x": {"low": 0, "high": 10, "step": 2}}, limits=["x <= 7"])
    listed = bowl({"kind": wants_nine, "candidates": pd.DataFrame({"x": [1, 8, 9.5]}), "repeats": False})
    assert [trial.parameters["x"] for trial in (stepped.ask(), *listed.ask_many(2))] == [6, 9.5, 8]


def test_another_packages_method_and_a_files_model_are_replayed_on_workers(lab, monkeypatch):
    (lab.folder / "radial-1.dist-info").mkdir()
    lab.write("radial-1.dist-info/METADATA", "Name: radial\nVersion: 1\n")
    lab.write("radial-1.dist-info/entry_points.txt", "[controlbo.methods]\nradial = own_method:RadialBasis\n")
    for name in ("own_method.py", "own_kernel.py"):
        lab.write(name, (ROOT / "docs/examples" / name).read_text())
    monkeypatch.syspath_prepend(lab.folder)
    text = (
        SIMPLE.replace("[outcomes]", "z = { low = 0, high = 1 }\n[outcomes]") + '[method]\nmodel = "own_kernel:model"'
    )
    rng = np.random.default_rng(0)
    campaign = lab.open(text, {"x": (x := rng.uniform(0, 10, 30)), "z": rng.random(30), "y": np.sin(x)})
    runs = campaign.replay(["gp", "builtin", "radial"], steps=7, seeds=1, workers=2)["methods"]
    assert len({tuple(own["runs"][0]["shots"]) for own in runs.values()}) == 3


def test_a_notebooks_new_function_is_not_taken_for_the_old_one(lab):
    def picks(side):
        campaign = bowl(proposing(lambda *_: {"x": side}), database="rig.db")
        return next(iter(campaign.replay(steps=1, seeds=1)["methods"].values()))["runs"][0]["shots"]

    assert (picks(0), picks(10)) == ([1], [9])


@pytest.mark.parametrize("name", ["own_kernel", "own_method", "fully_bayesian"])
def test_the_examples_run(name, capsys):
    if name == "fully_bayesian":
        pytest.importorskip("numpyro")
    runpy.run_path(str(ROOT / f"docs/examples/{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("{'")
