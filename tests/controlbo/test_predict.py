"""Questions to the fitted model: `predict` and `botorch_model`."""

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.acquisition import qKnowledgeGradient, qLogNoisyExpectedImprovement
from botorch.acquisition.objective import GenericMCObjective, ScalarizedPosteriorTransform
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler

from controlbo import ControlboWarning, InputError
from tests.kit import CONTEXT, RANDOM, SIMPLE, dump, edited, play

LEVELS = """
[parameters]
x = { low = 0, high = 1, level = "upper" }
z = { low = 0, high = 1, level = "lower" }
[outcomes]
F = { goal = "maximize", level = "upper" }
f = { goal = "maximize", level = "lower" }
"""
MIXED = """
[parameters]
x = { low = 0, high = 10 }
puff = { low = 0.1, high = 100, log = true }
gas = { choices = ["H", "D"] }
[context]
c = { low = 0, high = 10 }
[outcomes]
y = { goal = "maximize" }
heat = { at_most = 9 }
"""


def hill(x, at=6.5):
    return np.exp(-((x - at) ** 2) / 8)


@pytest.fixture
def campaign(lab):
    x, c = np.random.default_rng(0).uniform(0, 10, (2, 60))
    return lab.open(SIMPLE + "heat = { at_most = 7 }\n" + CONTEXT, {"x": x, "c": c, "y": hill(x, c), "heat": x})


def test_a_prediction_is_that_of_best_and_stores_nothing(lab, campaign):
    before, best = dump(lab.database("campaign.toml")), campaign.best({"c": 3})
    assert campaign.predict(best.parameters, {"c": 3}) == best.prediction
    said = lab.cli("predict", "x=8", "--context", "c=6", "--json").json()
    assert said == campaign.predict({"x": 8}, {"c": 6})
    assert said["outcomes"]["y"]["mean"] == pytest.approx(hill(8, 6), abs=0.05)
    assert said["feasible"] < 0.01
    assert "Expected heat: 8" in lab.cli("predict", "x=8", "--context", "c=6").out
    assert dump(lab.database("campaign.toml")) == before


def test_a_table_keeps_its_index_and_agrees_with_single_predictions(campaign):
    table = pd.DataFrame({"c": [6, 2, 6], "note": "mine", "x": [8, 2.5, 1]}, index=["b", "a", "b"])
    found = campaign.predict(table)
    assert list(found.index) == ["b", "a", "b"]
    assert list(found) == ["y", "y.low", "y.high", "heat", "heat.low", "heat.high", "feasible"]
    one = campaign.predict({"x": 2.5}, {"c": 2})
    expected = [*one["outcomes"]["y"].values(), *one["outcomes"]["heat"].values(), one["feasible"]]
    assert list(found.loc["a"]) == pytest.approx(expected)
    pd.testing.assert_frame_equal(campaign.predict(table.loc[["b"], ["x"]], {"c": 6}), found.loc[["b"]])
    assert list(campaign.predict(table[:0])) == list(found)


def test_a_file_of_settings_is_read_as_an_import_would_read_it(lab, campaign):
    lab.write("plan.csv", "X;c;y\r\n8,5;6;0\r\n2;2;0\r\n")
    rows = lab.cli("predict", "--from", "plan.csv", "--json").json()
    assert [row["heat"] for row in rows] == pytest.approx([8.5, 2], abs=0.01)
    assert [(row["X"], row["y.recorded"]) for row in rows] == [(8.5, 0), (2, 0)]
    assert lab.cli("predict", "--from", "plan.csv", "-o", "out.csv").status == 0
    assert list(pd.read_csv("out.csv")["y"]) == pytest.approx([row["y"] for row in rows])
    lab.refuses("predict", "--from", "plan.csv", "-o", "plan.csv", saying="overwritten")
    lab.write("gap.csv", "x,c\n1,1\n,2\n")
    lab.refuses("predict", "--from", "gap.csv", saying=["gap.csv", "line 3", "x must be"])


@pytest.mark.parametrize(
    ("args", "saying"),
    [(["x=1"], "context c"), (["z=1", "--context", "c=1"], "not a parameter"), (["x=a"], "finite"), ([], "either")],
)
def test_a_wrong_question_is_refused(lab, campaign, args, saying):
    lab.refuses("predict", *args, saying=saying)


def test_a_setting_outside_the_bounds_gets_a_warning_and_an_answer(campaign):
    with pytest.warns(ControlboWarning, match="x = 10.5 is outside its bounds"):
        assert campaign.predict({"x": 10.5}, {"c": 5})["outcomes"]["heat"]["mean"] > 10
    with pytest.warns(ControlboWarning, match="c = -1 is outside.*1 more"):
        campaign.predict(pd.DataFrame({"x": 1, "c": [-1, 3, 12]}))


def test_without_shots_there_is_no_prediction(lab):
    with pytest.raises(InputError, match="No shot has y"):
        lab.open(SIMPLE).predict({"x": 1})


def test_success_and_failure_have_columns_where_they_apply(lab):
    campaign = lab.open(edited(SIMPLE, '"maximize"', '"maximize", ceiling = 0.8') + RANDOM)
    play(campaign, lambda x: None if x < 3 else {"y": min(hill(x), 0.8)}, 25)
    found = campaign.predict(pd.DataFrame({"x": [1, 6.5, 9.5]}))
    assert list(found) == ["y", "y.low", "y.high", "success", "failure"]
    assert found["failure"][0] > 0.5 > found["failure"][1]
    assert found["success"][1] > 0.5 > found["success"][2]


def test_a_bilevel_campaign_predicts_both_levels(lab):
    x, z = np.random.default_rng(0).random((2, 30))
    said = lab.open(LEVELS, {"x": x, "z": z, "F": x + z, "f": x - z}).predict({"x": 0.7, "z": 0.2})["outcomes"]
    assert [said["F"]["mean"], said["f"]["mean"]] == pytest.approx([0.9, 0.5], abs=0.02)


def test_an_edited_setting_is_shown_with_its_prediction_before_it_is_fired(lab):
    lab.write("rig.py", "def fire(trial):\n    return {'y': 1}")
    lab.open(SIMPLE + '[adapter]\nkind = "python"\ntarget = "rig:fire"', {"x": range(11), "y": range(0, 110, 10)})
    lab.type("x=2.5", "q")
    after_the_edit = lab.cli("run", "--shots", 1, "--confirm").err.split("NAME=VALUE:")[1]
    assert float(after_the_edit.split("Expected y: ")[1].split()[0]) == pytest.approx(25, abs=0.5)


def mixed(lab, kind):
    """A log scale, a choice, a context and drift. By `kind`, also a prior, a warp with gaps, or a related dataset."""
    rng = np.random.default_rng(0)
    x, c, puff = rng.uniform(0, 10, 40), rng.uniform(0, 10, 40), 10 ** rng.uniform(-1, 2, 40)
    gas = rng.choice(["H", "D"], 40)
    y = 2 + hill(x) + 0.2 * np.log10(puff) + 0.3 * (gas == "D") + np.linspace(0, 1, 40) + 0.02 * rng.normal(size=40)
    shots, text = {"x": x, "puff": puff, "gas": gas, "c": c, "y": y, "heat": x + c / 5}, MIXED
    if kind == "plain":
        text += '[method]\nwithout = ["warping"]'
    if kind == "prior":
        lab.write("physics.py", "import numpy as np\ndef y(s):\n    return 3 + np.exp(-(s.x - 6) ** 2 / 8)")
        text += '[method]\nkind = "multiscale"\nprior = "physics:y"'
    if kind == "warp":
        shots, text = shots | {"x.measured": x - rng.uniform(0, 0.2, 40)}, edited(text, 'mize"', 'mize", log = true')
    campaign = lab.open(text, shots)
    if kind == "transfer":
        campaign.import_files(pd.DataFrame(shots | {"y": 3 * y, "x": x + 0.3}), "model", simulated=True)
    return campaign


@pytest.mark.parametrize("kind", ["plain", "prior", "warp", "transfer"])
def test_the_botorch_posterior_is_that_of_predict_and_has_true_gradients(lab, kind):
    campaign = mixed(lab, kind)
    model, x = campaign.botorch_model({"c": 4}), torch.tensor([[2.0, 1, 0], [6.5, 30, 1], [9, 0.2, 1]]).double()
    said = campaign.predict(pd.DataFrame({"x": x[:, 0], "puff": x[:, 1], "gas": ["H", "D", "D"]}), {"c": 4})
    posterior = model.posterior(x)
    assert model.outcome_names == ["y", "heat"]
    for i, name in enumerate(model.outcome_names):
        width = (said[f"{name}.high"] - said[f"{name}.low"]).to_numpy()
        assert np.abs((posterior.mean[:, i].numpy() - said[name]) / width).max() < 0.01
        if kind == "plain":
            np.testing.assert_allclose(3.92 * posterior.variance[:, i].sqrt(), width, rtol=0.02, atol=2e-3)  # jitter
    assert (model.posterior(x, observation_noise=True).variance > posterior.variance).all()

    def moments(numbers):
        found = model.posterior(torch.cat([numbers, x[:, 2:]], dim=1), output_indices=[0])
        return found.mean, found.variance.sqrt()

    assert torch.autograd.gradcheck(moments, x[:, :2].clone().requires_grad_(), eps=1e-4, atol=2e-3, rtol=0.02)


@pytest.mark.parametrize("kind", ["plain", "warp"])
def test_the_botorch_posterior_takes_transforms_and_says_what_it_cannot_do(lab, kind):
    model, x = mixed(lab, kind).botorch_model({"c": 4}), torch.tensor([[2.0, 1, 0], [6.5, 30, 1]]).double()
    weights = torch.tensor([2.0, -1.0]).double()
    summed = model.posterior(x, posterior_transform=ScalarizedPosteriorTransform(weights, offset=3))
    np.testing.assert_allclose(summed.mean[:, 0], model.posterior(x).mean @ weights + 3)
    assert summed.rsample(torch.Size([5])).shape == (5, 2, 1)
    assert model.posterior(x, posterior_transform=lambda posterior, X: X) is x
    knowledge = qKnowledgeGradient(model, 2, posterior_transform=ScalarizedPosteriorTransform(weights))
    with pytest.raises(InputError, match="qKnowledgeGradient"):
        knowledge(torch.cat([x, x])[None])


def test_a_pareto_set_has_no_twins(lab):
    x = np.linspace(0, 10, 6)
    campaign = lab.open(SIMPLE + 'cost = { goal = "minimize" }', {"x": x, "y": -((x - 6) ** 2), "cost": (x - 4) ** 2})
    front = sorted(one.parameters["x"] for one in campaign.best().pareto)
    assert len(front) > 3
    assert np.diff(front).min() >= 0.2


def test_the_botorch_posterior_is_joint(lab):
    model = lab.open(SIMPLE, {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}).botorch_model()
    posterior = model.posterior(torch.tensor([[[8.0], [8.01], [1.5]]]).double())
    correlation = np.corrcoef(SobolQMCNormalSampler(torch.Size([256]), seed=0)(posterior)[:, 0, :, 0].T)
    assert correlation[0, 1] > 0.99 > 0.8 > abs(correlation[0, 2])


@pytest.mark.filterwarnings("ignore:.*[Oo]ptimization failed", "ignore:.*not p.d.")
@pytest.mark.parametrize("outcome", ["", ", log = true"])
def test_botorch_finds_the_constrained_optimum_of_the_campaigns_model(lab, outcome):
    x = np.linspace(0, 10, 9)
    text = edited(SIMPLE, '"maximize"', '"maximize"' + outcome) + "heat = { at_most = 5.8 }"
    model = lab.open(text, {"x": x, "y": 1 + hill(x), "heat": x}).botorch_model()
    torch.manual_seed(0)
    acquisition = qLogNoisyExpectedImprovement(
        model,
        X_baseline=torch.tensor(x)[:, None],
        sampler=SobolQMCNormalSampler(torch.Size([64]), seed=0),
        objective=GenericMCObjective(lambda samples, X: samples[..., 0]),
        constraints=[lambda samples: samples[..., 1] - 5.8],
    )
    found, _ = optimize_acqf(acquisition, torch.tensor([[0.0], [10.0]]).double(), q=1, num_restarts=2, raw_samples=64)
    assert 5.5 < found.item() < 5.82


def test_a_learned_prior_answers_both_questions(trained):
    campaign, setting = trained.open(), {"ech_center": 0.5, "ech_width": 0.08, "ech_power": 2.5}
    campaign.run(3)
    said = campaign.predict(setting, {"beta_n": 3.2})
    assert {"success", "model", "nearest"} <= said.keys()
    posterior = campaign.botorch_model({"beta_n": 3.2}).posterior(torch.tensor([list(setting.values())]).double())
    assert posterior.mean.item() == pytest.approx(said["outcomes"]["time_to_tearing"]["mean"], abs=0.15)
