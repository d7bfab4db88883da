import numpy as np
import pytest
from scipy.stats import norm

from controlbo import ControlboWarning
from tests.kit import edited, play

LINE = """
[parameters]
x = { low = 0, high = 10 }
[outcomes]
a = {}
b = {}
miss = { goal = "minimize", formula = "abs(a - 7) + abs(b - 5)" }
[method]
kind = "multiscale"
prior = "physics:model"
[method.unknowns]
slope = { low = 0.5, high = 4 }
offset = { low = -5, high = 5 }
idle = { low = 1, high = 100, log = true }
"""
MODEL = """
import numpy as np
def model(shots):
    with open("rows", "a") as file:
        print(len(shots), file=file)
    return {"a": shots.slope * shots.x + shots.offset, "b": shots.slope * shots.x}
"""


def line(x):
    return {"a": 2.5 * x + 2, "b": 2.5 * x}


@pytest.fixture
def campaign(lab):
    lab.write("physics.py", MODEL)
    return lab.open(LINE)


def test_exact_physics_needs_few_shots_and_says_what_they_left_open(lab, campaign):
    play(campaign, line, 4)
    (lab.folder / "rows").unlink()
    campaign.ask()
    assert np.loadtxt("rows").sum() < 300_000  # the manual's budget
    best = campaign.best()
    assert best.parameters["x"] == pytest.approx(2, abs=0.01)
    slope, offset, idle = best.prediction["unknowns"].values()
    assert (slope["mean"], offset["mean"]) == pytest.approx((2.5, 2), abs=0.1)
    assert [one["determined"] for one in (slope, offset, idle)] == [True, True, False]
    assert idle["low"] < 2 < 50 < idle["high"]
    assert best.prediction["model"]["trust"] > 0.9
    assert "not determined" in lab.cli("best").out
    campaign.report("report.html")
    assert "not determined" in (page := (lab.folder / "report.html").read_text())
    assert "could not be made" not in page


def test_with_noise_the_interval_is_that_of_least_squares(lab):
    rng, x = np.random.default_rng(1), np.linspace(0, 10, 60)
    lab.write("physics.py", "def model(shots):\n    return {'a': shots.slope * shots.x + shots.offset}")
    a = 2.5 * x + 2 + rng.normal(0, 0.5, 60)
    slope = lab.open(LINE, {"x": x, "a": a, "b": x}).predict({"x": 1})["unknowns"]["slope"]
    [fitted, _], covariance = np.polyfit(x, a, 1, cov=True)
    width = 2 * norm.ppf(0.95) * covariance[0, 0] ** 0.5
    assert slope["mean"] == pytest.approx(fitted, abs=width / 3)
    assert 0.6 * width < slope["high"] - slope["low"] < 2.5 * width


def test_a_gp_mends_what_the_physics_misses(campaign):
    play(campaign, lambda x: {name: value + 0.5 * np.sin(x / 2) for name, value in line(x).items()}, 8)
    x = campaign.best().parameters["x"]
    assert 2.5 * x + 0.5 * np.sin(x / 2) == pytest.approx(5, abs=0.03)


def test_a_useless_model_fades(lab):
    lab.write("physics.py", MODEL.replace("shots.slope * shots.x", "20 * np.sin(9 * shots.x)"))
    x = np.random.default_rng(0).uniform(0, 10, 15)
    best = lab.open(LINE, {"x": x, **line(x)}).best()
    assert best.prediction["model"]["trust"] < 0.1
    assert best.parameters["x"] == pytest.approx(2, abs=0.1)
    assert not any(one["determined"] for one in best.prediction["unknowns"].values())


def test_a_prior_that_breaks_loses_no_result(lab, campaign):
    trial = campaign.ask()
    lab.write("physics.py", MODEL.replace("shots.offset", "np.log(shots.offset)"))
    assert lab.cli("tell", trial.id, "a=1", "b=2").status == 0
    run = lab.cli("ask")
    assert (run.status, "gave nan at" in run.err, "'offset': -" in run.err) == (2, True, True)
    assert list(campaign.history()["state"]) == ["completed"]


def test_a_slow_model_is_tabulated_once(lab, monkeypatch):
    monkeypatch.setattr("controlbo.surrogates.priors.physics.UserModel.is_slow", lambda model: True)
    lab.write("physics.py", MODEL)
    with pytest.warns(ControlboWarning, match="is slow"):
        play(lab.open(LINE), line, 4)
    assert lab.open().best().parameters["x"] == pytest.approx(2, abs=0.1)
    assert np.loadtxt("rows").sum() == 512


@pytest.mark.parametrize(
    ("change", "saying"),
    [(("idle =", "x ="), "declared twice"), (('prior = "physics:model"', ""), "constants of a prior")],
)
def test_unusable_unknowns_are_refused(lab, change, saying):
    lab.write("campaign.toml", edited(LINE, *change))
    lab.refuses("status", saying=saying)


def test_a_model_in_the_wrong_unit_is_not_trusted(lab):
    lab.write("physics.py", MODEL.replace('"b": shots.slope', '"b": 1e-6 * shots.slope'))
    x = np.array([1.0, 4, 6, 9])
    said = lab.open(LINE, {"x": x, **line(x)}).predict({"x": 5})
    assert said["models"]["b"]["trust"] < 0.1 < 0.9 < said["models"]["a"]["trust"]


def test_a_correction_names_the_proposals_that_went_by_the_wrong_value(campaign):
    campaign.tell(campaign.ask().id, {"a": 700, "b": 5})
    campaign.ask()
    with pytest.warns(ControlboWarning, match="Trial 2 was proposed before this correction"):
        campaign.amend(1, {"a": 7}, reason="typo")
