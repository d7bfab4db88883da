"""Targets, weights and maps."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from controlbo import Campaign, InputError
from controlbo.methods.bo.mapping import _fall_in_error

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
LINE = {"x": (0, 1)}


def test_a_target_is_hit():
    campaign = Campaign(parameters=LINE, outcomes={"size": {"target": 5.0}})
    best = campaign.optimize(lambda s: 2 + 10 * s["x"] ** 2, shots=7)
    assert best.parameters["x"] == pytest.approx(0.3**0.5, abs=0.01)
    assert best.prediction["outcomes"]["size"]["mean"] == pytest.approx(5, abs=0.1)
    shots = campaign.history()
    assert shots["size.miss"].tolist() == pytest.approx((shots["size"] - 5).abs().tolist())


def test_a_new_target_outdates_a_prediction_and_a_lower_bound_is_no_hit(lab):
    campaign = lab.open("[parameters]\nx = { low = 0, high = 1 }\n[outcomes]\nsize = { target = 50 }")
    for x in (0.1, 0.3, 0.48):
        campaign.add({"x": x, "size": 100 * x})
    campaign.add({"x": 0.9, "size": ">50"})
    assert campaign.status()["best_shot"]["trial"] == 3
    with pytest.raises(InputError, match="computed by its formula"):
        campaign.amend(1, {"size.miss": 0}, reason="a slip")
    assert campaign.ask().prediction
    lab.edit("50", "30")
    with pytest.warns(match="the target of size has changed"):
        assert not campaign.ask().prediction


def test_weighted_goals_are_one():
    outcomes = {"gain": {"goal": "maximize", "weight": 3}, "cost (€)": {"goal": "minimize", "weight": 2}}
    campaign = Campaign(parameters=LINE, outcomes=outcomes | {"size": {"target": -1, "weight": 0.5}})
    best = campaign.optimize(lambda s: {"gain": s["x"], "cost (€)": s["x"] ** 2, "size": 2 * s["x"]}, shots=7)
    assert (best.parameters["x"], best.pareto) == (pytest.approx(0.5, abs=0.05), [])  # 3 x - 2 x^2 - (2 x + 1) / 2
    x = campaign.history()["x"]
    assert campaign.history()["weighted.score"].tolist() == pytest.approx((2 * x - 2 * x**2 - 0.5).tolist())


def test_an_infinity_is_the_worst_for_a_weighted_goal_too():
    campaign = Campaign(parameters=LINE, outcomes={name: {"goal": "minimize", "weight": 1} for name in "ab"})
    x = np.linspace(0, 1, 11)
    campaign.import_files(pd.DataFrame({"x": x, "a": np.where(x > 0.85, np.inf, 2 - x), "b": 1.0 + x / 10}))
    assert campaign.best().parameters["x"] < 0.85


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ({"a": {"goal": "maximize", "weight": 1}, "b": "minimize"}, "for every goal or for none. Give it to b"),
        ({"a": {"goal": "maximize", "target": 1}}, "only one of the two"),
        ({"a": "maximize", "b": {"weight": 1}}, "weight needs a goal"),
        ({"a": {"target": 5, "at_most": 4}}, "the target breaks the constraint"),
        ({"a": {"target": 5}, "a.miss": {}}, "'a.miss' is needed for the goal"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(outcomes, cause):
    with pytest.raises(InputError, match=cause):
        Campaign(parameters=LINE, outcomes=outcomes)


def test_a_map_finds_the_edges_of_a_window(lab):
    outcomes = {"depth": {"at_least": 0.3, "at_most": 0.6}}
    campaign = Campaign(parameters={"x": (0, 1), "y": (0, 1)}, outcomes=outcomes, method={"aim": "map"})
    best = campaign.optimize(lambda s: s["x"] ** 2 + s["y"] ** 2, shots=14)
    assert 0.3 < best.parameters["x"] ** 2 + best.parameters["y"] ** 2 < 0.6
    points = pd.DataFrame(np.random.default_rng(0).random((500, 2)), columns=["x", "y"])
    assert ((campaign.predict(points)["feasible"] > 0.5) != (points**2).sum(axis=1).between(0.3, 0.6)).mean() < 0.02
    campaign.report("report.html")
    assert "probability that the constraints hold" in (lab.folder / "report.html").read_text()
    with pytest.raises(InputError, match="compared by a goal"):
        campaign.replay(["gp"])


def test_a_map_without_constraints_learns_every_outcome():
    campaign = Campaign(parameters=LINE, outcomes={"a": {}, "b": {}}, method={"aim": "map"})
    for _ in range(8):
        x = (trial := campaign.ask()).parameters["x"]
        campaign.tell(trial, {"a": x**2, "b": np.sin(6 * x)})
    said = campaign.predict(pd.DataFrame({"x": (x := np.linspace(0, 1, 21))}))
    assert np.abs(said["b"] - np.sin(6 * x)).max() < 0.15
    with pytest.raises(InputError, match="no setting is the best"):
        campaign.best()


@pytest.mark.parametrize(("z", "share"), [(0.0, 0.5), (1.0, 0.8), (-0.5, 0.2)])
def test_the_fall_in_error_is_that_of_a_simulated_shot(z, share):
    after = (z + share**0.5 * norm.ppf((np.arange(100_000) + 0.5) / 100_000)) / (1 - share) ** 0.5
    expected = norm.cdf(-abs(z)) - norm.cdf(-np.abs(after)).mean()
    assert _fall_in_error(norm.cdf(z), np.array(share)) == pytest.approx(expected, abs=1e-4)
