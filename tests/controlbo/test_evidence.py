"""Each of the model's corrections needs evidence before it acts, and says so when it does."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

from controlbo import Campaign
from controlbo.surrogates.gp import fitting
from tests.kit import SIMPLE, play

EVERY_SHOT = '[method]\naim = "every_shot"\n'


def cube(size, outcomes='y = { goal = "maximize" }\n'):
    return (
        "[parameters]\n" + "".join(f"x{i} = {{ low = 0, high = 1 }}\n" for i in range(size)) + "[outcomes]\n" + outcomes
    )


def table(points, **outcomes):
    return {f"x{i}": column for i, column in enumerate(np.transpose(points))} | outcomes


def points_of(trials):
    return np.array([list(trial.parameters.values()) for trial in trials])


@pytest.mark.parametrize("aim", ["", EVERY_SHOT], ids=["find_best", "every_shot"])
def test_while_every_shot_reads_the_same_the_box_is_filled(lab, aim):
    fired = points_of(play(lab.open(cube(2) + aim), lambda **_: {"y": 0.0}, 30))
    peaks = np.random.default_rng(0).uniform(0.12, 0.88, (2000, 2))
    uniform = 1 - (1 - np.pi * 0.12**2) ** 30
    assert (cdist(peaks, fired).min(axis=1) < 0.12).mean() > uniform


def test_a_grid_without_noise_gets_one_repeat_at_most_and_it_has_a_note(lab):
    text = "[parameters]\n" + "".join(f"{name} = {{ choices = {list('abc')} }}\n" for name in "pqr")
    rng, values = np.random.default_rng(0), {}
    campaign = lab.open(text + '[outcomes]\ny = { goal = "maximize" }')
    trials = play(campaign, lambda p, q, r: {"y": values.setdefault(p + q + r, rng.normal())}, 24)
    assert len(values) >= 23
    assert sum("repeats shot" in trial.prediction.get("note", "") for trial in trials) == 24 - len(values)


def test_an_optimum_in_a_corner_is_not_fired_over_and_over(lab):
    fired = points_of(play(lab.open(cube(2)), lambda x0, x1: {"y": x0 + x1}, 20))
    assert 1 <= (cdist(fired, [[1, 1]]) < 0.02).sum() <= 4


def test_time_does_not_explain_what_place_explains(lab):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.uniform(0.1, 0.2, (10, 2)), rng.uniform(0.5, 1, (90, 2))])
    loss = np.where(np.arange(100) < 10, 1, 30) + 0.3 * rng.normal(size=100)
    best = lab.open(cube(2) + "loss = { at_most = 10 }", table(points, y=points[:, 0], loss=loss)).best()
    assert best.prediction["feasible"] >= 0.9
    assert max(best.parameters.values()) < 0.5
    assert not any("drifts" in text for text in best.prediction.get("corrections", ()))


@pytest.mark.parametrize(("pace", "drifts"), [(0, False), (1, True)])
def test_drift_is_named_where_there_is_some(lab, pace, drifts):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 60)
        y = np.sin(x) + pace * np.linspace(0, 1, 60) + 0.1 * rng.normal(size=60)
        said = lab.open(SIMPLE, {"x": x, "y": y}, name=f"{seed}.toml").predict({"x": np.pi})
        assert any("drifts" in text for text in said.get("corrections", ())) == drifts
        assert said["outcomes"]["y"]["mean"] == pytest.approx(pace, abs=0.25)


@pytest.mark.parametrize("dead", [0, 1e-2, 1e-6, 1e-30])
@pytest.mark.parametrize("place", [0, 15])
def test_one_good_shot_far_from_the_dead_ones_stands(lab, dead, place):
    rng = np.random.default_rng(0)
    points, y = np.insert(rng.uniform(0.5, 1, (15, 3)), place, 0.15, axis=0), np.insert(dead * rng.random(15), place, 1)
    campaign = lab.open(cube(3), table(points, y=y))
    assert campaign.predict(dict.fromkeys(("x0", "x1", "x2"), 0.15))["outcomes"]["y"]["mean"] == pytest.approx(
        1, abs=0.05
    )
    assert max(campaign.best().parameters.values()) < 0.3


def test_an_outlier_is_named(lab):
    x = np.linspace(0, 10, 40)
    y = np.where(np.arange(40) == 20, 4, np.sin(x) + 0.02 * np.random.default_rng(0).normal(size=40))
    said = lab.open(SIMPLE, {"x": x, "y": y}).predict({"x": x[20]})
    assert "shot 21 of history" in said["corrections"][-1]
    assert said["outcomes"]["y"]["mean"] == pytest.approx(np.sin(x[20]), abs=0.1)


@pytest.mark.parametrize("noise", [0.001, 0.1])
def test_far_from_every_shot_little_is_known_of_a_constraint(lab, noise):
    rng = np.random.default_rng(0)
    points = 0.5 + 0.01 * rng.normal(size=(10, 12))
    shots = table(points, y=points[:, 0], loss=1 + noise * rng.normal(size=10))
    campaign = lab.open(cube(12) + "loss = { at_most = 10 }", shots)
    edge = pd.DataFrame(table(rng.integers(0, 2, (20, 12))))
    assert campaign.predict(edge)["feasible"].max() < 0.8
    assert campaign.predict(pd.DataFrame(table(points)))["feasible"].min() > 0.95


def test_one_slip_is_no_habit_of_the_hardware_and_a_habit_is_shown(lab):
    campaign = lab.open(SIMPLE)

    def fire(shortfall):
        trial = campaign.ask()
        x = trial.parameters["x"] - shortfall
        campaign.tell(trial.id, {"y": -((x - 5) ** 2)}, measured={"x": x} if shortfall else None)

    for shortfall in (0, 0, 0, 0, 0, 0, 0, 2):
        fire(shortfall)
    assert campaign.best().parameters["x"] == pytest.approx(5, abs=0.2)
    assert "delivered" not in campaign.best().prediction
    for _ in range(3):
        fire(2)
    best = campaign.best()
    assert best.prediction["delivered"]["x"] == pytest.approx(5, abs=0.3)
    assert best.parameters["x"] == pytest.approx(7, abs=0.5)
    assert "expected to deliver" in lab.cli("best").out


def test_recorded_shots_without_any_outcome_count_as_failures_if_they_lie_together(lab):
    x = np.linspace(0, 10, 40)
    campaign = lab.open(SIMPLE, {"x": x, "y": np.where(x < 6, x, np.nan)})
    assert max(campaign.ask().parameters["x"], campaign.best().parameters["x"]) < 6.5
    assert campaign.predict({"x": 9})["failure"] > 0.8


def test_blanks_that_are_scattered_or_have_another_outcome_change_nothing(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60)
    scattered = {"x": x, "y": np.where(rng.random(60) < 0.3, np.nan, x)}
    assert "failure" not in lab.open(SIMPLE, scattered).ask().prediction
    noted = {"x": x, "y": np.where(x < 6, x, np.nan), "note": x}
    assert "failure" not in lab.open(SIMPLE + "note = {}", noted, name="noted.toml").ask().prediction


def test_penalties_do_not_flatten_the_shots_that_worked(lab):
    regrets = []
    for seed in range(5):
        points = np.random.default_rng(seed).random((40, 2))
        true = ((points - 0.4) ** 2).sum(axis=1)
        y = np.where(points.sum(axis=1) > 1.2, 100, true)
        campaign = lab.open(cube(2, 'y = { goal = "minimize" }'), table(points, y=y), name=f"{seed}.toml")
        best = campaign.best()
        regrets.append(sum((value - 0.4) ** 2 for value in best.parameters.values()) - true.min())
        assert "skewed" in best.prediction["corrections"][0]
    assert max(regrets) < 0.01


@pytest.mark.parametrize("aim", ["", EVERY_SHOT], ids=["find_best", "every_shot"])
def test_a_batch_is_spread_out_and_better_than_chance(lab, aim):
    rng = np.random.default_rng(0)
    points = rng.random((20, 3))
    truth = -((points - 0.6) ** 2).sum(axis=1)
    batch = points_of(lab.open(cube(3) + aim, table(points, y=truth + 0.03 * rng.normal(size=20))).ask_many(8))
    assert pdist(batch).min() > 0.1
    assert -((batch - 0.6) ** 2).sum(axis=1).mean() > np.quantile(truth, 0.6)


def test_many_goals_need_no_hypervolume(lab):
    x = np.linspace(0, 10, 12)
    goals = {f"y{i}": -((x - 4 - i / 5) ** 2) for i in range(10)}
    text = "[parameters]\nx = { low = 0, high = 10 }\n[outcomes]\n" + "".join(
        f'{y} = {{ goal = "maximize" }}\n' for y in goals
    )
    assert 3.5 < lab.open(text, {"x": x, **goals}).ask().parameters["x"] < 6.3


def test_best_is_one_of_the_candidates(lab):
    lab.write("stock.csv", {"x": [1, 4.2, 9]})
    x = np.linspace(0, 10, 12)
    assert lab.open(
        SIMPLE + '[method]\ncandidates = "stock.csv"', {"x": x, "y": -((x - 5) ** 2)}
    ).best().parameters == {"x": 4.2}


def test_ask_and_predict_consult_the_same_model(lab):
    rng = np.random.default_rng(0)
    campaign = lab.open(
        SIMPLE + "heat = { at_most = 7 }", {"x": range(10), "y": 2 * np.sin(range(10)), "heat": range(10)}
    )
    play(campaign, lambda x: {"y": np.sin(x) + 0.1 * rng.normal(), "heat": x}, 5)
    trial = campaign.ask()
    with Campaign.open(lab.file) as again:
        assert again.predict(trial.parameters)["outcomes"] == trial.prediction["outcomes"]


def test_a_fill_value_in_the_goal_draws_no_shot(lab):
    x = np.arange(11.0)
    campaign = lab.open(SIMPLE, {"x": x, "y": np.where(x == 2, 1e35, 10 - 0.2 * (x - 6) ** 2)})
    assert [campaign.best().parameters["x"], campaign.ask().parameters["x"]] == pytest.approx([6, 6], abs=0.6)


def test_the_proposals_of_a_batch_share_one_fit(lab, monkeypatch):
    x = np.random.default_rng(7).uniform(0, 10, 33)
    monkeypatch.setattr(fitting, "_conditioned", fit := Mock(wraps=fitting._conditioned))
    lab.open(SIMPLE, {"x": x, "y": np.sin(x)}).ask_many(4)
    assert fit.call_count == 1
