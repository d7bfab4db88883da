"""Learning from other datasets."""

import numpy as np
import pytest

from tests.kit import SIMPLE, play

PLANE = '[parameters]\nx = { low = 0, high = 10 }\nz = { low = 0, high = 10 }\n[outcomes]\ny = { goal = "maximize" }\n'
EVERY_SHOT = '[method]\naim = "every_shot"\n'


def hill(x, z=3.0, at=(7.0, 3.0)):
    return np.exp(-((x - at[0]) ** 2 + (z - at[1]) ** 2) / 8)


def rig(x, z):
    return {"y": hill(x, z)}


def source(function, count=200, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 10, (2, count))
    values = function(x, z)
    return {"x": x, "z": z, "y": values + 0.02 * values.std() * rng.normal(size=count)}


def test_a_dataset_of_this_machine_keeps_its_trust(lab):
    trials = play(lab.open(PLANE, source(hill)), rig, 6)
    assert trials[0].prediction["datasets"] == {"history": {"trust": 1, "account": "same"}}
    assert trials[-1].prediction["datasets"]["history"]["account"] == "same"
    assert trials[0].outcomes["y"] > 0.95


@pytest.mark.parametrize(("level", "gain"), [(2, 0.5), (-40, 30), (1e6, 1), (0, 1e-3)])
def test_a_similar_rig_lends_its_shape_whatever_its_level_and_gain(lab, level, gain):
    campaign = lab.open(PLANE, source(lambda x, z: level + gain * hill(x + 0.5, z - 0.5)))
    trials = play(campaign, rig, 10)
    assert max(trial.outcomes["y"] for trial in trials[:8]) > 0.97
    best = campaign.best()
    assert best.prediction["datasets"]["history"]["account"] == "related"
    assert best.prediction["outcomes"]["y"]["mean"] == pytest.approx(hill(**best.parameters), abs=0.05)
    assert "Trust in history" in lab.cli("ask").out


@pytest.mark.parametrize(
    "other", [lambda x, z: hill(x, z, at=(2, 8)), lambda x, z: 1 - hill(x, z)], ids=["unrelated", "upside down"]
)
def test_a_wrong_dataset_is_soon_left_behind(lab, other):
    campaign = lab.open(PLANE, source(other))
    play(campaign, rig, 20)
    best = campaign.best()
    assert hill(**best.parameters) > 0.95
    assert best.prediction["datasets"]["history"]["trust"] < 0.4


def test_neither_the_order_nor_the_names_of_imports_change_a_proposal(lab):
    files = [lab.write(f"{at}.csv", source(lambda x, z, at=at: hill(x, z, (at, 3)), 40, at)) for at in (2, 8)]
    answers = []
    for name, ordered in (("a.toml", files), ("b.toml", files[::-1])):
        campaign = lab.open(PLANE, name=name)
        for dataset, file in zip(("first", "second"), ordered, strict=True):
            campaign.import_files([file], dataset)
        answers.append([campaign.best().parameters, *(trial.parameters for trial in play(campaign, rig, 3))])
    assert answers[0] == answers[1]


@pytest.mark.parametrize("dataset", ["model", "history"])
@pytest.mark.parametrize("simulated_first", [True, False])
def test_a_few_measured_shots_outrank_many_simulated_ones(lab, dataset, simulated_first):
    real, many = np.linspace(0.5, 9.5, 8), np.linspace(0, 10, 200)
    campaign = lab.open(SIMPLE)
    imports = [
        (lab.write("model.csv", {"x": many, "y": hill(many, at=(2, 3))}), dataset, True),
        (lab.write("real.csv", {"x": real, "y": hill(real)}), "history", False),
    ]
    for file, name, simulated in imports[:: 1 if simulated_first else -1]:
        campaign.import_files([file], name, simulated=simulated)
    best = campaign.best()
    assert best.parameters["x"] == pytest.approx(7, abs=0.4)
    assert [one["account"] == "same" for one in best.prediction["datasets"].values()] == [True, False]


def test_the_report_says_how_far_a_dataset_is_believed(lab):
    campaign = lab.open(PLANE + EVERY_SHOT, source(lambda x, z: 5 + 2 * hill(x, z), 60))
    play(campaign, rig, 3)
    trust = campaign.report()["best"]["prediction"]["datasets"]["history"]["trust"]
    page = (lab.folder / "report.html").read_text()
    assert f"{trust:.0%}" in page.split("Trust in history")[1][:200]


def test_the_report_does_not_hold_a_campaign_to_the_level_of_another_rig(lab):
    campaign = lab.open(PLANE, source(lambda x, z: 40 + 3 * hill(x, z), 40))
    play(campaign, rig, 4)
    campaign.report()
    assert "No shot of this machine inside the bounds has y" in (lab.folder / "report.html").read_text()
