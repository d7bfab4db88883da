"""The recipes do what they say. Badger's routine is tested with Badger, and the SLURM script is only parsed."""

import ast
import re
import shlex
import shutil

import pytest
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.optim import optimize_acqf

from controlbo import Campaign
from tests.docs.pages import DOCS, blocks
from tests.kit import ROOT, edited

PROBLEMS, CAMPAIGNS, OWN_MODEL, MOVING_IN, COMPARING = (
    DOCS / "recipes" / name for name in ("problems.md", "campaigns.md", "own-model.md", "moving-in.md", "comparing.md")
)


class Recipes:
    """Runs a page's Python in one namespace, and keeps the names as they were after each recipe."""

    def __init__(self, page):
        names, self._after = {"__name__": "recipes"}, {}
        for section in page.read_text().split("\n## "):
            for block in re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
                exec(block, names)
                self._after[section.partition("\n")[0]] = dict(names)

    def __getitem__(self, words):
        [names] = [names for question, names in self._after.items() if words in question]
        return names


def run_all(lab, text):
    runs = [lab.command(*shlex.split(line)[1:]) for line in text.splitlines()]
    assert [run.err for run in runs if run.status] == []
    return [run.out for run in runs]


def test_stating_a_problem(lab):
    recipes = Recipes(PROBLEMS)

    def settings(words, count=4):
        return [trial.parameters for trial in recipes[words]["campaign"].ask_many(count)]

    assert all(isinstance(setting["layers"], int) for setting in settings("integers"))
    assert recipes["constrain an outcome"]["campaign"].ask().wanted == ["gain", "heat"]
    for setting in settings("constraint on the parameters"):
        assert setting["volts"] * setting["amps"] <= 150
        assert setting["anneal"] == "no" or setting["volts"] <= 20
    for setting in settings("mixture"):
        assert sum(setting.values()) == pytest.approx(1)
        assert sum(share > 0 for share in setting.values()) <= 2
    assert {(setting["anneal"], "hours" in setting) for setting in settings("conditional")} == {
        ("yes", True),
        ("no", False),
    }
    assert {setting["ligand"] for setting in settings("molecules", 3)} == {"PPh3", "PCy3", "XPhos"}
    assert sorted(setting["size"] for setting in settings("candidates", 3)) == [10, 20, 50]
    assert len(recipes["Pareto"]["best"].pareto) > 2
    assert recipes["Pareto"]["campaign"].plot("trade-offs").figures

    weighted = recipes["target"]["campaign"]
    weighted.add({"minutes": 5, "thickness": 47, "purity": 90})
    assert weighted.history()[["thickness.miss", "weighted.score"]].to_numpy().tolist() == [[3, 177]]
    assert recipes["cannot set"]["trial"].context == {"humidity": 45}
    fidelities = recipes["multi-fidelity"]["campaign"]
    assert fidelities.optimize(lambda setting: setting["angle"], shots=4).parameters["mesh"] == "fine"
    assert recipes["map"]["campaign"].predict({"power": 0.8, "speed": 0.7})["feasible"] > 0.5


def test_running_a_campaign(lab):
    recipes = Recipes(CAMPAIGNS)
    recipes["existing data"]["campaign"].close()
    pending = recipes["pending"]
    assert pending["third"].parameters["gas"] == "H"
    assert recipes["best setting"]["best"].parameters["gas"] == "D"
    assert list(recipes["best setting"]["table"]) == ["gain", "gain.low", "gain.high", "failure"]
    assert "gain.predicted" in recipes["cross-validate"]["shots"]
    assert "could not be made" not in (lab.folder / "report.html").read_text()
    assert (lab.folder / "power.pdf").exists()
    assert len(recipes["stop"]["campaign"].history()) < 30

    with recipes["resume"]["campaign"] as campaign:
        states = [campaign.trial(pending[name].id).state for name in ("first", "second", "third")]
        assert states == ["completed", "failed", "abandoned"]
        assert campaign.history()["gain.sem"].notna().sum() == 2
        counted = len(campaign.cross_validate())
        saved = (lab.folder / "rig.toml").read_text()
        lab.write("rig.toml", saved[: saved.index("[")] + blocks(CAMPAIGNS, "toml")[0])
        assert set(campaign.ask().parameters) == {"power", "gas", "water"}
        assert len(campaign.cross_validate()) == counted


def test_your_own_model(lab):
    recipes = Recipes(OWN_MODEL)
    assert len(recipes["kernel"]["campaign"].history()) == 6
    assert recipes["whole method"]["campaign"].ask().parameters["x"] < 5

    model = recipes["fitted model"]["campaign"].botorch_model()
    tried, bounds = torch.tensor([[2.0], [3.0]], dtype=torch.float64), torch.tensor([[0.0], [10]], dtype=torch.float64)
    acquisition = qLogNoisyExpectedImprovement(model, tried)
    _, value = optimize_acqf(acquisition, bounds, q=1, num_restarts=2, raw_samples=32)
    assert value > acquisition(tried[:, None]).max()


def test_moving_in(lab):
    shutil.copy(ROOT / "tests/samples/xopt.yaml", lab.folder)
    run_all(lab, blocks(MOVING_IN, "sh")[0])
    assert len(lab.open(name="tuning.toml").history())
    Recipes(MOVING_IN)
    with Campaign.open("scan.toml") as campaign:
        assert list(campaign.history()["state"]) == ["completed"] * 8


def test_comparing_methods(lab):
    lab.write("plant.py", "def fire(trial):\n    return {'y': -abs(trial.parameters['x'] - 3)}")
    text = """
    parameters.x = { low = 0, high = 10 }
    outcomes.y = { goal = "maximize" }
    adapter = { kind = "python", target = "plant:fire", simulated = true }
    """
    campaign = lab.open(text, {"x": range(11), "y": [-abs(x - 3) for x in range(11)]}, "rig.toml")
    commands = edited("".join(blocks(COMPARING, "sh")), " 20 ", " 3 ", "--seeds 10", "--seeds 1")
    assert all("random" in said for said in run_all(lab, commands))
    assert not any(campaign.status()["trials"].values())
    ast.parse(blocks(COMPARING, "py")[0])
