import numpy as np
import pandas as pd
import pytest

from controlbo import ControlboWarning
from tests.kit import edited, play

AIMED = """
[parameters]
x = { low = 0, high = 10 }
[context]
aim = { low = 0, high = 20 }
[outcomes]
spot = {}
miss = { goal = "minimize", formula = "abs(spot - aim)" }
"""
PAIR = """
[parameters]
x = { low = 0, high = 10 }
[outcomes]
a = {}
b = {}
total = { goal = "maximize", formula = "a + 2 * b - x" }
ratio = { formula = "a / b" }
"""


def test_the_history_computes_it_for_told_and_imported_shots_and_follows_the_file(lab):
    campaign = lab.open(PAIR, {"x": [1, 2], "a": [3, None], "b": [4, 5], "total": [99, 7]})
    trial = campaign.ask()
    assert trial.wanted == ["a", "b"]
    lab.refuses("tell", trial.id, "a=1", saying="b is missing")
    lab.refuses("tell", trial.id, "a=1", "b=1", "total=3", saying=["total is computed", "a, b"])
    with pytest.warns(ControlboWarning, match="a / b is a division by zero at a = 6, b = 0"):
        campaign.tell(trial.id, {"a": 6, "b": 0}, measured={"x": 5})
    np.testing.assert_array_equal(campaign.history()[["total", "ratio"]], [[10, 0.75], [7, np.nan], [1, np.nan]])
    assert campaign.status()["best_shot"]["outcomes"] == {"a": 6, "b": 0, "total": 1}
    lab.edit("2 * b - x", "ratio")
    assert lab.open().history()["total"][0] == 3.75


@pytest.mark.parametrize(
    ("formula", "saying"),
    [
        ("a / (b - b)", "division by zero"),
        ("a / 0", "division by zero"),
        ("total + ratio", "cycle, "),
        ("a + c", "'c' is not a known name"),
        ("a.real", "not a known name"),
        ("min(a)", "min and max of several"),
        ("a +", "not a whole expression"),
    ],
)
def test_an_unsound_formula_is_refused(lab, formula, saying):
    lab.write("campaign.toml", edited(PAIR, "a / b", formula))
    lab.refuses("status", saying=["campaign.toml", "formula", saying])


def test_uncertainty_goes_through_a_linear_formula_as_algebra_says(lab):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 12)
    said = lab.open(PAIR, {"x": x, "a": np.sin(x), "b": np.cos(x) + rng.normal(0, 0.1, 12)}).predict({"x": 8})
    a, b, total = (said["outcomes"][name] for name in ("a", "b", "total"))
    widths = [one["high"] - one["low"] for one in (a, b, total)]
    assert total["mean"] == pytest.approx(a["mean"] + 2 * b["mean"] - 8, abs=0.02)
    assert widths[2] == pytest.approx(np.hypot(widths[0], 2 * widths[1]), rel=0.2)


def test_a_new_target_needs_nothing_relearned_and_old_shots_need_none(lab):
    x = np.linspace(0, 10, 9)
    campaign, aims = lab.open(AIMED, {"x": x, "spot": x**2 / 5}), iter([3, 17, 9, 1, 12])
    play(campaign, lambda x, aim: {"spot": x**2 / 5}, 5, lambda: {"aim": next(aims)})
    assert campaign.best({"aim": 7.2}).parameters["x"] == pytest.approx(6, abs=0.05)
    spots = campaign.predict(pd.DataFrame({"x": 4, "aim": [0, 20]}))["spot"]
    assert spots[0] == pytest.approx(spots[1]) == pytest.approx(3.2, abs=0.05)


def test_a_context_that_also_moves_a_reading_is_found_to(lab):
    x, aim = np.random.default_rng(0).uniform(0, 10, (2, 25))
    campaign = lab.open(AIMED, {"x": x, "aim": aim, "spot": x + aim / 2})
    assert campaign.best({"aim": 8}).parameters["x"] == pytest.approx(4, abs=0.3)


def test_a_formula_as_a_constraint_and_a_context_that_divides_by_zero(lab):
    x = np.linspace(0, 10, 9)
    text = edited(AIMED, "spot = {}", 'spot = { goal = "maximize" }', 'goal = "minimize"', "at_most = 2")
    campaign = lab.open(edited(text, "abs(spot - aim)", "spot / aim"), {"x": x, "spot": 2 * x})
    assert 5.5 < campaign.best({"aim": 6}).parameters["x"] <= 6
    lab.refuses("ask", "--context", "aim=0", saying=["miss", "division by zero", "aim = 0"])


def test_every_face_takes_a_formula(lab):
    x = np.linspace(0, 10, 30)
    campaign = lab.open(PAIR, {"x": x, "a": np.sin(x), "b": 2 + np.cos(x)})
    assert campaign.replay("gp", steps=6, seeds=1)["methods"]["gp"]["best_outcome"] > 0
    campaign.ask_many(2, sheet="batch.csv")
    assert {"a", "b", "total.predicted"} <= set(columns := pd.read_csv("batch.csv").columns)
    assert "total" not in columns
    assert campaign.botorch_model().outcome_names == ["a", "b"]
    campaign.report("report.html")
    assert "could not be made" not in (lab.folder / "report.html").read_text()
